//! A functional run: blocks over host threads, as fast as they go.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warpstep_lowering::Variant;

use crate::block::Block;
use crate::float_mode::DefaultFloatMode;
use crate::launch::{Launch, Outcome};
use crate::machine::Machine;
use crate::mask::first;
use crate::native::Native;
use crate::random_order::RandomOrder;
use crate::reductions::{BatchLock, DirectAtomics};
use crate::running::Running;
use crate::team::{Team, Work, wait_until};
use crate::warp::WarpStatus;
use crate::watch::variant_for;

/// A launch that takes less than this is not worth sharing.
const WORTH_SHARING: Duration = Duration::from_micros(6);
/// A kernel's first launch is shared if it has more warps than this.
const WARPS_WORTH_SHARING: u64 = 64;
/// After this many rounds of polling with no block finished, a thread takes on more blocks.
const STALLED_ROUNDS: u32 = 64;
/// A thread claims this fraction of its share of the blocks that are left, so that all threads end together.
const CLAIMS_PER_THREAD: u64 = 8;
/// The most blocks that a thread claims at once.
const LARGEST_CLAIM: u64 = 256;

/// What a host thread keeps from one launch to the next.
struct Worker {
    machine: Machine,
    /// The blocks that the thread is running, and then finished ones, kept for their memory.
    blocks: Vec<Block>,
}

type WorkerPool = Mutex<Vec<Box<Worker>>>;

/// Workers that no thread is using. Launching threads and helpers have a pool each, so that a worker tends to stay
/// in one core's cache.
#[derive(Default)]
struct IdleWorkers {
    of_callers: WorkerPool,
    of_helpers: WorkerPool,
}

/// The host threads that run launches. Several threads may call it at once.
pub struct Executor {
    team: Arc<Team>,
    workers: Arc<IdleWorkers>,
    batch_lock: Arc<BatchLock>,
    /// How many cores the host has for this process. Asking takes as long as a small launch.
    cores: OnceLock<usize>,
}

impl Executor {
    /// Starts no thread until a launch is large enough to share.
    pub fn new(threads: usize) -> Self {
        Self {
            team: Arc::new(Team::new(threads.saturating_sub(1))),
            workers: Arc::default(),
            batch_lock: Arc::default(),
            cores: OnceLock::new(),
        }
    }

    /// Its threads, for large copies.
    pub fn threads(&self) -> &dyn warpstep_timing::HostThreads {
        &*self.team
    }

    pub(crate) fn team(&self) -> &Arc<Team> {
        &self.team
    }

    /// Runs a launch to its end, functionally.
    pub fn run(&self, launch: Launch) -> Outcome {
        let _mode = DefaultFloatMode::enter();
        let program = launch.kernel.program(launch.block, variant_of(&launch));
        let running = Arc::new(Running { launch, program });
        let mut compile_time = Duration::ZERO;
        let polls = match running.kernel(&mut compile_time) {
            Ok(kernel) => kernel.polls(),
            Err(fault) => {
                return Outcome {
                    fault: Some(fault),
                    compile_time,
                    ..Outcome::default()
                };
            }
        };
        let threads = if running.launch.watch.follows_order() {
            1
        } else {
            self.team.helpers() + 1
        };
        // A block that waits for the one before it must not find that one at the far end of a claim.
        let claims = if polls {
            u64::MAX
        } else {
            CLAIMS_PER_THREAD * threads as u64
        };
        let logs = logs_reductions(&running);
        let _direct = (!logs).then(|| DirectAtomics::new(&self.batch_lock));
        let job = Arc::new(Job {
            batch_lock: logs.then(|| self.batch_lock.clone()),
            threads,
            cores: *self.cores.get_or_init(host_cores),
            blocks: running.launch.blocks(),
            running,
            workers: self.workers.clone(),
            claims,
            next: AtomicU64::new(0),
            failed: AtomicBool::new(false),
            helpers: AtomicUsize::new(0),
            helpers_outcome: Mutex::default(),
            panic: Mutex::default(),
        });
        let mut outcome = self.run_job(&job);
        outcome.compile_time += compile_time;
        outcome
    }

    /// Runs a job's blocks on this thread, and invites helpers once the job proves long enough.
    fn run_job(&self, job: &Arc<Job>) -> Outcome {
        let launch = &job.running.launch;
        let started = Instant::now();
        let can_share = job.threads > 1 && job.blocks > 1;
        let mut is_long = is_expected_to_be_long(launch);
        let mut has_invited = false;
        let mut invited = 0;
        let mut rounds = 0_u32;
        let Contribution {
            mut outcome,
            blocks: own_blocks,
        } = job.work(Role::Caller, || {
            rounds = rounds.wrapping_add(1);
            if !can_share {
                return;
            }
            // The past can mislead, so look at the clock now and then.
            let looks_at_clock = rounds > 1 && rounds.is_power_of_two();
            is_long = is_long || (looks_at_clock && started.elapsed() > 4 * WORTH_SHARING);
            if !is_long {
                return;
            }
            let wanted = job.wanted_helpers();
            if wanted > invited {
                has_invited = true;
                self.team.invite(Arc::<Job>::downgrade(job), wanted);
            }
            invited = wanted;
        });

        let busy = started.elapsed().saturating_sub(outcome.compile_time);
        let own_warps = own_blocks * launch.warps() as u64;
        let pace = busy.as_nanos() as u64 * 1000 / own_warps.max(1);
        let kernel = &launch.kernel;
        kernel.picoseconds_per_warp.store(pace, Ordering::Relaxed);

        wait_until(|| job.helpers.load(Ordering::SeqCst) == 0);
        if job.failed.load(Ordering::Relaxed)
            && let Some(panic) = job.panic.lock().take()
        {
            resume_unwind(panic);
        }
        if has_invited {
            outcome.absorb(std::mem::take(&mut job.helpers_outcome.lock()));
        }
        outcome
    }
}

fn host_cores() -> usize {
    std::thread::available_parallelism().map_or(usize::MAX, usize::from)
}

/// The code with the probes that a launch needs.
fn variant_of(launch: &Launch) -> Variant {
    if let Some(checker) = &launch.watch.checker {
        variant_for(checker.checks)
    } else if launch.notes_footprint || launch.notes_profile {
        Variant::Bounded
    } else {
        Variant::Functional
    }
}

/// Whether a launch's atomics may be logged, and are likely to be enough for that to pay.
fn logs_reductions(running: &Running) -> bool {
    let launch = &running.launch;
    let warps = launch.blocks().saturating_mul(launch.warps() as u64);
    warps >= WARPS_WORTH_SHARING
        && running.program.options.variant == Variant::Functional
        && launch.kernel.can_log_reductions()
}

/// Whether a launch is worth sharing, going by the kernel's previous one.
fn is_expected_to_be_long(launch: &Launch) -> bool {
    let warps = launch.blocks().saturating_mul(launch.warps() as u64);
    let pace = launch.kernel.picoseconds_per_warp.load(Ordering::Relaxed);
    match pace.saturating_mul(warps) / 1000 {
        0 => warps > WARPS_WORTH_SHARING,
        nanoseconds => Duration::from_nanos(nanoseconds) > WORTH_SHARING,
    }
}

/// A launch's blocks, which host threads claim a few at a time.
struct Job {
    running: Arc<Running>,
    workers: Arc<IdleWorkers>,
    /// How many host threads may share it.
    threads: usize,
    /// How many the host can run at once.
    cores: usize,
    /// It is there if they log their reductions.
    batch_lock: Option<Arc<BatchLock>>,
    blocks: u64,
    /// Into how many claims the remaining blocks are divided.
    claims: u64,
    /// The first block that no thread has claimed.
    next: AtomicU64,
    failed: AtomicBool,
    /// How many threads other than the caller may be running blocks.
    helpers: AtomicUsize,
    helpers_outcome: Mutex<Outcome>,
    /// A panic of any thread, which the caller passes on once all have stopped.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// What a host thread is to a job.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It has made the launch, and stays until the end.
    Caller,
    /// It may come and go.
    Helper,
}

/// What one host thread did for a job.
#[derive(Default)]
struct Contribution {
    outcome: Outcome,
    /// How many blocks the thread started.
    blocks: u64,
}

impl Work for Job {
    fn join(&self) {
        self.helpers.fetch_add(1, Ordering::SeqCst);
        if self.next.load(Ordering::SeqCst) < self.blocks && !self.failed.load(Ordering::SeqCst) {
            let _mode = DefaultFloatMode::enter();
            let contribution = self.work(Role::Helper, || {});
            self.helpers_outcome.lock().absorb(contribution.outcome);
        }
        self.helpers.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Job {
    /// How many threads should help now. One that shared a core with LLVM would delay the better code, and keep the
    /// others waiting for its blocks at the end of each launch.
    #[inline]
    fn wanted_helpers(&self) -> usize {
        let threads = match self.running.launch.compiler.background_compiles() {
            0 => self.threads,
            compiles => self.threads.min(self.cores.saturating_sub(compiles)),
        };
        let blocks = usize::try_from(self.blocks).unwrap_or(usize::MAX);
        threads.min(blocks).saturating_sub(1)
    }

    fn has_too_many_helpers(&self) -> bool {
        self.helpers.load(Ordering::Relaxed) > self.wanted_helpers()
    }

    /// Takes the next few blocks, in whole clusters. The range is empty if none is left.
    fn claim(&self) -> Range<u64> {
        let launch = &self.running.launch;
        let claimed = self.next.load(Ordering::Relaxed);
        let left = self.blocks.saturating_sub(claimed);
        let count = (left / self.claims)
            .clamp(1, LARGEST_CLAIM)
            .next_multiple_of(launch.cluster_blocks().into());
        let start = self.next.fetch_add(count, Ordering::SeqCst);
        launch.watch.count_blocks(count.min(left));
        start..(start + count).min(self.blocks)
    }

    /// Runs blocks until none is left. A panic is kept for the launching thread.
    fn work(&self, role: Role, before_round: impl FnMut()) -> Contribution {
        let work = AssertUnwindSafe(|| self.work_unguarded(role, before_round));
        match catch_unwind(work) {
            Ok(contribution) => contribution,
            Err(panic) => {
                *self.panic.lock() = Some(panic);
                self.failed.store(true, Ordering::SeqCst);
                Contribution::default()
            }
        }
    }

    fn work_unguarded(&self, role: Role, before_round: impl FnMut()) -> Contribution {
        let pool = match role {
            Role::Caller => &self.workers.of_callers,
            Role::Helper => &self.workers.of_helpers,
        };
        let idle = pool.lock().pop();
        let mut worker = idle.unwrap_or_else(|| {
            Box::new(Worker {
                machine: Machine::new(),
                blocks: Vec::new(),
            })
        });
        worker.machine.begin(self.running.clone());
        if let Some(lock) = &self.batch_lock {
            worker.machine.reductions.open(lock, self.threads);
        }
        let kernel = self.running.kernel(&mut worker.machine.compile_time);
        let kernel = kernel.expect("the launching thread has compiled the kernel");
        let blocks = Scheduler::new(self, role, &mut worker, kernel).run(before_round);
        let outcome = worker.machine.end();
        if outcome.fault.is_some() {
            self.failed.store(true, Ordering::SeqCst);
        }
        // Blocks that stopped half way cannot be used again, and a crowd of them is not worth keeping.
        if !self.failed.load(Ordering::SeqCst) && worker.blocks.len() <= 1 {
            pool.lock().push(worker);
        }
        Contribution { outcome, blocks }
    }
}

/// Gives one host thread's blocks their turns. It runs one block or cluster at a time, unless they seem to be
/// waiting for others: then it takes on more, up to as many as the GPU would hold.
struct Scheduler<'a> {
    job: &'a Job,
    role: Role,
    kernel: &'a Native,
    machine: &'a mut Machine,
    /// The first `resident` of these are running.
    blocks: &'a mut Vec<Block>,
    resident: usize,
    /// How many blocks should be resident, and the least that that can be: one cluster.
    wanted: usize,
    fewest: usize,
    /// The blocks that this thread has claimed and not started.
    claimed: Range<u64>,
    started: u64,
    /// The rounds in which some warp has polled memory, since a block last finished.
    stalled_rounds: u32,
    /// The thread instructions that have been counted against the run's limits.
    counted: u64,
    order: Option<RandomOrder>,
}

impl<'a> Scheduler<'a> {
    fn new(job: &'a Job, role: Role, worker: &'a mut Worker, kernel: &'a Native) -> Self {
        let launch = &job.running.launch;
        let fewest = launch.cluster_blocks() as usize;
        let seed = launch.watch.schedule_seed;
        Self {
            job,
            role,
            kernel,
            machine: &mut worker.machine,
            blocks: &mut worker.blocks,
            resident: 0,
            wanted: fewest,
            fewest,
            claimed: 0..0,
            started: 0,
            stalled_rounds: 0,
            counted: 0,
            order: seed.map(|seed| RandomOrder::new(seed, launch)),
        }
    }

    fn launch(&self) -> &'a Launch {
        &self.job.running.launch
    }

    /// Runs blocks until none is left or the job fails, and tells how many it started.
    fn run(mut self, mut before_round: impl FnMut()) -> u64 {
        while !self.job.failed.load(Ordering::Relaxed) && self.machine.fault.is_none() {
            before_round();
            self.job.running.program.expect(|| self.expected_work());
            self.start_blocks();
            if self.resident == 0 {
                break;
            }
            self.run_round();
        }
        self.started
    }

    /// The least warp instructions that the launch and the kernel's queued ones are likely to execute. Early blocks say
    /// something about the rest, but not everything, so this is a quarter of what they suggest.
    fn expected_work(&mut self) -> u64 {
        let launch = self.launch();
        let queued_warps = launch.kernel.queued_warps.load(Ordering::Relaxed);
        let queued_blocks = queued_warps / launch.warps() as u64;
        let blocks = self.job.blocks.saturating_add(queued_blocks);
        let factor = (blocks / 4 / self.started.max(4)).max(1);
        let executed = self.machine.context().warp_instructions;
        executed.saturating_mul(factor)
    }

    #[inline(always)]
    fn start_blocks(&mut self) {
        let launch = self.launch();
        while self.resident < self.wanted {
            if self.claimed.is_empty() {
                let may_leave = self.role == Role::Helper && self.resident == 0;
                if may_leave && self.job.has_too_many_helpers() {
                    return;
                }
                self.claimed = self.job.claim();
            }
            let Some(mut number) = self.claimed.next() else {
                return;
            };
            if let Some(order) = &mut self.order {
                number = order.block(number);
            }
            if self.resident == self.blocks.len() {
                self.blocks.push(Block::default());
            }
            let block = &mut self.blocks[self.resident];
            let sm = number as u32 % launch.sms.max(1);
            block.start(self.machine, number, sm);
            block.form_convoy(self.kernel, !launch.watch.follows_order());
            self.resident += 1;
            self.started += 1;
        }
    }

    /// Gives each resident block a turn, until one faults.
    #[inline(always)]
    fn run_round(&mut self) {
        let mut has_polled = false;
        let mut index = 0;
        while index < self.resident {
            has_polled |= self.run_turn(index);
            if self.launch().watch.has_limits() && self.machine.fault.is_none() {
                self.enforce_limits(index);
            }
            if self.machine.fault.is_some() {
                return;
            }
            if self.blocks[index].is_finished() {
                self.retire(index);
            } else {
                index += 1;
            }
        }
        if has_polled {
            self.note_stall();
        }
    }

    /// Runs a block until it ends, or until each warp has paused and some warp has used up its fuel. Tells whether
    /// such a warp was polling memory.
    #[inline(always)]
    fn run_turn(&mut self, index: usize) -> bool {
        let block = &mut self.blocks[index];
        block.enter(self.machine);
        if block.run_convoy(self.machine, self.kernel) {
            return false;
        }
        run_warps(block, self.machine, self.kernel, self.order.as_mut())
    }

    /// Stops a block that has just had its turn, if the run has reached one of its limits.
    fn enforce_limits(&mut self, index: usize) {
        let executed = self.machine.context().thread_instructions;
        let uncounted = executed - self.counted;
        self.counted = executed;
        if let Some(limit) = self.launch().watch.spend(uncounted, 0) {
            self.blocks[index].stop(self.machine, self.kernel, limit);
        }
    }

    /// Moves a finished block behind the resident ones.
    #[inline(always)]
    fn retire(&mut self, index: usize) {
        if let Some(inspector) = &mut self.machine.inspector {
            inspector.end_block();
        }
        self.resident -= 1;
        self.wanted = (self.wanted - 1).max(self.fewest);
        self.stalled_rounds = 0;
        if index < self.resident {
            self.blocks.swap(index, self.resident);
        }
    }

    /// Blocks that keep polling may be waiting for one that has not started, or for something outside the launch.
    fn note_stall(&mut self) {
        self.stalled_rounds += 1;
        if self.stalled_rounds <= STALLED_ROUNDS {
            return;
        }
        self.stalled_rounds = 0;
        let capacity = (self.launch().resident_blocks() as usize).max(self.fewest);
        self.wanted = (2 * self.wanted).min(capacity);
        if self.wanted == capacity {
            self.launch().system.stall();
        }
    }
}

/// [`Scheduler::run_turn`] for a block that is no convoy.
fn run_warps(
    block: &mut Block,
    machine: &mut Machine,
    kernel: &Native,
    mut order: Option<&mut RandomOrder>,
) -> bool {
    let mut has_yielded = false;
    let mut has_polled = false;
    while !has_yielded && !block.is_finished() {
        let mut ready = block.ready();
        while ready != 0 {
            let warp = match &mut order {
                Some(order) => order.warp(ready),
                None => first(ready),
            };
            ready &= !(1 << warp);
            loop {
                match block.step(machine, kernel, warp) {
                    WarpStatus::Ready => {}
                    WarpStatus::Failed => return false,
                    WarpStatus::Yielded { polls } => {
                        has_yielded = true;
                        has_polled |= polls;
                        break;
                    }
                    WarpStatus::Arrived(_) | WarpStatus::Stuck | WarpStatus::Finished => break,
                }
            }
        }
    }
    has_polled
}
