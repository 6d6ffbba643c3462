//! The arithmetic that no emitter has an operation for: float formats, directed rounding and matrix products.
//!
//! Invariants: results are the same at every level of host vectors. Whatever a loop over lanes calls is `#[inline]`,
//! since the loops themselves are compiled in other crates.

mod columns;
mod fp8;
pub mod group;
mod host;
mod kernel;
mod lanewise;
pub mod matrix;
pub mod mma;
pub mod mma_run;
mod modes;
mod panels;
pub mod real;
pub mod registers;
mod sums;
#[cfg(test)]
mod tests;
pub mod tiles;
mod vector;
pub mod whole;
mod widen;

pub use host::{host_vector_level, inlined, with_host_vectors};
pub use lanewise::{Lane, Lanewise};
pub use modes::{Rounding, Sign};
pub use real::Format;

/// Threads in a warp.
pub const WARP_SIZE: usize = 32;
