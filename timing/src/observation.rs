//! Gathers what the units have counted and logged, for a launch's statistics and for observers.

use crate::counters::{Accumulate, ByLaunch, Counters, Misses, Profile, Units};
use crate::energy::{Activity, Executions};
use crate::epoch::Hardware;
use crate::event::{EventKind, EventKinds, NamedCounter, Observer, Record};
use crate::history::History;
use crate::index::grown;
use crate::{Cycle, Gpu, LaunchId, Program};

struct Subscriber {
    observer: Box<dyn Observer>,
    wanted: EventKinds,
    /// The one launch that it watches and ends with, unless it watches all.
    launch: Option<LaunchId>,
}

impl Subscriber {
    fn watches(&self, launch: LaunchId) -> bool {
        self.launch.is_none_or(|own| own == launch)
    }
}

/// Those who watch the model.
#[derive(Default)]
pub(crate) struct Observers {
    subscribers: Vec<Subscriber>,
    /// By launch, if histories are kept.
    histories: Option<Vec<History>>,
    /// See `statistics.pipeline_blocks`.
    pipeline_blocks: u32,
    records: Vec<Record>,
    /// See [`crate::Model::skip_details`].
    pub skips_details: bool,
}

impl Observers {
    pub fn add(&mut self, observer: Box<dyn Observer>, launch: Option<LaunchId>) {
        self.subscribers.push(Subscriber {
            wanted: observer.wants(),
            observer,
            launch,
        });
    }

    pub fn keep_histories(&mut self, pipeline_blocks: u32) {
        self.histories.get_or_insert_default();
        self.pipeline_blocks = pipeline_blocks;
    }

    fn wanted(&self) -> EventKinds {
        let mut wanted: EventKinds = self
            .subscribers
            .iter()
            .map(|subscriber| subscriber.wanted)
            .sum();
        if self.histories.is_some() {
            wanted |= EventKind::BlockEnd;
        }
        if self.pipeline_blocks > 0 {
            wanted |= EventKind::Issue;
        }
        wanted
    }

    /// Tells the units which events to log, and what to count.
    pub fn subscribe(&self, hardware: &mut Hardware) {
        let wanted = self.wanted();
        hardware.logs().for_each(|log| log.wanted = wanted);
        for sm in &mut hardware.sms {
            sm.count_details(!self.skips_details || !wanted.is_empty());
        }
    }

    /// Hands out the events of an epoch that has ended.
    pub fn end_epoch(&mut self, hardware: &mut Hardware) {
        if self.subscribers.is_empty() && self.histories.is_none() {
            return;
        }
        for log in hardware.logs() {
            self.records.append(&mut log.records);
        }
        self.records.sort_by_key(|record| record.cycle);
        for record in self.records.drain(..) {
            for subscriber in &mut self.subscribers {
                if subscriber.wanted.contains(record.event.kind())
                    && subscriber.watches(record.origin.launch)
                {
                    subscriber.observer.observe(&record);
                }
            }
            if let Some(histories) = &mut self.histories {
                grown(histories, record.origin.launch.index())
                    .observe(&record, self.pipeline_blocks);
            }
        }
    }

    /// A launch's history, if those are kept.
    pub fn history(&mut self, launch: LaunchId) -> Option<&mut History> {
        Some(grown(self.histories.as_mut()?, launch.index()))
    }

    /// The observers' counters for a launch that has ended. Those that watched only that one are dropped.
    pub fn end_launch(&mut self, launch: LaunchId, hardware: &mut Hardware) -> Vec<NamedCounter> {
        let watching = self
            .subscribers
            .iter_mut()
            .filter(|subscriber| subscriber.watches(launch));
        let counters = watching
            .flat_map(|subscriber| subscriber.observer.end_launch(launch))
            .collect();
        let before = self.subscribers.len();
        self.subscribers
            .retain(|subscriber| subscriber.launch != Some(launch));
        if self.subscribers.len() < before {
            self.subscribe(hardware);
        }
        counters
    }
}

impl Hardware {
    /// What all units have counted for a launch so far.
    pub fn total_counters(&mut self, launch: LaunchId) -> Counters {
        let mut total = Counters::default();
        let mut add = |unit: &ByLaunch| {
            if let Some(counters) = unit.get(launch) {
                total.add(counters);
            }
        };
        for sm in &self.distributor.placement(launch).sms {
            add(&self.sms[sm.index()].accounts.counters);
        }
        add(&self.memory.hub.counters);
        self.memory.slice_counters().for_each(|slice| add(slice));
        self.memory
            .channel_counters()
            .for_each(|channel| add(channel));
        total
    }

    /// Each unit's share of that.
    pub fn unit_counters(&mut self, launch: LaunchId) -> Units {
        let share = |unit: &ByLaunch| unit.get(launch).copied().unwrap_or_default();
        Units {
            sm: self
                .sms
                .iter()
                .map(|sm| share(&sm.accounts.counters))
                .collect(),
            l2_slice: self
                .memory
                .slice_counters()
                .map(|slice| share(slice))
                .collect(),
            dram_channel: self
                .memory
                .channel_counters()
                .map(|channel| share(channel))
                .collect(),
        }
    }

    /// What a launch that is under way has counted by `now`, with the SMs that it has not left yet.
    pub fn counters_so_far(&mut self, launch: LaunchId, now: Cycle) -> Counters {
        let mut counters = self.total_counters(launch);
        for sm in &self.distributor.placement(launch).sms {
            counters.active_cycles += self.sms[sm.index()].accounts.open_cycles(launch, now);
        }
        counters
    }

    /// The actions of a launch that has these counters.
    pub fn activity(
        &self,
        gpu: &Gpu,
        launch: LaunchId,
        program: &Program,
        counters: &Counters,
    ) -> Activity {
        let of_all_threads = |block: usize| {
            let mut sum = Executions::default();
            for shard in &self.shards {
                let own = shard.executions[launch.index()][block];
                sum.warps += own.warps;
                sum.lanes += own.lanes;
            }
            sum
        };
        Activity::of_launch(
            gpu,
            program,
            (0..program.blocks.len()).map(of_all_threads),
            counters,
        )
    }

    /// Has each host thread count a launch's basic blocks, and keep a profile of so many micro-operations.
    pub fn start_counting(&mut self, launch: LaunchId, program: &Program, ops: usize) {
        for shard in &mut self.shards {
            *grown(&mut shard.executions, launch.index()) =
                vec![Executions::default(); program.blocks.len()];
            *grown(&mut shard.profiles, launch.index()) = vec![Profile::default(); ops];
        }
    }

    /// The sum of those profiles.
    pub fn take_profile(&mut self, launch: LaunchId) -> Vec<Profile> {
        let mut profiles = self
            .shards
            .iter_mut()
            .map(|shard| std::mem::take(&mut shard.profiles[launch.index()]));
        let mut total = profiles.next().unwrap_or_default();
        for profile in profiles {
            for (sum, part) in total.iter_mut().zip(profile) {
                sum.add(&part);
            }
        }
        total
    }

    /// What all caches have noted of a launch's instructions, which they then forget.
    pub fn take_misses(&mut self, launch: LaunchId) -> Vec<Misses> {
        let mut total = Vec::new();
        for sm in &self.distributor.placement(launch).sms {
            self.sms[sm.index()].take_misses(launch, &mut total);
        }
        self.memory.take_misses(launch, &mut total);
        total
    }

    /// Has all units forget a launch that has ended.
    pub fn clear_counters(&mut self, launch: LaunchId) {
        for sm in &self.distributor.placement(launch).sms {
            self.sms[sm.index()].forget(launch);
        }
        self.memory.forget(launch);
    }
}
