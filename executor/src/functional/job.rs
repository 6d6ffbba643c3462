//! One launch's blocks, and how host threads share them.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::headcount::Headcount;
use super::scheduler::Scheduler;
use crate::block::Block;
use crate::float_mode::DefaultFloatMode;
use crate::launch::Outcome;
use crate::machine::Machine;
use crate::reductions::BatchLock;
use crate::running::Running;
use crate::team::Work;

/// The most blocks that a thread claims at once.
const LARGEST_CLAIM: u64 = 256;

/// What a host thread keeps from one launch to the next.
pub(super) struct Worker {
    pub machine: Machine,
    /// The blocks that the thread is running, and then finished ones, kept for their memory.
    pub blocks: Vec<Block>,
}

type WorkerPool = Mutex<Vec<Box<Worker>>>;

/// Workers that no thread is using. Launching threads and helpers have a pool each, so that a worker tends to stay
/// in one core's cache.
#[derive(Default)]
pub(super) struct IdleWorkers {
    of_callers: WorkerPool,
    of_helpers: WorkerPool,
}

/// A launch's blocks, which host threads claim a few at a time.
pub(super) struct Job {
    pub running: Arc<Running>,
    pub workers: Arc<IdleWorkers>,
    /// How many host threads may share it.
    pub threads: usize,
    /// How many the host can run at once.
    pub cores: usize,
    /// It is there if they log their reductions.
    pub batch_lock: Option<Arc<BatchLock>>,
    pub blocks: u64,
    /// Into how many claims the remaining blocks are divided.
    pub claims: u64,
    /// The first block that no thread has claimed.
    pub next: AtomicU64,
    pub failed: AtomicBool,
    /// How many threads other than the caller may be running blocks.
    pub helpers: AtomicUsize,
    /// Those of them that still claim blocks.
    pub claiming_helpers: Headcount,
    pub helpers_outcome: Mutex<Outcome>,
    /// A panic of any thread, which the caller passes on once all have stopped.
    pub panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// What a host thread is to a job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It has made the launch, and stays until the end.
    Caller,
    /// It may come and go.
    Helper,
}

/// What one host thread did for a job.
#[derive(Default)]
pub(super) struct Contribution {
    pub outcome: Outcome,
    /// How many blocks the thread started.
    pub blocks: u64,
}

impl Work for Job {
    fn join(&self) {
        self.helpers.fetch_add(1, Ordering::SeqCst);
        let has_work =
            self.next.load(Ordering::SeqCst) < self.blocks && !self.failed.load(Ordering::SeqCst);
        if has_work && self.claiming_helpers.try_join(self.wanted_helpers()) {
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
    pub fn wanted_helpers(&self) -> usize {
        let threads = match self.running.launch.compiler.background_compiles() {
            0 => self.threads,
            compiles => self.threads.min(self.cores.saturating_sub(compiles)),
        };
        let blocks = usize::try_from(self.blocks).unwrap_or(usize::MAX);
        threads.min(blocks).saturating_sub(1)
    }

    /// Takes the next few blocks, in whole clusters. The range is empty if none is left.
    pub fn claim(&self) -> Range<u64> {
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
    pub fn work(&self, role: Role, before_round: impl FnMut()) -> Contribution {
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
