//! Chooses a product's kernel, its tile, and into how many slices its depth is split, by a rough estimate of their cycles.

use super::operand::Need;
use super::{Precision, Product};
use crate::kernels::gemm::{Major, Shape, Tile};
use crate::kernels::skinny::Skinny;
use crate::kernels::{mma, wgmma};
use crate::matrix::Matrix;
use crate::ptx::Type;
use crate::queue::Gpu;

/// Up to so many rows, a product is bound by reading B even with ordinary multiply-adds.
pub const MOST_SKINNY_ROWS: u32 = 8;
/// The same, for types of which tensor cores do that with far fewer instructions.
const MOST_SKINNY_TENSOR_ROWS: u32 = 2;
/// The most that the sums of one column take in such a product.
const SKINNY_SUM_BYTES: u32 = 64;
/// A product with less depth than this has too little work to pay for aligning its operands.
const LEAST_TENSOR_DEPTH: u32 = 16;
const SLICE_COUNTS: [u32; 14] = [1, 2, 3, 4, 5, 6, 8, 12, 16, 22, 32, 64, 128, 256];

/// The bytes that one SM gets from the L2 cache in a cycle, and that all of them do.
const SM_BYTES_PER_CYCLE: f64 = 40.0;
const GPU_BYTES_PER_CYCLE: f64 = 2000.0;
/// The least that a step takes which waits for its own loads, and what a further launch takes.
const LATENCY_CYCLES: f64 = 700.0;
const LAUNCH_CYCLES: f64 = 4000.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Skinny,
    Simt,
    Mma,
    Wgmma,
}

impl Family {
    /// That of the tensor cores, if they can take a type.
    pub fn of_tensor_cores(ty: Type, precision: Precision, gpu: Gpu) -> Option<Self> {
        let least_precision = match ty {
            Type::F16 | Type::Bf16 | Type::S8 | Type::E4m3 | Type::E5m2 => Precision::Default,
            Type::F32 => Precision::Fast,
            _ => return None,
        };
        let family = if gpu.capability == 90 {
            Self::Wgmma
        } else {
            Self::Mma
        };
        (gpu.capability >= 80 && precision >= least_precision).then_some(family)
    }

    pub fn of(product: &Product, gpu: Gpu) -> Self {
        if product
            .operands
            .iter()
            .any(|operand| operand.patches().is_some())
        {
            return Self::Wgmma;
        }
        let ty = product.operands[0].ty();
        let Shape { rows, depth, .. } = product.shape;
        let tensor_cores = Self::of_tensor_cores(ty, product.precision, gpu)
            .filter(|_| depth >= LEAST_TENSOR_DEPTH);
        let most_skinny_rows = match tensor_cores {
            Some(_) => MOST_SKINNY_TENSOR_ROWS,
            None => MOST_SKINNY_ROWS.min(SKINNY_SUM_BYTES / ty.widened().bytes()),
        };
        if rows <= most_skinny_rows {
            Self::Skinny
        } else {
            tensor_cores.unwrap_or(Self::Simt)
        }
    }

    pub fn need(self) -> Need {
        match self {
            Self::Skinny | Self::Simt => Need::Nothing,
            Self::Mma | Self::Wgmma => Need::AlignedLines,
        }
    }
}

/// The fields of a kernel beside its product.
#[derive(Clone, Copy)]
pub enum Kernel {
    Skinny { run: u32 },
    Simt { thread_tile: Tile, step: u32 },
    Mma { warp_tile: Tile },
    Wgmma { stages: u32, promotes: bool },
}

pub struct Choice {
    pub kernel: Kernel,
    pub tile: Tile,
    pub slice_depth: u32,
}

/// A kernel with a tile, and how fast it is.
struct Candidate {
    kernel: Kernel,
    tile: Tile,
    /// The depth of one step, the multiply-adds that an SM then does in a cycle, and the steps that are loaded at once.
    step: u32,
    rate: u32,
    steps_under_way: u32,
}

impl Choice {
    pub fn new(
        family: Family,
        shape: Shape,
        operands: &[Matrix; 2],
        precision: Precision,
        gpu: Gpu,
    ) -> Self {
        let ty = operands[0].ty;
        let candidates = match family {
            Family::Skinny => vec![skinny(shape, operands)],
            Family::Simt => simt(ty.widened(), gpu),
            Family::Mma => mma(ty),
            Family::Wgmma => wgmma(ty, ty.is_fp8() && precision < Precision::Fast),
        };
        let options = candidates.iter().flat_map(|candidate| {
            SLICE_COUNTS.map(|slices| {
                let slice_depth = shape
                    .depth
                    .div_ceil(slices)
                    .next_multiple_of(candidate.step);
                (
                    candidate.cycles(shape, slice_depth, ty, gpu),
                    candidate,
                    slice_depth,
                )
            })
        });
        let (_, best, slice_depth) = options
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .expect("a tile fits any GPU");
        Self {
            kernel: best.kernel,
            tile: best.tile,
            slice_depth,
        }
    }
}

impl Candidate {
    fn cycles(&self, shape: Shape, slice_depth: u32, ty: Type, gpu: Gpu) -> f64 {
        let slices = f64::from(shape.depth.div_ceil(slice_depth));
        let blocks = self.tile.count(shape) as f64 * f64::from(shape.batches) * slices;
        let blocks_per_sm = (blocks / f64::from(gpu.sms)).ceil();
        let sums = f64::from(self.tile.rows * self.tile.columns);
        let sum_bytes = f64::from(ty.widened().bytes());

        let multiplying = sums * f64::from(self.step) / f64::from(self.rate);
        let lines = self.tile.rows.min(shape.rows) + self.tile.columns.min(shape.columns);
        let loading = f64::from(lines * self.step * ty.bytes()) / SM_BYTES_PER_CYCLE;
        let step = (blocks_per_sm * multiplying.max(loading))
            .max(LATENCY_CYCLES / f64::from(self.steps_under_way));
        let storing = blocks_per_sm * sums * sum_bytes / SM_BYTES_PER_CYCLE;
        let product = f64::from(slice_depth / self.step) * step + storing;
        if slices == 1.0 {
            return product;
        }
        let partial_bytes = f64::from(shape.rows)
            * f64::from(shape.columns)
            * f64::from(shape.batches)
            * slices
            * sum_bytes;
        product
            + LAUNCH_CYCLES
            + partial_bytes / GPU_BYTES_PER_CYCLE
            + slices * LATENCY_CYCLES / 8.0
    }
}

fn skinny(shape: Shape, [a, b]: &[Matrix; 2]) -> Candidate {
    let major = Major::of(b);
    let widest = b.ty.widened().widest_access();
    let is_aligned = match major {
        Major::Depth => {
            shape.depth.is_multiple_of(widest) && a.has_runs_of(widest) && b.has_runs_of(widest)
        }
        Major::Outer => shape.columns.is_multiple_of(widest) && b.transposed().has_runs_of(widest),
    };
    let run = if is_aligned { widest } else { 1 };
    Candidate {
        kernel: Kernel::Skinny { run },
        tile: Skinny::tile(shape.rows, major, run),
        step: Skinny::step(major, run),
        rate: 64,
        steps_under_way: 1,
    }
}

fn simt(sum: Type, gpu: Gpu) -> Vec<Candidate> {
    // Each has a tile, a thread's share of that, a step, and the percentage of its instructions that multiply.
    let sizes = [
        (Tile::new(128, 128), Tile::new(8, 8), 8, 80),
        (Tile::new(64, 64), Tile::new(4, 8), 16, 64),
        (Tile::new(32, 32), Tile::new(4, 4), 16, 45),
    ];
    let fits = |&(tile, thread_tile, ..): &(Tile, Tile, u32, u32)| {
        thread_tile.rows * thread_tile.columns * sum.bytes() <= 256
            && tile.staged_bytes(sum) <= gpu.shared_bytes
    };
    let candidate = |(tile, thread_tile, step, percent)| Candidate {
        kernel: Kernel::Simt { thread_tile, step },
        tile,
        step,
        rate: 128 * percent / 100 * 4 / sum.bytes(),
        steps_under_way: 1,
    };
    sizes.into_iter().filter(fits).map(candidate).collect()
}

fn mma(ty: Type) -> Vec<Candidate> {
    let sizes = [
        (Tile::new(128, 128), Tile::new(64, 64), 2048),
        (Tile::new(64, 64), Tile::new(32, 32), 1200),
    ];
    let candidate = |(tile, warp_tile, bytes_per_cycle): (Tile, Tile, u32)| Candidate {
        kernel: Kernel::Mma { warp_tile },
        tile,
        step: mma::STEP_BYTES / ty.bytes(),
        rate: bytes_per_cycle / ty.bytes(),
        steps_under_way: 3,
    };
    sizes.map(candidate).into()
}

fn wgmma(ty: Type, promotes: bool) -> Vec<Candidate> {
    // All but the first leave room in shared memory for a second block.
    let sizes = [
        (Tile::new(128, 256), 4),
        (Tile::new(128, 128), 3),
        (Tile::new(128, 64), 4),
        (Tile::new(64, 128), 4),
        (Tile::new(64, 64), 6),
    ];
    let candidate = |(tile, stages)| Candidate {
        kernel: Kernel::Wgmma { stages, promotes },
        tile,
        step: wgmma::STEP_BYTES / ty.bytes(),
        rate: 8192 / ty.bytes(),
        steps_under_way: stages - 1,
    };
    sizes
        .into_iter()
        .skip(usize::from(promotes))
        .map(candidate)
        .collect()
}
