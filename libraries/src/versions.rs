//! The releases of NVIDIA's libraries that these report themselves as.

use crate::abi::{Pointer, export};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Version {
    major: i32,
    minor: i32,
}

/// From the next release on, PyTorch wants its attention from cuDNN, and cannot fall back on its own.
pub const CUDNN: Version = Version {
    major: 9,
    minor: 15,
};

/// One library serves CUDA 12 and 13, and programs check only that it is not too old.
pub const CUBLAS: Version = Version {
    major: 13,
    minor: 1,
};

pub const CURAND: Version = Version {
    major: 10,
    minor: 4,
};

/// Nothing else of these is built, but frameworks refuse to start without their versions.
const CUFFT: Version = Version {
    major: 12,
    minor: 0,
};
const CUSOLVER: Version = Version {
    major: 12,
    minor: 0,
};
const CUSPARSE: Version = Version {
    major: 12,
    minor: 6,
};
const CUPTI_API: i32 = 130_000;

impl Version {
    /// As in 10400, which is how cuRAND gives 10.4.
    pub fn short_number(self) -> i32 {
        (self.major * 10 + self.minor) * 100
    }

    /// As in 91500.
    pub fn number(self) -> i32 {
        (self.major * 100 + self.minor) * 100
    }

    /// One of its parts, by `libraryPropertyType`.
    pub fn property(self, which: i32) -> Result<i32> {
        [self.major, self.minor, 0]
            .get(which as usize)
            .copied()
            .ok_or(Error::Invalid)
    }
}

/// The CUDA that each was built with is taken to be the driver's.
fn cuda() -> usize {
    crate::driver::version().unwrap_or(0) as usize
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetCudartVersion() -> usize {
    cuda()
}

#[unsafe(no_mangle)]
extern "C" fn cublasLtGetCudartVersion() -> usize {
    cuda()
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetCudartVersion() -> usize {
    cuda()
}

/// Each of those libraries has an error with this code for a bad argument, or for one like it.
fn status(_: &Error) -> i32 {
    3
}

export! {
    #[names(cufftGetVersion(CUFFT.short_number()), cusolverGetVersion(CUSOLVER.short_number()), cuptiGetVersion(CUPTI_API))]
    fn give_number(number: i32; [version: Pointer<i32>]) {
        version.write(number)
    }

    #[names(cufftGetProperty(CUFFT), cusolverGetProperty(CUSOLVER), cusparseGetProperty(CUSPARSE))]
    fn give_property(version: Version; [which: i32, value: Pointer<i32>]) {
        value.write(version.property(which)?)
    }
}
