//! What is known about each allocation.

use std::ops::Range;

use super::pages::Holder;

/// What an allocation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An ordinary device buffer.
    Device,
    /// Memory that the host and kernels both use.
    Managed,
    /// Host memory that the device allocated.
    Pinned,
    /// Host memory that the program allocated and then registered.
    Registered,
    /// A CUDA array, or a texture or surface object.
    Array,
    /// A module's global variable, or the heap of `malloc` in kernels.
    Global,
    /// A module's constant variable.
    Constant,
    /// A module's managed variable.
    ManagedVariable,
    /// [`Physical`] memory at addresses that the program reserved.
    Mapped,
}

impl Kind {
    /// Whether the program may use such memory directly. It does not count against the GPU's capacity.
    pub fn is_host_accessible(self) -> bool {
        self.is_managed() || self.is_host()
    }

    /// Whether the allocation is a managed buffer or variable.
    pub fn is_managed(self) -> bool {
        matches!(self, Kind::Managed | Kind::ManagedVariable)
    }

    /// Whether the allocation lives on the host: pinned or registered.
    pub fn is_host(self) -> bool {
        matches!(self, Kind::Pinned | Kind::Registered)
    }

    pub(super) fn holder(self, device: u32) -> Holder {
        if self.is_managed() {
            Holder::Managed
        } else if self.is_host() {
            Holder::Host
        } else {
            Holder::Device(device)
        }
    }
}

/// Whose a new allocation is. The fields are those of [`Allocation`].
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub context: u64,
    pub device: u32,
    pub pool: usize,
}

/// Some memory that the device knows.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// The first address.
    pub address: u64,
    /// The size that was asked for.
    pub bytes: u64,
    /// What the memory is for.
    pub kind: Kind,
    /// The flags that the allocation was made with.
    pub flags: u32,
    /// The id of the context that owns the allocation, or 0 if none does.
    pub context: u64,
    /// The ordinal of the device that holds the allocation, or that made it.
    pub device: u32,
    /// The label of the [`Pool`](crate::Pool) that the allocation comes from, or 0.
    pub pool: usize,
    /// A number that no other allocation has had.
    pub id: u64,
}

impl Allocation {
    /// What findings call the allocation.
    pub(crate) fn name(&self) -> String {
        let kind = match self.kind {
            Kind::Device | Kind::Mapped => "device allocation",
            Kind::Managed => "managed allocation",
            Kind::Pinned | Kind::Registered => "host allocation",
            Kind::Array => "array",
            Kind::Global | Kind::ManagedVariable => "global variable",
            Kind::Constant => "constant variable",
        };
        format!("{kind} {}", self.id)
    }

    pub(super) fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes
    }
}
