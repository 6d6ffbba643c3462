//! Device memory: which allocations exist, and what kernels may touch.

mod advice;
mod allocation;
mod arena;
mod free_list;
mod huge_pages;
mod managed;
mod mapping;
mod pages;
mod quarantine;
mod rows;
mod transfer;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use warpstep_executor::MemoryMap;
use warpstep_executor::checker::{Checker, Contents};
use warpstep_timing::{PageAdvice, PageTable};

use crate::checking::Watcher;
use crate::error::require;
use crate::{Error, Result};
pub use advice::Advice;
use advice::Advices;
pub(crate) use allocation::Owner;
pub use allocation::{Allocation, Kind};
use arena::Arena;
pub use arena::is_mapped;
pub(crate) use free_list::FreeList;
use managed::Residency;
pub(crate) use managed::holder_at;
use mapping::Mappings;
pub use mapping::{GRANULARITY, Physical};
pub(crate) use pages::ALIGNMENT;
use pages::Pages;
use quarantine::Quarantine;
pub use rows::{Address, Extent, Rows};
pub use transfer::{Pattern, Transfer};
use view::View;

/// The size of the host's pages.
const HOST_PAGE: u64 = 4096;

/// The one address space of all devices.
pub(crate) struct Memory {
    arena: Range<u64>,
    state: Mutex<State>,
    /// Launches hold this for reading. Unregistering takes it for writing: the arena stays mapped, but the
    /// program's own memory may not.
    in_use: RwLock<()>,
    pub watcher: Arc<Watcher>,
}

struct State {
    pages: Pages,
    allocations: BTreeMap<u64, Allocation>,
    mappings: Mappings,
    advices: Advices,
    /// Where managed memory is, in a timed run.
    residency: Option<Residency>,
    /// By ordinal.
    devices: Vec<View>,
    last_id: u64,
    /// What hears of each allocation, in a checked run.
    checker: Option<Arc<Checker>>,
    /// Used only in a checked run.
    quarantine: Quarantine,
}

/// The value with the highest key that is at most `address`.
fn floor_entry<T>(map: &BTreeMap<u64, T>, address: u64) -> Option<&T> {
    map.range(..=address).next_back().map(|(_, value)| value)
}

impl warpstep_executor::Allocations for Memory {
    fn own_at(&self, address: u64) -> Option<Range<u64>> {
        let allocation = self.find(address)?;
        matches!(allocation.kind, Kind::Device | Kind::Global).then(|| allocation.range())
    }
}

impl Memory {
    /// Takes each device's capacity, and a timed run's table of managed memory.
    pub fn new(
        capacities: impl Iterator<Item = u64>,
        table: Option<PageTable>,
        watcher: Arc<Watcher>,
    ) -> Result<Self> {
        let arena = Arena::reserve().map_err(|error| {
            Error::Settings(format!(
                "cannot reserve addresses for device memory: {error}; raise `ulimit -v`"
            ))
        })?;
        let residency = table.map(|table| Residency::new(table, arena.pages().start));
        Ok(Self {
            arena: arena.pages(),
            state: Mutex::new(State {
                pages: Pages::new(arena, residency.is_some()),
                residency,
                allocations: BTreeMap::new(),
                mappings: Mappings::default(),
                advices: Advices::default(),
                devices: capacities.map(View::new).collect(),
                last_id: 0,
                checker: watcher.checker().cloned(),
                quarantine: Quarantine::default(),
            }),
            in_use: RwLock::new(()),
            watcher,
        })
    }

    pub fn free_bytes(&self, device: u32) -> u64 {
        self.state.lock().devices[device as usize].free_bytes
    }

    /// Gives the address of a new allocation. A small one may hold what was there before.
    pub fn allocate(&self, bytes: u64, kind: Kind, flags: u32, owner: Owner) -> Result<u64> {
        require(bytes > 0 && !matches!(kind, Kind::Registered | Kind::Mapped))?;
        let state = &mut *self.state.lock();
        let taken = state.with_gap(bytes);
        let free = &mut state.devices[owner.device as usize].free_bytes;
        let charge = if kind.is_host_accessible() {
            0
        } else {
            Pages::footprint(bytes).ok_or(Error::OutOfMemory)?
        };
        let left = free.checked_sub(charge).ok_or(Error::OutOfMemory)?;
        let address = state
            .pages
            .allocate(taken, kind.holder(owner.device))
            .ok_or(Error::OutOfMemory)?;
        *free = left;
        state.show_pages();
        state.insert(address, bytes, kind, flags, owner);
        Ok(address)
    }

    /// Whether a new allocation of this size is known to hold zeros.
    pub fn starts_zeroed(bytes: u64) -> bool {
        Pages::footprint(bytes) >= Some(arena::PAGE)
    }

    /// # Safety
    /// As for [`Context::register`](crate::Context::register).
    pub unsafe fn register(
        &self,
        address: u64,
        bytes: u64,
        flags: u32,
        owner: Owner,
    ) -> Result<()> {
        let end = address.checked_add(bytes).ok_or(Error::InvalidValue)?;
        require(bytes > 0 && !self.overlaps_arena(&(address..end)) && is_mapped(address..end))?;
        let mut state = self.state.lock();
        if let Some(other) = floor_entry(&state.allocations, end - 1)
            && other.range().end > address
        {
            return Err(Error::AlreadyRegistered);
        }
        state.insert(address, bytes, Kind::Registered, flags, owner);
        Ok(())
    }

    /// Frees the allocation that starts at `address`, if it is of one of these kinds and from no pool.
    pub fn free(&self, address: u64, kinds: &[Kind]) -> Result<()> {
        let found = self.find(address).ok_or(Error::InvalidValue)?;
        require(found.address == address && kinds.contains(&found.kind) && found.pool == 0)?;
        require(self.free_if_present(found))
    }

    /// Frees an allocation, unless it has been freed: its address may be in use again. Tells whether this
    /// call freed it.
    pub fn free_if_present(&self, allocation: Allocation) -> bool {
        // The program may unmap its own memory once this returns, so no launch may be using it.
        let _idle = (allocation.kind == Kind::Registered).then(|| self.in_use.write());
        let mut state = self.state.lock();
        let is_present = state
            .allocations
            .get(&allocation.address)
            .is_some_and(|found| found.id == allocation.id);
        if is_present {
            state.remove(allocation);
        }
        is_present
    }

    /// Frees everything that a context owns.
    pub fn free_all(&self, context: u64) {
        for allocation in self.allocations() {
            if allocation.context == context {
                self.free_if_present(allocation);
            }
        }
    }

    pub fn allocations(&self) -> Vec<Allocation> {
        self.state.lock().allocations.values().copied().collect()
    }

    /// The allocation that holds an address.
    pub fn find(&self, address: u64) -> Option<Allocation> {
        let allocation = *floor_entry(&self.state.lock().allocations, address)?;
        allocation.range().contains(&address).then_some(allocation)
    }

    /// Reads a device's peers, or adds or removes some.
    pub fn with_peers<T>(
        &self,
        device: u32,
        action: impl FnOnce(&mut BTreeSet<(u32, usize)>) -> T,
    ) -> T {
        let view = &mut self.state.lock().devices[device as usize];
        let before = view.peers.len();
        let result = action(&mut view.peers);
        if view.peers.len() != before {
            view.map = None;
        }
        result
    }

    /// Runs `launch` with the memory that a device's kernels may touch. Nothing is unregistered until it returns.
    pub fn with_map<T>(&self, device: u32, launch: impl FnOnce(Arc<MemoryMap>) -> T) -> T {
        // A launch that is waiting may need the one that overtakes it, so that must not queue behind a writer.
        let _in_use = self.in_use.read_recursive();
        launch(self.map(device))
    }

    /// The map as it is now, which only [`Memory::with_map`] keeps valid for kernels.
    pub fn map(&self, device: u32) -> Arc<MemoryMap> {
        self.state.lock().map(device, self.arena.start)
    }

    /// Says that a copy or a fill is about to write most of these addresses.
    pub fn prepare_for_writing(&self, range: Range<u64>) {
        if self.overlaps_arena(&range) {
            self.state.lock().pages.prepare_for_writing(range);
        }
    }

    /// Says that a launch with so many threads is about to run.
    pub fn prepare_for_threads(&self, threads: u64) {
        if threads >= huge_pages::MANY_THREADS {
            self.state
                .lock()
                .pages
                .prepare_for_threads(threads.try_into().unwrap_or(u32::MAX));
        }
    }

    fn overlaps_arena(&self, range: &Range<u64>) -> bool {
        range.start < self.arena.end && self.arena.start < range.end
    }
}

impl State {
    /// In a checked run, unused addresses follow each allocation, so that an overrun does not land in the next.
    fn with_gap(&self, bytes: u64) -> u64 {
        if self.checker.is_some() {
            bytes.saturating_add(bytes.clamp(1 << 12, 1 << 20))
        } else {
            bytes
        }
    }

    fn insert(&mut self, address: u64, bytes: u64, kind: Kind, flags: u32, owner: Owner) {
        self.last_id += 1;
        let Owner {
            context,
            device,
            pool,
        } = owner;
        let allocation = Allocation {
            address,
            bytes,
            kind,
            flags,
            context,
            device,
            pool,
            id: self.last_id,
        };
        self.allocations.insert(address, allocation);
        if let Some(residency) = self.residency.as_ref().filter(|_| kind.is_managed()) {
            let addresses = residency.relative(allocation.range());
            residency.table.allocate(addresses.clone());
            residency.table.advise(addresses, PageAdvice::default());
        }
        if let Some(checker) = &self.checker {
            let contents = if kind == Kind::Device {
                Contents::Undefined
            } else {
                Contents::Defined
            };
            checker.allocated(allocation.range(), allocation.name(), contents);
        }
        self.show_allocation(allocation, true);
    }

    /// Undoes [`State::insert`].
    fn forget(&mut self, address: u64) {
        if let Some(checker) = &self.checker {
            checker.freed(address);
        }
        if let Some(allocation) = self.allocations.remove(&address) {
            self.show_allocation(allocation, false);
        }
    }

    /// Forgets an allocation, and gives back its pages.
    fn remove(&mut self, allocation: Allocation) {
        self.forget(allocation.address);
        self.advices.forget(allocation.range());
        if allocation.kind == Kind::Registered {
            return;
        }
        let footprint = |bytes| Pages::footprint(bytes).expect("it was allocated with this size");
        let taken_bytes = footprint(self.with_gap(allocation.bytes));
        let taken = allocation.address..allocation.address + taken_bytes;
        let holder = allocation.kind.holder(allocation.device);
        if self.checker.is_some() {
            self.quarantine.admit(taken, holder, &mut self.pages);
        } else {
            self.pages.free(taken, holder);
        }
        self.show_pages();
        if !allocation.kind.is_host_accessible() {
            self.devices[allocation.device as usize].free_bytes += footprint(allocation.bytes);
        }
    }
}
