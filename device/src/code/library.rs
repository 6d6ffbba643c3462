//! Device code as the program brings it.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use warpstep_frontend::fatbin::{Embedded, Fatbin, Kind};

use super::contents::{Contents, Reader};
use super::deferred::Bodies;
use super::loader::Loader;
use super::names::holds_device_runtime;
use super::pytorch;
use crate::{Allocation, Device, Result};

type Bytes = Cow<'static, [u8]>;

/// Device code that belongs to no context yet. Making one reads none of it.
pub struct Library {
    id: u64,
    name: String,
    /// The executable or shared library that the code is part of.
    binary: Option<PathBuf>,
    image: Bytes,
    /// For separately compiled code, each object's fatbin. The linked `image` has only machine code.
    objects: Vec<Bytes>,
    /// By name, the memory of the managed variables, which the context that loaded them first shares with the others.
    pub(super) managed: Mutex<FxHashMap<String, Allocation>>,
}

impl Library {
    /// A fatbin, a cubin or PTX text. `name` is for messages.
    pub fn new(name: String, image: Bytes) -> Self {
        Self::linked(name, image, Vec::new())
    }

    /// The fatbin of a program built with `-rdc`, and those of its objects.
    pub fn linked(name: String, image: Bytes, objects: Vec<Bytes>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name,
            binary: None,
            image,
            objects,
            managed: Mutex::default(),
        }
    }

    /// Marks the fatbins as part of the file at this absolute path, which is what cuobjdump reads.
    pub fn embedded_in(self, binary: PathBuf) -> Self {
        Self {
            binary: Some(binary),
            ..self
        }
    }

    /// Whether the library is made of separately compiled objects.
    pub fn is_linked(&self) -> bool {
        !self.objects.is_empty()
    }

    /// Selects the PTX before the library is loaded, so that the device's capability allows for it, and warns as
    /// loading would if there is none. Only headers are read, unless the library is linked and there is no cap.
    pub fn review(&self, device: &Device) {
        let selector = &device.loader.selector;
        if self.objects.is_empty()
            && let Ok(fatbin) = Fatbin::parse(&self.image)
            && selector.select(&fatbin).is_none()
        {
            let reason = self.reader(&device.loader).explain(&[Embedded {
                fatbin,
                relocatable: false,
            }]);
            self.warn(device, &reason);
        }
        if selector.follows_modules() {
            for object in &self.objects {
                if let Ok(fatbin) = Fatbin::parse(object)
                    && !holds_device_runtime(&fatbin)
                {
                    // The selector remembers the highest target that it has chosen.
                    selector.select(&fatbin);
                }
            }
        }
    }

    /// Warns of a module without PTX, once for each device. Large libraries have hundreds, most of which a program
    /// never uses.
    pub(super) fn warn(&self, device: &Device, reason: &str) {
        if !device.has_warned_of_ptx.swap(true, Ordering::Relaxed) {
            let rest = "any other such module is named only if it is launched";
            match self.common_message() {
                Some(message) => device.console.warn(message),
                None => device
                    .console
                    .warn(&format!("a module in {} {reason}; {rest}", self.name)),
            }
        }
    }

    /// If it is part of a well-known package that has no PTX: what to say in place of a message for each kernel.
    pub(super) fn common_message(&self) -> Option<&'static str> {
        let fatbin = Fatbin::parse(&self.image).ok()?;
        let has_ptx = fatbin.entries.iter().any(|entry| entry.kind == Kind::Ptx);
        let is_wheel = !has_ptx && pytorch::is_in_wheel(self.binary.as_ref()?);
        is_wheel.then_some(pytorch::WHEEL_HAS_NO_PTX)
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn read(&self, loader: &Loader, bodies: Bodies) -> Result<Contents> {
        self.reader(loader).read(&self.image, &self.objects, bodies)
    }

    pub(super) fn texts(&self, loader: &Loader) -> Result<Vec<String>> {
        self.reader(loader).texts(&self.image)
    }

    fn reader<'a>(&'a self, loader: &'a Loader) -> Reader<'a> {
        Reader {
            name: &self.name,
            binary: self.binary.as_deref(),
            loader,
        }
    }
}
