//! Products by `mma`, for sm_80 and later. `cp.async` fills a ring of stages, from which `ldmatrix` takes the fragments.

use super::gemm::{Gemm, Major, Ring, Share, Tile};
use crate::matrix::CHUNK_BYTES;
use crate::ptx::{Kernel, Kind, Ptx, Type, Value, WARP, vector};

/// The bytes of depth in one stage, and in one instruction.
pub const STEP_BYTES: u32 = 64;
const INSTRUCTION_BYTES: u32 = 32;
const STAGES: u32 = 4;
/// One `ldmatrix` takes so many rows of A, or columns of B.
const FRAGMENT: u32 = 16;

#[derive(Hash)]
pub struct Mma {
    pub gemm: Gemm,
    /// The sums that one warp keeps.
    pub warp_tile: Tile,
}

/// How an operand lies in a stage: in lines of neighbouring elements, as it does in global memory.
#[derive(Clone, Copy)]
struct Layout {
    major: Major,
    offset: u32,
    lines: u32,
    line_bytes: u32,
}

impl Layout {
    /// A further chunk in each line puts eight lines' chunks in different banks.
    fn pitch(self) -> u32 {
        self.line_bytes + CHUNK_BYTES
    }

    fn end(self) -> u32 {
        self.offset + self.lines * self.pitch()
    }
}

impl Mma {
    fn threads(&self) -> u32 {
        let tile = self.gemm.tile;
        WARP * (tile.rows / self.warp_tile.rows) * (tile.columns / self.warp_tile.columns)
    }

    fn element_bytes(&self) -> u32 {
        self.gemm.operands[0].ty.bytes()
    }

    fn step(&self) -> u32 {
        STEP_BYTES / self.element_bytes()
    }

    fn layout(&self, operand: usize) -> Layout {
        let extent = self.gemm.tile.extents()[operand];
        let major = self.gemm.majors[operand];
        let (lines, line_bytes) = match major {
            Major::Depth => (extent, STEP_BYTES),
            Major::Outer => (self.step(), extent * self.element_bytes()),
        };
        let offset = if operand == 0 {
            0
        } else {
            self.layout(0).end()
        };
        Layout {
            major,
            offset,
            lines,
            line_bytes,
        }
    }

    fn stage_bytes(&self) -> u32 {
        self.layout(1).end()
    }

    /// Starts to copy the step from `depth` on to a stage. What lies beyond an operand's edges becomes zeros.
    fn copy<'k>(&self, share: &Share<'k>, depth: Value<'k>, stage: &Ring<'k>) {
        let ptx = depth.ptx;
        for operand in 0..2 {
            let layout = self.layout(operand);
            let view = self.gemm.operands[operand].open(share.batch);
            let chunks_in_line = layout.line_bytes / CHUNK_BYTES;
            let (line, chunk) = ptx.thread().split(chunks_in_line);
            let along = chunk * (CHUNK_BYTES / self.element_bytes());
            let (outer, layer, line_bytes) = match layout.major {
                Major::Depth => (share.first[operand] + line, depth + along, view.row_bytes),
                Major::Outer => (
                    share.first[operand] + along,
                    depth + line,
                    view.column_bytes,
                ),
            };
            let outer_left = share.extents[operand] - outer;
            let depth_left = share.end - layer;
            let (lines_left, elements_left) = match layout.major {
                Major::Depth => (outer_left, depth_left),
                Major::Outer => (depth_left, outer_left),
            };
            let elements = elements_left
                .combine("max", 0)
                .combine("min", CHUNK_BYTES / self.element_bytes());
            let bytes = elements * self.element_bytes();

            let source = view.address(outer, layer);
            let target = ptx.shared()
                + stage.stage * self.stage_bytes()
                + line * layout.pitch()
                + chunk * CHUNK_BYTES;
            for line in (0..layout.lines).step_by((self.threads() / chunks_in_line) as usize) {
                let bytes = bytes.or_unless(lines_left.above(line), 0);
                let source = source + line_bytes * line;
                let offset = layout.offset + line * layout.pitch();
                ptx.emit(format_args!(
                    "cp.async.cg.shared.global [{target}+{offset}], [{source}], 16, {bytes}"
                ));
            }
        }
        ptx.emit("cp.async.commit_group");
        stage.advance();
    }

    /// A warp's fragments of an operand for one instruction's depth, from row or column `first` of the tile on. Each has
    /// eight rows in the first half of that depth, the next eight, and then both in the second half.
    fn fragments<'k>(
        &self,
        operand: usize,
        first: Value<'k>,
        stage: &Ring<'k>,
        instruction: u32,
    ) -> Vec<[Value<'k>; 4]> {
        let ptx = first.ptx;
        let layout = self.layout(operand);
        let (half, lane) = ptx.special("tid.x").split(16);
        let (own, fragment_bytes, instruction_bytes, transposes) = match layout.major {
            Major::Depth => (
                (first + lane) * layout.pitch() + half * CHUNK_BYTES,
                FRAGMENT * layout.pitch(),
                INSTRUCTION_BYTES,
                "",
            ),
            Major::Outer => {
                let (eights, line) = lane.split(8);
                let own = (half * 8 + line) * layout.pitch() + (first + eights * 8) * 2;
                (own, FRAGMENT * 2, 16 * layout.pitch(), ".trans")
            }
        };
        let address = ptx.shared() + stage.stage * self.stage_bytes() + own;
        let load = |fragment: u32| {
            let registers = [(); 4].map(|()| ptx.register(Kind::S32));
            let offset =
                layout.offset + fragment * fragment_bytes + instruction * instruction_bytes;
            ptx.emit(format_args!(
                "ldmatrix.sync.aligned.m8n8.x4{transposes}.shared.b16 {}, [{address}+{offset}]",
                vector(&registers)
            ));
            match self.gemm.operands[operand].ty {
                Type::F32 => registers.map(|bits| {
                    ptx.compute(Kind::S32, "cvt.rna.tf32.f32", bits.bits_as(Kind::F32))
                }),
                _ => registers,
            }
        };
        (0..self.warp_tile.extents()[operand] / FRAGMENT)
            .map(load)
            .collect()
    }

    fn multiply<'k>(&self, firsts: [Value<'k>; 2], stage: &Ring<'k>, sums: &[Vec<Value<'k>>]) {
        let ptx = firsts[0].ptx;
        let opcode = format!(
            "mma.sync.aligned.m16n8k{}.row.col.{}.{}",
            INSTRUCTION_BYTES / self.element_bytes(),
            self.gemm.tensor_types(),
            self.gemm.sum
        );
        for instruction in 0..STEP_BYTES / INSTRUCTION_BYTES {
            let [a, b] =
                [0, 1].map(|operand| self.fragments(operand, firsts[operand], stage, instruction));
            for (a, sums) in a.iter().zip(sums) {
                let columns = b.iter().flat_map(|b| [[b[0], b[2]], [b[1], b[3]]]);
                for (b, sums) in columns.zip(sums.chunks(4)) {
                    let sums = vector(sums);
                    ptx.emit(format_args!(
                        "{opcode} {sums}, {}, {}, {sums}",
                        vector(a),
                        vector(&b)
                    ));
                }
            }
        }
    }
}

impl Kernel for Mma {
    fn name(&self) -> String {
        self.gemm.name("gemm_mma")
    }

    fn block(&self) -> [u32; 2] {
        [WARP, self.threads() / WARP]
    }

    fn shared_bytes(&self) -> u32 {
        self.gemm.shared_bytes(STAGES * self.stage_bytes())
    }

    fn write(&self, ptx: &Ptx) {
        let gemm = &self.gemm;
        let share = gemm.share(ptx);
        let ending = gemm.ending(&share, self.threads());
        let (down, across) = ptx
            .special("tid.y")
            .split(gemm.tile.columns / self.warp_tile.columns);
        let firsts = [down * self.warp_tile.rows, across * self.warp_tile.columns];
        let strip = |_| gemm.accumulators(ptx, self.warp_tile.columns / 2);
        let sums = Vec::from_iter((0..self.warp_tile.rows / FRAGMENT).map(strip));

        let filling = Ring::new(ptx, STAGES);
        let full = Ring::new(ptx, STAGES);
        let lead = (STAGES - 1) * self.step();
        ptx.repeat(0, lead, self.step(), |depth| {
            self.copy(&share, share.start + depth, &filling)
        });
        ptx.repeat(share.start, share.end, self.step(), |depth| {
            ptx.emit(format_args!("cp.async.wait_group {}", STAGES - 2));
            // After that, all warps are also done with the stage that is filled next.
            ptx.synchronize();
            self.copy(&share, depth + lead, &filling);
            self.multiply(firsts, &full, &sums);
            full.advance();
        });
        ptx.emit("cp.async.wait_group 0");
        ptx.synchronize();

        for (strip, sums) in (0..).zip(&sums) {
            gemm.stage_fragments(firsts[0] + strip * FRAGMENT, firsts[1], sums);
        }
        ptx.synchronize();
        gemm.finish(&share, &ending, 1);
    }
}
