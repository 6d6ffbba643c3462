//! The entry points, one file for each topic.

mod advice;
mod array;
mod array_copy;
mod attribute;
mod capture;
mod channel;
mod context;
mod copy;
mod copy_batch;
mod copy_description;
mod device;
mod edge;
mod event;
mod fill;
mod function;
mod graph;
mod image;
mod launch;
mod library;
mod link;
mod log;
mod lookup;
mod mapping;
mod memory;
mod module;
mod node;
mod node_query;
mod nvtx;
mod occupancy;
mod peer;
mod pointer;
mod pool;
mod registration;
mod status;
mod stream;
mod tensor_map;
mod texture;
mod unsupported;
mod user_object;
mod word;

/// What every topic needs.
mod prelude {
    pub use crate::call::{Call, Plain};
    pub use crate::error::{Code, Result, require};
    pub(crate) use crate::export::export;
    pub use crate::ffi::{Buffer, Dim3, In, Out, Pointer, Text};
    pub use crate::handles::Handle;
}
