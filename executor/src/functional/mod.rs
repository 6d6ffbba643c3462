//! A functional run: blocks over host threads, as fast as they go.

mod headcount;
mod job;
mod scheduler;

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warpstep_lowering::Variant;

use self::headcount::Headcount;
use self::job::{Contribution, IdleWorkers, Job, Role};
use crate::float_mode::DefaultFloatMode;
use crate::launch::{Launch, Outcome};
use crate::reductions::{BatchLock, DirectAtomics};
use crate::running::Running;
use crate::team::{Team, wait_until};
use crate::watch::variant_for;

/// A launch that takes less than this is not worth sharing.
const WORTH_SHARING: Duration = Duration::from_micros(6);
/// A kernel's first launch is shared if it has more warps than this.
const WARPS_WORTH_SHARING: u64 = 64;
/// A thread claims this fraction of its share of the blocks that are left, so that all threads end together.
const CLAIMS_PER_THREAD: u64 = 8;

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
            claiming_helpers: Headcount::default(),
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
