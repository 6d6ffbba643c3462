//! What all products share. `sums[row, column]` is the sum over the depth of `A[row, k] * B[column, k]`.
//!
//! A block works out one tile of the sums, over one slice of the depth. It leaves them in shared memory, from where its
//! threads take them through the epilogue row by row.

use derive_where::derive_where;

use super::epilogue::{Element, Epilogue};
use crate::matrix::Matrix;
use crate::ptx::{Access, Kind, Number, Ptx, Type, Value};

/// Neighbouring blocks go down so many rows of tiles before the next column, so that they share operands in the L2 cache.
const BAND_TILES: u32 = 8;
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

/// The grid has the tiles in x, the slices in y and the batch in z.
#[derive(Clone)]
#[derive_where(Hash)]
pub struct Gemm {
    #[derive_where(skip)]
    pub shape: Shape,
    /// The depth of each slice but the last. Each slice has its own member in D's batch.
    #[derive_where(skip)]
    pub slice_depth: u32,
    /// A and B. The columns of both are the depth.
    pub operands: [Matrix; 2],
    pub majors: [Major; 2],
    pub sum: Type,
    pub tile: Tile,
    pub epilogue: Epilogue,
    /// See [`Epilogue::width`].
    pub width: u32,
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

    pub fn share<'k>(&self, ptx: &'k Ptx) -> Share<'k> {
        let rows = ptx.argument(&self.shape.rows);
        let columns = ptx.argument(&self.shape.columns);
        let tiles_down = (rows + (self.tile.rows - 1)).split(self.tile.rows).0;
        let tiles_across = (columns + (self.tile.columns - 1))
            .split(self.tile.columns)
            .0;

        let block = ptx.special("ctaid.x");
        let band_blocks = tiles_across * BAND_TILES;
        let band = block / band_blocks;
        let within_band = block - band * band_blocks;
        let band_height = (tiles_down - band * BAND_TILES).combine("min", BAND_TILES);
        let tile_column = within_band / band_height;
        let tile_row = band * BAND_TILES + within_band - tile_column * band_height;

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

    /// Has so many threads take the staged sums through the epilogue. Each is the total of so many `layers` of them, which
    /// lie one below the other.
    pub fn finish<'k>(&self, share: &Share<'k>, threads: u32, layers: u32) {
        let ptx = share.batch.ptx;
        let threads_across = self.tile.columns / self.width;
        assert!(
            threads.is_multiple_of(threads_across),
            "a thread keeps its column"
        );
        let (first_row, group) = ptx.thread().split(threads_across);
        let column = group * self.width;
        let rows = (share.extents[0] - share.first[0]).combine("min", self.tile.rows);
        let batch = share.batch * ptx.special("nctaid.y") + ptx.special("ctaid.y");

        ptx.when((share.first[1] + column).below(share.extents[1]), || {
            ptx.repeat(first_row, rows, threads / threads_across, |row| {
                let staged = self.staged(row, column);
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
                    batch,
                    row: share.first[0] + row,
                    column: share.first[1] + column,
                };
                self.epilogue.write(first, &sums);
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

pub fn add_each<'k>(some: Vec<Number<'k>>, others: Vec<Number<'k>>) -> Vec<Number<'k>> {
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
