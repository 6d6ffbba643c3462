//! Places allocations in pages as the CUDA driver does: large ones get pages of their own, small ones share.

use std::collections::BTreeMap;
use std::ops::Range;

use super::arena::{Arena, PAGE, Source, whole_pages};
use super::free_list::FreeList;
use super::huge_pages::HugePages;

/// Allocations start at a multiple of this.
pub(crate) const ALIGNMENT: u64 = 512;
/// Allocations up to this size share pages.
const LARGEST_SMALL: u64 = PAGE / 2;

/// Who pages belong to. Small allocations share only their own holder's, so overrunning a device buffer cannot
/// change host data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Host,
    Managed,
    Device(u32),
}

/// One holder's pages.
#[derive(Default)]
struct Holding {
    mapped: FreeList,
    /// The unused parts of shared pages.
    spare: FreeList,
}

/// Pages that have been mapped or unmapped.
pub(super) struct Change {
    pub range: Range<u64>,
    pub holder: Holder,
    pub is_mapped: bool,
}

pub(super) struct Pages {
    arena: Arena,
    unmapped: FreeList,
    holdings: BTreeMap<Holder, Holding>,
    huge_pages: HugePages,
    /// Whether managed memory is a shared mapping: see [`super::managed`].
    shares_managed: bool,
    /// The changes since [`Pages::take_changes`].
    changes: Vec<Change>,
}

impl Pages {
    pub fn new(arena: Arena, shares_managed: bool) -> Self {
        let mut unmapped = FreeList::default();
        unmapped.give(arena.pages());
        let mut pages = Self {
            arena,
            unmapped,
            holdings: BTreeMap::new(),
            huge_pages: HugePages::new(),
            shares_managed,
            changes: Vec::new(),
        };
        // The first page is mapped and never handed out. On hardware the driver's own buffers lie before a
        // program's first one, and programs that read a little before it work.
        pages.map(PAGE, Holder::Host);
        pages
    }

    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    /// How much memory an allocation of this size takes up.
    pub fn footprint(bytes: u64) -> Option<u64> {
        let unit = if bytes <= LARGEST_SMALL {
            ALIGNMENT
        } else {
            PAGE
        };
        bytes.checked_next_multiple_of(unit)
    }

    pub fn allocate(&mut self, bytes: u64, holder: Holder) -> Option<u64> {
        let footprint = Self::footprint(bytes)?;
        if bytes > LARGEST_SMALL {
            let start = self.map(footprint, holder)?;
            if !self.is_shared(holder) {
                self.huge_pages.allocated(&self.arena, start, bytes);
            }
            return Some(start);
        }
        if let Some(start) = self.holding(holder).spare.take(footprint) {
            return Some(start);
        }
        let page = self.map(PAGE, holder)?;
        self.holding(holder).spare.give(page..page + PAGE);
        self.holding(holder).spare.take(footprint)
    }

    /// Frees what [`Pages::allocate`] gave; `range` is its whole footprint.
    pub fn free(&mut self, range: Range<u64>, holder: Holder) {
        if range.end - range.start > LARGEST_SMALL {
            self.huge_pages.freed(&self.arena, range.start);
            self.unmap(range, holder);
            return;
        }
        let spare = &mut self.holding(holder).spare;
        let pages = whole_pages(&spare.give(range));
        // A page's worth stays mapped, so that a loop that allocates and frees makes no system calls.
        if !pages.is_empty() && spare.bytes() >= 2 * PAGE {
            spare.take_range(pages.end - PAGE..pages.end);
            self.unmap(pages.end - PAGE..pages.end, holder);
        }
    }

    /// Sets aside `wanted`, or else as many other addresses, without mapping them.
    pub fn reserve(&mut self, wanted: Range<u64>, alignment: u64) -> Option<u64> {
        if wanted.start.is_multiple_of(alignment) && self.unmapped.take_range(wanted.clone()) {
            return Some(wanted.start);
        }
        let bytes = wanted.end - wanted.start;
        let fit = |gap: Range<u64>| {
            let start = gap.start.checked_next_multiple_of(alignment)?;
            (gap.end.saturating_sub(start) >= bytes).then_some(start)
        };
        let start = self.unmapped.ranges().find_map(fit)?;
        self.unmapped
            .take_range(start..start + bytes)
            .then_some(start)
    }

    pub fn unreserve(&mut self, range: Range<u64>) {
        self.unmapped.give(range);
    }

    /// The ranges of one holder's pages.
    pub fn mapped(&self, holder: Holder) -> impl Iterator<Item = Range<u64>> {
        self.holdings
            .get(&holder)
            .into_iter()
            .flat_map(|holding| holding.mapped.ranges())
    }

    /// See [`HugePages::written`].
    pub fn prepare_for_writing(&mut self, range: Range<u64>) {
        self.huge_pages.written(&self.arena, range);
    }

    /// See [`HugePages::launched`].
    pub fn prepare_for_threads(&mut self, threads: u32) {
        self.huge_pages.launched(&self.arena, threads);
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    fn holding(&mut self, holder: Holder) -> &mut Holding {
        self.holdings.entry(holder).or_default()
    }

    fn is_shared(&self, holder: Holder) -> bool {
        self.shares_managed && holder == Holder::Managed
    }

    fn map(&mut self, bytes: u64, holder: Holder) -> Option<u64> {
        let start = self.unmapped.take(bytes)?;
        if self.is_shared(holder) {
            self.arena
                .replace(start..start + bytes, Source::Shared)
                .ok()?;
        }
        self.holding(holder).mapped.give(start..start + bytes);
        self.changes.push(Change {
            range: start..start + bytes,
            holder,
            is_mapped: true,
        });
        Some(start)
    }

    fn unmap(&mut self, range: Range<u64>, holder: Holder) {
        self.arena.discard(range.clone());
        self.holding(holder).mapped.take_range(range.clone());
        // Shared pages keep their data when they are discarded, so they are not used again unless they can be replaced.
        if !self.is_shared(holder) || self.arena.replace(range.clone(), Source::Private).is_ok() {
            self.unmapped.give(range.clone());
        }
        self.changes.push(Change {
            range,
            holder,
            is_mapped: false,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE: Holder = Holder::Device(0);

    fn pages() -> Pages {
        Pages::new(Arena::reserve().unwrap(), false)
    }

    fn mapped_pages(pages: &Pages) -> u64 {
        pages
            .mapped(DEVICE)
            .map(|run| (run.end - run.start) / PAGE)
            .sum()
    }

    #[test]
    fn small_allocations_share_a_page_and_leave_it_mapped() {
        let mut pages = pages();
        let first = pages.allocate(4, DEVICE).unwrap();
        assert!(!pages.take_changes().is_empty());
        assert_eq!(pages.allocate(513, DEVICE), Some(first + 512));
        pages.free(first..first + 512, DEVICE);
        pages.free(first + 512..first + 1536, DEVICE);
        assert_eq!(pages.allocate(4, DEVICE), Some(first));
        assert!(pages.take_changes().is_empty());
        assert_eq!(pages.allocate(4, Holder::Host), Some(first + PAGE));
    }

    #[test]
    fn freeing_a_large_allocation_leaves_a_hole() {
        let mut pages = pages();
        let first = pages.allocate(3 * PAGE - 1, DEVICE).unwrap();
        let second = pages.allocate(PAGE, DEVICE).unwrap();
        pages.free(first..second, DEVICE);
        assert!(
            pages
                .mapped(DEVICE)
                .eq(std::iter::once(second..second + PAGE))
        );
    }

    #[test]
    fn empty_shared_pages_are_given_back() {
        let mut pages = pages();
        let bytes = 300 << 10;
        let starts: Vec<_> = (0..200)
            .map(|_| pages.allocate(bytes, DEVICE).unwrap())
            .collect();
        assert_eq!(mapped_pages(&pages), 30);
        for start in starts {
            pages.free(start..start + bytes, DEVICE);
        }
        assert!(mapped_pages(&pages) <= 2);
    }
}
