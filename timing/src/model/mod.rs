//! The whole GPU on one timeline: starts launches and transfers, runs epochs, and tells what has ended.

mod ending;
mod power;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use self::power::{Account, Board};
pub use self::power::{PowerReading, Skipped};
use crate::clock::{Odometer, SmClock};
use crate::copy_engine::CopyEngines;
use crate::epoch::{Hardware, Setting};
use crate::event::Observer;
use crate::hooks::{Instances, at_launch};
use crate::launch::Grid;
use crate::memory::{LineUse, Operation};
use crate::observation::Observers;
use crate::sm::Sm;
use crate::{
    Cycle, Ended, Gpu, HostThreads, Launch, LaunchId, OneThread, PageTable, Program, Transfer,
    TransferId, Workload, policy,
};

/// Hours of simulated time, which keeps the latency of the largest grids far from [`Cycle::NEVER`].
const LONGEST_WAIT: u64 = 1 << 46;
/// The most transfers whose lines wait to be put in the L2 cache.
const MOST_DEFERRED: usize = 256;

/// Why [`Model::advance`] has returned.
#[derive(Debug)]
pub enum Notice {
    /// A launch has ended.
    LaunchEnded(Box<Ended>),
    /// A transfer has ended, which was under way in these cycles.
    TransferEnded(TransferId, Range<Cycle>),
    /// [`Workload::commit`] has asked for that.
    Paused,
}

/// A launch that is under way.
struct Running {
    id: LaunchId,
    /// Its first SM cycle, and the time of that.
    start: Cycle,
    start_time: Cycle,
    /// When its latency ends, and when the limit on cycles stops it.
    ready: Cycle,
    deadline: Cycle,
    /// See [`Launch::latency`].
    hidden_latency: u32,
    /// The latest end of a launch that started before it.
    elders_end: Cycle,
    /// Whether the limit on blocks lets all of them run.
    is_whole: bool,
    /// How many lines of its code are being fetched ahead.
    prefetches: u64,
    has_clusters: bool,
    /// See [`Program::lowers_clock`].
    lowers_clock: bool,
    /// The clock's, at its start.
    odometer: Odometer,
    account: Account,
    has_faulted: bool,
}

/// What the launches so far have used of the configuration's limits.
#[derive(Default)]
struct Spent {
    cycles: u64,
    instructions: u64,
    blocks: u64,
}

/// What is left of a limit, where 0 stands for none.
fn left(limit: u64, spent: u64) -> u64 {
    match limit {
        0 => Cycle::NEVER.0,
        _ => limit.saturating_sub(spent).min(Cycle::NEVER.0),
    }
}

/// A GPU in simulated time. Its clock, its L2 cache and its DRAM carry over from one launch to the next.
pub struct Model {
    gpu: Gpu,
    threads: Arc<dyn HostThreads + Send>,
    /// The time that its user has come to.
    now: Cycle,
    /// The SM cycle at which the next epoch starts. While launches are under way, that is the first epoch from `now` on.
    horizon: Cycle,
    window: u64,
    hardware: Hardware,
    /// The table of managed memory, and this GPU's ordinal there.
    pages: (PageTable, u32),
    clock: SmClock,
    board: Board,
    copy_engines: CopyEngines,
    /// The device memory that transfers have touched since anything looked at the L2 cache, and whether they wrote it.
    copied: Vec<(Range<u64>, bool)>,
    /// By launch.
    grids: Vec<Grid>,
    /// Oldest first.
    running: Vec<Running>,
    /// What its user has not been told yet, by time.
    notices: VecDeque<(Cycle, Notice)>,
    observers: Observers,
    mechanisms: Instances,
    spent: Spent,
    /// What a policy or a mechanism has done wrong. It ends every launch from then on.
    violation: Option<String>,
}

impl Model {
    /// An idle GPU with empty caches.
    pub fn new(gpu: &Gpu, threads: Arc<dyn HostThreads + Send>) -> Self {
        Self::sharing(gpu, threads, PageTable::new(&gpu.managed), 0)
    }

    /// The same for the GPU with an ordinal, among those that share managed memory.
    pub fn sharing(
        gpu: &Gpu,
        threads: Arc<dyn HostThreads + Send>,
        table: PageTable,
        ordinal: u32,
    ) -> Self {
        let observers = Observers::default();
        let pages = (table, ordinal);
        let made = Instances::new(gpu);
        let violation = made.as_ref().err().cloned();
        let mechanisms = made.unwrap_or_default();
        let threads = if mechanisms.are_shared {
            Arc::new(OneThread)
        } else {
            threads
        };
        let mut hardware = Hardware::new(gpu, threads.count(), pages.clone(), &mechanisms);
        observers.subscribe(&mut hardware);
        Self {
            gpu: gpu.clone(),
            now: Cycle(0),
            horizon: Cycle(0),
            window: u64::MAX,
            hardware,
            pages,
            clock: SmClock::new(gpu),
            board: Board::new(gpu),
            threads,
            copy_engines: CopyEngines::new(),
            copied: Vec::new(),
            grids: Vec::new(),
            running: Vec::new(),
            notices: VecDeque::new(),
            observers,
            spent: Spent::default(),
            mechanisms,
            violation,
        }
    }

    /// Cuts epochs into windows of at most so many cycles, and shares even the shortest phase among the host threads.
    /// That changes nothing but the host's time, which is what tests use it to show.
    pub fn shard_finely(&mut self, window: u64) {
        self.window = window.max(1);
        self.hardware.share_every_phase();
    }

    /// Leaves out the counters that cost something at every issue, unless there is an observer: `slots`, `stalls`, `mix`,
    /// `register_conflicts` and the profile mean nothing from now on. No launch may be under way.
    pub fn skip_details(&mut self) {
        self.observers.skips_details = true;
        self.observers.subscribe(&mut self.hardware);
    }

    /// From now on, tells an observer of the events that it wants.
    pub fn observe(&mut self, observer: Box<dyn Observer>) {
        self.observers.add(observer, None);
        self.observers.subscribe(&mut self.hardware);
    }

    /// The same for the events of one launch, which has just been started. The observer is dropped when that ends.
    pub fn observe_launch(&mut self, launch: LaunchId, observer: Box<dyn Observer>) {
        self.observers.add(observer, Some(launch));
        self.observers.subscribe(&mut self.hardware);
    }

    /// From now on, each launch ends with its [history](crate::history).
    pub fn keep_history(&mut self) {
        self.observers
            .keep_histories(self.gpu.statistics.pipeline_blocks);
        self.observers.subscribe(&mut self.hardware);
    }

    /// Its configuration.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// How far it has been advanced.
    pub fn now(&self) -> Cycle {
        self.now
    }

    /// The host's time so far in work that several host threads can share.
    pub fn shareable_time(&self) -> Duration {
        self.hardware.shareable_time()
    }

    /// Whether a bulk copy or a signal is under way, which may yet end a warp's wait.
    pub fn has_news_under_way(&self) -> bool {
        self.hardware.sms.iter().any(Sm::has_news_under_way)
    }

    /// Starts a transfer once its engine is free.
    pub fn start_transfer(&mut self, transfer: Transfer) -> TransferId {
        self.charge_transfer(&transfer);
        if self.gpu.copy.fills_l2 {
            self.copied
                .extend(transfer.from.clone().map(|bytes| (bytes, false)));
            self.copied
                .extend(transfer.to.clone().map(|bytes| (bytes, true)));
        }
        if self.copied.len() > MOST_DEFERRED {
            self.fill_l2();
        }
        self.copy_engines.add(&self.gpu, self.now, transfer)
    }

    /// Leaves the lines of transfers in the L2 cache. That waits until it matters, since a program's last copies never do.
    fn fill_l2(&mut self) {
        while !self.copied.is_empty() {
            self.checking_policies(|model| {
                for (bytes, writes) in std::mem::take(&mut model.copied) {
                    model.hardware.memory.copy_through(bytes, writes);
                }
            });
        }
    }

    /// Leaves lines in the L2 cache in no time, as a launch that was not timed would have.
    pub fn warm(&mut self, lines: impl Iterator<Item = (u64, LineUse)>) {
        self.fill_l2();
        self.checking_policies(|model| {
            for (line, used) in lines {
                model
                    .hardware
                    .memory
                    .warm(line, used, model.gpu.l2.cache.fetch_sectors);
            }
        });
    }

    /// Likewise for the lines of its code, which SMs of both halves fetch.
    pub fn warm_code(&mut self, program: &Program) {
        let mut fetched = LineUse::default();
        for half in 0..2 {
            fetched.add(Operation::Read, half, u32::MAX);
        }
        self.warm(program.all_lines().map(|line| (line, fetched)));
    }

    fn checking_policies(&mut self, work: impl FnOnce(&mut Self)) {
        if let Err(violation) = policy::catch(|| work(self)) {
            self.violation.get_or_insert(violation);
        }
    }

    /// The launches that have ended and that its user has not been told of.
    fn unreported(&self) -> impl Iterator<Item = &Ended> {
        self.notices.iter().filter_map(|(_, notice)| match notice {
            Notice::LaunchEnded(ended) => Some(&**ended),
            _ => None,
        })
    }

    /// Whether another launch can be under way.
    pub fn has_room(&self) -> bool {
        self.running.len() + self.unreported().count() < self.gpu.launch.concurrent as usize
    }

    /// The first id that no launch has.
    fn free_id(&self) -> LaunchId {
        let mut is_taken = [false; 256];
        let running = self.running.iter().map(|launch| launch.id);
        for id in running.chain(self.unreported().map(|ended| ended.id)) {
            is_taken[id.index()] = true;
        }
        LaunchId::new(
            is_taken
                .iter()
                .position(|is_taken| !is_taken)
                .expect("there is room"),
        )
    }

    /// Starts a launch now. There must be room for it.
    pub fn start(&mut self, launch: &Launch) -> LaunchId {
        assert!(
            self.has_room(),
            "`launch.concurrent` launches are under way"
        );
        let id = self.free_id();
        let unreported_end = self
            .unreported()
            .map(|ended| ended.end)
            .fold(self.now, Cycle::max);
        if self.running.is_empty() {
            // Epochs count from here, so a launch takes the same cycles whenever it starts.
            self.horizon = unreported_end;
            self.clock.align(&self.gpu, self.horizon);
        }
        let start = self.cycle_at(self.now);
        let elders_end = self.cycle_at(unreported_end);
        let at = at_launch(start, id);
        self.checking_policies(|model| model.mechanisms.start_launch(at, launch));
        self.hardware.memory.warm_for(at);
        self.fill_l2();
        self.hardware.memory.welcome(&self.gpu, launch.persistence);

        let gpu = &self.gpu;
        let grid = Grid::new(gpu, launch);
        match self.grids.get_mut(id.index()) {
            Some(place) => *place = grid,
            None => self.grids.push(grid),
        }
        let profiled_ops = if gpu.statistics.lines > 0 {
            launch.program.ops.len()
        } else {
            0
        };
        self.hardware
            .start_counting(id, &launch.program, profiled_ops);
        let grid_latency = launch
            .blocks
            .saturating_mul(gpu.launch.latency_per_block.into())
            .min(LONGEST_WAIT);
        let ready = (Cycle(start.0 + grid_latency) + launch.latency).max(self.horizon);
        let blocks = launch
            .blocks
            .min(left(gpu.limits.blocks, self.spent.blocks))
            .next_multiple_of(launch.cluster.map_or(1, |cluster| cluster.blocks.into()));
        self.spent.blocks += blocks;
        self.hardware
            .distributor
            .add(gpu, id, launch, blocks, ready);
        let deadline =
            Cycle(start.0 + left(gpu.limits.cycles, self.spent.cycles)).min(Cycle::NEVER);

        let mut prefetches = 0;
        self.checking_policies(|model| {
            let lines = launch.program.prefetched_lines();
            prefetches = model
                .hardware
                .memory
                .prefetch_code(model.horizon, lines, &model.gpu, id);
        });
        let hidden_latency = self.gpu.launch.latency.saturating_sub(launch.latency);
        let is_whole = blocks == launch.blocks;
        self.running.push(Running {
            id,
            start,
            start_time: self.now,
            ready,
            deadline,
            hidden_latency,
            elders_end,
            is_whole,
            prefetches,
            has_clusters: launch.cluster.is_some(),
            lowers_clock: launch.program.lowers_clock,
            odometer: self.clock.odometer(&self.gpu, start),
            account: Account::default(),
            has_faulted: false,
        });
        id
    }

    /// Moves on until there is something to tell, or else until a given time. With no time given and nothing under
    /// way, it does nothing.
    pub fn advance(&mut self, until: Option<Cycle>, workload: &mut dyn Workload) -> Option<Notice> {
        let until = until.unwrap_or(Cycle::NEVER);
        loop {
            let stop = self.next_notice().min(until);
            if self.running.is_empty() || self.time_of(self.horizon) >= stop {
                break;
            }
            self.run_epoch_before(self.cycle_at(stop), workload);
        }

        let time = self.next_notice();
        if time == Cycle::NEVER || time > until {
            if until < Cycle::NEVER {
                self.move_to(until);
            }
            return None;
        }
        self.move_to(time);
        if let Some((_, notice)) = self.notices.pop_front_if(|(at, _)| *at == time) {
            return Some(notice);
        }
        let (id, cycles) = self.copy_engines.end_next()?;
        Some(Notice::TransferEnded(id, cycles))
    }

    /// When an SM cycle starts.
    fn time_of(&self, cycle: Cycle) -> Cycle {
        self.clock.time_of(&self.gpu, cycle)
    }

    /// The first SM cycle from a time on.
    fn cycle_at(&self, time: Cycle) -> Cycle {
        self.clock.cycle_at(&self.gpu, time, self.horizon)
    }

    fn move_to(&mut self, time: Cycle) {
        self.now = self.now.max(time);
        if self.running.is_empty() {
            self.govern_idle_gpu();
        }
    }

    fn next_notice(&self) -> Cycle {
        let first = self.notices.front().map_or(Cycle::NEVER, |&(time, _)| time);
        first.min(self.copy_engines.next_end())
    }

    fn notify(&mut self, time: Cycle, notice: Notice) {
        let place = self
            .notices
            .partition_point(|&(earlier, _)| earlier <= time);
        self.notices.insert(place, (time, notice));
    }

    /// A mechanism that has taken room from a launch whose blocks are still waiting for some.
    pub fn limiter(&self) -> Option<&'static str> {
        self.hardware.distributor.limiter()
    }

    /// Runs the next epoch that has work, unless that starts at the SM cycle `stop` or later.
    fn run_epoch_before(&mut self, stop: Cycle, workload: &mut dyn Workload) {
        self.fill_l2();
        let mut length = self.hardware.epoch_cycles();
        if self.running.iter().any(|launch| launch.has_clusters) {
            length = length.min(self.gpu.cluster.latency.into());
        }
        let next = self.hardware.next();
        let deadline = self
            .running
            .iter()
            .map(|launch| launch.deadline)
            .fold(Cycle::NEVER, Cycle::min);
        if next == Cycle::NEVER {
            self.checking_policies(|model| model.hardware.distributor.check_for_starvation());
        }
        if next == Cycle::NEVER || self.violation.is_some() {
            return self.end_launches(true, workload);
        }

        // Epochs with no work are skipped.
        let next_copying = self.copy_engines.next_moving(self.time_of(self.horizon));
        let first = next.min(self.cycle_at(next_copying)).min(deadline);
        let start = Cycle(self.horizon.0 + (first - self.horizon) / length * length);
        if start >= stop {
            self.horizon.0 += (stop - self.horizon).next_multiple_of(length);
            return;
        }
        if start > self.horizon {
            self.follow_tensor_cores(start);
        }
        let epoch = start..Cycle(start.0 + length).min(deadline.max(start));
        let time = self.time_of(epoch.start)..self.time_of(epoch.end);
        if time.start > epoch.start {
            for launch in &self.running {
                workload.set_lost_cycles(launch.id, time.start - epoch.start);
            }
        }
        self.checking_policies(|model| {
            model.copy_engines.compete(
                &model.gpu,
                time.clone(),
                epoch.start,
                &mut model.hardware.memory,
            );
            let setting = Setting {
                gpu: &model.gpu,
                grids: &model.grids,
                workload,
                threads: &*model.threads,
                window: model.window,
            };
            // The engines' lines may be due before anything else.
            let first = if first < next { start } else { next };
            model.hardware.run_epoch(epoch.clone(), first, setting);
        });
        self.horizon = epoch.end;
        if workload.commit(epoch.end) {
            self.notify(time.end, Notice::Paused);
        }
        self.observers.end_epoch(&mut self.hardware);
        self.sample_histories();
        self.end_launches(false, workload);
        self.govern_busy_gpu();
        self.follow_tensor_cores(self.horizon);
    }

    /// Adds a sample to the history of each launch for which one is due.
    fn sample_histories(&mut self) {
        let now = self.horizon;
        for position in 0..self.running.len() {
            let id = self.running[position].id;
            let history = self.observers.history(id);
            if history.is_some_and(|history| history.is_due(now)) {
                let (counters, account) = self.progress(position);
                let history = self.observers.history(id).expect("it is due");
                history.sample(now, &counters, account.energy().total());
            }
        }
    }
}
