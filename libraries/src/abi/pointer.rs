//! A pointer to the host's memory that the program has given.
//!
//! Only an entry point's caller makes one, and the library's manual says what it must point to. Null is an error.

use std::ffi::{CStr, c_char};

use crate::error::{Result, require};

#[repr(transparent)]
pub struct Pointer<T = u8>(*mut T);

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<T> {}

impl<T: Copy> Pointer<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Its address, for when it is one in the GPU's memory.
    pub fn address(self) -> u64 {
        self.0.expose_provenance() as u64
    }

    pub fn cast<U>(self) -> Pointer<U> {
        Pointer(self.0.cast())
    }

    pub fn read(self) -> Result<T> {
        Ok(self.read_all(1)?[0])
    }

    pub fn read_all(self, count: usize) -> Result<Vec<T>> {
        require(count == 0 || !self.is_null())?;
        // SAFETY: the program gives so many elements.
        Ok((0..count)
            .map(|index| unsafe { self.0.add(index).read_unaligned() })
            .collect())
    }

    pub fn write(self, value: T) -> Result {
        self.write_all(&[value])
    }

    pub fn write_all(self, values: &[T]) -> Result {
        require(values.is_empty() || !self.is_null())?;
        for (index, &value) in values.iter().enumerate() {
            // SAFETY: the program gives room for so many elements.
            unsafe { self.0.add(index).write_unaligned(value) };
        }
        Ok(())
    }

    /// Writes a result that the program can do without.
    pub fn offer(self, value: T) {
        _ = self.write(value);
    }
}

impl Pointer<c_char> {
    pub fn text(self) -> Result<String> {
        require(!self.is_null())?;
        // SAFETY: the program gives a C string.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into())
    }
}
