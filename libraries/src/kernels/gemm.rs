//! What all products share. `sums[row, column]` is the sum over the depth of `A[row, k] * B[column, k]`.
//!
//! A block works out one tile of the sums, over one slice of the depth. It leaves them in shared memory, from where its
//! threads take them through the epilogue row by row.

use derive_where::derive_where;

use super::epilogue::{Element, Epilogue};
use crate::matrix::Matrix;
use crate::ptx::{Access, Divisor, Kind, Number, Ptx, Type, Value};

/// The most rows of tiles in a band. See [`Raster`].
const BAND_TILES: u32 = 16;
/// What a row of staged sums is padded by, so that a warp's stores go to different banks.
const SUMS_PADDING: u32 = 8;

#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: u32,
    pub columns: u32,
    pub depth: u32,
    pub batches: u32,
}

/// Which index of an operand its neighbouring elements differ in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Major {
    Depth,
    /// A's row, or B's column.
    Outer,
}

impl Major {
    pub fn of(operand: &Matrix) -> Self {
        if operand.is_row_major() {
            Self::Depth
        } else {
            Self::Outer
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    pub rows: u32,
    pub columns: u32,
}

impl Tile {
    pub const fn new(rows: u32, columns: u32) -> Self {
        Self { rows, columns }
    }

    /// How many of them a product has.
    pub fn count(self, shape: Shape) -> u64 {
        u64::from(shape.rows.div_ceil(self.rows)) * u64::from(shape.columns.div_ceil(self.columns))
    }

    /// A's rows and B's columns in it.
    pub fn extents(self) -> [u32; 2] {
        [self.rows, self.columns]
    }

    /// The shared memory that its sums take.
    pub fn staged_bytes(self, sum: Type) -> u32 {
        self.rows * (self.columns + SUMS_PADDING) * sum.bytes()
    }
}

/// The order of the tiles. Neighbouring blocks go down a band of rows before the next column, so that they share operands in
/// the L2 cache.
#[derive(Clone, Copy)]
pub struct Raster {
    band_height: Divisor,
    tiles_across: Divisor,
}

impl Raster {
    pub fn new(shape: Shape, tile: Tile) -> Self {
        let tiles_down = shape.rows.div_ceil(tile.rows);
        let band_height = (1..=BAND_TILES).rfind(|&height| tiles_down.is_multiple_of(height));
        Self {
            band_height: Divisor::new(band_height.expect("1 divides any number")),
            tiles_across: Divisor::new(shape.columns.div_ceil(tile.columns)),
        }
    }

    /// A block's row and column among the tiles.
    fn place<'k>(&self, block: Value<'k>) -> (Value<'k>, Value<'k>) {
        let (strip, within_band) = self.band_height.divide(block);
        let (band, column) = self.tiles_across.divide(strip);
        (
            band * self.band_height.value(block.ptx) + within_band,
            column,
        )
    }
}

/// The grid has the tiles in x, the slices in y and the batch in z.
#[derive(Clone)]
#[derive_where(Hash)]
pub struct Gemm {
    #[derive_where(skip)]
    pub shape: Shape,
    /// The depth of each slice but the last. Each slice has its own member in D's batch.
    #[derive_where(skip)]
    pub slice_depth: u32,
    #[derive_where(skip)]
    pub raster: Raster,
    /// A and B. The columns of both are the depth.
    pub operands: [Matrix; 2],
    pub majors: [Major; 2],
    pub sum: Type,
    pub tile: Tile,
    pub epilogue: Epilogue,
    /// See [`Epilogue::width`].
    pub width: u32,
    /// Whether there is a bias that is the same all down a column.
    pub has_bias_by_column: bool,
}

/// A block's share of a product.
pub struct Share<'k> {
    /// Its first row and its first column, and how many of each the product has.
    pub first: [Value<'k>; 2],
    pub extents: [Value<'k>; 2],
    pub batch: Value<'k>,
    /// Its slice of the depth, which is not empty.
    pub start: Value<'k>,
    pub end: Value<'k>,
}

/// One thread's part in a tile's epilogue: a few neighbouring columns of every so many rows.
pub struct Ending<'k> {
    /// Its first column's element in the tile's first row.
    corner: Element<'k>,
    /// Within the tile.
    first_row: Value<'k>,
    column: Value<'k>,
    row_step: u32,
    bias: Option<Vec<Number<'k>>>,
}

impl Gemm {
    /// A kernel's name, given its family's.
    pub fn name(&self, family: &str) -> String {
        let [a, b] = self
            .majors
            .map(|major| if major == Major::Depth { 'k' } else { 'm' });
        let Tile { rows, columns } = self.tile;
        format!(
            "{family}_{}_{rows}x{columns}_{a}{b}_{}",
            self.operands[0].ty,
            self.epilogue.suffix()
        )
    }

    /// The shared memory that first holds the operands' buffers and then the staged sums.
    pub fn shared_bytes(&self, operand_bytes: u32) -> u32 {
        self.tile.staged_bytes(self.sum).max(operand_bytes)
    }

    pub fn share<'k>(&self, ptx: &'k Ptx) -> Share<'k> {
        let rows = ptx.argument(&self.shape.rows);
        let columns = ptx.argument(&self.shape.columns);
        let (tile_row, tile_column) = self.raster.place(ptx.special("ctaid.x"));
        let slice_depth = ptx.argument(&self.slice_depth);
        let start = ptx.special("ctaid.y") * slice_depth;
        Share {
            first: [tile_row * self.tile.rows, tile_column * self.tile.columns],
            extents: [rows, columns],
            batch: ptx.special("ctaid.z"),
            start,
            end: start + slice_depth.combine("min", ptx.argument(&self.shape.depth) - start),
        }
    }

    /// How many elements apart the rows of staged sums are.
    pub fn staged_pitch(&self) -> u32 {
        self.tile.columns + SUMS_PADDING
    }

    /// Where a sum of the tile is staged.
    pub fn staged<'k>(&self, row: Value<'k>, column: Value<'k>) -> Access<'k> {
        let position = row * self.staged_pitch() + column;
        Access::new(self.sum, row.ptx.shared() + position * self.sum.bytes())
    }

    /// Stages a warp's sums as tensor cores leave them: four in each lane for each 16 rows of 8 columns, which are side by
    /// side from a place in the tile on.
    pub fn stage_fragments<'k>(&self, row: Value<'k>, column: Value<'k>, sums: &[Value<'k>]) {
        let (quad, member) = row.ptx.special("tid.x").split(4);
        let first = self.staged(row + quad, column + member * 2);
        for (fragment, sums) in (0..).zip(sums.chunks(4)) {
            first.plus(8 * fragment).store_bits(&sums[..2]);
            first
                .plus(8 * fragment + 8 * self.staged_pitch())
                .store_bits(&sums[2..]);
        }
    }

    /// The calling thread's part in the epilogue, among so many threads. That starts to load its bias, so a kernel asks
    /// before it multiplies.
    pub fn ending<'k>(&self, share: &Share<'k>, threads: u32) -> Ending<'k> {
        let ptx = share.batch.ptx;
        let threads_across = self.tile.columns / self.width;
        assert!(
            threads.is_multiple_of(threads_across),
            "a thread keeps its column"
        );
        let (first_row, group) = ptx.thread().split(threads_across);
        let column = group * self.width;
        let corner = Element {
            batch: share.batch * ptx.special("nctaid.y") + ptx.special("ctaid.y"),
            row: share.first[0],
            column: share.first[1] + column,
        };
        let inside = Element {
            column: corner.column.combine("min", share.extents[1] - self.width),
            ..corner
        };
        Ending {
            corner,
            first_row,
            column,
            row_step: threads / threads_across,
            bias: self
                .has_bias_by_column
                .then(|| self.epilogue.read_bias(inside, self.width)),
        }
    }

    /// Takes the staged sums through the epilogue. Each is the total of so many `layers` of them, which lie one below the
    /// other.
    pub fn finish<'k>(&self, share: &Share<'k>, ending: &Ending<'k>, layers: u32) {
        let ptx = share.batch.ptx;
        let corner = ending.corner;
        let rows = (share.extents[0] - corner.row).combine("min", self.tile.rows);
        ptx.when(corner.column.below(share.extents[1]), || {
            ptx.repeat(ending.first_row, rows, ending.row_step, |row| {
                let staged = self.staged(row, ending.column);
                let layer = |layer: u32| {
                    staged
                        .plus(layer * self.tile.rows * self.staged_pitch())
                        .load_several(self.width)
                };
                let sums = (0..layers)
                    .map(layer)
                    .reduce(add_each)
                    .expect("there is a layer");
                let first = Element {
                    row: corner.row + row,
                    ..corner
                };
                self.epilogue
                    .write_with_bias(first, &sums, ending.bias.clone());
            });
        });
    }

    /// New registers for so many sums of a tensor core.
    pub fn accumulators<'k>(&self, ptx: &'k Ptx, count: u32) -> Vec<Value<'k>> {
        (0..count)
            .map(|_| ptx.variable(self.sum.kind(), 0))
            .collect()
    }

    /// The types of a tensor core's instruction for it: those of the sums, of A and of B.
    pub fn tensor_types(&self) -> String {
        let [a, b] = self.operands.map(|operand| match operand.ty {
            Type::F32 => "tf32".into(),
            other => other.to_string(),
        });
        format!("{}.{a}.{b}", self.sum)
    }
}

fn add_each<'k>(some: Vec<Number<'k>>, others: Vec<Number<'k>>) -> Vec<Number<'k>> {
    some.into_iter()
        .zip(others)
        .map(|(one, other)| one + other)
        .collect()
}

/// A position in a ring of stages, and the parity of the laps that it has made.
pub struct Ring<'k> {
    pub stage: Value<'k>,
    pub parity: Value<'k>,
    stages: u32,
}

impl<'k> Ring<'k> {
    pub fn new(ptx: &'k Ptx, stages: u32) -> Self {
        Self {
            stage: ptx.variable(Kind::S32, 0),
            parity: ptx.variable(Kind::S32, 0),
            stages,
        }
    }

    pub fn advance(&self) {
        let stays_in_lap = self.stage.below(self.stages - 1);
        self.parity
            .set(self.parity.or_unless(stays_in_lap, self.parity ^ 1));
        self.stage.set((self.stage + 1).or_unless(stays_in_lap, 0));
    }
}
