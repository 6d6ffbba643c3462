//! warpstep's own cuBLAS, cuBLASLt, cuDNN, cuRAND and NVML, written from their public APIs, as one library.
//!
//! It is a client of the driver API whose kernels are PTX. So they are simulated, timed and checked like any other, and
//! also run on a real GPU. Each layer uses only those before it.
//!
//! | layer | job |
//! |---|---|
//! | `driver.rs`, `queue.rs` | the driver's functions; a call's stream, scratch memory and launches |
//! | `ptx/` | writing PTX from Rust |
//! | `matrix.rs`, `tensor.rs`, `kernels/` | data in the GPU's memory, and the kernels |
//! | `product/` | a product, a solve or a convolution as launches |
//! | `abi/` | entry points, handles and the program's pointers |
//! | `cublas/`, `cublas_lt/`, `cudnn/`, `curand/`, `nvml.rs`, `refused.rs` | each library's functions |
//!
//! Invariants:
//! - A combination that is not built fails by name. No argument or attribute that changes a result is ignored.
//! - A result depends only on the call and the GPU: no kernel sums by atomics.
//! - Loading the library does nothing.

mod abi;
mod cublas;
mod cublas_lt;
mod cudnn;
mod curand;
mod driver;
mod error;
mod kernels;
mod matrix;
mod nvml;
mod product;
mod ptx;
mod queue;
mod refused;
mod tensor;
mod versions;
