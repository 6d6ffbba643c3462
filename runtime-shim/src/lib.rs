//! The C ABI of `libcudart` and `libcuda`, as one library. It holds no simulation logic.
//!
//! `api/` has the entry points by topic. Where the runtime and the driver offer the same operation, one
//! function is exported under the names of both.
//!
//! Invariants:
//! - No panic crosses the ABI: every exported entry point is made by `export!`, and NVTX's callbacks catch their own.
//! - A handle is a number in a table, never a pointer, so a null or stale one gives an error.
//! - No thread-local value has a destructor, because exit handlers call CUDA after those have run.
//! - Loading the library and registering modules creates no device.
//! - Nothing asks for the loader's lock while it holds a lock of its own, or on a thread of its own.

mod annotations;
mod api;
mod call;
mod compilers;
mod contexts;
mod environment;
mod error;
mod exit;
mod export;
mod ffi;
mod graphs;
mod handles;
mod library_log;
mod modules;
mod notes;
mod objects;
mod process;
mod stack;
#[cfg(target_arch = "x86_64")]
mod static_runtime;
mod threads;

/// The simulator's own memory comes in huge pages, which spares a short run most of its page faults, and it stays apart
/// from the program's heap.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
