//! What lies beyond the SMs: the crossbar, the slices of the L2 cache, the DRAM channels behind them, and the hub.

mod address_map;
mod atomic_unit;
mod crossbar;
mod dram;
mod fault_handler;
mod hub;
mod l2_slice;
mod link;
mod network;
mod packet;
mod partial_lines;
mod partition;
mod read_merger;
mod translation;
mod warming;

use std::ops::Range;

use warpstep_machine_code::Hints;

pub(crate) use self::address_map::AddressMap;
pub use self::address_map::half_of_sm;
pub(crate) use self::crossbar::{Flits, Latencies};
use self::hub::Hub;
use self::l2_slice::{L2Slice, Outbox};
pub(crate) use self::packet::{Packet, Reply, Role, Sender};
use self::partition::Partition;
pub use self::warming::{LineUse, Operation};
use crate::cache::{LINE_BYTES, Sectors};
use crate::counters::{ByLaunch, Kind, Misses};
use crate::event::{EventLog, Origin};
use crate::hooks::{self, At, Instances};
use crate::index::SliceId;
use crate::mail::Mail;
use crate::shards::{HostThreads, Phase};
use crate::time::Tick;
use crate::trace::LineAccess;
use crate::{Cycle, Gpu, LaunchId, PageTable, Persistence, SmId};

pub(crate) struct Memory {
    partitions: Vec<Partition>,
    pub hub: Hub,
    /// By partition: when it next has work, apart from its mail.
    next: Vec<Tick>,
    /// The packets that partitions have not collected yet, and a spare set of bags for those that they are collecting.
    pub mail: Mail,
    collected: Mail,
    /// By host thread: see [`Outbox::prefetched`].
    prefetched: Vec<Vec<LaunchId>>,
    pub phase: Phase,
    map: AddressMap,
    front_end: Sender,
    pub latencies: Latencies,
    capacity_lines: u64,
    /// What the latest launch has asked of the L2 cache.
    persistence: Option<Persistence>,
    /// How far it has been advanced.
    horizon: Tick,
    /// See [`Self::warm_for`].
    warming: At,
}

impl Memory {
    /// That of the GPU with an ordinal.
    pub fn new(gpu: &Gpu, threads: usize, (table, ordinal): (PageTable, u32)) -> Self {
        let count = gpu.dram.channels as usize;
        Self {
            partitions: (0..count)
                .map(|number| Partition::new(gpu, number))
                .collect(),
            hub: Hub::new(gpu, threads, table, ordinal),
            next: vec![Tick::NEVER; count],
            // The hub gets mail too.
            mail: Mail::new(threads, count + 1),
            collected: Mail::new(threads, count + 1),
            prefetched: vec![Vec::new(); threads],
            phase: Phase::default(),
            map: AddressMap::new(gpu),
            front_end: Sender::of_front_end(),
            latencies: Latencies::new(gpu),
            capacity_lines: u64::from(gpu.l2.cache.bytes) / LINE_BYTES,
            persistence: None,
            horizon: Tick(0),
            warming: hooks::at_copy(Cycle(0)),
        }
    }

    /// Gives its units their mechanisms, of which there may be none.
    pub fn attach(&mut self, gpu: &Gpu, mechanisms: &Instances) {
        for (number, partition) in self.partitions.iter_mut().enumerate() {
            let hooks = mechanisms
                .partitions
                .get(number)
                .cloned()
                .unwrap_or_default();
            for slice in &mut partition.slices {
                slice.attach(gpu, &hooks);
            }
            partition.channel.hooks = hooks;
        }
        self.map.hooks = mechanisms.rest.clone();
        self.hub.hooks = mechanisms.rest.clone();
        self.hub.network.hooks = mechanisms.rest.clone();
    }

    /// When it next has work.
    pub fn next(&self) -> Tick {
        self.next_of_partitions().min(self.hub.next())
    }

    fn next_of_partitions(&self) -> Tick {
        self.next
            .iter()
            .copied()
            .fold(self.mail.earliest(), Tick::min)
    }

    /// Does all that is due before `end`, and posts the replies to the SMs.
    pub fn advance(&mut self, end: Tick, replies: &mut Mail, threads: &dyn HostThreads) {
        self.horizon = self.horizon.max(end);
        self.hub.advance(end, &mut self.mail, replies);
        loop {
            let next = self.next_of_partitions();
            if next >= end {
                return self.hub.carry_replies(end, replies);
            }
            // The halves can work apart for as long as it takes to get from one to the other.
            let stop = self
                .latencies
                .across
                .map_or(end, |across| end.min(next + across));
            self.run_partitions(stop, replies, threads);
        }
    }

    fn run_partitions(&mut self, end: Tick, replies: &mut Mail, threads: &dyn HostThreads) {
        std::mem::swap(&mut self.mail, &mut self.collected);
        for receiver in self.collected.receivers() {
            self.next[receiver] = Tick(0);
        }
        let network = &mut self.hub.network;
        let replies = if network.is_in_use() {
            &mut network.inbox
        } else {
            replies
        };
        let bags = replies
            .bags
            .iter_mut()
            .zip(&mut self.mail.bags)
            .zip(&mut self.prefetched);
        let outbox = |((to_sms, to_slices), prefetched)| Outbox {
            to_sms,
            to_slices,
            prefetched,
        };
        let mut outboxes: Vec<Outbox> = bags.map(outbox).collect();
        let all = self.partitions.iter_mut().zip(&mut self.next).enumerate();
        let due = all.filter(|(_, (_, next))| **next < end).collect();
        self.phase.run(
            threads,
            &mut outboxes,
            due,
            |outbox, _, (partition, next)| {
                partition.collect(&self.collected, &mut outbox.to_slices.keys);
                *next = partition.advance(end, outbox);
            },
        );
        self.collected.clear();
    }

    /// Gets the L2 cache ready for a launch.
    pub fn welcome(&mut self, gpu: &Gpu, persistence: Persistence) {
        self.hub.welcome();
        if gpu.launch.flushes_l2 {
            self.slices().for_each(L2Slice::flush);
        }
        let before = self.persistence.replace(persistence);
        let resets = before.is_some_and(|before| before.resets != persistence.resets);
        if resets
            || before.is_none_or(|before| before.set_aside_bytes != persistence.set_aside_bytes)
        {
            for slice in self.slices() {
                slice.set_aside(
                    persistence.set_aside_bytes,
                    gpu.l2.cache.bytes.into(),
                    resets,
                );
            }
        }
    }

    /// Has each of some readers fetch lines of code, from `now` on. Tells how many replies will come of it.
    pub fn prefetch_code(
        &mut self,
        now: Cycle,
        lines: Range<u64>,
        gpu: &Gpu,
        launch: LaunchId,
    ) -> u64 {
        let readers = gpu.launch.prefetchers;
        let first_arrival = self.horizon.max(now.tick() + self.latencies.request);
        for (turn, line) in (0..).zip(lines.clone()) {
            let home = self.map.home(line, || hooks::at_launch(now, launch));
            // Each reader stands for a run of SMs, and takes the place of the one in its middle.
            for reader in 0..readers {
                let sm = (2 * reader + 1) * gpu.sms / (2 * readers);
                let (slice, role) = self.map.route(half_of_sm(sm, gpu.sms), home);
                let request = Packet {
                    arrival: first_arrival + turn * Tick::PER_CYCLE,
                    rank: self.front_end.next_rank(),
                    access: LineAccess::whole(line, Sectors::ALL),
                    kind: Kind::Instruction,
                    origin: Origin {
                        launch,
                        sm: SmId::new(sm as usize),
                        instruction: Origin::NO_INSTRUCTION,
                        ..Origin::default()
                    },
                    reply: Reply::Prefetched,
                    tag: 0,
                    hints: Hints::default(),
                    is_untranslated: false,
                    slice,
                    role,
                    slice_line: home.line,
                };
                self.mail.bags[0].send(self.map.slices.partition_of(slice), request);
            }
        }
        (lines.end - lines.start) * u64::from(readers)
    }

    /// The launch of each reply to [`Self::prefetch_code`] since the last call.
    pub fn take_prefetched(&mut self) -> impl Iterator<Item = LaunchId> {
        self.prefetched
            .iter_mut()
            .flat_map(|launches| launches.drain(..))
    }

    /// Has the DRAM channels read or write a line for a copy engine, as soon as they can hear of it.
    pub fn copy_line(&mut self, now: Cycle, line: u64, writes: bool) {
        let home = self.map.home(line, || hooks::at_copy(now));
        let number = self.map.slices.partition_of(home.slice);
        let partition = &mut self.partitions[number];
        let channel_line = partition.slice(home.slice).channel_line(home.line);
        partition
            .channel
            .copy(self.horizon.max(now.tick()), channel_line, writes);
        self.next[number] = self.next[number].min(partition.channel.next());
    }

    /// How many of the copy engines' lines the channels have not served.
    pub fn waiting_copies(&self) -> u64 {
        self.partitions
            .iter()
            .map(|partition| u64::from(partition.channel.waiting_copies))
            .sum()
    }

    /// The SM clock has become that of this GPU, which changes how many SM cycles all other units take.
    ///
    /// The [`Latencies`] stay, since the length of an epoch depends on them.
    pub fn retime(&mut self, gpu: &Gpu) {
        for slice in self.slices() {
            slice.retime(gpu);
        }
        for partition in &mut self.partitions {
            partition.channel.retime(gpu);
        }
        self.hub.retime(gpu);
    }

    fn slice(&mut self, id: SliceId) -> &mut L2Slice {
        self.partitions[self.map.slices.partition_of(id)].slice(id)
    }

    fn slices(&mut self) -> impl Iterator<Item = &mut L2Slice> {
        self.partitions
            .iter_mut()
            .flat_map(|partition| &mut partition.slices)
    }

    /// Clears the counters of a launch that has ended.
    pub fn forget(&mut self, launch: LaunchId) {
        self.hub.counters.clear(launch);
        for slice in self.slices() {
            slice.counters.clear(launch);
        }
        for partition in &mut self.partitions {
            partition.channel.forget(launch);
        }
    }

    /// See [`crate::cache::Cache::take_misses`].
    pub fn take_misses(&mut self, launch: LaunchId, totals: &mut Vec<Misses>) {
        for slice in self.slices() {
            slice.take_misses(launch, totals);
        }
    }

    pub fn slice_counters(&mut self) -> impl Iterator<Item = &mut ByLaunch> {
        self.slices().map(|slice| &mut slice.counters)
    }

    pub fn channel_counters(&mut self) -> impl Iterator<Item = &mut ByLaunch> {
        self.partitions
            .iter_mut()
            .map(|partition| &mut partition.channel.counters)
    }

    pub fn logs(&mut self) -> impl Iterator<Item = &mut EventLog> {
        self.partitions
            .iter_mut()
            .map(|partition| &mut partition.log)
    }
}
