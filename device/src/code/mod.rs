//! Device code: from the bytes that a program brings to kernels that can be launched.

mod assembler;
mod barriers;
mod carveout;
mod contents;
mod deferred;
mod edit;
mod file;
mod function;
mod library;
mod linker;
mod loader;
mod module;
mod names;
mod needs;
mod pytorch;
mod selection;
mod survey;
mod tools;
mod unplaced;

pub use carveout::CachePreference;
pub(crate) use edit::Edit;
pub use file::read_file;
pub use function::{Attributes, Function};
pub use library::Library;
pub use linker::Linker;
pub(crate) use loader::Loader;
pub use module::Module;
pub use needs::Origin;
pub use survey::{KernelSurvey, ModuleSurvey, PtxSurvey, survey};
pub use unplaced::kernels_in;
