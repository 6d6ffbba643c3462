//! The kernels. Each is a description of one launch, which can write its PTX.
//!
//! | file | kernel |
//! |---|---|
//! | `gemm.rs`, `epilogue.rs` | what all products share: their operands, a block's tile, and what becomes of the sums |
//! | `wgmma.rs`, `mma.rs` | products on the tensor cores of Hopper, and of any GPU from Ampere on |
//! | `patches.rs` | how the first of those reads a convolution's images |
//! | `simt.rs` | products in any type, with any strides |
//! | `skinny.rs` | products with a few rows, as in decoding |
//! | `finish.rs` | an epilogue alone, on a sum of matrices |
//! | `pack.rs` | gathers a tensor into a matrix |
//! | `substitute.rs`, `summary.rs` | a small triangular solve; a vector's norm or extreme |
//! | `batch_norm.rs` | the three steps of batch normalisation |
//! | `random.rs` | pseudorandom numbers |

pub mod batch_norm;
pub mod epilogue;
pub mod finish;
pub mod gemm;
pub mod mma;
pub mod pack;
pub mod patches;
pub mod random;
pub mod simt;
pub mod skinny;
pub mod substitute;
pub mod summary;
pub mod wgmma;

/// The most blocks that a grid has in y and in z.
pub const MOST_BATCHES: u32 = 65_535;

/// A batch in parts that each fit a grid: the number of each part's first member, and how many it has.
pub fn batch_parts(batches: u32) -> impl Iterator<Item = (u32, u32)> {
    let firsts = (0..batches).step_by(MOST_BATCHES as usize);
    firsts.map(move |first| (first, (batches - first).min(MOST_BATCHES)))
}
