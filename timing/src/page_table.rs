//! Where each page of managed memory is, and the driver's rules for moving it. All GPUs share one table.
//!
//! Pages lie in *blocks*. A GPU takes room for a whole block with its first page, and when it has no more, it sends back
//! the block that it last faulted on longest ago. Addresses are those within [`crate::Place::Managed`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use warpstep_plugin as plugin;

use crate::Place;
use crate::config::Managed;
use crate::hooks::{At, Hook, Hooks};
use crate::index::grown;

/// A processor that can have a page in its own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The host.
    Host,
    /// The GPU with this ordinal, which is below 64.
    Gpu(u32),
}

/// What `cudaMemAdvise` has said of a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PageAdvice {
    /// Whether a reader gets a copy of its own, and leaves the others theirs.
    pub is_read_mostly: bool,
    /// Who is to keep it once it is there. GPUs then reach it over a link.
    pub preferred: Option<Holder>,
    /// A bit for each GPU that reaches it over a link wherever else it is.
    pub accessed_by: u64,
}

/// What moving some pages has come to.
#[derive(Default)]
pub(crate) struct Migration {
    /// Those that have come to a GPU.
    pub pages: Vec<u64>,
    /// The bytes of those of them that had been somewhere else, and of the pages that have made room.
    pub copied_bytes: u64,
    pub evicted_bytes: u64,
    /// Whether it was for a block of which nobody had a page.
    pub populates: bool,
    /// Whether the page has stayed where it is preferred, and the GPU has only been shown the way there.
    pub only_maps: bool,
}

/// A page that nobody has is made by whoever touches it first.
#[derive(Clone, Copy, Default)]
struct Page {
    exists: bool,
    is_on_host: bool,
    /// A bit for each GPU that has it.
    gpus: u64,
    /// A bit for each GPU that has faulted on it and been left to reach it over a link.
    mapped_by: u64,
    advice: PageAdvice,
}

impl Page {
    fn is_with(&self, holder: Holder) -> bool {
        match holder {
            Holder::Host => self.is_on_host,
            Holder::Gpu(gpu) => self.gpus >> gpu & 1 == 1,
        }
    }

    /// Where a GPU finds it; `None` if an access faults.
    fn mapping(&self, gpu: u32, writes: bool) -> Option<Place> {
        if self.is_with(Holder::Gpu(gpu)) {
            // A write must first take the others' copies away.
            let is_shared = writes && self.holders() > 1;
            return (!is_shared).then_some(Place::Device);
        }
        let is_mapped = (self.mapped_by | self.advice.accessed_by) >> gpu & 1 == 1;
        if !is_mapped || self.holders() == 0 || self.advice.is_read_mostly {
            return None;
        }
        Some(if self.is_on_host {
            Place::Host
        } else {
            Place::Peer
        })
    }

    /// Whether it is not to leave its holder for a fault.
    fn stays(&self) -> bool {
        let advice = self.advice;
        !advice.is_read_mostly
            && advice
                .preferred
                .is_some_and(|preferred| self.is_with(preferred))
    }

    fn holders(&self) -> u32 {
        self.gpus.count_ones() + u32::from(self.is_on_host)
    }
}

/// The blocks that one GPU has room taken for.
struct Residents {
    capacity: u64,
    /// Those blocks by when they last had a fault, and the reverse.
    by_age: BTreeMap<u64, u64>,
    ages: FxHashMap<u64, u64>,
}

impl Default for Residents {
    fn default() -> Self {
        Self {
            capacity: u64::MAX,
            by_age: BTreeMap::new(),
            ages: FxHashMap::default(),
        }
    }
}

impl Residents {
    fn remove(&mut self, block: u64) {
        if let Some(age) = self.ages.remove(&block) {
            self.by_age.remove(&age);
        }
    }
}

pub(crate) struct Pages {
    page_bytes: u64,
    pages_per_block: u64,
    prefetch_percent: u64,
    /// By number.
    blocks: FxHashMap<u64, Box<[Page]>>,
    /// By ordinal.
    gpus: Vec<Residents>,
    /// Counts the uses of blocks.
    clock: u64,
}

/// A handle to the table.
#[derive(Clone)]
pub struct PageTable(Arc<Mutex<Pages>>);

impl PageTable {
    /// One with no pages.
    pub fn new(keys: &Managed) -> Self {
        Self(Arc::new(Mutex::new(Pages {
            page_bytes: keys.page_bytes.into(),
            pages_per_block: (keys.block_bytes / keys.page_bytes).into(),
            prefetch_percent: keys.prefetch_percent.into(),
            blocks: FxHashMap::default(),
            gpus: Vec::new(),
            clock: 0,
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Pages> {
        self.0.lock()
    }

    /// Adds the pages of an allocation. Nothing beyond those is prefetched.
    pub fn allocate(&self, addresses: Range<u64>) {
        let pages = &mut *self.lock();
        for page in pages.pages_in(addresses) {
            pages.page(page).exists = true;
        }
    }

    /// Forgets the blocks of addresses that are no longer managed memory.
    pub fn free(&self, addresses: Range<u64>) {
        let pages = &mut *self.lock();
        for page in pages.pages_in(addresses) {
            *pages.page(page) = Page::default();
            pages.tidy_after(page);
        }
    }

    /// Replaces the advice for the pages of some addresses.
    pub fn advise(&self, addresses: Range<u64>, advice: PageAdvice) {
        let pages = &mut *self.lock();
        for page in pages.pages_in(addresses) {
            let page = pages.page(page);
            page.advice = advice;
            page.mapped_by = 0;
        }
    }

    /// Says how much of a GPU's memory its own allocations leave for managed pages.
    pub fn set_room(&self, gpu: u32, bytes: u64) {
        let pages = &mut *self.lock();
        let blocks = bytes / (pages.page_bytes * pages.pages_per_block);
        grown(&mut pages.gpus, gpu as usize).capacity = blocks.max(1);
    }

    /// Moves the pages of some addresses, as a prefetch does. Gives the bytes that cross a link for that.
    pub fn move_to(&self, addresses: Range<u64>, holder: Holder) -> u64 {
        self.move_if(addresses, holder, |_| true)
    }

    /// The same for a processor that has touched them, which a GPU need not have them for.
    pub fn note_touched(&self, addresses: Range<u64>, holder: Holder) {
        self.move_if(addresses, holder, |page| match holder {
            Holder::Host => true,
            Holder::Gpu(gpu) => page.mapping(gpu, false).is_none() && !page.stays(),
        });
    }

    /// The host has written some addresses, which takes away the GPUs' copies of pages that are mostly read.
    pub fn note_written_by_host(&self, addresses: Range<u64>) {
        let pages = &mut *self.lock();
        for page in pages.pages_in(addresses) {
            pages.give(page, Holder::Host, true, &mut Migration::default());
        }
    }

    /// Those parts of some addresses whose pages are mostly read.
    pub fn read_mostly(&self, addresses: Range<u64>) -> Vec<Range<u64>> {
        let pages = &mut *self.lock();
        let bytes = pages.page_bytes;
        let all = pages.pages_in(addresses.clone());
        all.filter(|&page| pages.page(page).advice.is_read_mostly)
            .map(|page| addresses.start.max(page * bytes)..addresses.end.min((page + 1) * bytes))
            .collect()
    }

    /// Gives a processor those pages of some addresses that nobody has.
    pub fn populate(&self, addresses: Range<u64>, holder: Holder) {
        self.move_if(addresses, holder, |page| page.holders() == 0);
    }

    /// Whether the host has the page of an address.
    pub fn is_on_host(&self, address: u64) -> bool {
        let pages = &mut *self.lock();
        pages.page(pages.page_of(address)).is_on_host
    }

    fn move_if(
        &self,
        addresses: Range<u64>,
        holder: Holder,
        is_moved: impl Fn(&Page) -> bool,
    ) -> u64 {
        let pages = &mut *self.lock();
        let mut migration = Migration::default();
        for page in pages.pages_in(addresses) {
            if is_moved(pages.page(page)) {
                pages.give(page, holder, false, &mut migration);
            }
        }
        migration.copied_bytes + migration.evicted_bytes
    }
}

impl Pages {
    pub fn page_of(&self, address: u64) -> u64 {
        address / self.page_bytes
    }

    fn block_of(&self, page: u64) -> u64 {
        page / self.pages_per_block
    }

    fn pages_in(&self, addresses: Range<u64>) -> Range<u64> {
        self.page_of(addresses.start)..addresses.end.div_ceil(self.page_bytes)
    }

    fn page(&mut self, page: u64) -> &mut Page {
        let count = self.pages_per_block;
        let block = self.blocks.entry(page / count);
        &mut block.or_insert_with(|| vec![Page::default(); count as usize].into())
            [(page % count) as usize]
    }

    /// Where a GPU finds a page; `None` if an access faults.
    pub fn mapping(&self, page: u64, gpu: u32, writes: bool) -> Option<Place> {
        let block = self.blocks.get(&self.block_of(page))?;
        block[(page % self.pages_per_block) as usize].mapping(gpu, writes)
    }

    /// Brings a GPU a page that it has faulted on, and those that the driver prefetches with it.
    pub fn fault(
        &mut self,
        page: u64,
        gpu: u32,
        writes: bool,
        (hooks, at): (&mut Hooks, At),
    ) -> Migration {
        let mut migration = Migration::default();
        let block = self.block_of(page);
        let chosen = hooks.page_faulted(
            at,
            &plugin::Fault {
                page,
                block,
                writes,
            },
        );
        let found = self.page(page);
        let stays = match chosen {
            plugin::Migration::AsUsual => found.stays(),
            plugin::Migration::Pages { .. } => false,
            plugin::Migration::MapRemotely => found.holders() > 0 && !found.advice.is_read_mostly,
        };
        if stays {
            self.page(page).mapped_by |= 1 << gpu;
            migration.only_maps = true;
            return migration;
        }
        migration.populates = self
            .pages_of_block(page)
            .all(|page| self.page(page).holders() == 0);
        if hooks.has(Hook::EvictPages) {
            self.make_chosen_room(block, gpu, (hooks, at), &mut migration);
        }
        self.give(page, Holder::Gpu(gpu), writes, &mut migration);
        let whole_block = self.pages_of_block(page);
        let prefetched = match chosen {
            plugin::Migration::Pages { first, count } => {
                first.max(whole_block.start)..first.saturating_add(count).min(whole_block.end)
            }
            _ if self.prefetch_percent >= 100 => return migration,
            // Pages that nobody has cost no copy, so a block that has no others is made whole.
            _ if migration.populates => whole_block,
            _ => self.largest_dense_part(page, gpu),
        };
        for other in prefetched {
            let found = self.page(other);
            if found.exists && !found.stays() && found.mapping(gpu, false).is_none() {
                self.give(other, Holder::Gpu(gpu), false, &mut migration);
            }
        }
        migration
    }

    fn pages_of_block(&self, page: u64) -> Range<u64> {
        let first = self.block_of(page) * self.pages_per_block;
        first..first + self.pages_per_block
    }

    /// A block is a binary tree of pages. This is the highest node above a page of which a GPU has enough.
    fn largest_dense_part(&mut self, page: u64, gpu: u32) -> Range<u64> {
        let mut largest = page..page + 1;
        for level in 1..=self.pages_per_block.trailing_zeros() {
            let first = page >> level << level;
            let part = first..first + (1 << level);
            let mut existing = 0;
            let mut resident = 0;
            for other in part.clone() {
                let other = self.page(other);
                existing += u64::from(other.exists);
                resident += u64::from(other.is_with(Holder::Gpu(gpu)));
            }
            if 100 * resident > self.prefetch_percent * existing {
                largest = part;
            }
        }
        largest
    }

    /// Gives a processor a page. Others keep theirs only if it is mostly read, and is not to be written.
    fn give(&mut self, number: u64, holder: Holder, writes: bool, migration: &mut Migration) {
        let page_bytes = self.page_bytes;
        let page = self.page(number);
        let before = *page;
        if writes || !page.advice.is_read_mostly {
            page.is_on_host = false;
            page.gpus = 0;
        }
        match holder {
            Holder::Host => page.is_on_host = true,
            Holder::Gpu(gpu) => page.gpus |= 1 << gpu,
        }
        if before.gpus & !page.gpus != 0 {
            self.tidy_after(number);
        }
        if before.is_with(holder) {
            return;
        }
        migration.copied_bytes += page_bytes * u64::from(before.holders() > 0);
        if let Holder::Gpu(gpu) = holder {
            migration.pages.push(number);
            self.take_room(self.block_of(number), gpu, migration);
        }
    }

    /// Makes a block a GPU's most recently used, and evicts those that it then has no room for.
    fn take_room(&mut self, block: u64, gpu: u32, migration: &mut Migration) {
        self.clock += 1;
        let residents = grown(&mut self.gpus, gpu as usize);
        if let Some(age) = residents.ages.insert(block, self.clock) {
            residents.by_age.remove(&age);
        }
        residents.by_age.insert(self.clock, block);
        while let residents = &self.gpus[gpu as usize]
            && residents.by_age.len() as u64 > residents.capacity
            && let Some((_, &oldest)) = residents.by_age.first_key_value()
        {
            self.evict(oldest, gpu, migration);
        }
    }

    /// If a GPU has no room for a block, evicts the one that the mechanisms choose.
    fn make_chosen_room(
        &mut self,
        block: u64,
        gpu: u32,
        (hooks, at): (&mut Hooks, At),
        migration: &mut Migration,
    ) {
        let residents = grown(&mut self.gpus, gpu as usize);
        if residents.ages.contains_key(&block) || (residents.ages.len() as u64) < residents.capacity
        {
            return;
        }
        let oldest_first = Vec::from_iter(residents.by_age.values().copied());
        if let Some(position) = hooks.evict_pages(at, &oldest_first) {
            self.evict(oldest_first[position], gpu, migration);
        }
    }

    /// Takes a block from a GPU, and sends the host those of its pages that nobody else has.
    fn evict(&mut self, block: u64, gpu: u32, migration: &mut Migration) {
        self.gpus[gpu as usize].remove(block);
        let pages = self.blocks.get_mut(&block).into_iter().flatten();
        for page in pages.filter(|page| page.is_with(Holder::Gpu(gpu))) {
            page.gpus &= !(1 << gpu);
            if page.holders() == 0 {
                page.is_on_host = true;
                migration.evicted_bytes += self.page_bytes;
            }
        }
    }

    /// A page has left some GPUs. Frees the room of those that have nothing left of its block, and the block if it is gone.
    fn tidy_after(&mut self, page: u64) {
        let number = self.block_of(page);
        let block = &self.blocks[&number];
        let holding = block.iter().fold(0, |gpus, page| gpus | page.gpus);
        for (gpu, residents) in self.gpus.iter_mut().enumerate() {
            if holding >> gpu & 1 == 0 {
                residents.remove(number);
            }
        }
        if block.iter().all(|page| !page.exists && page.holders() == 0) {
            self.blocks.remove(&number);
        }
    }
}
