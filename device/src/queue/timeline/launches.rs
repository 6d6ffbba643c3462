//! A launch on the timeline, from the GPU's front end to its entry in the statistics.

use std::sync::Arc;

use warpstep_executor::{
    FaultKind, Kernel, Launch, MemoryMap, OperationId, Outcome, Registers, Start, Unmodelled,
};

use super::children::Family;
use super::operations::{Issuer, Key, Operation, Step};
use super::simulation::{Purpose, Simulation};
use super::time::Time;
use crate::focus::Mode;
use crate::launch::{CheckedLaunch, Finished, Started};
use crate::nested::{Grid, Nesting};
use crate::queue::job::Task;
use crate::{Context, Device, Gpu};

pub(super) struct RunningLaunch {
    context: Arc<Context>,
    started: Started,
    start: Time,
    /// Even a grid that does nothing ends with a fence, which its own cycles leave out.
    earliest_end: Time,
    /// How much of `launch.latency` has passed behind earlier work.
    hidden_latency: u32,
    /// The share of its GPU that it must have all at once, if it is cooperative.
    share: f64,
    /// How many of its blocks may wait for children, and keep their SMs meanwhile.
    waiting_blocks: u64,
    engine: Engine,
    pub family: Option<Family>,
    /// The simulation's count of steps when it started or was last found to spin.
    steps_seen: u64,
    /// Whether it has spun with no step of any operation since the time before.
    spins_alone: bool,
}

/// What runs a launch.
enum Engine {
    Timer(OperationId),
    /// One that is not timed runs functionally, and then leaves its data in the L2 cache.
    Executor {
        kernel: Arc<Kernel>,
        registers: Registers,
        memory: Arc<MemoryMap>,
    },
}

fn checked(operation: &Operation) -> &CheckedLaunch {
    match &operation.task {
        Task::Launch(launch) => &launch.checked,
        _ => unreachable!("it is a launch that has not started"),
    }
}

/// What a launch costs the front end, in cycles.
struct LaunchCosts {
    /// Until the front end can take another.
    interval: u32,
    /// The part of `launch.latency` that the front end has got through beforehand.
    overlap: u32,
}

impl LaunchCosts {
    fn of(operation: &Operation, gpu: &Gpu) -> Self {
        let keys = &gpu.stream;
        let (_, shape, _) = checked(operation).parts();
        let (interval, overlap) = match operation.issuer {
            Issuer::Kernel(_) => (keys.child_interval, 0),
            _ if shape.may_start_early => (keys.node_interval, keys.dependent_overlap),
            Issuer::Graph => (keys.node_interval, keys.node_overlap),
            Issuer::Stream => (keys.launch_interval, keys.launch_overlap),
        };
        Self {
            interval,
            overlap: overlap.min(gpu.launch.latency),
        }
    }
}

impl Simulation {
    /// The front end takes the launches of all streams one at a time.
    pub(super) fn queue_launch(&mut self, key: Key) {
        let now = self.now;
        let operation = self.operations.get(key);
        let context = operation.context.clone();
        let costs = LaunchCosts::of(operation, context.device().gpu());
        let gpu = self.gpu(context.device());
        let start = now.max(gpu.front_end_free);
        gpu.front_end_free = start + Time::cycles(costs.interval, &gpu.description);
        self.operations.schedule(start, key, Step::Start);
    }

    pub(super) fn start_launch_when_room(&mut self, key: Key) {
        let operation = self.operations.get(key);
        let context = operation.context.clone();
        let priority = operation.priority;
        self.gpu(context.device()).waiting.insert((priority, key));
        self.start_waiting_launches(context.device());
    }

    fn start_waiting_launches(&mut self, device: &Device) {
        while let Some(next) = self.next_with_room(device) {
            self.gpu(device).waiting.remove(&next);
            let (_, key) = next;
            self.start_launch(key);
        }
    }

    /// Cooperative grids that did not fit together could each get some SMs, and wait for the rest for ever.
    fn next_with_room(&mut self, device: &Device) -> Option<(i32, Key)> {
        let gpu = &self.gpus[&device.ordinal()];
        if gpu.waiting.is_empty() || !gpu.timer.has_room() {
            return None;
        }
        let running = gpu
            .under_way
            .values()
            .filter_map(|key| self.launches.get(key));
        let taken: f64 = running.map(|launch| launch.share).sum();
        gpu.waiting.iter().copied().find(|&(_, key)| {
            let share = checked(self.operations.get(key)).cooperative_share(device.gpu());
            share == 0.0 || taken == 0.0 || taken + share <= 1.0
        })
    }

    fn start_launch(&mut self, key: Key) {
        let now = self.now;
        let may_overlap = self.dequeue_launch(key);
        let operation = self.operations.get(key);
        let context = operation.context.clone();
        let device = context.device();
        let costs = LaunchCosts::of(operation, device.gpu());
        let start = Start {
            latency: device.gpu().launch.latency - costs.overlap,
            priority: operation.priority,
        };
        let depth = match operation.issuer {
            Issuer::Kernel(depth) => depth,
            Issuer::Stream | Issuer::Graph => 1,
        };
        let source = operation.source.clone();
        let Task::Launch(launch) = std::mem::replace(&mut operation.task, Task::Nothing) else {
            unreachable!("only launches wait for room");
        };
        let mut checked = *launch.checked;
        if let Err(refusal) = checked.admit(&context) {
            self.ledger
                .lock()
                .refuse(context.shared_device(), &source, refusal);
            return self.operations.schedule(now, key, Step::End);
        }

        let identity = source.numbered(device);
        let mode = checked.choose_mode(device, &identity, may_overlap);
        let needs_helper = mode != Mode::Timed && checked.may_poll();
        let system = match needs_helper {
            true => context.system_reporting_stalls(self.helpers.on_stall(key)),
            false => context.system(),
        };
        let waiting_blocks = checked.waiting_blocks();
        let overlaps_children =
            mode == Mode::Timed && self.leaves_an_sm_free(device, waiting_blocks);
        if mode == Mode::Timed && !overlaps_children {
            checked.note_unmodelled(Unmodelled::AwaitedChildren);
        }
        let nesting = Nesting {
            identity: identity.clone(),
            depth,
            overlaps_children,
        };
        let (system, grid) = Grid::for_launch(&checked, &context, nesting, system);
        let share = checked.cooperative_share(device.gpu());
        let memory = device.memory.map(device.ordinal());
        let (launch, started) = checked.start(device, identity.clone(), mode, memory, system);
        self.ledger
            .lock()
            .open(identity.id, device.ordinal(), mode == Mode::Timed);
        let least_cycles = match mode {
            Mode::Functional | Mode::Refused => 0,
            Mode::Timed | Mode::Estimated => start.latency + device.gpu().stream.least_grid_cycles,
        };
        let running = RunningLaunch {
            context: context.clone(),
            started,
            start: now,
            earliest_end: now + Time::cycles(least_cycles, device.gpu()),
            hidden_latency: costs.overlap,
            share,
            waiting_blocks: if overlaps_children { waiting_blocks } else { 0 },
            engine: Engine::Executor {
                kernel: launch.kernel.clone(),
                registers: Registers::of(&launch),
                memory: launch.memory.clone(),
            },
            family: grid.map(|grid| Family::new(grid, identity.as_parent())),
            steps_seen: self.steps,
            spins_alone: false,
        };
        self.launches.insert(key, running);
        device.memory.begin_gpu_work();
        if mode == Mode::Timed {
            self.start_timed(key, device, launch, start);
        } else if needs_helper {
            self.helpers
                .run(key, now, move || run_untimed(context.device(), launch));
        } else {
            self.finish_launch(key, run_untimed(device, launch));
        }
    }

    /// Whether children are sure to find room while this many more blocks wait for them. Hardware swaps such blocks out.
    fn leaves_an_sm_free(&self, device: &Device, waiting_blocks: u64) -> bool {
        let on_device =
            |launch: &&RunningLaunch| launch.context.device().ordinal() == device.ordinal();
        let waiting = self
            .launches
            .values()
            .filter(on_device)
            .map(|launch| launch.waiting_blocks);
        let most = device.gpu().sms.min(device.gpu().launch.concurrent);
        waiting_blocks == 0 || waiting_blocks.saturating_add(waiting.sum()) < most.into()
    }

    /// Notes that a launch is starting, and tells whether another may be under way beside it.
    fn dequeue_launch(&mut self, key: Key) -> bool {
        let operation = self.operations.get(key);
        let may_overlap =
            operation.has_siblings || self.queued_launches.len() > 1 || !self.launches.is_empty();
        if let Key::Job(_) = key {
            let stream = operation.source.stream;
            let count = self
                .queued_launches
                .get_mut(&stream)
                .expect("it was counted");
            *count -= 1;
            if *count == 0 {
                self.queued_launches.remove(&stream);
            }
        }
        may_overlap
    }

    fn start_timed(&mut self, key: Key, device: &Device, launch: Launch, start: Start) {
        let now = self.now;
        let has_predecessor = self.operations.get(key).has_predecessor;
        let gpu = self.gpu(device);
        match gpu.timer_at(now).start(launch, start) {
            Ok(id) => {
                gpu.timer.set_has_predecessor(id, has_predecessor);
                gpu.under_way.insert(id, key);
                self.running(key).engine = Engine::Timer(id);
            }
            Err(outcome) => self.finish_launch(key, *outcome),
        }
    }

    /// A launch has let the next one start. That could take the room which its own children need.
    pub(super) fn note_trigger(&mut self, key: Key) {
        if self.running(key).family.is_none() {
            self.operations.trigger(key, self.now);
        }
    }

    /// The launch before one that has started early has ended.
    pub(super) fn release(&mut self, key: Key) {
        self.operations.get(key).has_predecessor = false;
        if let Some(launch) = self.launches.get(&key)
            && let Engine::Timer(id) = launch.engine
        {
            let context = launch.context.clone();
            self.gpu(context.device())
                .timer
                .set_has_predecessor(id, false);
        }
        self.end(key);
    }

    pub(super) fn running(&mut self, key: Key) -> &mut RunningLaunch {
        self.launches.get_mut(&key).expect("the launch is running")
    }

    /// A grid has run, which leaves room for another.
    pub(super) fn end_launch(&mut self, key: Key, outcome: Outcome) {
        let context = self.running(key).context.clone();
        self.finish_launch(key, outcome);
        self.start_waiting_launches(context.device());
    }

    fn finish_launch(&mut self, key: Key, mut outcome: Outcome) {
        let launch = self.launches.remove(&key).expect("the launch is running");
        let context = &launch.context;
        let device = context.device();
        let id = launch.started.identity.id;
        let is_timed = matches!(launch.engine, Engine::Timer(_));
        device
            .memory
            .end_gpu_work((!is_timed).then_some(device.ordinal()));
        let is_dropped = outcome
            .report
            .as_ref()
            .is_some_and(|report| report.is_dropped);
        if let Some(report) = &mut outcome.report {
            let time = launch.start..self.now;
            report.counters.overlapped_cycles =
                self.ledger
                    .lock()
                    .overlapped_cycles(id, time, &report.counters, device.gpu());
            report
                .unmodelled
                .extend(self.follows_host_pace.then_some(Unmodelled::HostPace));
        }
        if let Engine::Executor {
            kernel,
            registers,
            memory,
        } = &launch.engine
            && let Some(footprint) = outcome.footprint.take()
            && outcome.fault.is_none()
        {
            self.gpu(device)
                .timer
                .warm(kernel, *registers, memory, &footprint);
        }

        let mut finished = launch.started.finish(context, outcome);
        if let Some(estimate) = &mut finished.estimate {
            let now = self.now;
            let (duration, energy) = self.gpu(device).timer_at(now).skip(&estimate.launch);
            estimate.duration = duration;
            estimate.joules = energy.total();
        }
        let estimate = finished.estimate.map_or(0, |estimate| estimate.duration);
        let end = self.now
            + Time::cycles(
                estimate.saturating_sub(launch.hidden_latency.into()),
                device.gpu(),
            );
        finished.simulated_time = Some(launch.start.duration()..end.duration());
        if is_dropped {
            self.share_fate(context, &mut finished);
        }
        let mut fault = finished.fault().cloned();
        self.gpu(device).latest_error = finished.error;
        self.ledger.lock().close(context.shared_device(), finished);
        if let Some(family) = launch.family {
            fault = self.end_family(key, family, fault);
        }
        if let Some(fault) = fault {
            self.gpu(device).latest_fault = Some(fault.clone());
            context.take_fault(fault);
        }
        self.steps += 1;
        self.operations
            .schedule(end.max(launch.earliest_end), key, Step::End);
    }

    /// A launch has been cut short with another on its GPU. Its results are lost, even if its context is not that one's.
    fn share_fate(&mut self, context: &Context, finished: &mut Finished) {
        let gpu = self.gpu(context.device());
        finished.error = gpu.latest_error;
        if let Some(fault) = &gpu.latest_fault
            && !matches!(fault.kind, FaultKind::Unsupported(_))
        {
            context.set_fault(fault.clone());
        }
    }

    /// Nothing within a launch will change what it polls. That is a deadlock if nothing outside it can either.
    pub(super) fn note_spinning(&mut self, key: Key, addresses: &[u64], purpose: Purpose) {
        let steps = self.steps;
        let launch = self.running(key);
        launch.spins_alone = launch.steps_seen == steps;
        launch.steps_seen = steps;
        let context = launch.context.clone();
        if !self.only_spins() || matches!(purpose, Purpose::CatchUp(_)) {
            return;
        }
        let device = context.device();
        let is_shared_with_host = |&address: &u64| {
            let found = device.allocation_at(address);
            found.is_some_and(|found| found.kind.is_host_accessible())
        };
        if purpose != Purpose::Wait
            || self.helpers.is_any_running()
            || addresses.iter().any(is_shared_with_host)
        {
            self.follows_host_pace = true;
            return;
        }
        // Launches that hand work back and forth each spin at times, so nothing is certain while there are two.
        if self.resident_launches().count() == 1
            && let Engine::Timer(id) = self.running(key).engine
        {
            self.gpu(device).timer.report_deadlock(id);
        }
    }

    fn resident_launches(&self) -> impl Iterator<Item = &RunningLaunch> {
        self.launches.values().filter(|launch| match launch.engine {
            Engine::Timer(id) => self.gpus[&launch.context.device().ordinal()]
                .timer
                .is_resident(id),
            Engine::Executor { .. } => false,
        })
    }

    /// Whether all that happens is that launches poll in vain.
    pub(super) fn only_spins(&self) -> bool {
        let spins = |launch: &RunningLaunch| launch.spins_alone && launch.steps_seen == self.steps;
        let mut under_way = self.gpus.values().flat_map(|gpu| gpu.under_way.values());
        self.launches.values().any(spins)
            && self.operations.next_time().is_none()
            && under_way.all(|key| self.launches.contains_key(key))
            && self.resident_launches().all(spins)
    }
}

fn run_untimed(device: &Device, launch: Launch) -> Outcome {
    device
        .memory
        .with_map(device.ordinal(), |_| device.executor.run(launch))
}
