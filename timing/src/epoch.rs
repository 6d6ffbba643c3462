//! Moves the SMs, the work distributor and the memory partitions through an epoch.
//!
//! No request has its reply sooner than a round trip through the crossbar. So each SM can work alone through a
//! *window* of that length, and then each memory partition through its own, with the same result as if all had gone
//! cycle by cycle. A window has three phases:
//!
//! 1. The SMs, in parallel.
//! 2. Whatever they must do in turn, by cycle and then by SM: replacing blocks that have ended, and the steps of a
//!    workload that needs order.
//! 3. The hub, and then the memory partitions, in parallel.
//!
//! An *epoch* is the longest window that there can be. Epochs are part of the model, since the workload's stores become
//! visible at their ends. They are shorter while a launch has clusters, whose SMs hear from each other sooner. Windows are not: an epoch can be cut into any number of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use crate::counters::Profile;
use crate::energy::Executions;
use crate::event::EventLog;
use crate::hooks::Instances;
use crate::launch::Grid;
use crate::mail::{Mail, Mailbag};
use crate::memory::Memory;
use crate::shards::{HostThreads, Phase};
use crate::sm::{Bounds, Context, Message, Sm};
use crate::time::Tick;
use crate::work_distributor::WorkDistributor;
use crate::{Cycle, Gpu, LaunchId, PageTable, SmId, Workload};

/// Something that waits for its turn in a window's second phase.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    cycle: Cycle,
    task: Task,
    sm: SmId,
}

impl Turn {
    /// The cycle before which it must stop, so that the `next` turn comes in order.
    fn end_before(&self, next: &Turn) -> Cycle {
        let goes_first_in_a_cycle = (self.task, self.sm) < (next.task, next.sm);
        next.cycle + u32::from(goes_first_in_a_cycle)
    }
}

/// Within a cycle, blocks are placed before any SM goes on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    /// A block of this launch has ended on the SM.
    Retire(LaunchId),
    /// The SM has stopped.
    Resume,
}

/// What one host thread keeps for the SMs that it runs.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Shard {
    /// See [`Context`].
    pub profiles: Vec<Vec<Profile>>,
    pub executions: Vec<Vec<Executions>>,
    pub faults: Vec<LaunchId>,
    sampling_sms: Vec<SmId>,
    turns: Vec<Turn>,
    /// What its SMs have sent to others in this window.
    messages: Vec<Message>,
}

/// What stays the same through an epoch.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub gpu: &'a Gpu,
    pub grids: &'a [Grid],
    pub workload: &'a dyn Workload,
    pub threads: &'a dyn HostThreads,
    /// The most cycles that a window may have.
    pub window: u64,
}

/// All units of a GPU but its copy engines.
pub(crate) struct Hardware {
    pub sms: Vec<Sm>,
    /// By SM: when it next has work, apart from its mail.
    next: Vec<Cycle>,
    pub distributor: WorkDistributor,
    pub memory: Memory,
    /// The replies that SMs have not collected yet.
    replies: Mail,
    /// By host thread.
    pub shards: Vec<Shard>,
    phase: Phase,
    turns: BinaryHeap<Reverse<Turn>>,
    /// Whether the SMs have been told that their requests may have links to cross.
    uses_network: bool,
}

impl Hardware {
    /// That of the GPU with an ordinal.
    pub fn new(gpu: &Gpu, threads: usize, pages: (PageTable, u32), mechanisms: &Instances) -> Self {
        let count = gpu.sms as usize;
        let mut hardware = Self {
            sms: (0..count).map(|sm| Sm::new(gpu, SmId::new(sm))).collect(),
            next: vec![Cycle::NEVER; count],
            distributor: WorkDistributor::new(gpu),
            memory: Memory::new(gpu, threads, pages),
            replies: Mail::new(threads, count),
            shards: (0..threads).map(|_| Shard::default()).collect(),
            phase: Phase::default(),
            turns: BinaryHeap::new(),
            uses_network: false,
        };
        for (number, sm) in hardware.sms.iter_mut().enumerate() {
            sm.attach(gpu, mechanisms.sms.get(number).cloned().unwrap_or_default());
        }
        hardware.distributor.hooks = mechanisms.rest.clone();
        hardware.memory.attach(gpu, mechanisms);
        hardware
    }

    /// The cycles of an epoch.
    pub fn epoch_cycles(&self) -> u64 {
        self.memory.latencies.lookahead()
    }

    /// The host's time in the phases that several threads can share.
    pub fn shareable_time(&self) -> Duration {
        self.phase.shareable_time + self.memory.phase.shareable_time
    }

    pub fn share_every_phase(&mut self) {
        self.phase.is_always_shared = true;
        self.memory.phase.is_always_shared = true;
    }

    pub fn logs(&mut self) -> impl Iterator<Item = &mut EventLog> {
        self.sms
            .iter_mut()
            .map(|sm| &mut sm.accounts.log)
            .chain(self.memory.logs())
    }

    /// The first cycle of a window that would have work.
    pub fn next(&self) -> Cycle {
        let memory = match self.memory.next() {
            Tick::NEVER => Cycle::NEVER,
            next => (next - self.memory.latencies.memory_lead()).cycle_within(),
        };
        let others = memory
            .min(self.replies.earliest().cycle())
            .min(self.distributor.next());
        self.next.iter().copied().fold(others, Cycle::min)
    }

    /// Runs an epoch, which has no work before cycle `first`.
    pub fn run_epoch(&mut self, epoch: Range<Cycle>, first: Cycle, setting: Setting) {
        let uses_network = self.memory.hub.network.is_in_use();
        if std::mem::replace(&mut self.uses_network, uses_network) != uses_network {
            self.sms
                .iter_mut()
                .for_each(|sm| sm.use_network(uses_network));
        }
        let mut start = first.max(epoch.start);
        while start < epoch.end {
            if self.distributor.next() <= start {
                self.place_blocks(start, None, start);
            }
            let end = Cycle(start.0.saturating_add(setting.window))
                .min(self.distributor.next())
                .min(epoch.end);
            self.run_sms(end, epoch.end, setting);
            self.run_memory(end, setting);
            start = if end < epoch.end {
                self.next().max(end)
            } else {
                end
            };
        }
        self.run_memory(epoch.end, setting);
        for sm in self
            .shards
            .iter_mut()
            .flat_map(|shard| shard.sampling_sms.drain(..))
        {
            self.sms[sm.index()].sample_chosen_lines(setting.grids);
        }
    }

    fn run_memory(&mut self, end: Cycle, setting: Setting) {
        let end = end.tick() + self.memory.latencies.memory_lead();
        self.memory.advance(end, &mut self.replies, setting.threads);
    }

    /// The first two phases of a window.
    fn run_sms(&mut self, end: Cycle, epoch_end: Cycle, setting: Setting) {
        let needs_order = setting.workload.needs_order();
        let bounds = Bounds {
            end,
            turn_end: if needs_order { Cycle(0) } else { Cycle::NEVER },
            blocks_wait: self.distributor.has_blocks(),
        };
        for receiver in self.replies.receivers() {
            self.next[receiver] = Cycle(0);
        }
        let all = self.sms.iter_mut().zip(&mut self.next).enumerate();
        let due = all.filter(|(_, (_, next))| **next < end).collect();
        let threads = self
            .shards
            .iter_mut()
            .zip(&mut self.memory.mail.bags)
            .enumerate();
        let mut runners: Vec<_> = threads
            .map(|(thread, (shard, mail))| Runner {
                thread,
                shard,
                mail,
            })
            .collect();
        self.phase.run(
            setting.threads,
            &mut runners,
            due,
            |runner, number, (sm, next)| {
                sm.begin_window(&self.replies, &mut runner.mail.keys);
                *next = runner.run(SmId::new(number), sm, bounds, setting);
            },
        );
        self.replies.clear();
        self.take_turns(bounds, epoch_end, setting);
        for message in self
            .shards
            .iter_mut()
            .flat_map(|shard| shard.messages.drain(..))
        {
            debug_assert!(
                message.arrival() >= epoch_end,
                "an epoch is no longer than a message takes"
            );
            let receiver = message.receiver().index();
            self.next[receiver] = self.next[receiver].min(message.arrival());
            self.sms[receiver].expect(message);
        }
    }

    /// The second phase of a window.
    fn take_turns(&mut self, bounds: Bounds, epoch_end: Cycle, setting: Setting) {
        let needs_order = setting.workload.needs_order();
        for shard in &mut self.shards {
            self.turns.extend(shard.turns.drain(..).map(Reverse));
        }
        while let Some(Reverse(turn)) = self.turns.pop() {
            let number = turn.sm.index();
            if let Task::Retire(launch) = turn.task {
                self.distributor.retire(launch, turn.sm);
                self.place_blocks(turn.cycle, Some(turn.sm), epoch_end);
                self.sms[number].note_replaced();
                continue;
            }
            let turn_end = match self.turns.peek() {
                Some(Reverse(next)) if needs_order => turn.end_before(next),
                _ => Cycle::NEVER,
            };
            let mut runner = Runner {
                thread: 0,
                shard: &mut self.shards[0],
                mail: &mut self.memory.mail.bags[0],
            };
            self.next[number] = runner.run(
                turn.sm,
                &mut self.sms[number],
                Bounds { turn_end, ..bounds },
                setting,
            );
            self.turns
                .extend(self.shards[0].turns.drain(..).map(Reverse));
        }
    }

    /// Has the work distributor place as many blocks as there is room for.
    ///
    /// Only an SM on which a block has just ended is `waiting` for that. The others may have worked up to `horizon`.
    fn place_blocks(&mut self, now: Cycle, waiting: Option<SmId>, horizon: Cycle) {
        while let Some((sm, mut assignment)) = self.distributor.place_block(now) {
            // The blocks of a cluster start together, so that none misses another's message.
            if Some(sm) != waiting || assignment.cluster.is_some() {
                assignment.start = assignment.start.max(horizon);
            }
            self.next[sm.index()] = self.next[sm.index()].min(assignment.start);
            self.sms[sm.index()].admit(assignment);
        }
    }
}

/// A host thread, while it runs SMs.
struct Runner<'a> {
    thread: usize,
    shard: &'a mut Shard,
    mail: &'a mut Mailbag,
}

impl Runner<'_> {
    /// Runs an SM as far as it can go, notes the turns that it needs, and gives when it next has work.
    fn run(&mut self, id: SmId, sm: &mut Sm, bounds: Bounds, setting: Setting) -> Cycle {
        let mut stopped_at = None;
        setting.workload.visit(self.thread, id, &mut |workload| {
            let mut context = Context {
                gpu: setting.gpu,
                grids: setting.grids,
                profiles: &mut self.shard.profiles,
                executions: &mut self.shard.executions,
                sampling_sms: &mut self.shard.sampling_sms,
                workload,
                mail: self.mail,
                faults: &mut self.shard.faults,
            };
            stopped_at = sm.advance(bounds, &mut context);
        });
        self.shard.messages.extend(sm.take_outbox());
        for retirement in sm.retirements.drain(..) {
            self.shard.turns.push(Turn {
                cycle: retirement.cycle,
                task: Task::Retire(retirement.launch),
                sm: id,
            });
        }
        match stopped_at {
            Some(cycle) => {
                self.shard.turns.push(Turn {
                    cycle,
                    task: Task::Resume,
                    sm: id,
                });
                cycle
            }
            None => sm.next(),
        }
    }
}
