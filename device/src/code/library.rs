//! Device code as the program brings it.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering};

use super::contents::{Contents, Reader};
use super::selection::Selector;
use crate::Result;

type Bytes = Cow<'static, [u8]>;

/// Device code that belongs to no context yet. Making one reads none of it.
pub struct Library {
    id: u64,
    name: String,
    image: Bytes,
    /// For separately compiled code, each object's fatbin. The linked `image` has only machine code.
    objects: Vec<Bytes>,
}

impl Library {
    /// A fatbin, a cubin or PTX text. `name` is for messages.
    pub fn new(name: String, image: Bytes) -> Self {
        Self::linked(name, image, Vec::new())
    }

    /// The fatbin of a program built with `-rdc`, and those of its objects.
    pub fn linked(name: String, image: Bytes, objects: Vec<Bytes>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), name, image, objects }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn read(&self, selector: Selector) -> Result<Contents> {
        Reader { name: &self.name, selector }.read(&self.image, &self.objects)
    }
}
