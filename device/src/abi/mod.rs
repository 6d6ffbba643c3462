//! CUDA's numbers and structures that both the host's runtime and the device's hand out.

mod code;
pub mod function;
pub mod properties;
pub mod status;

pub use code::Code;
