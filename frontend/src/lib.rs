//! Bytes to a checked, typed PTX module.
//!
//! [`fatbin`] finds PTX text in a binary, [`parse`] turns that into a [`Module`], and [`link()`] joins modules.
//!
//! Invariants: no input makes this crate panic; every name in a [`Module`] is resolved to an index; every
//! instruction has the modifiers, operand count and operand types that its opcode allows. Nothing recurses on the
//! input's nesting, and within [`limits`] time and memory are linear in the input.

#![forbid(unsafe_code)]

mod check;
mod diagnostic;
pub mod fatbin;
mod isa;
pub mod limits;
mod link;
mod module;
mod outline;
mod query;
mod renumber;
mod syntax;
pub mod tools;

pub use diagnostic::{Diagnostic, Validity};
pub use isa::Example;
pub use link::{LinkError, link};
pub use module::*;
pub use outline::Outline;
pub use warpstep_common::demangle;
pub use warpstep_ptx_types::{FunctionId, Space, Type, VariableId};

/// Parses and checks one PTX file. `file_name` is only used in messages.
///
/// # Errors
///
/// The first fault in the text, or the first of the [`limits`] that it passes.
pub fn parse(file_name: &str, text: &str) -> Result<Module, Diagnostic> {
    // Editors put a byte-order mark in front, and binaries pad the text with NULs.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
    let mut checker = check::Checker::new(file_name, text);
    syntax::parse(text, &mut checker)
        .and_then(|()| checker.finish())
        .map_err(|fault| Diagnostic::new(file_name, text, &fault, &checker.module))?;
    Ok(checker.module)
}
