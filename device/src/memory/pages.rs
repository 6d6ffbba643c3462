//! Places allocations in pages as the CUDA driver does: large ones get pages of their own, small ones share.

use std::ops::Range;

use super::arena::{Arena, PAGE, whole_pages};
use super::free_list::FreeList;

/// Allocations start at a multiple of this.
pub(crate) const ALIGNMENT: u64 = 512;
/// Allocations up to this size share pages.
const LARGEST_SMALL: u64 = PAGE / 2;

/// Small allocations share pages only within a pool, so overrunning a device buffer cannot change host data.
#[derive(Clone, Copy)]
pub(super) enum Pool {
    Device,
    Host,
}

pub(super) struct Pages {
    arena: Arena,
    unmapped: FreeList,
    /// By [`Pool`]: the unused parts of shared pages.
    pools: [FreeList; 2],
    /// Whether a page has been mapped or unmapped since [`Pages::take_changed`].
    changed: bool,
}

impl Pages {
    pub fn new(arena: Arena) -> Self {
        // The first page is mapped and never handed out. On hardware the driver's own buffers lie before a
        // program's first one, and programs that read a little before it work.
        let mut unmapped = FreeList::default();
        unmapped.give(arena.pages().start + PAGE..arena.pages().end);
        Self { arena, unmapped, pools: Default::default(), changed: false }
    }

    /// How much memory an allocation of this size takes up.
    pub fn footprint(bytes: u64) -> Option<u64> {
        bytes.checked_next_multiple_of(if bytes <= LARGEST_SMALL { ALIGNMENT } else { PAGE })
    }

    pub fn allocate(&mut self, bytes: u64, pool: Pool) -> Option<u64> {
        let footprint = Self::footprint(bytes)?;
        if bytes > LARGEST_SMALL {
            let start = self.map(footprint)?;
            // A last page that is mostly unused would waste host memory if it were a huge one.
            self.arena.use_huge_pages(start..start + (bytes + PAGE / 2) / PAGE * PAGE);
            return Some(start);
        }
        if let Some(start) = self.pools[pool as usize].take(footprint) {
            return Some(start);
        }
        let page = self.map(PAGE)?;
        self.pools[pool as usize].give(page..page + PAGE);
        self.pools[pool as usize].take(footprint)
    }

    /// Frees what [`Pages::allocate`] gave; `range` is its whole footprint.
    pub fn free(&mut self, range: Range<u64>, pool: Pool) {
        if range.end - range.start > LARGEST_SMALL {
            return self.unmap(range);
        }
        let pool = &mut self.pools[pool as usize];
        let gap = pool.give(range);
        let pages = whole_pages(&gap);
        // A page's worth stays mapped, so that a loop that allocates and frees makes no system calls.
        if !pages.is_empty() && pool.bytes() >= 2 * PAGE {
            let last = pages.end - PAGE..pages.end;
            pool.cut(gap, last.clone());
            self.unmap(last);
        }
    }

    /// The ranges of mapped pages.
    pub fn mapped(&self) -> Vec<Range<u64>> {
        let Range { mut start, end } = self.arena.pages();
        let gaps = self.unmapped.ranges().chain(std::iter::once(end..end));
        gaps.map(|gap| std::mem::replace(&mut start, gap.end)..gap.start)
            .filter(|run| !run.is_empty())
            .collect()
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    fn map(&mut self, bytes: u64) -> Option<u64> {
        let start = self.unmapped.take(bytes)?;
        self.changed = true;
        Some(start)
    }

    fn unmap(&mut self, range: Range<u64>) {
        self.arena.discard(range.clone());
        self.unmapped.give(range);
        self.changed = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pages() -> Pages {
        Pages::new(Arena::reserve().unwrap())
    }

    fn mapped_pages(pages: &Pages) -> u64 {
        pages.mapped().iter().map(|run| (run.end - run.start) / PAGE).sum()
    }

    #[test]
    fn small_allocations_share_a_page_and_leave_it_mapped() {
        let mut pages = pages();
        let first = pages.allocate(4, Pool::Device).unwrap();
        assert!(pages.take_changed());
        assert_eq!(pages.allocate(513, Pool::Device), Some(first + 512));
        pages.free(first..first + 512, Pool::Device);
        pages.free(first + 512..first + 1536, Pool::Device);
        assert_eq!(pages.allocate(4, Pool::Device), Some(first));
        assert!(!pages.take_changed());
        assert_eq!(pages.allocate(4, Pool::Host), Some(first + PAGE));
    }

    #[test]
    fn freeing_a_large_allocation_leaves_a_hole() {
        let mut pages = pages();
        let [first, second] = [3 * PAGE - 1, PAGE].map(|bytes| pages.allocate(bytes, Pool::Device).unwrap());
        pages.free(first..second, Pool::Device);
        assert_eq!(pages.mapped(), [first - PAGE..first, second..second + PAGE]);
    }

    #[test]
    fn empty_shared_pages_are_given_back() {
        let mut pages = pages();
        let bytes = 300 << 10;
        let starts: Vec<_> = (0..200).map(|_| pages.allocate(bytes, Pool::Device).unwrap()).collect();
        assert_eq!(mapped_pages(&pages), 31);
        for start in starts {
            pages.free(start..start + bytes, Pool::Device);
        }
        assert!(mapped_pages(&pages) <= 3);
    }
}
