//! Slices and text in C's layout. Each is used as the Rust type that it stands for.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// A `&[T]`.
#[repr(C)]
pub struct List<'a, T> {
    start: *const T,
    length: usize,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: it is a shared slice.
unsafe impl<T: Sync> Send for List<'_, T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for List<'_, T> {}

impl<'a, T> List<'a, T> {
    const fn new(items: &'a [T]) -> Self {
        Self {
            start: items.as_ptr(),
            length: items.len(),
            borrow: PhantomData,
        }
    }

    /// The slice, for as long as it is borrowed.
    pub fn as_slice(self) -> &'a [T] {
        // SAFETY: these are the parts of a slice with this lifetime.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl<'a, T> From<&'a [T]> for List<'a, T> {
    fn from(items: &'a [T]) -> Self {
        Self::new(items)
    }
}

impl<T> Deref for List<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.as_slice()
    }
}

impl<T> Clone for List<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for List<'_, T> {}

impl<T> Default for List<'_, T> {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl<T: fmt::Debug> fmt::Debug for List<'_, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_slice().fmt(out)
    }
}

/// A `&mut [T]`.
#[repr(C)]
pub struct ListMut<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> From<&'a mut [T]> for ListMut<'a, T> {
    fn from(items: &'a mut [T]) -> Self {
        Self {
            start: items.as_mut_ptr(),
            length: items.len(),
            borrow: PhantomData,
        }
    }
}

impl<T> Deref for ListMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: these are the parts of a slice that it has borrowed.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl<T> DerefMut for ListMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: likewise, and nothing else has borrowed that slice.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }
}

/// A list that a hook adds its answers to.
#[repr(C)]
pub struct Collector<'a, T> {
    room: ListMut<'a, T>,
    length: usize,
}

impl<'a, T> Collector<'a, T> {
    /// An empty one, which keeps its items in `room`.
    pub fn new(room: &'a mut [T]) -> Self {
        Self {
            room: room.into(),
            length: 0,
        }
    }

    /// Adds an item. It panics if there is no room for it.
    #[track_caller]
    pub fn push(&mut self, item: T) {
        let most = self.room.len();
        assert!(self.length < most, "a hook can give at most {most} answers");
        self.room[self.length] = item;
        self.length += 1;
    }
}

impl<T> Deref for Collector<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.room[..self.length]
    }
}

/// A `&str`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Text<'a>(List<'a, u8>);

impl<'a> Text<'a> {
    /// The same as `text.into()`, for constants.
    pub const fn new(text: &'a str) -> Self {
        Self(List::new(text.as_bytes()))
    }

    /// The text, for as long as it is borrowed.
    pub fn as_str(self) -> &'a str {
        // SAFETY: the bytes are those of a `str`.
        unsafe { str::from_utf8_unchecked(self.0.as_slice()) }
    }
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self::new(text)
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), out)
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}
