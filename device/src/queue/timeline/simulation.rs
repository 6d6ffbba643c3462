//! The GPUs' side of the timeline: a discrete-event simulation of the operations, around each GPU's timing model.
//!
//! Each step does the earliest thing: it advances the GPU that is furthest behind, deals with what a GPU has stopped
//! at, or takes an operation's next step. `tasks.rs` has those steps, and `launches.rs` the rest for launches.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use warpstep_executor::Notice;
use warpstep_timing::config::HostCosts;

use super::gpu::SimulatedGpu;
use super::helpers::{Helpers, Returned};
use super::host::{Host, Submission};
use super::launches::RunningLaunch;
use super::ledger::Ledger;
use super::operations::{Ending, Issuer, Key, Operation, Operations, Step};
use super::time::Time;
use crate::Device;
use crate::launch::Source;
use crate::queue::job::{Order, Task, Ticket};
use crate::queue::poison::Poison;

/// The furthest that a GPU is advanced in one step, between which other threads can make their calls.
const STRIDE: Time = Time::nanoseconds(8000);
/// The same while another GPU is busy, or a stream waits for a word. Either can be late by this much.
const SHORT_STRIDE: Time = Time::nanoseconds(250);

/// Why the host has the simulation go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Its clock has come to this time.
    CatchUp(Time),
    /// It waits for a job, and so cannot help a kernel that spins on device memory.
    Wait,
    /// It wants as much done as can be.
    Settle,
}

/// What has come of a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Headway {
    Made,
    /// All up to the host's clock has been done.
    AtLimit,
    /// Nothing is under way, and what is left waits for the host.
    Idle,
    /// Time passes, but only for launches that poll in vain.
    Spinning,
}

pub(super) struct Simulation {
    pub now: Time,
    pub costs: HostCosts,
    pub operations: Operations,
    /// By ordinal, from its first operation on.
    pub gpus: BTreeMap<u32, SimulatedGpu>,
    pub launches: FxHashMap<Key, RunningLaunch>,
    /// How many of the host's launches have not started, in each stream that has any.
    pub queued_launches: FxHashMap<u64, usize>,
    /// The operations that wait for a word in memory.
    pub word_waits: Vec<Key>,
    pub helpers: Helpers,
    pub ledger: Arc<Mutex<Ledger>>,
    /// Counts the steps that operations have taken, any of which may have helped a launch that spins.
    pub steps: u64,
    /// Whether real time has decided something.
    pub follows_host_pace: bool,
    /// The jobs that have ended since the host was last told.
    pub endings: Vec<(Ticket, Ending)>,
}

impl Simulation {
    pub fn new(costs: HostCosts, ledger: Arc<Mutex<Ledger>>, poison: Arc<Poison>) -> Self {
        Self {
            now: Time::default(),
            costs,
            operations: Operations::default(),
            gpus: BTreeMap::new(),
            launches: FxHashMap::default(),
            queued_launches: FxHashMap::default(),
            word_waits: Vec::new(),
            helpers: Helpers::new(poison),
            ledger,
            steps: 0,
            follows_host_pace: false,
            endings: Vec::new(),
        }
    }

    pub fn gpu(&mut self, device: &Device) -> &mut SimulatedGpu {
        let entry = self.gpus.entry(device.ordinal());
        entry.or_insert_with(|| SimulatedGpu::new(device))
    }

    /// Takes the jobs that the host has submitted since the last step.
    pub fn admit(&mut self, host: &mut Host) {
        for submission in std::mem::take(&mut host.submissions) {
            self.admit_one(submission, host);
        }
    }

    fn admit_one(&mut self, submission: Submission, host: &mut Host) {
        let Submission {
            ticket,
            job,
            after,
            arrival,
        } = submission;
        let issuer = match job.order {
            Order::Node(_) => Issuer::Graph,
            Order::Stream(_) | Order::Aside => Issuer::Stream,
        };
        if matches!(job.task, Task::Launch(_)) {
            *self.queued_launches.entry(job.lane.stream).or_default() += 1;
        }
        let source = Source::host(job.lane.stream, job.annotations);
        let mut operation = Operation::new(job.context, source, job.priority, issuer, job.task);
        operation.ready_at = arrival;
        for ending in after.iter().filter_map(|&earlier| host.ending(earlier)) {
            operation.follow(ending);
        }
        let after = after.into_iter().map(Key::Job);
        let is_held = after.clone().any(|key| self.operations.contains(key));
        // Another thread's wait, or running ahead, has taken the GPUs past the time at which it would have started.
        if !is_held && operation.ready_at < self.now {
            self.follows_host_pace = true;
            operation.ready_at = self.now;
            host.clock = host.clock.max(self.now);
        }
        self.operations.add(Key::Job(ticket), operation, after);
    }

    pub fn report_endings(&mut self, host: &mut Host) {
        for (ticket, ending) in self.endings.drain(..) {
            host.note_ending(ticket, ending);
        }
    }

    pub fn step(&mut self, purpose: Purpose) -> Headway {
        if let Some(returned) = self.helpers.take_returned() {
            self.resume(returned);
            return Headway::Made;
        }
        if self.end_word_waits() {
            return Headway::Made;
        }
        let limit = match purpose {
            Purpose::CatchUp(time) => Some(time),
            Purpose::Wait | Purpose::Settle => None,
        };
        let due = self.operations.next_time();
        let horizon = due.into_iter().chain(limit).min();
        if let Some(ordinal) = self.gpu_before(horizon) {
            return self.step_gpu(ordinal, horizon, purpose);
        }
        if due.is_some() && due == horizon {
            self.step_operation();
            return Headway::Made;
        }
        let Some(limit) = limit else {
            return Headway::Idle;
        };
        self.now = self.now.max(limit);
        Headway::AtLimit
    }

    fn busy_gpus(&self) -> impl Iterator<Item = (&u32, &SimulatedGpu)> {
        self.gpus.iter().filter(|(_, gpu)| gpu.is_busy())
    }

    /// The busy GPU that is furthest behind, if it has anything to do before `horizon`.
    fn gpu_before(&self, horizon: Option<Time>) -> Option<u32> {
        let busy = self.busy_gpus();
        let (&ordinal, gpu) = busy.min_by_key(|(_, gpu)| (gpu.time(), gpu.notice.is_none()))?;
        let is_due = horizon.is_none_or(|horizon| match gpu.notice {
            Some(_) => gpu.time() <= horizon,
            None => gpu.time() < horizon,
        });
        is_due.then_some(ordinal)
    }

    fn step_gpu(&mut self, ordinal: u32, horizon: Option<Time>, purpose: Purpose) -> Headway {
        let is_watched = self.busy_gpus().count() > 1 || !self.word_waits.is_empty();
        let gpu = self.gpus.get_mut(&ordinal).expect("it is busy");
        self.now = self.now.max(gpu.time());
        match gpu.notice.take() {
            None => {
                let stride_end = gpu.time() + if is_watched { SHORT_STRIDE } else { STRIDE };
                gpu.advance(horizon.map_or(stride_end, |horizon| horizon.min(stride_end)));
                let slowest = self
                    .busy_gpus()
                    .map(|(_, gpu)| gpu.time())
                    .chain(horizon)
                    .min();
                self.now = self.now.max(slowest.expect("it is busy"));
            }
            Some(Notice::LaunchEnded(id, outcome)) => {
                let key = gpu.under_way.remove(&id).expect("it was started");
                self.end_launch(key, *outcome);
            }
            Some(Notice::TransferEnded(id, cycles)) => {
                let key = gpu.under_way.remove(&id).expect("it was started");
                self.end_transfer(key, cycles);
            }
            Some(Notice::Called(id)) => {
                let key = gpu.under_way[&id];
                self.take_requests(key);
            }
            Some(Notice::Triggered(id)) => {
                let key = gpu.under_way[&id];
                self.note_trigger(key);
            }
            Some(Notice::Spinning(id, addresses)) => {
                let key = gpu.under_way[&id];
                self.note_spinning(key, &addresses, purpose);
            }
        }
        if self.only_spins() {
            Headway::Spinning
        } else {
            Headway::Made
        }
    }

    fn step_operation(&mut self) {
        let (time, key, step) = self.operations.take_next().expect("one is due");
        self.now = self.now.max(time);
        self.steps += 1;
        match step {
            Step::Ready => self.pass_front_end(key),
            Step::Start => self.start(key),
            Step::End => self.end(key),
            Step::Release => self.release(key),
        }
    }

    /// Goes on with an operation that a helper has run.
    fn resume(&mut self, returned: Returned) {
        self.follows_host_pace |= returned.started_at < self.now;
        match returned.outcome {
            Some(outcome) => self.end_launch(returned.key, *outcome),
            None => self.end(returned.key),
        }
    }
}
