//! Products by ordinary multiply-adds, in any type and with any strides.
//!
//! Each step takes a few layers of the depth through shared memory, of which there are two buffers. While the threads
//! multiply one, their loads for the next are under way.

use super::gemm::{Gemm, Major, Ring, Share, Tile};
use crate::matrix::View;
use crate::ptx::{Access, Kernel, Kind, Number, Ptx, Value, WARP};

/// What a layer in shared memory is padded by, so that a warp's stores along the depth go to different banks.
const PADDING: u32 = 4;

#[derive(Hash)]
pub struct Simt {
    pub gemm: Gemm,
    /// The sums that one thread keeps.
    pub thread_tile: Tile,
    /// How many layers of the depth a step takes.
    pub step: u32,
}

/// One thread's part in moving an operand to shared memory.
struct Mover<'k> {
    view: View<'k>,
    /// The address of its first element in the next step, and the bytes from each of its elements to the next.
    source: Value<'k>,
    distance: Value<'k>,
    /// For each of its elements: whether that is within the operand's rows or columns, and its layer beyond `layer`.
    elements: Vec<(Value<'k>, u32)>,
    layer: Value<'k>,
    /// Where its first element goes in the first buffer, and how many places further each next one does.
    target: Value<'k>,
    target_distance: u32,
}

impl Simt {
    fn threads(&self) -> u32 {
        let tile = self.gemm.tile;
        tile.rows / self.thread_tile.rows * (tile.columns / self.thread_tile.columns)
    }

    /// The elements of one layer of each operand in shared memory.
    fn pitches(&self) -> [u32; 2] {
        self.gemm.tile.extents().map(|extent| extent + PADDING)
    }

    fn buffer_bytes(&self) -> u32 {
        self.step * self.pitches().iter().sum::<u32>() * self.gemm.sum.bytes()
    }

    /// The address of an element of an operand in the first buffer.
    fn place<'k>(&self, operand: usize, element: Value<'k>) -> Value<'k> {
        let before: u32 = self.pitches()[..operand].iter().sum();
        element.ptx.shared() + (element + before * self.step) * self.gemm.sum.bytes()
    }

    fn mover<'k>(&self, share: &Share<'k>, operand: usize) -> Mover<'k> {
        let ptx = share.batch.ptx;
        let view = self.gemm.operands[operand].open(share.batch);
        let extent = self.gemm.tile.extents()[operand];
        let pitch = self.pitches()[operand];
        // Neighbouring threads take neighbouring elements.
        let (outer, layer, outer_step, layer_step);
        if self.gemm.majors[operand] == Major::Depth {
            (outer, layer) = ptx.thread().split(self.step);
            (outer_step, layer_step) = (self.threads() / self.step, 0);
        } else {
            (layer, outer) = ptx.thread().split(extent);
            (outer_step, layer_step) = (0, self.threads() / extent);
        }
        let first = share.first[operand] + outer;
        let element = |number: u32| {
            (
                (first + number * outer_step).below(share.extents[operand]),
                number * layer_step,
            )
        };
        Mover {
            view,
            source: ptx.variable(Kind::S64, view.address(first, share.start + layer)),
            distance: view.row_bytes * outer_step + view.column_bytes * layer_step,
            elements: (0..extent * self.step / self.threads())
                .map(element)
                .collect(),
            layer,
            target: self.place(operand, layer * pitch + outer),
            target_distance: outer_step + layer_step * pitch,
        }
    }

    /// Loads a thread's elements of the next step, of whose depth so much is left.
    fn fetch<'k>(&self, mover: &Mover<'k>, depth_left: Value<'k>) -> Vec<Number<'k>> {
        let own_depth_left = depth_left - mover.layer;
        let mut address = mover.source;
        let mut numbers = Vec::new();
        for &(is_inside, layer) in &mover.elements {
            let access = Access::new(mover.view.ty, address).read_only();
            numbers.extend(
                mover
                    .view
                    .read(access.only_if(is_inside & own_depth_left.above(layer)), 1),
            );
            address = address + mover.distance;
        }
        mover
            .source
            .set(mover.source + mover.view.column_bytes * self.step);
        numbers
    }

    fn deposit<'k>(&self, mover: &Mover<'k>, numbers: &[Number<'k>], buffer: &Ring<'k>) {
        let first = Access::new(
            self.gemm.sum,
            mover.target + buffer.stage * self.buffer_bytes(),
        );
        for (number, &element) in (0..).zip(numbers) {
            first.plus(number * mover.target_distance).store(&[element]);
        }
    }

    /// How many neighbouring rows or columns a thread has. Its runs are spread evenly over the tile.
    fn run(&self) -> u32 {
        self.gemm.sum.widest_access()
    }

    /// Where a thread's runs of rows or of columns start, after its first.
    fn run_offsets(&self, operand: usize) -> impl Iterator<Item = u32> {
        let runs = self.thread_tile.extents()[operand] / self.run();
        let extent = self.gemm.tile.extents()[operand];
        (0..runs).map(move |run| run * extent / runs)
    }

    /// Adds one buffer's products to the sums. `firsts` are the thread's first row and column.
    fn multiply<'k>(&self, firsts: [Value<'k>; 2], buffer: &Ring<'k>, sums: &[Number<'k>]) {
        let offset = buffer.stage * self.buffer_bytes();
        let starts = [0, 1].map(|operand| {
            Access::new(self.gemm.sum, self.place(operand, firsts[operand]) + offset)
        });
        for layer in 0..self.step {
            let [a, b] = [0, 1].map(|operand| {
                let start = starts[operand].plus(layer * self.pitches()[operand]);
                Vec::from_iter(
                    self.run_offsets(operand)
                        .flat_map(|offset| start.plus(offset).load_several(self.run())),
                )
            });
            for (&a, sums) in a.iter().zip(sums.chunks(b.len())) {
                for (&b, sum) in b.iter().zip(sums) {
                    sum.add_product(a, b);
                }
            }
        }
    }
}

impl Kernel for Simt {
    fn name(&self) -> String {
        self.gemm.name("gemm_simt")
    }

    fn block(&self) -> [u32; 2] {
        [WARP, self.threads() / WARP]
    }

    fn shared_bytes(&self) -> u32 {
        self.gemm.shared_bytes(2 * self.buffer_bytes())
    }

    fn blocks_per_sm(&self) -> u32 {
        512 / self.threads()
    }

    fn write(&self, ptx: &Ptx) {
        let gemm = &self.gemm;
        let share = gemm.share(ptx);
        let ending = gemm.ending(&share, self.threads());
        let movers = [0, 1].map(|operand| self.mover(&share, operand));
        let (down, across) = ptx
            .thread()
            .split(gemm.tile.columns / self.thread_tile.columns);
        let firsts = [down * self.run(), across * self.run()];
        let sum_count = self.thread_tile.rows * self.thread_tile.columns;
        let sums = Vec::from_iter((0..sum_count).map(|_| Number::zero(ptx, gemm.sum)));

        let buffer = Ring::new(ptx, 2);
        let depth_left = ptx.variable(Kind::S32, share.end - share.start);
        for mover in &movers {
            self.deposit(mover, &self.fetch(mover, depth_left), &buffer);
        }
        ptx.synchronize();
        ptx.do_while(|| {
            depth_left.set(depth_left - self.step);
            let fetched = movers.each_ref().map(|mover| self.fetch(mover, depth_left));
            self.multiply(firsts, &buffer, &sums);
            buffer.advance();
            for (mover, numbers) in movers.iter().zip(&fetched) {
                self.deposit(mover, numbers, &buffer);
            }
            ptx.synchronize();
            depth_left.above(0)
        });

        let staged = gemm.staged(firsts[0], firsts[1]);
        let rows = self
            .run_offsets(0)
            .flat_map(|first| first..first + self.run());
        for (row, sums) in rows.zip(sums.chunks(self.thread_tile.columns as usize)) {
            for (column, run) in self.run_offsets(1).zip(sums.chunks(self.run() as usize)) {
                staged.plus(row * gemm.staged_pitch() + column).store(run);
            }
        }
        ptx.synchronize();
        gemm.finish(&share, &ending, 1);
    }
}
