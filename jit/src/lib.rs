//! Step code to native functions: by Cranelift at once, by LLVM in a process of its own, or from saved code.
//!
//! Invariants: an emitter translates the operations of [`warpstep_ir::step`] one by one, and repeats no
//! instruction's meaning. All leave the frame alike at every pause. The code holds no host address, so it depends on
//! nothing but its plan, this build and the CPU's instructions.

pub mod child;
mod compiled;
mod compiler;
mod cranelift;
mod library;
mod llvm;
mod request;
pub mod rust;
mod store;

pub use compiled::{Compiled, Origin, StepFunction};
pub use compiler::{Compiler, Engine, Priority};
pub use cranelift::listing as cranelift_ir;
pub use llvm::{Cpu, Llvm, own_file};
pub use request::Request;
pub use store::Store;

/// A code generator is missing, could not compile a function, or does not support this host.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
