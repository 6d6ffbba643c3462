//! The TLB that all SMs share, and the page walkers behind it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use warpstep_plugin::{TlbMiss, Translation};

use crate::cache::LINE_BYTES;
use crate::hooks::{At, Hooks};
use crate::time::Tick;
use crate::tlb::Tlb;
use crate::{Gpu, counters};

pub(super) struct Translator {
    tlb: Tlb,
    /// The walks that have not ended, each with its end and its page. They end in order.
    walks: VecDeque<(Tick, u64)>,
    /// The same ends, by page.
    walk_ends: FxHashMap<u64, Tick>,
    walkers: usize,
    lookup_ticks: u64,
    walk_ticks: u64,
    cold_walk_ticks: u64,
    /// When the walkers have the upper levels of the page table, once a walk has gone for them.
    upper_levels: Option<Tick>,
}

impl Translator {
    pub fn new(gpu: &Gpu) -> Self {
        let keys = &gpu.tlb;
        Self {
            tlb: Tlb::new(keys, keys.shared_entries),
            walks: VecDeque::new(),
            walk_ends: FxHashMap::default(),
            walkers: keys.walkers as usize,
            lookup_ticks: u64::from(keys.shared_latency) * Tick::PER_CYCLE,
            walk_ticks: u64::from(keys.walk_latency) * Tick::PER_CYCLE,
            cold_walk_ticks: u64::from(keys.cold_walk_latency) * Tick::PER_CYCLE,
            upper_levels: None,
        }
    }

    /// The walkers keep the upper levels of the page table only until the next launch.
    pub fn forget_upper_levels(&mut self) {
        self.upper_levels = None;
    }

    /// When a request that comes `now` has its line's translation.
    pub fn translate(
        &mut self,
        now: Tick,
        line: u64,
        counters: &mut counters::Tlb,
        (hooks, at): (&mut Hooks, At),
    ) -> Tick {
        counters.sm_misses += 1;
        let page = self.tlb.page_of(line);
        let address = line * LINE_BYTES;
        match hooks.translate(at, &TlbMiss { address, page }) {
            Translation::AsUsual => self.look_up(now, page, counters),
            Translation::After(cycles) => now + u64::from(cycles) * Tick::PER_CYCLE,
            Translation::Prefetch(other) => {
                let translated = self.look_up(now, page, counters);
                self.look_up(now, other, counters);
                translated
            }
        }
    }

    /// When the shared TLB, or else a walk, gives a page's translation.
    fn look_up(&mut self, now: Tick, page: u64, counters: &mut counters::Tlb) -> Tick {
        let looked_up = now + self.lookup_ticks;
        while let Some((_, page)) = self.walks.pop_front_if(|(end, _)| *end <= looked_up) {
            self.walk_ends.remove(&page);
            self.tlb.insert(page);
        }
        if self.tlb.has(page) {
            return looked_up;
        }
        if let Some(&end) = self.walk_ends.get(&page) {
            return end;
        }

        counters.walks += 1;
        let replaced = self.walks.len().checked_sub(self.walkers);
        let start = replaced.map_or(looked_up, |position| self.walks[position].0);
        let has_upper_levels = *self
            .upper_levels
            .get_or_insert(start + self.cold_walk_ticks);
        let end = start.max(has_upper_levels) + self.walk_ticks;
        self.walks.push_back((end, page));
        self.walk_ends.insert(page, end);
        end
    }
}
