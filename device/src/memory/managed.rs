//! Tells a timed run's table of managed memory who has touched which pages outside the timing model.
//!
//! The host uses managed memory without a call. To see that, its pages are a shared mapping, from which the operating
//! system can drop the page-table entries and keep the data. They are dropped whenever the GPUs become idle or the
//! host has waited for them, so an entry that is there when they next work is one that the host has faulted in.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use warpstep_timing::{Holder, PageTable};

use super::arena::Arena;
use super::{HOST_PAGE, Memory, State, Transfer, pages};

/// An entry of `pagemap` has this bit if its page is mapped.
const PRESENT: u64 = 1 << 63;
/// How many entries are read at once.
const ENTRIES: u64 = 1 << 14;

pub(super) struct Residency {
    pub table: PageTable,
    /// The table's addresses count from here.
    origin: u64,
    /// The operating system's list of the process's pages, unless it keeps that to itself.
    pagemap: Option<File>,
    /// How many launches and transfers are under way.
    users: u32,
    /// By page of the host's: a hash of what it held when it was last touched, if it is mostly read. An entry does not
    /// tell a read from a write.
    digests: FxHashMap<u64, u64>,
}

/// Who has touched some pages.
#[derive(Clone, Copy, PartialEq)]
enum Toucher {
    Host,
    /// The GPU with this ordinal, in a launch that was not timed.
    Gpu(u32),
    /// Kernels have given the GPUs whatever they made, so only the rest is the host's work.
    Unknown,
}

/// The processor that CUDA calls by a device's ordinal, or by -1.
pub(crate) fn holder_at(place: i32) -> Holder {
    u32::try_from(place).map_or(Holder::Host, Holder::Gpu)
}

/// A sandbox can have no such file, or one that does not even show the running thread's stack.
fn open_pagemap() -> Option<File> {
    let pagemap = File::open("/proc/self/pagemap").ok()?;
    let mut entry = [0; size_of::<u64>()];
    let stack_page = entry.as_ptr().addr() as u64 / HOST_PAGE;
    pagemap
        .read_exact_at(&mut entry, stack_page * size_of::<u64>() as u64)
        .ok()?;
    (u64::from_ne_bytes(entry) & PRESENT != 0).then_some(pagemap)
}

impl Residency {
    pub fn new(table: PageTable, origin: u64) -> Self {
        Self {
            table,
            origin,
            pagemap: open_pagemap(),
            users: 0,
            digests: FxHashMap::default(),
        }
    }

    /// The table's addresses for some of the program's.
    pub fn relative(&self, addresses: Range<u64>) -> Range<u64> {
        addresses.start - self.origin..addresses.end - self.origin
    }

    /// The runs of pages among some addresses that have page-table entries. With no list to read, that is all of them.
    fn mapped_runs(&self, addresses: Range<u64>) -> Vec<Range<u64>> {
        let Some(pagemap) = &self.pagemap else {
            return vec![addresses];
        };
        let mut runs: Vec<Range<u64>> = Vec::new();
        let end = addresses.end / HOST_PAGE;
        for first in (addresses.start / HOST_PAGE..end).step_by(ENTRIES as usize) {
            let mut bytes = vec![0; size_of::<u64>() * (end - first).min(ENTRIES) as usize];
            pagemap
                .read_exact_at(&mut bytes, first * size_of::<u64>() as u64)
                .expect("a process can read its own pagemap, once that is open");
            let entries = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
            for (page, _) in (first..)
                .zip(entries)
                .filter(|(_, entry)| entry & PRESENT != 0)
            {
                let start = page * HOST_PAGE;
                match runs.last_mut() {
                    Some(run) if run.end == start => run.end += HOST_PAGE,
                    _ => runs.push(start..start + HOST_PAGE),
                }
            }
        }
        runs
    }

    /// Hashes the mostly read pages among some of the table's addresses, and gives those that have changed.
    fn take_changes(&mut self, arena: &Arena, addresses: Range<u64>) -> Vec<Range<u64>> {
        let parts = self.table.read_mostly(addresses).into_iter();
        let mut changed = Vec::new();
        for page in parts.flat_map(|part| part.step_by(HOST_PAGE as usize)) {
            let digest = arena.digest(self.origin + page..self.origin + page + HOST_PAGE);
            if self.digests.insert(page, digest) != Some(digest) {
                changed.push(page..page + HOST_PAGE);
            }
        }
        changed
    }
}

impl State {
    /// Tells the table of the managed pages that have been touched since the last call.
    fn take_touches(&mut self, toucher: Toucher) {
        let Some(residency) = &mut self.residency else {
            return;
        };
        let is_blind = toucher == Toucher::Host && residency.pagemap.is_none();
        let toucher = if is_blind { Toucher::Unknown } else { toucher };
        let arena = self.pages.arena();
        for addresses in self.pages.mapped(pages::Holder::Managed) {
            for run in residency.mapped_runs(addresses) {
                let touched = residency.relative(run.clone());
                let changed = residency.take_changes(arena, touched.clone());
                let table = &residency.table;
                match toucher {
                    Toucher::Host => {
                        table.note_touched(touched, Holder::Host);
                        for page in changed {
                            table.note_written_by_host(page);
                        }
                    }
                    Toucher::Gpu(gpu) => table.note_touched(touched, Holder::Gpu(gpu)),
                    Toucher::Unknown => table.populate(touched, Holder::Host),
                }
                arena.drop_entries(run);
            }
        }
    }
}

impl Memory {
    /// The table that the GPUs' models share, in a timed run.
    pub fn page_table(&self) -> PageTable {
        let state = self.state.lock();
        state
            .residency
            .as_ref()
            .expect("the run is timed")
            .table
            .clone()
    }

    /// Whether the table learns which pages the host touches.
    pub fn sees_host_touches(&self) -> bool {
        let state = self.state.lock();
        state
            .residency
            .as_ref()
            .is_some_and(|residency| residency.pagemap.is_some())
    }

    /// Whether an address of managed memory is now in the host's memory.
    pub fn is_on_host(&self, address: u64) -> bool {
        self.begin_gpu_work();
        let is_on_host = self.page_table().is_on_host(address - self.arena.start);
        self.end_gpu_work(None);
        is_on_host
    }

    /// A GPU starts a launch or a transfer. If all were idle, the pages that the host has touched go to it.
    pub fn begin_gpu_work(&self) {
        let state = &mut *self.state.lock();
        let Some(residency) = &mut state.residency else {
            return;
        };
        residency.users += 1;
        for (gpu, view) in (0..).zip(&state.devices) {
            residency.table.set_room(gpu, view.free_bytes);
        }
        if residency.users == 1 {
            state.take_touches(Toucher::Host);
        }
    }

    /// That work has ended. If the timing model has not seen its accesses, this is told its GPU's ordinal.
    pub fn end_gpu_work(&self, untimed_gpu: Option<u32>) {
        let state = &mut *self.state.lock();
        let Some(residency) = &mut state.residency else {
            return;
        };
        residency.users -= 1;
        if residency.users == 0 {
            state.take_touches(untimed_gpu.map_or(Toucher::Unknown, Toucher::Gpu));
        }
    }

    /// The host has waited for some work, and goes on. Tells whether other work is still under way, in which case
    /// [`Self::resume_gpu_work`] must come before that is simulated further.
    pub fn pause_gpu_work(&self) -> bool {
        let state = &mut *self.state.lock();
        let is_busy = (state.residency.as_ref()).is_some_and(|residency| residency.users > 0);
        if is_busy {
            state.take_touches(Toucher::Unknown);
        }
        is_busy
    }

    /// The pages that the host has touched meanwhile go to it.
    pub fn resume_gpu_work(&self) {
        self.state.lock().take_touches(Toucher::Host);
    }

    /// Has `run` move a transfer's bytes, as the work of a GPU. On an H100 the managed pages that it writes are then there.
    pub fn as_gpu_transfer(&self, gpu: u32, transfer: &Transfer, run: impl FnOnce()) {
        self.begin_gpu_work();
        run();
        let is_managed = |span: &Range<u64>| {
            self.find(span.start)
                .is_some_and(|found| found.kind.is_managed())
        };
        if let Some(written) = transfer.footprint().1.pop().filter(is_managed) {
            self.move_pages(written, Holder::Gpu(gpu));
        }
        self.end_gpu_work(None);
    }

    /// Moves pages for a prefetch, and gives the transfer that takes the time of that.
    pub fn migrate(&self, addresses: Range<u64>, holder: Holder) -> warpstep_timing::Transfer {
        self.begin_gpu_work();
        let bytes = self.move_pages(addresses.clone(), holder);
        self.end_gpu_work(None);
        let moved = addresses.start..addresses.end.min(addresses.start + bytes);
        warpstep_timing::Transfer {
            bytes,
            from: (holder == Holder::Host).then(|| moved.clone()),
            to: (holder != Holder::Host).then_some(moved),
            crosses_link: true,
        }
    }

    fn move_pages(&self, addresses: Range<u64>, holder: Holder) -> u64 {
        let origin = self.arena.start;
        self.page_table()
            .move_to(addresses.start - origin..addresses.end - origin, holder)
    }
}
