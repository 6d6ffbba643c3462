//! The entry points, one file for each topic.

mod array;
mod array_copy;
mod capture;
mod channel;
mod context;
mod copy;
mod device;
mod event;
mod fill;
mod function;
mod graph;
mod image;
mod launch;
mod library;
mod link;
mod lookup;
mod memory;
mod module;
mod node;
mod pointer;
mod pool;
mod registration;
mod status;
mod stream;
mod tensor_map;
mod texture;
mod unsupported;

/// What every topic needs.
mod prelude {
    pub use crate::call::{Call, Plain};
    pub use crate::error::{Code, Result, require};
    pub(crate) use crate::export::export;
    pub use crate::ffi::{Buffer, Dim3, In, Out, Pointer, Text};
    pub use crate::handles::Handle;
}
