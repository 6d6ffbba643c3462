//! Products by `wgmma`, for sm_90. One thread keeps a ring of stages full by tensor copies. Each warpgroup multiplies 64
//! rows of the tile, and gives a stage back once the next one's instructions have issued.

use derive_where::derive_where;

use super::gemm::{Gemm, Major, Ring, Share};
use super::patches::Patches;
use crate::driver::{TensorMap, TiledTensor};
use crate::error::Result;
use crate::ptx::{Kernel, Kind, Ptx, Type, Value, WARP, vector};

/// The bytes of depth in one stage, which are one line of its swizzled layout, and in one instruction.
pub const STEP_BYTES: u32 = 128;
const INSTRUCTION_BYTES: u32 = 32;
/// The rows of one warpgroup. An operand that is not along the depth is copied in boxes as wide.
const GROUP_ROWS: u32 = 64;
const GROUP_WARPS: u32 = 4;
/// The swizzle repeats after eight lines.
const PATTERN_BYTES: u32 = 8 * STEP_BYTES;
const BARRIER_BYTES: u32 = 8;

#[derive_where(Hash)]
pub struct Wgmma {
    gemm: Gemm,
    stages: u32,
    /// Whether each step's sums are added to others by the ordinary pipe, since those of 8-bit floats are short of bits.
    promotes: bool,
    reads_patches: [bool; 2],
    #[derive_where(skip)]
    patches: [Option<Patches>; 2],
    #[derive_where(skip)]
    maps: [TensorMap; 2],
    /// 0 for an operand that the whole batch shares, and otherwise 1.
    #[derive_where(skip)]
    batch_steps: [u32; 2],
}

impl Wgmma {
    /// For an operand with `patches`, the product has the images. Its maps are left empty until [`Self::encode_maps`].
    pub fn new(gemm: Gemm, patches: [Option<Patches>; 2], stages: u32, promotes: bool) -> Self {
        let batch_steps = gemm
            .operands
            .map(|operand| u32::from(operand.batch_stride != 0));
        Self {
            gemm,
            stages,
            promotes,
            reads_patches: patches.map(|patches| patches.is_some()),
            patches,
            maps: Default::default(),
            batch_steps,
        }
    }

    pub fn encode_maps(&mut self) -> Result {
        self.maps = [self.encode_map(0)?, self.encode_map(1)?];
        Ok(())
    }

    fn encode_map(&self, operand: usize) -> Result<TensorMap> {
        let shape = self.gemm.shape;
        let outer = [shape.rows, shape.columns][operand];
        let matrix = self.gemm.operands[operand];
        let (lines, extents, box_extents) = match self.gemm.majors[operand] {
            Major::Depth => (
                matrix,
                [shape.depth, outer],
                [self.step(), self.gemm.tile.extents()[operand]],
            ),
            Major::Outer => (
                matrix.transposed(),
                [outer, shape.depth],
                [GROUP_ROWS, self.step()],
            ),
        };
        // Bytes and pairs of them are copied as they are, and floats are rounded to TF32.
        let data_type = match matrix.ty {
            Type::F32 => 11,
            Type::F16 | Type::Bf16 => 1,
            _ => 0,
        };
        if let Some(patches) = &self.patches[operand] {
            return patches.encode(&lines, data_type, box_extents);
        }
        let (batches, batch_stride) = match matrix.batch_stride {
            0 => (1, lines.row_stride),
            stride => (shape.batches, stride),
        };
        let bytes = |stride: i64| stride.cast_unsigned() * u64::from(matrix.ty.bytes());
        let tensor = TiledTensor {
            data_type,
            address: matrix.address,
            extents: [extents[0], extents[1], batches].map(u64::from),
            byte_strides: [lines.row_stride, batch_stride].map(bytes),
            box_extents: [box_extents[0], box_extents[1], 1],
        };
        tensor.encode()
    }

    fn step(&self) -> u32 {
        STEP_BYTES / self.gemm.operands[0].ty.bytes()
    }

    fn consumer_warps(&self) -> u32 {
        self.gemm.tile.rows / GROUP_ROWS * GROUP_WARPS
    }

    fn stage_bytes(&self) -> u32 {
        (self.gemm.tile.rows + self.gemm.tile.columns) * STEP_BYTES
    }

    /// The barriers follow the stages, over which the sums are later staged.
    fn barriers_offset(&self) -> u32 {
        self.gemm.shared_bytes(self.stages * self.stage_bytes())
    }

    /// A stage's barriers: that for its copies, and that for its readers.
    fn barriers<'k>(&self, stage: Value<'k>) -> (Value<'k>, Value<'k>) {
        let full = stage.ptx.shared() + self.barriers_offset() + stage * (2 * BARRIER_BYTES);
        (full, full + BARRIER_BYTES)
    }

    fn operand_address<'k>(&self, operand: usize, stage: Value<'k>) -> Value<'k> {
        let before = [0, self.gemm.tile.rows * STEP_BYTES][operand];
        stage.ptx.shared() + stage * self.stage_bytes() + before
    }

    /// Starts to copy the box of an operand at a row or column and a depth. It arrives at `target`, and tells a barrier.
    fn copy<'k>(
        &self,
        operand: usize,
        [outer, depth, batch]: [Value<'k>; 3],
        target: Value<'k>,
        full: Value<'k>,
    ) {
        let ptx = outer.ptx;
        let map = ptx.tensor_map(&self.maps[operand]);
        let is_along_depth = self.gemm.majors[operand] == Major::Depth;
        let (dimensions, mode, coordinates, offsets);
        if let Some(patches) = &self.patches[operand] {
            let located = if is_along_depth {
                let (tap, channel) = patches.channels.divide(depth);
                patches.locate(
                    outer + batch * ptx.argument(&patches.batch_pixels),
                    tap,
                    channel,
                )
            } else {
                // This is a filter's gradient, whose batch is the taps.
                patches.locate(depth, batch, outer)
            };
            (dimensions, mode, coordinates, offsets) =
                (4, ".im2col", located.0, format!(", {}", located.1));
        } else {
            let member = batch * ptx.argument(&self.batch_steps[operand]);
            coordinates = vector(&if is_along_depth {
                [depth, outer, member]
            } else {
                [outer, depth, member]
            });
            (dimensions, mode, offsets) = (3, "", String::new());
        }
        ptx.emit(format_args!(
            "cp.async.bulk.tensor.{dimensions}d.shared::cluster.global{mode}.mbarrier::complete_tx::bytes \
             [{target}], [{map}, {coordinates}], [{full}]{offsets}"
        ));
    }

    fn produce(&self, share: &Share) {
        let ptx = share.batch.ptx;
        let ring = Ring::new(ptx, self.stages);
        ptx.repeat(share.start, share.end, self.step(), |depth| {
            let (full, empty) = self.barriers(ring.stage);
            // In the first lap, the phase before a new barrier's first counts as over.
            wait(empty, ring.parity ^ 1);
            ptx.emit(format_args!(
                "mbarrier.arrive.expect_tx.shared.b64 _, [{full}], {}",
                self.stage_bytes()
            ));
            for (operand, extent) in self.gemm.tile.extents().into_iter().enumerate() {
                let box_extent = if self.gemm.majors[operand] == Major::Depth {
                    extent
                } else {
                    GROUP_ROWS
                };
                for outer in (0..extent).step_by(box_extent as usize) {
                    let target = self.operand_address(operand, ring.stage) + outer * STEP_BYTES;
                    self.copy(
                        operand,
                        [share.first[operand] + outer, depth, share.batch],
                        target,
                        full,
                    );
                }
            }
            ring.advance();
        });
    }

    /// The matrix descriptor of an operand at an address, for one of a step's instructions.
    fn descriptor<'k>(&self, operand: usize, address: Value<'k>, instruction: u32) -> Value<'k> {
        const SWIZZLE_128B: u32 = 1 << 30;
        let (instruction_bytes, leading_bytes) = match self.gemm.majors[operand] {
            Major::Depth => (INSTRUCTION_BYTES, 16),
            Major::Outer => (2 * PATTERN_BYTES, GROUP_ROWS * STEP_BYTES),
        };
        let start = ((address & 0x3_ffff) >> 4) + instruction * instruction_bytes / 16;
        let low = start | ((leading_bytes / 16) << 16);
        let high = address
            .ptx
            .variable(Kind::S32, (PATTERN_BYTES / 16) | SWIZZLE_128B);
        address
            .ptx
            .compute(Kind::S64, "mov.b64", vector(&[low, high]))
    }

    /// Issues one stage's instructions.
    fn multiply<'k>(&self, group: Value<'k>, stage: Value<'k>, sums: &[Value<'k>]) {
        let ptx = stage.ptx;
        let gemm = &self.gemm;
        let ty = gemm.operands[0].ty;
        let [a_is_transposed, b_is_transposed] =
            gemm.majors.map(|major| u8::from(major == Major::Outer));
        let options = match ty {
            Type::S8 => String::new(),
            Type::F16 | Type::Bf16 => format!(", 1, 1, {a_is_transposed}, {b_is_transposed}"),
            _ => ", 1, 1".into(),
        };
        let addresses = [
            self.operand_address(0, stage) + group * (GROUP_ROWS * STEP_BYTES),
            self.operand_address(1, stage),
        ];
        let descriptors = Vec::from_iter((0..STEP_BYTES / INSTRUCTION_BYTES).map(|instruction| {
            [0, 1].map(|operand| self.descriptor(operand, addresses[operand], instruction))
        }));
        let adds = [0, 1].map(|adds| ptx.variable(Kind::Pred, adds));

        ptx.emit("wgmma.fence.sync.aligned");
        for (instruction, [a, b]) in descriptors.into_iter().enumerate() {
            ptx.emit(format_args!(
                "wgmma.mma_async.sync.aligned.m64n{}k{}.{} {}, {a}, {b}, {}{options}",
                gemm.tile.columns,
                INSTRUCTION_BYTES / ty.bytes(),
                gemm.tensor_types(),
                vector(sums),
                adds[usize::from(instruction > 0 || !self.promotes)],
            ));
        }
        ptx.emit("wgmma.commit_group.sync.aligned");
    }

    fn consume<'k>(&self, share: &Share<'k>, warp: Value<'k>) {
        let ptx = warp.ptx;
        let gemm = &self.gemm;
        let threads = WARP * self.consumer_warps();
        let ending = gemm.ending(share, threads);
        let sums = gemm.accumulators(ptx, gemm.tile.columns / 2);
        let step_sums = if self.promotes {
            gemm.accumulators(ptx, gemm.tile.columns / 2)
        } else {
            sums.clone()
        };
        let is_first_lane = ptx.special("tid.x").equals(0);
        let ring = Ring::new(ptx, self.stages);
        let previous_stage = ptx.variable(Kind::S32, 0);

        ptx.repeat(share.start, share.end, self.step(), |depth| {
            wait(self.barriers(ring.stage).0, ring.parity);
            self.multiply(warp.split(GROUP_WARPS).0, ring.stage, &step_sums);
            ptx.emit(format_args!(
                "wgmma.wait_group.sync.aligned {}",
                u8::from(!self.promotes)
            ));
            if self.promotes {
                sums.iter()
                    .zip(&step_sums)
                    .for_each(|(&sum, &more)| sum.set(sum + more));
            }
            let gives_back = is_first_lane & depth.above(share.start);
            let (_, empty) = self.barriers(previous_stage);
            ptx.emit(format_args!(
                "@{gives_back} mbarrier.arrive.shared.b64 _, [{empty}]"
            ));
            previous_stage.set(ring.stage);
            ring.advance();
        });
        ptx.emit("wgmma.wait_group.sync.aligned 0");

        ptx.barrier(threads);
        gemm.stage_fragments(warp * 16, ptx.variable(Kind::S32, 0), &sums);
        ptx.barrier(threads);
        gemm.finish(share, &ending, 1);
    }
}

/// Waits until a barrier's phase of some parity is over.
fn wait(barrier: Value, parity: Value) {
    let ptx = barrier.ptx;
    ptx.do_while(|| {
        !ptx.compute(
            Kind::Pred,
            "mbarrier.try_wait.parity.shared.b64",
            format_args!("[{barrier}], {parity}"),
        )
    });
}

impl Kernel for Wgmma {
    fn name(&self) -> String {
        let is_convolution = self.reads_patches.contains(&true);
        self.gemm.name(if is_convolution {
            "convolution_wgmma"
        } else {
            "gemm_wgmma"
        })
    }

    fn block(&self) -> [u32; 2] {
        [WARP, self.consumer_warps() + 1]
    }

    fn shared_bytes(&self) -> u32 {
        self.barriers_offset() + self.stages * 2 * BARRIER_BYTES
    }

    fn blocks_per_sm(&self) -> u32 {
        if self.promotes || self.gemm.tile.columns > 128 {
            1
        } else {
            2
        }
    }

    fn is_hopper_only(&self) -> bool {
        true
    }

    fn write(&self, ptx: &Ptx) {
        let share = self.gemm.share(ptx);
        // The shuffle shows ptxas that all lanes have the same number.
        let warp = ptx.compute(
            Kind::S32,
            "shfl.sync.idx.b32",
            format_args!("{}, 0, 31, -1", ptx.special("tid.y")),
        );
        let is_producer = ptx.thread().equals(WARP * self.consumer_warps());
        ptx.when(is_producer, || {
            for map in &self.maps {
                ptx.emit(format_args!("prefetch.tensormap [{}]", ptx.tensor_map(map)));
            }
            ptx.repeat(0, self.stages, 1, |stage| {
                let (full, empty) = self.barriers(stage);
                ptx.emit(format_args!("mbarrier.init.shared.b64 [{full}], 1"));
                ptx.emit(format_args!(
                    "mbarrier.init.shared.b64 [{empty}], {}",
                    self.consumer_warps()
                ));
            });
            ptx.emit("fence.proxy.async.shared::cta");
        });
        ptx.synchronize();
        ptx.when(warp.below(self.consumer_warps()), || {
            self.consume(&share, warp)
        });
        ptx.when(is_producer, || self.produce(&share));
    }
}
