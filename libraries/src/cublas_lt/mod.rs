//! cuBLASLt. It has one algorithm, which chooses its own kernels and needs no workspace.

mod descriptors;
mod matmul;

use std::ffi::c_char;

use crate::abi::{Handle, Pointer, export};
use crate::cublas::{describe, status};
use crate::versions;

#[derive(Clone)]
struct Context;

export! {
    #[names(cublasLtCreate)]
    fn create([handle: Pointer<Handle<Context>>]) {
        handle.write(Handle::new(Context))
    }

    #[names(cublasLtDestroy)]
    fn destroy([handle: Handle<Context>]) {
        handle.destroy()
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetVersion() -> usize {
    versions::CUBLAS.number() as usize
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusName(status: i32) -> *const c_char {
    describe(status).0.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetStatusString(status: i32) -> *const c_char {
    describe(status).1.as_ptr()
}
