//! Device code: from the bytes that a program brings to kernels that can be launched.

mod function;
mod library;
mod module;
mod selection;

pub(crate) use function::Origin;
pub use function::{Attributes, Function};
pub use library::Library;
pub use module::Module;
pub(crate) use selection::Selector;
