//! Launches that never start. They are in the statistics too: without them, a run would seem whole and fast.

use super::{CheckedLaunch, Identity, Shape, Source};
use crate::abi::Code;
use crate::output::Entry;
use crate::{Device, Function};

/// A launch that was refused, or dropped after another one's fault.
pub struct Refusal {
    name: String,
    is_own_library: bool,
    shape: Box<Shape>,
    error: Code,
}

impl Refusal {
    /// `name` is the kernel's mangled name, unless the program has named no kernel that is known.
    pub fn new(name: Option<&str>, shape: Shape, error: Code) -> Self {
        Self {
            name: name.unwrap_or("(unknown kernel)").into(),
            is_own_library: false,
            shape: Box::new(shape),
            error,
        }
    }

    /// That of a launch of a known kernel.
    pub fn of(function: &Function, shape: Shape, error: Code) -> Self {
        Self {
            is_own_library: function.is_own_library(),
            ..Self::new(Some(function.name()), shape, error)
        }
    }

    /// Gives it the next number, and adds it to the outputs.
    pub(crate) fn record_next(&self, device: &Device, source: &Source) {
        self.record(device, source.numbered(device));
    }

    pub(crate) fn record(&self, device: &Device, identity: Identity) {
        let entry = Entry {
            name: &self.name,
            own_library: self.is_own_library,
            device: device.ordinal(),
            id: identity.id,
            parent: identity.source.parent,
            grid: self.shape.grid,
            block: self.shape.block,
            stream: identity.source.stream,
            ranges: &identity.source.annotations.ranges,
            shared_bytes: self.shape.shared_bytes,
            error: Some(self.error),
            ..Entry::default()
        };
        device.outputs.add_entry(&entry);
    }
}

impl CheckedLaunch {
    pub fn refusal(&self, error: Code) -> Refusal {
        Refusal::of(&self.function, self.shape, error)
    }
}
