//! A streaming multiprocessor: its units, and the loop that takes it from one thing that happens to the next.
//!
//! | file | unit |
//! |---|---|
//! | `cta.rs` | thread blocks: their start, their barriers and their end |
//! | `sub_core.rs`, `register_file.rs` | a warp scheduler, its pipes, and the banks that feed them |
//! | `issue.rs`, `warp.rs`, `scoreboard.rs`, `dependency_barriers.rs` | the issue stage |
//! | `fetch.rs` | instruction fetch |
//! | `load_store.rs`, `pending_loads.rs`, `swap_loops.rs`, `l1_cache.rs` | the load/store unit, and the caches |
//! | `crossbar_port.rs`, `priorities.rs` | the way to the L2 cache and back, with the TLB and the write buffer |
//! | `tma.rs`, `tensor_core.rs`, `cluster_port.rs` | the asynchronous units: bulk copies, `wgmma`, and the way to other SMs |
//! | `asynchronous.rs`, `groups.rs`, `timers.rs` | how warps start those, and wait for them |
//! | `sampling.rs` | how much the data toggles, for the energy |
//! | `mechanisms.rs` | what users' mechanisms see of warps, and the check that they starve none |

mod accounts;
mod asynchronous;
mod cluster_port;
mod crossbar_port;
mod cta;
mod dependency_barriers;
mod fetch;
mod groups;
mod issue;
mod l1_cache;
mod load_store;
mod mechanisms;
mod pending_loads;
mod priorities;
mod register_file;
mod sampling;
mod scoreboard;
mod sub_core;
mod swap_loops;
mod tensor_core;
mod timers;
mod tma;
mod wake_wheel;
mod warp;

use std::collections::VecDeque;

use self::accounts::Accounts;
use self::cluster_port::ClusterPort;
pub(crate) use self::cluster_port::Message;
use self::crossbar_port::{CrossbarPort, Uplink};
pub(crate) use self::cta::{Assignment, Retirement};
use self::cta::{ResidentBlock, WarpSlots};
use self::fetch::FetchUnit;
use self::load_store::LoadStoreUnit;
use self::mechanisms::Standstill;
use self::pending_loads::Load;
pub(crate) use self::register_file::Reads;
use self::sampling::ChosenLine;
pub(crate) use self::sub_core::MOST_WARPS;
use self::sub_core::{Slots, SubCore};
use self::timers::{Timer, Timers};
use self::tma::Tma;
use self::warp::Warp;
use crate::counters::{Kind, Profile, Slot};
use crate::energy::Executions;
use crate::hooks::Hook;
use crate::index::WarpSlot;
use crate::launch::Grid;
use crate::mail::{Mail, Mailbag, SortKey};
use crate::memory::Reply;
use crate::{Cycle, Gpu, LaunchId, SmId, SmWorkload, bits};

/// What a host thread lends to the SM that it runs.
pub(crate) struct Context<'a> {
    pub gpu: &'a Gpu,
    /// By launch.
    pub grids: &'a [Grid],
    /// By launch and micro-operation. A launch's are empty if `statistics.lines` is 0.
    pub profiles: &'a mut [Vec<Profile>],
    /// By launch and basic block.
    pub executions: &'a mut [Vec<Executions>],
    pub workload: &'a mut dyn SmWorkload,
    /// For requests.
    pub mail: &'a mut Mailbag,
    /// The launches that have had a fault.
    pub faults: &'a mut Vec<LaunchId>,
    /// The SMs that have chosen a line to be sampled in this epoch.
    pub sampling_sms: &'a mut Vec<SmId>,
}

/// How far an SM may work by itself.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    /// The end of the window.
    pub end: Cycle,
    /// It may call the workload only in cycles before this one.
    pub turn_end: Cycle,
    /// Whether the work distributor may replace a block that ends.
    pub blocks_wait: bool,
}

/// What a reply means for a warp.
#[derive(Clone, Copy)]
enum Wakeup {
    Loaded(Load),
    /// One line of a store or reduction is complete in this cycle.
    Stored(Cycle),
    /// Its instructions are there in this cycle.
    Fetched(Cycle),
    /// The instruction cache had no MSHR for its miss, and may have now.
    FetchAgain,
}

/// The alignment keeps SMs that different host threads have out of each other's cache lines.
#[repr(align(128))]
pub(crate) struct Sm {
    id: SmId,
    /// The latest cycle that it has worked in.
    now: Cycle,
    sub_cores: Vec<SubCore>,
    /// The sub-core that goes first in a cycle: the one after the latest to use the load/store unit.
    first_sub_core: usize,
    slots: Slots,
    issued_before_window: u64,
    chosen_lines: Vec<ChosenLine>,
    /// By warp slot.
    warps: Vec<Warp>,
    warp_slots: WarpSlots,
    /// The warps that have issued all of their traces in this cycle.
    at_trace_end: VecDeque<WarpSlot>,
    timers: Timers,
    /// While it runs: see [`Self::next_arrival`].
    arrival: Cycle,
    /// When it can count the next warp that arrives at a barrier.
    barrier_free: Cycle,
    has_faulted: bool,

    /// By CTA slot.
    blocks: Vec<ResidentBlock>,
    resident_blocks: u32,
    /// The blocks that are on their way, by their starts.
    assignments: VecDeque<Assignment>,
    /// The blocks that have ended, until the work distributor is told.
    pub retirements: Vec<Retirement>,
    /// The ends of those whose places it has not dealt with yet.
    unreplaced: VecDeque<Cycle>,

    fetch: FetchUnit,
    load_store: LoadStoreUnit,
    /// What shared memory leaves of the L1 cache.
    l1_bytes: u32,
    port: CrossbarPort,
    tma: Tma,
    network: ClusterPort,
    pub accounts: Accounts,
    standstill: Standstill,
}

impl Sm {
    pub fn new(gpu: &Gpu, id: SmId) -> Self {
        Self {
            id,
            now: Cycle(0),
            sub_cores: (0..gpu.sub_cores)
                .map(|_| SubCore::new(&gpu.core))
                .collect(),
            first_sub_core: 0,
            slots: Slots::default(),
            issued_before_window: 0,
            chosen_lines: Vec::new(),
            warps: Vec::new(),
            warp_slots: WarpSlots::default(),
            at_trace_end: VecDeque::new(),
            timers: Timers::default(),
            arrival: Cycle::NEVER,
            barrier_free: Cycle(0),
            has_faulted: false,
            blocks: Vec::new(),
            resident_blocks: 0,
            assignments: VecDeque::new(),
            retirements: Vec::new(),
            unreplaced: VecDeque::new(),
            fetch: FetchUnit::new(gpu),
            load_store: LoadStoreUnit::new(gpu, id),
            l1_bytes: 0,
            port: CrossbarPort::new(gpu, id),
            tma: Tma::new(),
            network: ClusterPort::new(gpu, id),
            accounts: Accounts::default(),
            standstill: Standstill::default(),
        }
    }

    /// See [`crate::Model::skip_details`].
    pub fn count_details(&mut self, has_details: bool) {
        self.slots.has_details = has_details || !self.accounts.hooks.is_empty();
    }

    /// The slot of the warp at a position among a sub-core's.
    #[inline(always)]
    fn slot_at(&self, sub_core: usize, position: usize) -> WarpSlot {
        WarpSlot::new(position * self.sub_cores.len() + sub_core)
    }

    /// Says whether its requests may have links to cross.
    pub fn use_network(&mut self, uses_network: bool) {
        self.port.uses_network = uses_network;
    }

    /// Takes a block for which it has room, and which starts after every cycle that it has worked in.
    pub fn admit(&mut self, assignment: Assignment) {
        debug_assert!(assignment.start >= self.now);
        let place = self
            .assignments
            .partition_point(|earlier| earlier.start <= assignment.start);
        self.assignments.insert(place, assignment);
    }

    /// The work distributor has dealt with the place of the oldest block that has ended.
    pub fn note_replaced(&mut self) {
        self.unreplaced.pop_front();
    }

    /// Takes the replies that are on their way here, and has the host load what the window will likely need.
    pub fn begin_window(&mut self, replies: &Mail, keys: &mut Vec<SortKey>) {
        let issued = self.slots.cycles[Slot::Issued];
        let latest_issues = issued - std::mem::replace(&mut self.issued_before_window, issued);
        let is_busy = latest_issues as usize > self.warps.len() / 2;
        if is_busy {
            self.warps.iter().for_each(Warp::expect_issue);
        }
        let replies = self.port.collect(replies, keys);
        self.load_store.expect_window(replies);
    }

    /// When its tensor cores end the latest of their products so far.
    pub fn tensor_cores_free(&self) -> Cycle {
        let ends = self.sub_cores.iter().map(SubCore::tensor_core_free);
        ends.fold(Cycle(0), Cycle::max)
    }

    /// The next cycle in which it has work.
    pub fn next(&self) -> Cycle {
        if self.has_faulted {
            return Cycle::NEVER;
        }
        self.next_issue()
            .0
            .min(self.next_arrival())
            .min(self.port.next_posting())
    }

    /// The next cycle in which a sub-core may be able to issue, and the mask of those that may.
    #[inline(always)]
    fn next_issue(&self) -> (Cycle, u64) {
        #[inline(always)]
        fn among(sub_cores: &[SubCore]) -> (Cycle, u64) {
            let nexts = sub_cores.iter().map(|sub_core| sub_core.next);
            let cycle = nexts.clone().fold(Cycle::NEVER, Cycle::min);
            let due = nexts
                .rev()
                .fold(0, |due, next| due << 1 | u64::from(next == cycle));
            (cycle, due)
        }
        // The compiler unrolls the loops for the number that every real GPU has.
        match self.sub_cores.as_slice() {
            four @ [_, _, _, _] => among(four),
            other => among(other),
        }
    }

    /// The next cycle in which a reply, a message or a block arrives, a timer goes off, or the TMA has work.
    #[inline]
    fn next_arrival(&self) -> Cycle {
        let block = self
            .assignments
            .front()
            .map_or(Cycle::NEVER, |assignment| assignment.start);
        block
            .min(self.port.next_reply())
            .min(self.timers.next())
            .min(self.tma.next)
            .min(self.network.next_arrival())
    }

    /// Works through the cycles before the end of the window. If it must first wait for the work distributor, or for
    /// its turn at the workload, gives the cycle that it has come to.
    pub fn advance(&mut self, bounds: Bounds, context: &mut Context) -> Option<Cycle> {
        loop {
            if !self.at_trace_end.is_empty() && self.now >= bounds.turn_end {
                return Some(self.now);
            }
            while let Some(slot) = self.at_trace_end.pop_front() {
                self.follow_trace(slot, context);
            }
            if self.has_faulted {
                self.port.post_stores(Cycle::NEVER, context.mail);
                return None;
            }
            // A block that replaces one that has ended can start this soon.
            let unreplaced = self.unreplaced.front().filter(|_| bounds.blocks_wait);
            let replacement =
                unreplaced.map_or(Cycle::NEVER, |&end| end + context.gpu.launch.block_latency);
            self.run(bounds.end.min(replacement), context);
            if !self.at_trace_end.is_empty() {
                continue;
            }
            if replacement < bounds.end {
                return Some(replacement);
            }
            self.port.post_stores(bounds.end, context.mail);
            return None;
        }
    }

    /// Takes arrivals and issues micro-operations, until `end` or until a warp comes to the end of its trace.
    fn run(&mut self, end: Cycle, context: &mut Context) {
        self.arrival = self.next_arrival();
        while self.at_trace_end.is_empty() {
            let (cycle, due) = self.next_issue();
            if cycle.min(self.arrival) >= end {
                return;
            }
            if self.arrival <= cycle {
                self.now = self.arrival;
                self.take_arrivals(context);
                self.arrival = self.next_arrival();
                continue;
            }
            self.now = cycle;
            let first = self.first_sub_core;
            for turn in bits(due.rotate_right(first as u32)) {
                let number = (first + turn) % u64::BITS as usize;
                let sub_core = &mut self.sub_cores[number];
                let Some(mut ready) =
                    sub_core.candidates(cycle, self.load_store.gates, &mut self.slots)
                else {
                    continue;
                };
                if self.accounts.hooks.has(Hook::AllowWarps) {
                    ready = self.allowed_warps(number, ready, context);
                    if ready == 0 {
                        continue;
                    }
                }
                let position = self.sub_cores[number].pick(ready);
                self.issue(self.slot_at(number, position), context);
                if !self.at_trace_end.is_empty() {
                    return;
                }
            }
        }
    }

    /// Does what [`Self::next_arrival`] has named this cycle for.
    #[inline(never)]
    fn take_arrivals(&mut self, context: &mut Context) {
        let now = self.now;
        let mut uplink = Uplink {
            port: &mut self.port,
            accounts: &mut self.accounts,
            mail: context.mail,
        };
        let mut has_replies = false;
        while let Some((through, reply)) = uplink.port.receive(now, uplink.accounts) {
            has_replies = true;
            if reply.kind == Kind::Instruction {
                self.fetch.receive(
                    now,
                    through,
                    &reply,
                    &mut uplink,
                    &mut self.load_store.wakeups,
                );
            } else if matches!(reply.reply, Reply::Bulk | Reply::TensorMap) {
                self.tma.receive(context.gpu, through, &reply);
            } else {
                self.load_store
                    .receive(context.gpu, now, through, &reply, &mut uplink);
            }
        }
        if has_replies && self.load_store.retry_blocked(context.gpu, now, &mut uplink) {
            for sub_core in &mut self.sub_cores {
                sub_core.rouse(now);
            }
        }
        if has_replies {
            self.tma.rouse(now);
        }
        if self.tma.next <= now || !self.tma.progress.is_empty() {
            self.run_tma(context);
        }
        while let Some(message) = self.network.receive(now) {
            self.take_message(message, context);
        }
        for index in 0..self.load_store.wakeups.len() {
            let (slot, wakeup) = self.load_store.wakeups[index];
            self.wake(slot, wakeup, context);
        }
        self.load_store.wakeups.clear();
        while let Some(assignment) = self
            .assignments
            .pop_front_if(|assignment| assignment.start <= now)
        {
            self.start_block(assignment, context);
        }
        while let Some(timer) = self.timers.take(now) {
            match timer {
                Timer::Wake(slot) => self.end_sleep(slot, context),
                Timer::Signal(block, signal) => self.deliver(block, signal, context),
                Timer::CopyComplete(job) => self.complete_copy(job, context),
            }
        }
    }
}
