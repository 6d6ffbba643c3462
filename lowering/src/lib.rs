//! A checked PTX function to the code of its step function. This crate joins those in its folder for the executor.
//!
//! | folder | job |
//! |---|---|
//! | `translate/` | PTX to warp IR |
//! | `ir/` | the warp IR, its passes and step code; all that an emitter depends on |
//! | `numerics/` | float formats, directed rounding and matrix products |
//! | `estimate/` | PTX to the machine code that ptxas would roughly make of it |
//! | `sass/` | the machine code that ptxas really makes, and a warp's way through it |
//! | `machine-code/` | the micro-operations of both; all that the timing model depends on |

#![forbid(unsafe_code)]

mod row_length;

pub use row_length::best_row;
pub use warpstep_estimate as machine;
pub use warpstep_ir::{
    Geometry, Level, Options, Pattern, Routine, RowRun, Rows, TensorMap, Ty, Unsupported, Variant,
    abi, mask, mbarrier, probe, service, step, texture,
};
pub use warpstep_numerics::real::single_to_tf32;
pub use warpstep_numerics::registers::{Location, Registers};
pub use warpstep_numerics::tiles::swizzled;
pub use warpstep_numerics::whole::{InPlace, Refusal, WarpRoutine, Workspace};
pub use warpstep_numerics::{Format, Rounding, Sign, inlined, with_host_vectors};
pub use warpstep_sass as sass;
pub use warpstep_translate::{
    KernelLayout, LocalLayout, Source, estimate_registers, knows_opcode, may_poll_memory,
    needs_order, reachable_functions, synchronises,
};

/// Lowers one function.
pub fn lower(source: Source<'_>, options: Options) -> Result<step::Code, Unsupported> {
    let function = warpstep_translate::translate(source, options.variant)?;
    warpstep_ir::compile(function, options)
}
