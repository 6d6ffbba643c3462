//! Step code to native functions.
//!
//! Invariants: an emitter translates the operations of [`warpstep_lowering::step`] one by one, and repeats no
//! instruction's meaning. The code holds no host address, and uses whatever vector instructions the host has.

mod cranelift;

pub use cranelift::{Compiled, compile};

/// The code generator could not compile a function, or does not support this host.
#[derive(Debug, thiserror::Error)]
#[error("code generation failed: {0}")]
pub struct Error(String);
