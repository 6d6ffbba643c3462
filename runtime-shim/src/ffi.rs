//! The pointers that programs pass in.
//!
//! The pointer types have no constructors but null, so any other value can only have come from a C caller, which CUDA's
//! documentation obliges to pass null or a valid pointer. That lets the entry points be safe code.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;
use std::slice;

use warpstep_device::Address;

use crate::error::{Code, Result, require};

/// Where to put a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn set(&self, value: T) -> Result<()> {
        self.set_with(|| Ok(value))
    }

    /// Makes the value only if there is somewhere to put it.
    pub fn set_with(&self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        require(!self.is_null())?;
        let value = make()?;
        // SAFETY: the caller passed room for one value.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// What is there, for a parameter that is read as well as written.
    pub fn current(&self) -> Result<T>
    where
        T: Copy,
    {
        self.read_as().get()
    }

    /// The place this many bytes further on, in a structure or an array whose form follows from the other
    /// arguments. Null stays null.
    pub fn field<U>(&self, offset: usize) -> Out<U> {
        Out(Buffer(self.0.cast()).after(offset).0.cast())
    }

    /// The same place, to be read.
    pub fn read_as<U>(&self) -> In<U> {
        In(self.0.cast_const().cast())
    }

    /// Sets a result that the caller need not ask for.
    pub fn offer(&self, value: T) {
        let _ = self.set(value);
    }
}

/// Where to put a result whose size follows from the other arguments.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Buffer(*mut u8);

impl Buffer {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The rest of it, from this many bytes on. Null stays null.
    pub fn after(self, offset: usize) -> Self {
        if self.is_null() {
            self
        } else {
            Self(self.0.wrapping_add(offset))
        }
    }

    pub fn fill(self, bytes: &[u8]) -> Result<()> {
        require(!self.0.is_null())?;
        // SAFETY: the caller passed room for the result that it asked for.
        unsafe { self.0.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Writes as much of `text` as fits with its NUL, and returns that length.
    pub fn fill_with_text(self, text: &str, capacity: usize) -> Result<usize> {
        let length = text
            .len()
            .min(capacity.checked_sub(1).ok_or(Code::InvalidValue)?);
        self.fill(&[&text.as_bytes()[..length], &[0]].concat())?;
        Ok(length)
    }
}

/// One value or an array, to be read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> usize {
        self.0.addr()
    }

    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    /// An element of an array whose length follows from the other arguments.
    pub fn at(self, index: usize) -> Result<T> {
        require(!self.is_null())?;
        // SAFETY: the caller passed an array with as many elements as the call describes.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    /// The start of an array whose length follows from the other arguments. It must not outlive the call.
    pub fn slice(&self, length: usize) -> Result<&[T]> {
        if length == 0 {
            return Ok(&[]);
        }
        require(
            !self.is_null()
                && self.0.is_aligned()
                && length <= isize::MAX as usize / size_of::<T>(),
        )?;
        // SAFETY: as in `at`.
        Ok(unsafe { slice::from_raw_parts(self.0, length) })
    }

    /// The same place, for an argument whose type depends on the others.
    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }
}

/// A NUL-terminated string, to be read.
pub type Text = In<c_char>;

impl Text {
    pub fn text(&self) -> Result<&CStr> {
        require(!self.is_null())?;
        // SAFETY: the caller passed a C string.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }

    /// The name of a kernel or variable.
    pub fn name(self) -> Result<String> {
        Ok(self.text()?.to_string_lossy().into_owned())
    }
}

/// A NUL-terminated string of `wchar_t`, to be read.
pub type WideText = In<u32>;

impl WideText {
    /// Its characters, with a mark in place of each that is not valid.
    pub fn decode(self) -> Result<String> {
        let mut text = String::new();
        for index in 0.. {
            match self.at(index)? {
                0 => break,
                code => text.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)),
            }
        }
        Ok(text)
    }
}

/// A string that the library returns.
#[repr(transparent)]
pub struct StaticText(NonNull<c_char>);

impl From<&'static CStr> for StaticText {
    fn from(text: &'static CStr) -> Self {
        Self(NonNull::from(text).cast())
    }
}

impl Default for StaticText {
    fn default() -> Self {
        c"".into()
    }
}

/// One end of a copy, which may be in the program's own memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer(u64);

impl Pointer {
    /// The end of a copy that may be anywhere.
    pub fn anywhere(self) -> Address {
        // SAFETY: the caller passed memory that covers the copy and lasts until the copy has run.
        unsafe { Address::any(self.0) }
    }

    /// The end of a copy that is said to be on the device.
    pub fn on_device(self) -> Address {
        Address::device(self.0)
    }
}

/// CUDA's `dim3`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dim3(pub [u32; 3]);
