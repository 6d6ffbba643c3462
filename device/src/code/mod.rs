//! Device code: from the bytes that a program brings to kernels that can be launched.

mod contents;
mod edit;
mod function;
mod library;
mod module;
mod needs;
mod selection;
mod survey;

pub(crate) use edit::Edit;
pub use function::{Attributes, Function};
pub use library::Library;
pub use module::Module;
pub use needs::Origin;
pub(crate) use selection::Selector;
pub use survey::{KernelSurvey, ModuleSurvey, PtxSurvey, survey};
