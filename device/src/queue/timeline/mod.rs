//! The queue of a timed run: one simulated time for the host, and for all work on all of its GPUs.
//!
//! The [`Host`] has a clock, which each call moves on by its cost. The calling thread then brings the [`Simulation`] up
//! to that time, so a query is answered as of then. A wait simulates until its job ends, and moves the clock there.
//! Times thus follow from the order of the program's calls and not from their pace, and no other thread is involved.
//!
//! The simulation's lock is held for a short stretch of simulated time, and the host's only for a moment. A thread
//! that needs both takes the simulation's first.

mod children;
mod cost;
mod gpu;
mod helpers;
mod host;
mod launches;
mod ledger;
mod operations;
mod run_ahead;
mod simulation;
mod tasks;
mod time;
mod visibility;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use warpstep_timing::PowerReading;
use warpstep_timing::config::HostCosts;
use warpstep_timing::event::Observer;

pub(crate) use self::cost::Cost;
use self::host::Host;
use self::ledger::Ledger;
use self::run_ahead::RunAhead;
use self::simulation::{Headway, Purpose, Simulation};
use self::time::Time;
use self::visibility::Visibility;
use super::DEPTH;
use super::job::{self, Awaited, Job, Ticket};
use super::poison::Poison;
use crate::memory::Memory;
use crate::{Device, Gpu, Result};

/// How often a condition that nothing announces is looked at.
const POLL_PERIOD: Duration = Duration::from_micros(200);

pub(crate) struct Timeline {
    costs: HostCosts,
    link_mb_per_second: u32,
    host: Mutex<Host>,
    simulation: Mutex<Simulation>,
    ledger: Arc<Mutex<Ledger>>,
    run_ahead: Mutex<RunAhead>,
    /// The calls whose common cost has not been added to the host's clock.
    uncounted_calls: AtomicU64,
    /// How many jobs can be outstanding before a submission waits.
    depth: AtomicUsize,
    /// Whether the process has ever had memory that both the host and kernels can use.
    has_host_memory: AtomicBool,
    /// The process's memory, once it has had any that is managed.
    managed: OnceLock<Weak<Memory>>,
    /// Whether that has been told of a pause in the GPUs' work, and not yet of its end.
    is_paused: AtomicBool,
    /// Whether what [`Timeline::start_settling`] began has been done.
    has_settled: AtomicBool,
    poison: Arc<Poison>,
}

impl Timeline {
    /// With `totals_by_gpu`, a launch overlaps only those of its own GPU in the statistics.
    pub fn new(first: &Gpu, totals_by_gpu: bool, poison: Arc<Poison>) -> Arc<Self> {
        let costs = first.host;
        let ledger = Arc::new(Mutex::new(Ledger::new(totals_by_gpu)));
        Arc::new(Self {
            costs,
            link_mb_per_second: first.copy.link_mb_per_second,
            host: Mutex::default(),
            simulation: Mutex::new(Simulation::new(costs, ledger.clone(), poison.clone())),
            ledger,
            run_ahead: Mutex::default(),
            uncounted_calls: AtomicU64::new(0),
            depth: AtomicUsize::new(DEPTH),
            has_host_memory: AtomicBool::new(false),
            managed: OnceLock::new(),
            is_paused: AtomicBool::new(false),
            has_settled: AtomicBool::new(false),
            poison,
        })
    }

    #[inline]
    pub fn note_call(&self) {
        self.uncounted_calls.fetch_add(1, Relaxed);
    }

    pub fn note_host_memory(&self) {
        self.has_host_memory.store(true, Relaxed);
    }

    pub fn note_managed_memory(&self, memory: &Arc<Memory>) {
        self.managed.get_or_init(|| Arc::downgrade(memory));
    }

    fn managed_memory(&self) -> Option<Arc<Memory>> {
        self.managed.get()?.upgrade()
    }

    /// The host's clock, in a GPU's cycles.
    pub fn host_cycle(&self, gpu: &Gpu) -> u64 {
        self.host.lock().clock.cycle(gpu).0
    }

    /// Moves the host's clock on, for a call that is about to submit.
    pub fn spend(&self, cost: Cost) {
        let depth = self.charge(cost).depth();
        if depth < DEPTH {
            self.depth.store(DEPTH, Relaxed);
        } else if depth >= self.depth.load(Relaxed) {
            self.make_room(depth);
        }
        self.catch_up();
    }

    /// Waits for one of so many outstanding jobs to end.
    fn make_room(&self, depth: usize) {
        let room = self.depth.load(Relaxed) - 1;
        if !self.run_until_stuck(|host| host.reach_depth(room)) {
            // Jobs that are held may wait for later ones, so a long queue slows its submitter and never stops it.
            self.depth.store(depth + DEPTH, Relaxed);
        }
    }

    fn charge(&self, cost: Cost) -> MutexGuard<'_, Host> {
        let calls = self.uncounted_calls.swap(0, Relaxed);
        let mut host = self.host.lock();
        host.clock += Time::nanoseconds(calls * u64::from(self.costs.call_ns));
        host.clock += cost.time(&self.costs, self.link_mb_per_second);
        host.calls += 1;
        host
    }

    pub fn submit(self: &Arc<Self>, job: Job) -> Ticket {
        let has_host_memory = self.has_host_memory.load(Relaxed);
        let visibility = Visibility::of(&job.task, job.context.device(), has_host_memory);
        let latency = Time::nanoseconds(self.costs.submission_ns.into());
        let ticket = self.host.lock().submit(job, visibility, latency);
        if visibility != Visibility::Hidden {
            self.watch_host();
        }
        ticket
    }

    pub fn is_pending(&self, awaited: Awaited) -> bool {
        drop(self.charge(Cost::Query));
        self.catch_up();
        !self.host.lock().last_of(awaited).is_empty()
    }

    pub fn wait(&self, awaited: Awaited) -> Result<()> {
        let mut left = self.charge(Cost::Wait).last_of(awaited);
        if !left.is_empty() {
            job::refuse_in_job()?;
            self.host.lock().waiters += 1;
            self.run_until(Purpose::Wait, |host| {
                while left.last().is_some_and(|&ticket| host.reach_end_of(ticket)) {
                    left.pop();
                }
                left.is_empty()
            });
            self.host.lock().waiters -= 1;
        }
        self.catch_up();
        if let Some(memory) = self.managed_memory().filter(|_| !job::is_in_job()) {
            let _simulation = self.simulation.lock();
            self.is_paused.store(memory.pause_gpu_work(), Relaxed);
        }
        Ok(())
    }

    pub fn settle(&self) {
        self.run_until_stuck(|host| host.reach_depth(0));
    }

    pub fn observe(&self, device: &Device, observer: Box<dyn Observer>) {
        self.settle();
        self.simulation.lock().gpu(device).timer.observe(observer);
    }

    /// What a GPU's sensors show by the host's clock. A host function, for which time stands still, cannot ask.
    pub fn read_power(&self, device: &Device) -> Option<PowerReading> {
        if job::is_in_job() {
            return None;
        }
        drop(self.charge(Cost::Query));
        self.catch_up();
        let mut simulation = self.simulation.lock();
        let now = simulation.now;
        Some(simulation.gpu(device).timer_at(now).read_power())
    }

    pub fn start_settling(self: &Arc<Self>) -> Ticket {
        let host = self.host.lock();
        self.has_settled.store(!host.has_unfinished(), Relaxed);
        if host.has_unfinished() {
            let timeline = self.clone();
            job::spawn(&*self.poison.console, move || {
                timeline.settle();
                timeline.has_settled.store(true, Relaxed);
            });
        }
        host.last
    }

    pub fn is_settled(&self) -> bool {
        self.has_settled.load(Relaxed)
    }

    pub fn has_waiter(&self) -> bool {
        self.host.lock().waiters > 0
    }

    pub fn jobs_through(&self, last: Ticket) -> usize {
        self.host.lock().unfinished_through(last)
    }

    pub fn has_done_all(&self) -> bool {
        !self.poison.is_set() && !self.host.lock().has_unfinished_gpu_work()
    }

    /// Records the launches that have ended while an earlier one has not.
    pub fn record_held_launches(&self) {
        // The lock is this thread's own if a signal handler has interrupted it.
        if let Some(mut ledger) = self.ledger.try_lock_for(Duration::from_secs(1)) {
            ledger.record_all_ended();
        }
    }

    /// Simulates up to the host's clock.
    fn catch_up(&self) {
        // A host function runs while its caller holds the simulation's lock.
        if job::is_in_job() {
            return;
        }
        let purpose = Purpose::CatchUp(self.host.lock().clock);
        while self.step(purpose, |_| false) != Some(Headway::AtLimit) {}
        self.host.lock().retire();
    }

    /// Simulates until `is_done`, however long the work has to wait for the host.
    fn run_until(&self, purpose: Purpose, mut is_done: impl FnMut(&mut Host) -> bool) {
        while let Some(headway) = self.step(purpose, &mut is_done) {
            if headway == Headway::Idle {
                std::thread::sleep(POLL_PERIOD);
            }
        }
    }

    /// Simulates until `is_done` or until all work waits for the host, and tells whether it is done.
    fn run_until_stuck(&self, mut is_done: impl FnMut(&mut Host) -> bool) -> bool {
        while !job::is_in_job() {
            match self.step(Purpose::Settle, &mut is_done) {
                None => return true,
                Some(Headway::Idle | Headway::Spinning) => break,
                Some(Headway::Made | Headway::AtLimit) => {}
            }
        }
        false
    }

    /// Takes one step of the simulation, unless `is_done`.
    fn step(&self, purpose: Purpose, is_done: impl FnOnce(&mut Host) -> bool) -> Option<Headway> {
        let mut simulation = self.simulation.lock();
        if self.is_paused.swap(false, Relaxed)
            && let Some(memory) = self.managed_memory()
        {
            memory.resume_gpu_work();
        }
        {
            let mut host = self.host.lock();
            if is_done(&mut host) {
                return None;
            }
            simulation.admit(&mut host);
        }
        let headway = self.poison.guard(|| simulation.step(purpose));
        let mut host = self.host.lock();
        if headway.is_some() {
            simulation.report_endings(&mut host);
        } else {
            host.abandon_jobs();
            let fresh = Simulation::new(self.costs, self.ledger.clone(), self.poison.clone());
            // Dropping what is left of it could panic again.
            std::mem::forget(std::mem::replace(&mut *simulation, fresh));
        }
        drop(host);
        MutexGuard::unlock_fair(simulation);
        Some(headway.unwrap_or(Headway::Made))
    }
}
