//! The driver's handler of page faults on managed memory.
//!
//! A request for a page that the GPU lacks waits here, and its warp with it. The driver wakes, takes a batch of such
//! pages, moves them and whatever it prefetches with them, and then has all their requests replayed.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Packet;
use crate::cache::LINE_BYTES;
use crate::counters::ByLaunch;
use crate::hooks::{self, Hooks};
use crate::page_table::Pages;
use crate::time::Tick;
use crate::{Gpu, Place};

pub(super) struct FaultHandler {
    /// That of its GPU.
    ordinal: u32,
    /// By page: the requests that wait for it.
    waiting: FxHashMap<u64, Vec<Packet>>,
    /// Those pages, in the order of their first faults. Some may have come since.
    queue: VecDeque<u64>,
    /// The pages that the present batch brings. The page table has them already.
    arriving: FxHashSet<u64>,
    /// When the driver wakes, or ends its batch.
    next: Tick,
    /// Whether it has had no fault since a launch started.
    is_asleep: bool,
    batch_faults: usize,
    pace: Pace,
}

/// The driver's times.
struct Pace {
    wake_ticks: u64,
    interrupt_ticks: u64,
    batch_ticks: u64,
    populate_ticks: u64,
    mapping_ticks: u64,
    ticks_per_byte: f64,
}

fn page_of(request: &Packet, pages: &Pages) -> u64 {
    pages.page_of(Place::line_within(request.access.line) * LINE_BYTES)
}

impl Pace {
    fn new(gpu: &Gpu) -> Self {
        let keys = &gpu.managed;
        Self {
            wake_ticks: gpu.ticks_of_ns(keys.wake_ns),
            interrupt_ticks: gpu.ticks_of_ns(keys.interrupt_ns),
            batch_ticks: gpu.ticks_of_ns(keys.batch_ns),
            populate_ticks: gpu.ticks_of_ns(keys.populate_ns),
            mapping_ticks: gpu.ticks_of_ns(keys.mapping_ns),
            ticks_per_byte: gpu.ticks_per_byte(keys.mb_per_second),
        }
    }
}

impl FaultHandler {
    pub fn new(gpu: &Gpu, ordinal: u32) -> Self {
        Self {
            ordinal,
            waiting: FxHashMap::default(),
            queue: VecDeque::new(),
            arriving: FxHashSet::default(),
            next: Tick::NEVER,
            is_asleep: true,
            batch_faults: gpu.managed.batch_faults as usize,
            pace: Pace::new(gpu),
        }
    }

    pub fn retime(&mut self, gpu: &Gpu) {
        self.pace = Pace::new(gpu);
    }

    /// When [`Self::step`] is next due.
    pub fn next(&self) -> Tick {
        self.next
    }

    /// Makes the next fault that finds the driver idle take `managed.wake_ns`.
    pub fn fall_asleep(&mut self) {
        self.is_asleep = true;
    }

    /// Where the GPU finds a request's page now; `None` if that is a fault.
    pub fn mapping(&self, request: &Packet, pages: &Pages) -> Option<Place> {
        let page = page_of(request, pages);
        if self.arriving.contains(&page) {
            return None;
        }
        pages.mapping(page, self.ordinal, request.modifies())
    }

    /// Keeps a request until its page is there.
    pub fn raise(&mut self, now: Tick, request: Packet, pages: &Pages) {
        let page = page_of(&request, pages);
        let requests = self.waiting.entry(page).or_default();
        if requests.is_empty() {
            self.queue.push_back(page);
        }
        requests.push(request);
        let was_asleep = std::mem::take(&mut self.is_asleep);
        if self.next == Tick::NEVER {
            self.next = now
                + if was_asleep {
                    self.pace.wake_ticks
                } else {
                    self.pace.interrupt_ticks
                };
        }
    }

    /// Ends the present batch, if there is one, and starts the next. Gives the requests to replay.
    pub fn step(
        &mut self,
        now: Tick,
        pages: &mut Pages,
        counters: &mut ByLaunch,
        hooks: &mut Hooks,
    ) -> Vec<Packet> {
        let mut arrived = Vec::from_iter(self.arriving.drain());
        arrived.sort_unstable();
        let waited = arrived.iter().filter_map(|page| self.waiting.remove(page));
        let replayed = waited.flatten().collect();
        self.next = self
            .start_batch(now, pages, counters, hooks)
            .map_or(Tick::NEVER, |ticks| now + ticks);
        replayed
    }

    /// Gives how long the batch takes; `None` if there is no fault.
    fn start_batch(
        &mut self,
        now: Tick,
        pages: &mut Pages,
        counters: &mut ByLaunch,
        hooks: &mut Hooks,
    ) -> Option<u64> {
        let mut ticks = self.pace.batch_ticks;
        let mut copied_bytes = 0;
        let mut faults = 0;
        while faults < self.batch_faults
            && let Some(page) = self.queue.pop_front()
        {
            let Some(requests) = self.waiting.get(&page) else {
                continue;
            };
            let counters = &mut counters.of(requests[0].origin.launch).managed;
            counters.batches += u64::from(faults == 0);
            counters.faults += 1;
            faults += 1;

            let writes = requests.iter().any(Packet::modifies);
            let at = hooks::at(now.cycle(), requests[0].origin);
            let migration = pages.fault(page, self.ordinal, writes, (hooks, at));
            self.arriving.insert(page);
            self.arriving.extend(migration.pages);
            ticks += u64::from(migration.populates) * self.pace.populate_ticks;
            ticks += u64::from(migration.only_maps) * self.pace.mapping_ticks;
            counters.migrated_bytes += migration.copied_bytes;
            counters.evicted_bytes += migration.evicted_bytes;
            copied_bytes += migration.copied_bytes + migration.evicted_bytes;
        }
        let copying = (copied_bytes as f64 * self.pace.ticks_per_byte) as u64;
        (faults > 0).then_some(ticks + copying)
    }
}
