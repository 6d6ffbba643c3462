//! What each kind of operation costs and does, at each of its steps.

use std::ops::Range;

use warpstep_executor::Cycle;

use super::operations::{Issuer, Key, Step};
use super::simulation::Simulation;
use super::time::Time;
use crate::queue::job::Task;
use crate::{Gpu, Graph, Transfer, Work};

/// On an H100 a fill costs the more to set up the larger it is, and from this size on as much as a copy. So
/// does any in a graph.
const LARGE_FILL_BYTES: u64 = 8 << 10;

impl Simulation {
    /// Has an operation that is ready start once the GPU's front end has dealt with it.
    pub(super) fn pass_front_end(&mut self, key: Key) {
        let operation = self.operations.get(key);
        let gpu = operation.context.device().gpu();
        let keys = &gpu.stream;
        let delay = match &operation.task {
            Task::Launch(_) => return self.queue_launch(key),
            Task::Call(_) => Time::nanoseconds(self.costs.function_ns.into()),
            Task::Transfer(transfer) => {
                Time::cycles(setup_cycles(transfer, operation.issuer, gpu), gpu)
            }
            Task::Timestamp(_) | Task::Word(_) => Time::cycles(keys.timestamp_latency, gpu),
            Task::Mark => Time::cycles(keys.event_latency, gpu),
            Task::BeginGraph(_) if operation.issuer == Issuer::Stream => {
                Time::cycles(keys.graph_latency, gpu)
            }
            Task::Branch(_) => Time::cycles(keys.branch_latency, gpu),
            _ => return self.start(key),
        };
        self.operations.schedule(self.now + delay, key, Step::Start);
    }

    /// After a fault, the GPU's own work is dropped.
    pub(super) fn start(&mut self, key: Key) {
        let now = self.now;
        let operation = self.operations.get(key);
        let context = operation.context.clone();
        match &mut operation.task {
            Task::Launch(_) => return self.start_launch_when_room(key),
            Task::Transfer(transfer) if context.is_running() => {
                let transfer = transfer.clone();
                let device = context.device();
                return self.gpu(device).start_transfer(key, device, &transfer, now);
            }
            Task::Migrate(addresses, holder) => {
                let device = context.device();
                let migration = device.memory.migrate(addresses.clone(), *holder);
                return self
                    .gpu(device)
                    .start_timed_transfer(key, device, migration, now);
            }
            Task::Call(call) => {
                let function = call.function.clone();
                return self
                    .helpers
                    .call(key, now, move || function(context.status()));
            }
            Task::Word(_) => return self.word_waits.push(key),
            Task::Timestamp(time) => _ = time.set(now.duration()),
            Task::BeginGraph(conditions) => conditions.iter().for_each(|it| it.reset()),
            Task::Branch(branch) => match branch.chosen_body().filter(|_| context.is_running()) {
                Some(body) => {
                    let body = body.clone();
                    self.add_body(key, &body, &[]);
                }
                None => operation.task = Task::Nothing,
            },
            Task::Refuse(refusals) => {
                let mut ledger = self.ledger.lock();
                for refusal in refusals.drain(..) {
                    ledger.refuse(context.shared_device(), &operation.source, refusal);
                }
            }
            _ => {}
        }
        self.end(key);
    }

    /// Makes a graph's nodes parts of a branch, after some of its other parts. Gives the part with which they end.
    fn add_body(&mut self, branch: Key, graph: &Graph, after: &[Key]) -> Key {
        let begin = self.add_node(branch, Task::BeginGraph(graph.conditions()), after);
        let mut nodes = Vec::new();
        for step in graph.steps().unwrap_or_default() {
            let after = step.after(&nodes, &[begin]);
            nodes.push(match step.work {
                Work::Graph(inner) => self.add_body(branch, &inner, &after),
                Work::Launch(launch) => self.add_node(branch, Task::Launch(launch), &after),
                Work::Transfer(transfer) => self.add_node(branch, Task::Transfer(transfer), &after),
                Work::Branch(inner) => self.add_node(branch, Task::Branch(inner), &after),
                // A branch's bodies were checked to hold nothing else.
                _ => self.add_node(branch, Task::Nothing, &after),
            });
        }
        nodes.push(begin);
        self.add_node(branch, Task::Nothing, &nodes)
    }

    fn add_node(&mut self, branch: Key, task: Task, after: &[Key]) -> Key {
        let mut node = self.operations.get(branch).part(Issuer::Graph, task);
        node.ready_at = self.now;
        self.operations
            .add_part(branch, node, after.iter().copied())
    }

    /// Writes the words that are to be written, ends the waits whose words have come, and tells whether there were any.
    pub(super) fn end_word_waits(&mut self) -> bool {
        let operations = &mut self.operations;
        let is_done = |key: &mut Key| match operations.get(*key).task {
            // SAFETY: it has been checked. The arena stays mapped, and registered memory outlasts the work that names it.
            Task::Word(word) => unsafe { word.apply() },
            _ => unreachable!("only words are waited for"),
        };
        let done: Vec<_> = self.word_waits.extract_if(.., is_done).collect();
        for &key in &done {
            self.end(key);
        }
        !done.is_empty()
    }

    /// The bytes move now, so that nothing sees them before the transfer has taken its time.
    pub(super) fn end_transfer(&mut self, key: Key, cycles: Range<Cycle>) {
        let operation = self.operations.get(key);
        let device = operation.context.device();
        if let Task::Transfer(transfer) = &operation.task {
            let time = |cycle: Cycle| Time::cycles(cycle.0, device.gpu()).duration();
            device
                .memory
                .as_gpu_transfer(device.ordinal(), transfer, || transfer.run(device));
            device
                .outputs
                .add_transfer(device, transfer, time(cycles.start)..time(cycles.end));
        }
        self.end(key);
    }

    /// An operation's own work is done. It ends with its last part, and so may its owners.
    pub(super) fn end(&mut self, mut key: Key) {
        self.steps += 1;
        loop {
            let operation = self.operations.get(key);
            operation.parts -= 1;
            if operation.parts > 0 || self.goes_on(key) {
                return;
            }
            let (operation, ending) = self.operations.remove(key, self.now);
            if let Key::Job(ticket) = key {
                self.endings.push((ticket, ending));
            }
            if let Some((grid, block)) = &operation.requester {
                grid.note_finished(*block);
            }
            for &dependent in &operation.dependents {
                let gpu = operation.context.device().gpu();
                let time = self.now + Time::cycles(gpu.stream.release_latency, gpu);
                self.operations.schedule(time, dependent, Step::Release);
            }
            let Some(owner) = operation.owner else {
                return;
            };
            key = owner;
        }
    }

    /// Gives an operation whose parts have all ended the work that comes after them, and tells whether it has any.
    fn goes_on(&mut self, key: Key) -> bool {
        let operation = self.operations.get(key);
        if matches!(&operation.task, Task::Branch(branch) if branch.repeats()) {
            operation.parts = 1;
            self.pass_front_end(key);
            return true;
        }
        if self.add_tails(key) {
            return true;
        }
        let operation = self.operations.get(key);
        let latency = std::mem::take(&mut operation.end_latency);
        if latency > 0 {
            let end = self.now + Time::cycles(latency, operation.context.device().gpu());
            operation.parts = 1;
            self.operations.schedule(end, key, Step::End);
        }
        latency > 0
    }
}

/// What a transfer takes beyond `copy.latency` and its bytes.
fn setup_cycles(transfer: &Transfer, issuer: Issuer, gpu: &Gpu) -> u32 {
    match transfer.ends_on_host() {
        _ if transfer.source().is_err() && issuer != Issuer::Graph => {
            let share = transfer.bytes().min(LARGE_FILL_BYTES) as f64 / LARGE_FILL_BYTES as f64;
            (share * f64::from(gpu.stream.copy_within_latency)) as u32
        }
        [true, _] => gpu.stream.copy_out_latency,
        [false, true] => gpu.stream.copy_in_latency,
        [false, false] => gpu.stream.copy_within_latency,
    }
}
