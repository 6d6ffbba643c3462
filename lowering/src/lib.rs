//! A checked PTX function to the code of its step function.
//!
//! `translate` expands PTX into warp IR, where each instruction's meaning is written once. `passes` orders the
//! blocks, finds what is the same across lanes and groups memory accesses. [`step`] lays the result out as
//! scalar code and loops over lanes, which an emitter translates operation by operation.
//!
//! Invariants: SSA values never leave their block, so all that outlives a block is in the warp's frame and a
//! step function can stop between any two blocks. Step code reads memory only through a pointer that was
//! checked, and writes none but its frame and context. Nothing recurses on the shape of the function, and the work is
//! about linear in its length; `limits` bounds what is not.

pub mod abi;
mod geometry;
mod ir;
mod layout;
mod limits;
pub mod machine;
pub mod mask;
pub mod mbarrier;
mod passes;
mod pattern;
pub mod probe;
mod routine;
pub mod service;
pub mod step;
mod tensor_map;
pub mod texture;
mod translate;

use warpstep_frontend::{FunctionId, Module, VariableId};

pub use geometry::Geometry;
pub use ir::{FloatTest, IntTest, Level, Pure, Rounding, Sign, Ty};
pub use layout::{KernelLayout, LocalLayout, reachable_functions};
pub use pattern::Pattern;
pub use routine::real::Format;
pub use routine::tiles::swizzled;
pub use routine::whole::{Refusal, WarpRoutine, Workspace};
pub use routine::{Routine, host_vector_level, inlined, with_host_vectors};
pub use tensor_map::{Rows, TensorMap};
pub use translate::{estimate_registers, knows_opcode, may_poll_memory};

/// Which probes a step function carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    /// None: it only computes.
    Functional,
    /// It reports each block and access, and pauses before whatever depends on order or time.
    Traced,
    /// It reports each access, and whatever orders accesses: see [`probe`].
    Checked,
    /// It reports only the addresses of its accesses, several at a time.
    Bounded,
    /// Both traced and bounded, for a timed launch that is to be compared with functional ones.
    Sampled,
}

impl Variant {
    /// Whether it has the probes of [`Self::Traced`].
    pub(crate) fn is_traced(self) -> bool {
        matches!(self, Self::Traced | Self::Sampled)
    }

    /// Whether it has those of [`Self::Bounded`].
    pub(crate) fn is_bounded(self) -> bool {
        matches!(self, Self::Bounded | Self::Sampled)
    }
}

/// All that the code depends on, apart from the PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// How threads fall into warps.
    pub geometry: Geometry,
    /// Which probes to add.
    pub variant: Variant,
    /// When false, thread indices and loaded values count as unrelated across lanes, and every access is made
    /// lane by lane. Results must not change, which is how the passes are tested.
    pub optimise: bool,
}

/// The function to lower.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The module that holds it.
    pub module: &'a Module,
    /// The kernel, or a function that the kernel calls.
    pub function: FunctionId,
    /// Whether a global or constant variable has memory.
    pub is_defined: &'a dyn Fn(VariableId) -> bool,
    /// The layout of the kernel being run.
    pub kernel: &'a KernelLayout,
}

/// Something valid that warpstep cannot run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what}")]
pub struct Unsupported {
    /// What it is, by name.
    pub what: String,
    /// Its PTX line.
    pub line: u32,
}

/// Lowers one function.
pub fn lower(source: Source<'_>, options: Options) -> Result<step::Code, Unsupported> {
    let mut function = translate::translate(source, options.variant)?;
    passes::order::order_blocks(&mut function)?;
    let liveness = passes::liveness::Liveness::of(&function)?;
    let classified = passes::classify::classify(&function, &liveness, options)?;
    Ok(step::assemble(classified, &liveness, options))
}
