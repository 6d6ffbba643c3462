//! Gathers a tensor into a matrix whose rows are aligned, as tensor cores need. For a convolution this is im2col.

use arrayvec::ArrayVec;
use derive_where::derive_where;

use crate::matrix::{Matrix, listed_address};
use crate::ptx::{Access, Divisor, Kernel, Kind, Ptx, Type, Value, WARP};

/// A block moves a square of this side.
pub const SIDE: u32 = WARP;
const WARPS: u32 = 4;
/// A convolution has up to three dimensions of space.
pub const MOST_WINDOWS: usize = 3;

/// One of the indices that a matrix's row, column or batch number stands for.
#[derive(Clone, Copy)]
#[derive_where(Hash)]
pub struct Digit {
    #[derive_where(skip)]
    pub extent: u32,
    /// How far one step of it moves: in memory, or else along its window.
    #[derive_where(skip)]
    pub stride: i64,
    pub window: Option<u8>,
}

impl Digit {
    pub fn new(extent: u32, stride: i64) -> Self {
        Self {
            extent,
            stride,
            window: None,
        }
    }
}

/// The digits of a number, the one that changes fastest first.
pub type Axis = ArrayVec<Digit, { MOST_WINDOWS + 1 }>;

/// A dimension of the tensor along which several digits move. Beyond it, and between its elements, are zeros.
#[derive(Clone, Copy)]
#[derive_where(Hash)]
pub struct Window {
    /// The position at which all digits are zero.
    #[derive_where(skip)]
    pub start: i32,
    /// How many positions apart its elements are, where that is not one.
    pub spacing: Option<Spacing>,
    #[derive_where(skip)]
    pub extent: u32,
    #[derive_where(skip)]
    pub stride: i64,
}

#[derive(Clone, Copy)]
#[derive_where(Hash)]
#[derive_where(skip_inner)]
pub struct Spacing(pub Divisor);

/// A batch of matrices whose elements lie anywhere in a tensor.
#[derive(Clone, Hash)]
pub struct Gather {
    /// Its type and its address. The strides are in the axes.
    pub origin: Matrix,
    pub batches: Axis,
    pub rows: Axis,
    pub columns: Axis,
    pub windows: ArrayVec<Window, MOST_WINDOWS>,
}

/// The grid has the squares in x and the batch in z.
#[derive_where(Hash)]
pub struct Pack {
    source: Gather,
    /// Whether the source's neighbouring elements are down a column, so that a block turns its square in shared memory.
    transposes: bool,
    /// The source's extents: by digit, of its batches, rows and columns; and in all, of the last two.
    #[derive_where(skip)]
    divisors: [[Divisor; MOST_WINDOWS + 1]; 3],
    #[derive_where(skip)]
    extents: [u32; 2],
    #[derive_where(skip)]
    squares_across: Divisor,
    #[derive_where(skip)]
    pub first_batch: u32,
    target: Matrix,
}

/// What some digits add to an element's offset in bytes, and to its position along each window.
struct Displacement<'k> {
    bytes: Value<'k>,
    positions: Vec<Value<'k>>,
}

impl Pack {
    pub fn new(source: Gather, extents: [u32; 2], transposes: bool, target: Matrix) -> Self {
        let divisors_of = |axis: &Axis| {
            std::array::from_fn(|digit| {
                Divisor::new(axis.get(digit).map_or(1, |digit| digit.extent))
            })
        };
        Self {
            divisors: [&source.batches, &source.rows, &source.columns].map(divisors_of),
            squares_across: Divisor::new(extents[1].div_ceil(SIDE)),
            source,
            transposes,
            extents,
            first_batch: 0,
            target,
        }
    }

    fn ty(&self) -> Type {
        self.target.ty
    }

    /// A row of the square in shared memory has a word or an element more, so that a column is in many banks.
    fn square_pitch(&self) -> u32 {
        SIDE + 4_u32.div_ceil(self.ty().bytes())
    }

    fn in_square<'k>(&self, row: Value<'k>, column: Value<'k>) -> Access<'k> {
        let position = row * self.square_pitch() + column;
        Access::new(self.ty(), row.ptx.shared() + position * self.ty().bytes())
    }

    /// Adds the digits of a batch (0), a row (1) or a column (2) to a displacement.
    fn displace<'k>(
        &self,
        from: &Displacement<'k>,
        axis: usize,
        number: Value<'k>,
    ) -> Displacement<'k> {
        let ptx = number.ptx;
        let digits = [
            &self.source.batches,
            &self.source.rows,
            &self.source.columns,
        ][axis];
        let mut bytes = from.bytes;
        let mut positions = from.positions.clone();
        let mut rest = number;
        for (place, digit) in digits.iter().enumerate() {
            let mut value = rest;
            if place + 1 < digits.len() {
                (rest, value) = self.divisors[axis][place].divide(rest);
            }
            let stride = ptx.argument(&digit.stride);
            match digit.window.map(usize::from) {
                Some(window) => {
                    positions[window] = positions[window] + value * stride.to(Kind::S32)
                }
                None => bytes = bytes + value.wide() * (stride * self.ty().bytes()),
            }
        }
        Displacement { bytes, positions }
    }

    /// The element at a displacement, or zero if it has none or a condition fails.
    fn load<'k>(&self, at: &Displacement<'k>, mut exists: Value<'k>) -> Vec<Value<'k>> {
        let ptx = exists.ptx;
        let mut address = at.bytes;
        for (window, &position) in self.source.windows.iter().zip(&at.positions) {
            let mut index = position;
            if let Some(Spacing(spacing)) = &window.spacing {
                let remainder;
                (index, remainder) = spacing.divide(position);
                exists = exists & remainder.equals(0) & position.above(-1);
            }
            exists = exists & index.compare("lt.u32", ptx.argument(&window.extent));
            address = address + index.wide() * (ptx.argument(&window.stride) * self.ty().bytes());
        }
        Access::new(self.ty(), address)
            .read_only()
            .only_if(exists)
            .load_bits(1)
    }

    fn origin<'k>(&self, batch: Value<'k>) -> Displacement<'k> {
        let ptx = batch.ptx;
        let origin = &self.source.origin;
        let mut bytes = ptx.argument(&origin.address);
        if origin.is_listed {
            bytes = bytes + listed_address(ptx, &origin.list, batch);
        }
        let positions = self
            .source
            .windows
            .iter()
            .map(|window| ptx.argument(&window.start))
            .collect();
        self.displace(&Displacement { bytes, positions }, 0, batch)
    }
}

impl Kernel for Pack {
    fn name(&self) -> String {
        let kind = if self.source.windows.is_empty() {
            "pack"
        } else {
            "im2col"
        };
        let turn = if self.transposes { "_transposed" } else { "" };
        format!("{kind}{turn}_{}", self.ty())
    }

    fn block(&self) -> [u32; 2] {
        [WARP, WARPS]
    }

    fn shared_bytes(&self) -> u32 {
        u32::from(self.transposes) * SIDE * self.square_pitch() * self.ty().bytes()
    }

    fn write(&self, ptx: &Ptx) {
        let (down, across) = self.squares_across.divide(ptx.special("ctaid.x"));
        let corner = [down * SIDE, across * SIDE];
        let extents = self.extents.each_ref().map(|extent| ptx.argument(extent));
        let batch = ptx.special("ctaid.z") + ptx.argument(&self.first_batch);
        let lane = ptx.special("tid.x");
        let warp = ptx.special("tid.y");
        let turns = || (0..SIDE).step_by(WARPS as usize);

        // The lanes lie along one side of the square, and the warps take turns along the other.
        let lanes_side = usize::from(!self.transposes);
        let warps_side = 1 - lanes_side;
        let own = corner[lanes_side] + lane;
        let line = self.displace(&self.origin(batch), 1 + lanes_side, own);
        let load = |turn: u32| {
            let other = corner[warps_side] + warp + turn;
            let exists = own.below(extents[lanes_side]) & other.below(extents[warps_side]);
            self.load(&self.displace(&line, 1 + warps_side, other), exists)
        };
        let mut elements = Vec::from_iter(turns().map(load));

        if self.transposes {
            let pitch = self.square_pitch();
            let written = self.in_square(lane, warp);
            turns()
                .zip(&elements)
                .for_each(|(turn, element)| written.plus(turn).store_bits(element));
            ptx.synchronize();
            let read = self.in_square(warp, lane);
            elements = turns()
                .map(|turn| read.plus(turn * pitch).load_bits(1))
                .collect();
        }

        let target = self.target.open(batch);
        let column = corner[1] + lane;
        let column_start = target.start + column.wide() * self.ty().bytes();
        for (turn, element) in turns().zip(&elements) {
            let row = corner[0] + warp + turn;
            let exists = row.below(extents[0]) & column.below(extents[1]);
            Access::new(self.ty(), column_start + row.wide() * target.row_bytes)
                .only_if(exists)
                .store_bits(element);
        }
    }
}
