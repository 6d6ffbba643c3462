//! What one device's kernels may touch. It is changed piece by piece, so no call takes time for each allocation.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use warpstep_executor::MemoryMap;

use super::pages::Holder;
use super::{Allocation, Kind, State};

/// What is one device's own.
pub(super) struct View {
    pub free_bytes: u64,
    /// The other devices whose memory its kernels may touch, each with the label of the pool that allows it, or 0.
    pub peers: BTreeSet<(u32, usize)>,
    /// `None` until a launch needs it, and after a change of peers. Launches keep the copy that they were given.
    pub map: Option<Arc<MemoryMap>>,
}

impl View {
    pub fn new(capacity: u64) -> Self {
        Self {
            free_bytes: capacity,
            peers: BTreeSet::new(),
            map: None,
        }
    }

    pub fn set_mapped(&mut self, range: Range<u64>, is_mapped: bool) {
        if let Some(map) = &mut self.map {
            // SAFETY: see `State::map`.
            unsafe { Arc::make_mut(map).set_mapped(range, is_mapped) };
        }
    }

    /// The holders whose pages the device with this ordinal sees.
    fn holders(&self, device: u32) -> BTreeSet<Holder> {
        let peers = self.peers.iter().map(|&(peer, _)| Holder::Device(peer));
        peers
            .chain([Holder::Device(device), Holder::Host, Holder::Managed])
            .collect()
    }
}

impl State {
    /// Brings the maps up to date with the pages.
    pub(super) fn show_pages(&mut self) {
        for change in self.pages.take_changes() {
            let is_freed = change.holder == Holder::Managed && !change.is_mapped;
            if let Some(residency) = self.residency.as_ref().filter(|_| is_freed) {
                residency
                    .table
                    .free(residency.relative(change.range.clone()));
            }
            for (device, view) in (0..).zip(&mut self.devices) {
                if view.holders(device).contains(&change.holder) {
                    view.set_mapped(change.range.clone(), change.is_mapped);
                }
            }
        }
    }

    /// Tells the maps that an allocation has come or gone, if it is of a kind that they name one by one.
    pub(super) fn show_allocation(&mut self, allocation: Allocation, exists: bool) {
        for view in &mut self.devices {
            match (allocation.kind, &mut view.map) {
                (Kind::Constant, Some(map)) => {
                    Arc::make_mut(map).set_constant(allocation.range(), exists)
                }
                (Kind::Registered, _) => view.set_mapped(allocation.range(), exists),
                // A new mapping has no access yet.
                (Kind::Mapped, _) if !exists => view.set_mapped(allocation.range(), false),
                _ => {}
            }
        }
    }

    /// A device's map, which is built if this is its first use.
    pub(super) fn map(&mut self, device: u32, origin: u64) -> Arc<MemoryMap> {
        let view = &mut self.devices[device as usize];
        if let Some(map) = &view.map {
            return map.clone();
        }
        let of_kind = |kind| {
            self.allocations
                .values()
                .filter(move |allocation| allocation.kind == kind)
                .map(Allocation::range)
        };
        let pages = view
            .holders(device)
            .into_iter()
            .flat_map(|holder| self.pages.mapped(holder));
        let accessible = self
            .mappings
            .mapped
            .values()
            .filter(|mapping| mapping.access.get(&device).is_some_and(|&flags| flags != 0));
        let ranges = pages
            .chain(accessible.map(|mapping| mapping.range.clone()))
            .chain(of_kind(Kind::Registered));
        // SAFETY: the arena is always mapped. Registered memory is valid until it is freed, which waits for
        // `with_map` to return and takes it out of this map.
        let map =
            unsafe { MemoryMap::new(ranges.collect(), of_kind(Kind::Constant).collect(), origin) };
        view.map.insert(Arc::new(map)).clone()
    }
}
