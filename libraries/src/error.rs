//! Why a call fails. Each library turns that into a status code of its own.

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    /// The library's handle is null or stale, or there is no GPU.
    NotInitialized,
    /// An argument is wrong.
    Invalid,
    /// The documentation leaves out what is asked for, or lets the library decline it.
    Declined,
    /// NVIDIA's library does this and warpstep's does not. The text is as in "with a tiled layout", and fails the run.
    NotBuilt(String),
    /// The GPU is too old for the types.
    ArchMismatch,
    OutOfMemory,
    /// A call of the driver has failed.
    Driver,
    /// A failure for which only the called library has a status, with that status.
    Particular(i32),
}

impl Error {
    pub fn not_built(how: impl Into<String>) -> Self {
        Self::NotBuilt(how.into())
    }
}

/// Fails with [`Error::Invalid`] unless the arguments are valid.
pub fn require(is_valid: bool) -> Result {
    if is_valid {
        Ok(())
    } else {
        Err(Error::Invalid)
    }
}

/// A size, which must not be negative. Kernels count with 31 bits.
pub fn extent(size: i64) -> Result<u32> {
    require(size >= 0)?;
    let size = i32::try_from(size).map_err(|_| Error::not_built("with a size of 2^31 or more"))?;
    Ok(size.cast_unsigned())
}
