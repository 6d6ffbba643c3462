//! Products with a few rows, whose time is that of reading B once. A warp's lanes lie along B's neighbouring elements.

use super::gemm::{Gemm, Major, Share, Tile};
use crate::matrix::View;
use crate::ptx::{Access, Kernel, Kind, Number, Ptx, Value, WARP};

const WARPS: u32 = 8;
/// How many loads of B a thread has under way.
const LOADS: u32 = 4;

#[derive(Hash)]
pub struct Skinny {
    pub gemm: Gemm,
    /// How many neighbouring elements of B one load takes. If they differ in depth, it holds for A too.
    pub run: u32,
}

impl Skinny {
    /// The tile for so many rows. Along the depth, each warp has a column. Otherwise the warps share the depth.
    pub fn tile(rows: u32, major: Major, run: u32) -> Tile {
        let columns = if major == Major::Depth {
            WARPS
        } else {
            WARP * run
        };
        Tile::new(rows.next_power_of_two(), columns)
    }

    /// How much of the depth a block takes in one turn of its loop.
    pub fn step(major: Major, run: u32) -> u32 {
        LOADS
            * if major == Major::Depth {
                WARP * run
            } else {
                WARPS
            }
    }

    fn is_along_depth(&self) -> bool {
        self.gemm.majors[1] == Major::Depth
    }

    /// The sums by row and then by column, of a thread's columns from `column` on and its layers from `layer` on.
    fn sum<'k>(&self, share: &Share<'k>, column: Value<'k>, layer: Value<'k>) -> Vec<Number<'k>> {
        let ptx = column.ptx;
        let gemm = &self.gemm;
        let (layers, columns) = if self.is_along_depth() {
            (self.run, 1)
        } else {
            (1, self.run)
        };
        let sums =
            Vec::from_iter((0..gemm.tile.rows * columns).map(|_| Number::zero(ptx, gemm.sum)));
        let [a, b] = gemm
            .operands
            .each_ref()
            .map(|operand| operand.open(share.batch));
        let start = share.start + layer;
        // Beyond the edges, threads read the last row or columns again, and their sums go nowhere.
        let row_of = |row: u32| (share.first[0] + row).combine("min", share.extents[0] - 1);
        let column = (share.first[1] + column).combine("min", share.extents[1] - columns);
        let a_cursors =
            Vec::from_iter((0..gemm.tile.rows).map(|row| a.address(row_of(row), start)));
        let b_cursor = b.address(column, start);

        let turn = Self::step(gemm.majors[1], self.run);
        let distance = turn / LOADS;
        let load = |view: &View<'k>,
                    cursor: Value<'k>,
                    number: u32,
                    count: u32,
                    guard: Option<Value<'k>>| {
            let is_contiguous = self.is_along_depth() && self.run > 1;
            let access = match is_contiguous {
                true => Access::new(view.ty, cursor).plus(number * distance),
                false => Access::new(view.ty, cursor + view.column_bytes * (number * distance)),
            };
            view.read(
                guard
                    .map_or(access, |guard| access.only_if(guard))
                    .read_only(),
                count,
            )
        };
        let take_turn = |guard_of: &dyn Fn(u32) -> Option<Value<'k>>| {
            let guards = Vec::from_iter((0..LOADS).map(guard_of));
            let loaded = Vec::from_iter(
                (0..)
                    .zip(&guards)
                    .map(|(number, &guard)| load(&b, b_cursor, number, self.run, guard)),
            );
            for ((number, &guard), from_b) in (0..).zip(&guards).zip(loaded) {
                for (&cursor, sums) in a_cursors.iter().zip(sums.chunks(columns as usize)) {
                    let from_a = load(&a, cursor, number, layers, guard);
                    for (index, &element) in from_b.iter().enumerate() {
                        sums[index % sums.len()].add_product(from_a[index % from_a.len()], element);
                    }
                }
            }
        };

        let depth = share.end - share.start;
        let whole_depth = depth - depth.split(turn).1;
        ptx.repeat(0, whole_depth, turn, |_| {
            take_turn(&|_| None);
            a_cursors
                .iter()
                .for_each(|&cursor| cursor.set(cursor + a.column_bytes * turn));
            b_cursor.set(b_cursor + b.column_bytes * turn);
        });
        ptx.when(whole_depth.below(depth), || {
            let left = depth - whole_depth - layer;
            take_turn(&|number| Some(left.above(number * distance)));
        });
        sums
    }
}

impl Kernel for Skinny {
    fn name(&self) -> String {
        self.gemm.name("gemm_skinny")
    }

    fn block(&self) -> [u32; 2] {
        [WARP, WARPS]
    }

    fn shared_bytes(&self) -> u32 {
        WARPS * self.gemm.tile.staged_bytes(self.gemm.sum)
    }

    fn write(&self, ptx: &Ptx) {
        let gemm = &self.gemm;
        let share = gemm.share(ptx);
        let ending = gemm.ending(&share, WARP * WARPS);
        let along = ptx.special("tid.x") * self.run;
        let warp = ptx.special("tid.y");
        let layers = if self.is_along_depth() {
            let sums = self.sum(&share, warp, along);
            let staged = gemm
                .staged(ptx.variable(Kind::S32, 0), warp)
                .only_if(along.equals(0));
            for (row, sum) in (0..).zip(sums) {
                staged
                    .plus(row * gemm.staged_pitch())
                    .store(&[sum.map(|part| part.over_warp("add"))]);
            }
            1
        } else {
            let sums = self.sum(&share, along, warp);
            let staged = gemm.staged(warp * gemm.tile.rows, along);
            for (row, sums) in (0..).zip(sums.chunks(self.run as usize)) {
                staged.plus(row * gemm.staged_pitch()).store(sums);
            }
            WARPS
        };
        ptx.synchronize();
        gemm.finish(&share, &ending, layers);
    }
}
