//! cuDNN 9: convolutions by the graph API and by the legacy one, and batch normalisation.

mod backend;
mod batch_norm;
mod descriptors;
mod engines;
mod legacy_convolution;

use std::ffi::c_char;

use crate::abi::{Handle, Pointer, export};
use crate::driver::{Address, Device, Stream};
use crate::error::{Error, Result, require};
use crate::ptx::Type;
use crate::queue::Queue;
use crate::versions::CUDNN;

pub fn status(error: &Error) -> i32 {
    match error {
        Error::NotInitialized => 1001,
        Error::Invalid => 2000,
        Error::Declined | Error::NotBuilt(_) => 3000,
        Error::ArchMismatch => 3007,
        Error::OutOfMemory => 4004,
        Error::Driver => 5001,
        Error::Particular(status) => *status,
    }
}

/// What a `cudnnHandle_t` stands for.
#[derive(Clone)]
struct Context(Stream);

type Dnn = Handle<Context>;

fn queue(handle: Dnn, workspace: Address, bytes: u64) -> Result<Queue> {
    let end = if workspace == 0 {
        0
    } else {
        workspace.saturating_add(bytes)
    };
    Queue::new(handle.get()?.0, workspace..end)
}

/// A `cudnnDataType_t`, and its code.
const TYPES: [(Type, i32); 4] = [
    (Type::F32, 0),
    (Type::F64, 1),
    (Type::F16, 2),
    (Type::Bf16, 9),
];

fn data_type(code: i64) -> Result<Type> {
    require((0..=31).contains(&code))?;
    let known = TYPES.into_iter().find(|&(_, own)| code == own.into());
    known
        .map(|(ty, _)| ty)
        .ok_or_else(|| Error::not_built(format!("with the data type {code}")))
}

/// Alpha or beta, for tensors of some type.
fn scale(ty: Type, pointer: Pointer) -> Result<f64> {
    match ty {
        Type::F64 => pointer.cast().read(),
        _ => pointer.cast::<f32>().read().map(f64::from),
    }
}

export! {
    #[names(cudnnCreate)]
    fn create([handle: Pointer<Dnn>]) {
        Device::current()?;
        handle.write(Handle::new(Context(Stream::default())))
    }

    #[names(cudnnDestroy)]
    fn destroy([handle: Dnn]) {
        handle.destroy()
    }

    #[names(cudnnSetStream)]
    fn set_stream([handle: Dnn, stream: Stream]) {
        handle.set(Context(stream))
    }

    #[names(cudnnGetStream)]
    fn stream([handle: Dnn, stream: Pointer<Stream>]) {
        stream.write(handle.get()?.0)
    }

    #[names(cudnnGetProperty)]
    fn property([which: i32, value: Pointer<i32>]) {
        value.write(CUDNN.property(which)?)
    }

    /// All parts of it are one library.
    #[names(cudnnGraphVersionCheck, cudnnOpsVersionCheck, cudnnCnnVersionCheck, cudnnAdvVersionCheck)]
    fn check_versions([]) {
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetVersion() -> usize {
    CUDNN.number() as usize
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetErrorString(status: i32) -> *const c_char {
    let name = match status {
        0 => c"CUDNN_STATUS_SUCCESS",
        1001 => c"CUDNN_STATUS_NOT_INITIALIZED",
        2000 => c"CUDNN_STATUS_BAD_PARAM",
        3000 => c"CUDNN_STATUS_NOT_SUPPORTED",
        3007 => c"CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
        4004 => c"CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        5001 => c"CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER",
        _ => c"CUDNN_UNKNOWN_STATUS",
    };
    name.as_ptr()
}

/// What is not built is said on standard error, so there is no more to tell.
#[unsafe(no_mangle)]
extern "C" fn cudnnGetLastErrorString(message: Pointer, room: usize) {
    if room > 0 {
        message.offer(0);
    }
}
