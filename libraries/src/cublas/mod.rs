//! cuBLAS. Its matrices have their columns contiguous.

mod context;
mod level1;
mod level2;
mod level3;
mod transfer;
pub mod types;

use std::ffi::{CStr, c_char};

use crate::error::Error;

pub fn status(error: &Error) -> i32 {
    match error {
        Error::NotInitialized => 1,
        Error::OutOfMemory => 3,
        Error::Invalid => 7,
        Error::ArchMismatch => 8,
        Error::Driver => 13,
        Error::Declined | Error::NotBuilt(_) => 15,
        Error::Particular(status) => *status,
    }
}

/// A status code's name, and what it means.
pub fn describe(status: i32) -> (&'static CStr, &'static CStr) {
    match status {
        0 => (c"CUBLAS_STATUS_SUCCESS", c"success"),
        1 => (
            c"CUBLAS_STATUS_NOT_INITIALIZED",
            c"the library is not initialized",
        ),
        3 => (
            c"CUBLAS_STATUS_ALLOC_FAILED",
            c"memory could not be allocated",
        ),
        7 => (c"CUBLAS_STATUS_INVALID_VALUE", c"an argument is not valid"),
        8 => (c"CUBLAS_STATUS_ARCH_MISMATCH", c"the GPU lacks a feature"),
        11 => (
            c"CUBLAS_STATUS_MAPPING_ERROR",
            c"the GPU's memory could not be reached",
        ),
        13 => (
            c"CUBLAS_STATUS_EXECUTION_FAILED",
            c"a kernel could not be run",
        ),
        14 => (
            c"CUBLAS_STATUS_INTERNAL_ERROR",
            c"an internal operation failed",
        ),
        15 => (c"CUBLAS_STATUS_NOT_SUPPORTED", c"that is not supported"),
        16 => (c"CUBLAS_STATUS_LICENSE_ERROR", c"a licence is needed"),
        _ => (c"<unknown>", c"<unknown>"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusName(status: i32) -> *const c_char {
    describe(status).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusString(status: i32) -> *const c_char {
    describe(status).1.as_ptr()
}

/// What each file of entry points needs.
mod prelude {
    pub(super) use super::context::{Blas, Int};
    pub(super) use super::status;
    pub(super) use super::types::{data_type, general, vector};
    pub(super) use crate::abi::{Pointer, export};
    pub(super) use crate::driver::Address;
    pub(super) use crate::error::{Error, extent, require};
    pub(super) use crate::kernels::epilogue::{Epilogue, Scale};
    pub(super) use crate::kernels::gemm::Shape;
    pub(super) use crate::product::{Operand, Precision, Product, add_up};
    pub(super) use crate::ptx::Type::{self, *};
}
