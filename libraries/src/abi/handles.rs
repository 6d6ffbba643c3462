//! A handle is a number in a table, never a pointer, so a null or stale one gives an error.

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, Result};

static OBJECTS: Mutex<BTreeMap<usize, Box<dyn Any + Send>>> = Mutex::new(BTreeMap::new());
/// Numbers are as far apart as pointers would be, and none is used again.
static NEXT: AtomicUsize = AtomicUsize::new(1 << 32);

#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T: Any + Send + Clone> Handle<T> {
    pub fn new(object: T) -> Self {
        let number = NEXT.fetch_add(16, Ordering::Relaxed);
        OBJECTS.lock().insert(number, Box::new(object));
        Self(number, PhantomData)
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Reads or changes its object. No other handle can be used meanwhile.
    pub fn with<R>(self, action: impl FnOnce(&mut T) -> R) -> Result<R> {
        let mut objects = OBJECTS.lock();
        let object = objects
            .get_mut(&self.0)
            .and_then(|object| object.downcast_mut());
        object.map(action).ok_or(Error::Invalid)
    }

    /// A copy of its object.
    pub fn get(self) -> Result<T> {
        self.with(|object| object.clone())
    }

    pub fn set(self, new: T) -> Result {
        self.with(|object| *object = new)
    }

    /// A null handle has nothing to destroy.
    pub fn destroy(self) -> Result {
        if !self.is_null() {
            self.with(|_| ())?;
            OBJECTS.lock().remove(&self.0);
        }
        Ok(())
    }
}
