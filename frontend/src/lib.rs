//! Bytes to a checked, typed PTX module.
//!
//! Invariants: no input makes this crate panic; every name in a [`Module`] is resolved to an index; every
//! instruction has the modifiers, operand count and operand types that its opcode allows.

mod module;
mod types;

pub use module::*;
pub use types::{Space, Type};
