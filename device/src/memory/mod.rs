//! Device memory: which allocations exist, and what kernels may touch.

mod arena;
mod free_list;
mod pages;
mod transfer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use warpstep_executor::MemoryMap;

use crate::error::require;
use crate::{Error, Result};
use arena::Arena;
pub(crate) use free_list::FreeList;
pub(crate) use pages::ALIGNMENT;
use pages::{Pages, Pool};
pub(crate) use transfer::Transfer;
pub use transfer::{Address, Extent, Pattern, Rows};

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
}

impl Kind {
    /// Whether the program may use it directly. Such memory does not count against the GPU's capacity.
    pub fn is_host_accessible(self) -> bool {
        self.is_managed() || matches!(self, Kind::Pinned | Kind::Registered)
    }

    /// Whether it is a managed buffer or variable.
    pub fn is_managed(self) -> bool {
        matches!(self, Kind::Managed | Kind::ManagedVariable)
    }

    fn pool(self) -> Pool {
        if self.is_host_accessible() { Pool::Host } else { Pool::Device }
    }
}

/// Some memory that the device knows.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// Its first address.
    pub address: u64,
    /// The size that was asked for.
    pub bytes: u64,
    /// What it is for.
    pub kind: Kind,
    /// The flags that it was made with.
    pub flags: u32,
    /// The id of the context that owns it.
    pub context: u64,
    /// A number that no other allocation on the device has had.
    pub id: u64,
}

impl Allocation {
    fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes
    }
}

pub(crate) struct Memory {
    arena: Range<u64>,
    state: Mutex<State>,
    /// Launches hold this for reading. Freeing takes it for writing, and so waits for them as hardware does.
    in_use: RwLock<()>,
}

struct State {
    pages: Pages,
    allocations: BTreeMap<u64, Allocation>,
    /// The allocations that the map names one by one: constant variables and registered memory.
    listed: BTreeMap<u64, Allocation>,
    free_bytes: u64,
    last_id: u64,
    /// `None` when it is out of date.
    map: Option<Arc<MemoryMap>>,
}

impl Memory {
    pub fn new(capacity: u64) -> Result<Self> {
        let arena = Arena::reserve().map_err(|error| {
            Error::Settings(format!("cannot reserve addresses for device memory: {error}; raise `ulimit -v`"))
        })?;
        Ok(Self {
            arena: arena.pages(),
            state: Mutex::new(State {
                pages: Pages::new(arena),
                allocations: BTreeMap::new(),
                listed: BTreeMap::new(),
                free_bytes: capacity,
                last_id: 0,
                map: None,
            }),
            in_use: RwLock::new(()),
        })
    }

    pub fn free_bytes(&self) -> u64 {
        self.state.lock().free_bytes
    }

    /// A small allocation may hold what was there before.
    pub fn allocate(&self, bytes: u64, kind: Kind, flags: u32, context: u64) -> Result<u64> {
        require(bytes > 0 && kind != Kind::Registered)?;
        let mut state = self.state.lock();
        let charge = if kind.is_host_accessible() { Some(0) } else { Pages::footprint(bytes) };
        let left =
            charge.and_then(|charge| state.free_bytes.checked_sub(charge)).ok_or(Error::OutOfMemory)?;
        let address = state.pages.allocate(bytes, kind.pool()).ok_or(Error::OutOfMemory)?;
        state.free_bytes = left;
        state.insert(address, bytes, kind, flags, context);
        Ok(address)
    }

    /// Whether a new allocation of this size is known to hold zeros.
    pub fn starts_zeroed(bytes: u64) -> bool {
        Pages::footprint(bytes) >= Some(arena::PAGE)
    }

    /// # Safety
    /// The range must stay readable and writable until it is freed here.
    pub unsafe fn register(&self, address: u64, bytes: u64, flags: u32, context: u64) -> Result<()> {
        let end = address.checked_add(bytes).ok_or(Error::InvalidValue)?;
        require(bytes > 0 && !self.overlaps_arena(&(address..end)) && arena::is_mapped(address..end))?;
        let mut state = self.state.lock();
        if state.last_at_or_before(end - 1).is_some_and(|other| other.range().end > address) {
            return Err(Error::AlreadyRegistered);
        }
        state.insert(address, bytes, Kind::Registered, flags, context);
        Ok(())
    }

    /// Frees the allocation that starts at `address`, if it is of one of these kinds.
    pub fn free(&self, address: u64, kinds: &[Kind]) -> Result<()> {
        let _idle = self.in_use.write();
        let mut state = self.state.lock();
        let allocation =
            state.allocations.get(&address).filter(|allocation| kinds.contains(&allocation.kind));
        let allocation = *allocation.ok_or(Error::InvalidValue)?;
        state.remove(allocation);
        Ok(())
    }

    /// Frees everything that a context owns.
    pub fn free_all(&self, context: u64) {
        let _idle = self.in_use.write();
        let mut state = self.state.lock();
        let owned: Vec<_> =
            state.allocations.values().filter(|owned| owned.context == context).copied().collect();
        for allocation in owned {
            state.remove(allocation);
        }
    }

    pub fn find(&self, address: u64) -> Option<Allocation> {
        self.state
            .lock()
            .last_at_or_before(address)
            .filter(|allocation| allocation.range().contains(&address))
    }

    /// Runs `launch` with the memory that kernels may touch. Nothing is freed until it returns.
    pub fn with_map<T>(&self, launch: impl FnOnce(Arc<MemoryMap>) -> T) -> T {
        let _in_use = self.in_use.read();
        launch(self.map())
    }

    /// The map as it is now, which only [`Memory::with_map`] keeps valid for kernels.
    pub fn map(&self) -> Arc<MemoryMap> {
        self.state.lock().map(self.arena.start)
    }

    fn overlaps_arena(&self, range: &Range<u64>) -> bool {
        range.start < self.arena.end && self.arena.start < range.end
    }
}

impl State {
    fn last_at_or_before(&self, address: u64) -> Option<Allocation> {
        self.allocations.range(..=address).next_back().map(|(_, &allocation)| allocation)
    }

    fn insert(&mut self, address: u64, bytes: u64, kind: Kind, flags: u32, context: u64) {
        self.last_id += 1;
        let allocation = Allocation { address, bytes, kind, flags, context, id: self.last_id };
        self.allocations.insert(address, allocation);
        if matches!(kind, Kind::Constant | Kind::Registered) {
            self.listed.insert(address, allocation);
            self.map = None;
        }
    }

    fn remove(&mut self, Allocation { address, bytes, kind, .. }: Allocation) {
        self.allocations.remove(&address);
        if self.listed.remove(&address).is_some() {
            self.map = None;
        }
        if kind != Kind::Registered
            && let Some(footprint) = Pages::footprint(bytes)
        {
            self.pages.free(address..address + footprint, kind.pool());
            if !kind.is_host_accessible() {
                self.free_bytes += footprint;
            }
        }
    }

    fn map(&mut self, origin: u64) -> Arc<MemoryMap> {
        if self.pages.take_changed() {
            self.map = None;
        }
        let listed =
            |kind| self.listed.values().filter(move |listed| listed.kind == kind).map(Allocation::range);
        let build = || {
            let mut ranges = self.pages.mapped();
            ranges.extend(listed(Kind::Registered));
            // SAFETY: the arena is always mapped. Registered memory is valid until it is freed, which waits
            // for `with_map` to return and drops this map.
            Arc::new(unsafe { MemoryMap::new(ranges, listed(Kind::Constant).collect(), origin) })
        };
        self.map.get_or_insert_with(build).clone()
    }
}
