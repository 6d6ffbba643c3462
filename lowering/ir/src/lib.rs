//! The warp IR, its passes, and the step code that they end in.
//!
//! A [`Function`] is blocks of SSA values. [`compile`] orders the blocks, finds what is the same across lanes, groups
//! memory accesses, and lays the result out as [`step`] code: scalar code and loops over lanes, which an emitter
//! translates operation by operation. [`abi`] and [`service`] are what that code and the executor agree on.
//!
//! Invariants: SSA values never leave their block, so all that outlives a block is in the warp's frame and a
//! step function can stop between any two blocks. Step code reads memory only through a pointer that was
//! checked, and writes none but its frame and context. Nothing recurses on the shape of the function, and the work is
//! about linear in its length; `limits` bounds what is not.

#![forbid(unsafe_code)]

pub mod abi;
mod fold;
mod function;
mod geometry;
mod graph;
mod limits;
pub mod mask;
pub mod mbarrier;
mod ops;
mod options;
mod passes;
mod pattern;
pub mod probe;
mod routine;
pub mod service;
pub mod step;
mod tensor_map;
pub mod texture;

pub use function::{Block, BlockId, End, Function, Reg};
pub use geometry::Geometry;
pub use graph::{Graph, Inst, Op, Value};
pub use ops::{FloatTest, IntTest, Level, Pure, Ty};
pub use options::{Options, Variant};
pub use pattern::Pattern;
pub use routine::Routine;
pub use tensor_map::{RowRun, Rows, TensorMap};
pub use warpstep_numerics::{Rounding, Sign};

/// Something valid that warpstep cannot run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what}")]
pub struct Unsupported {
    /// What it is, by name.
    pub what: String,
    /// Its PTX line.
    pub line: u32,
}

/// Runs the passes on a function, and gives its step code.
pub fn compile(mut function: Function, options: Options) -> Result<step::Code, Unsupported> {
    passes::order::order_blocks(&mut function)?;
    let liveness = passes::liveness::Liveness::of(&function)?;
    let classified = passes::classify::classify(&function, &liveness, options)?;
    // Probes want to know each warp, and so does a generic address that may lead to its local memory.
    let relays = options.variant == Variant::Functional && !function.locals_escape;
    Ok(step::assemble(classified, &liveness, options, relays))
}
