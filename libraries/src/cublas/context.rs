//! A `cublasHandle_t`, and its settings.

use std::ops::Range;

use super::status;
use super::types::{device_scalar, host_scale};
use crate::abi::{Handle, Pointer, export};
use crate::driver::{Address, Device, Stream};
use crate::error::{Error, Result, require};
use crate::kernels::epilogue::Scale;
use crate::matrix::Matrix;
use crate::product::Precision;
use crate::ptx::Type;
use crate::queue::{Queue, SCRATCH_ALIGNMENT};
use crate::versions;

/// A size or an increment. See [`export`].
pub type Int = i64;

#[derive(Clone, Default)]
pub struct Context {
    pub stream: Stream,
    workspace: Range<Address>,
    /// Whether scalars are in the GPU's memory.
    has_device_scalars: bool,
    /// A `cublasMath_t`.
    math: i32,
    /// These change nothing here.
    atomics: i32,
    sm_target: i32,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Blas(Handle<Context>);

impl Blas {
    pub fn get(self) -> Result<Context> {
        self.with(|context| context.clone())
    }

    fn with<R>(self, action: impl FnOnce(&mut Context) -> R) -> Result<R> {
        self.0.with(action).map_err(|_| Error::NotInitialized)
    }
}

impl Context {
    pub fn queue(&self) -> Result<Queue> {
        Queue::new(self.stream, self.workspace.clone())
    }

    pub fn scale(&self, ty: Type, pointer: Pointer) -> Result<Scale> {
        match self.has_device_scalars {
            true => device_scalar(ty, pointer).map(Scale::Device),
            false => host_scale(ty, pointer),
        }
    }

    /// What its math mode makes of the precision that a call asks for.
    pub fn precision(&self, asked: Precision) -> Precision {
        const TENSOR_OPERATIONS: i32 = 1;
        const PEDANTIC: i32 = 2;
        const TF32: i32 = 3;
        match self.math & 0xf {
            _ if asked != Precision::Default => asked,
            TENSOR_OPERATIONS | TF32 => Precision::Fast,
            PEDANTIC => Precision::Pedantic,
            _ => asked,
        }
    }

    /// Has some work leave a scalar at a pointer. For one in the host's memory, it waits.
    pub fn deliver(
        &self,
        ty: Type,
        result: Pointer,
        work: impl FnOnce(&mut Queue, Matrix) -> Result,
    ) -> Result {
        let given = device_scalar(ty, result)?;
        let mut queue = self.queue()?;
        if self.has_device_scalars {
            return work(&mut queue, given);
        }
        let bytes = ty.bytes().into();
        let staging = queue.scratch(bytes)?;
        work(&mut queue, Matrix::scalar(ty, staging))?;
        self.stream.copy_and_wait(given.address, staging, bytes)
    }
}

export! {
    #[names(cublasCreate_v2)]
    fn create([handle: Pointer<Blas>]) {
        require(!handle.is_null())?;
        Device::current()?;
        handle.write(Blas(Handle::new(Context::default())))
    }

    #[names(cublasDestroy_v2)]
    fn destroy([handle: Blas]) {
        handle.get()?;
        handle.0.destroy()
    }

    #[names(cublasGetVersion_v2)]
    fn version([_handle: Blas, version: Pointer<i32>]) {
        version.write(versions::CUBLAS.number())
    }

    #[names(cublasGetProperty, cublasLtGetProperty)]
    fn property([which: i32, value: Pointer<i32>]) {
        value.write(versions::CUBLAS.property(which)?)
    }

    /// A new stream also takes the workspace back, since the old one may still be using it.
    #[names(cublasSetStream_v2)]
    fn set_stream([handle: Blas, stream: Stream]) {
        handle.with(|context| {
            context.stream = stream;
            context.workspace = 0..0;
        })
    }

    #[names(cublasGetStream_v2)]
    fn stream([handle: Blas, stream: Pointer<Stream>]) {
        stream.write(handle.get()?.stream)
    }

    #[names(cublasSetWorkspace_v2)]
    fn set_workspace([handle: Blas, start: Address, bytes: u64]) {
        require(start.is_multiple_of(SCRATCH_ALIGNMENT))?;
        let end = if start == 0 { 0 } else { start.saturating_add(bytes) };
        handle.with(|context| context.workspace = start..end)
    }

    #[names(cublasSetPointerMode_v2)]
    fn set_pointer_mode([handle: Blas, mode: u32]) {
        require(mode <= 1)?;
        handle.with(|context| context.has_device_scalars = mode == 1)
    }

    #[names(cublasGetPointerMode_v2)]
    fn pointer_mode([handle: Blas, mode: Pointer<i32>]) {
        mode.write(handle.get()?.has_device_scalars.into())
    }

    /// Its flag 16 forbids sums in less than the compute type, which these kernels never make.
    #[names(cublasSetMathMode)]
    fn set_math([handle: Blas, mode: i32]) {
        require(matches!(mode & !16, 0..=4 | 8 | 12))?;
        handle.with(|context| context.math = mode)
    }

    #[names(cublasGetMathMode)]
    fn math([handle: Blas, mode: Pointer<i32>]) {
        mode.write(handle.get()?.math)
    }

    #[names(cublasSetAtomicsMode)]
    fn set_atomics([handle: Blas, mode: i32]) {
        require(matches!(mode, 0 | 1))?;
        handle.with(|context| context.atomics = mode)
    }

    #[names(cublasGetAtomicsMode)]
    fn atomics([handle: Blas, mode: Pointer<i32>]) {
        mode.write(handle.get()?.atomics)
    }

    #[names(cublasSetSmCountTarget)]
    fn set_sm_target([handle: Blas, count: i32]) {
        require(count >= 0)?;
        handle.with(|context| context.sm_target = count)
    }

    #[names(cublasGetSmCountTarget)]
    fn sm_target([handle: Blas, count: Pointer<i32>]) {
        count.write(handle.get()?.sm_target)
    }
}
