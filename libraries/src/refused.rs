//! The documented functions that are not built, which `refused/` lists. A program that names one still starts, and a call
//! to one fails by name.

use std::ffi::c_char;

use crate::abi::{self, Pointer};
use crate::cublas::status as cublas;
use crate::cudnn::status as cudnn;
use crate::curand::status as curand;
use crate::error::Error;
use crate::nvml::status as nvml;

/// The status for "not supported" in each library of which nothing is built.
fn cufft(_: &Error) -> i32 {
    16
}

fn cusparse(_: &Error) -> i32 {
    10
}

fn cusolver(_: &Error) -> i32 {
    9
}

fn cupti(_: &Error) -> i32 {
    27
}

/// Exports a function that ignores its arguments, which every C calling convention on Linux allows.
macro_rules! refused {
    ($statuses:ident $name:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            abi::refuse(stringify!($name), $statuses)
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/refused.rs"));

// Programs go on to ask what those statuses mean.

#[unsafe(no_mangle)]
extern "C" fn cusparseGetErrorName() -> *const c_char {
    c"CUSPARSE_STATUS_NOT_SUPPORTED".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cusparseGetErrorString() -> *const c_char {
    c"warpstep has no cuSPARSE".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetResultString(_: i32, text: Pointer<*const c_char>) -> i32 {
    text.offer(c"CUPTI_ERROR_NOT_SUPPORTED".as_ptr());
    0
}
