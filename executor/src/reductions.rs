//! Atomics on global memory whose results nothing reads. A functional run logs them, and applies them in batches.
//!
//! A host's atomic instruction is slow, waits for those before it, and takes its cache line from the other cores. A batch
//! is applied under one lock, with ordinary instructions whose misses overlap. It keeps every operation and their order,
//! so a sum of floats is still one that a GPU could give.
//!
//! No valid program may see that an atomic is late. So the kernel must have no fence or access that orders different
//! blocks, and the allocations in a log are kept out of its machine's known ranges. Any other access to one of them ends
//! the logging first, and so does any atomic that is made directly. A log is also applied whenever a block may be waiting.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use warpstep_frontend::Type;
use warpstep_lowering::abi::{MAX_SPAN, WARP_SIZE};
use warpstep_lowering::inlined;
use warpstep_lowering::mask::lanes;
use warpstep_lowering::service::{AtomicOp, Space};

use crate::atomic_ops::apply;
use crate::host_atomics::{prefetch_for_writing, update};
use crate::mask::{ALL_LANES, LaneMask};

/// A log is applied when it has so many operations. It then still fits a core's own cache.
const BATCH: usize = 8 << 10;
/// How many operations ahead their cache lines are asked for.
const PREFETCH_DISTANCE: usize = 32;
/// The most allocations in a log.
const MOST_TARGETS: usize = 8;
/// With more host threads than this, the lock costs more than it saves on all but allocations of at most the following
/// size, for whose few cache lines the threads would fight.
const FEW_THREADS: usize = 4;
const SMALL_TARGET_BYTES: u64 = 256 << 10;
/// No access is wider than this, so none straddles a boundary that is a multiple of it.
const WIDEST_ACCESS: u64 = 32;
/// A known range cannot serve the bytes just before an allocation in the log, so each access to those takes a slow call.
/// Logging ends after so many, plus one for every so many logged operations, which is what those save.
const FREE_SLOW_ACCESSES: usize = 256;
const OPERATIONS_PER_SLOW_ACCESS: usize = 4;

/// Lets one host thread at a time apply a batch, whichever GPU it runs, since atomics can reach a peer's memory. It counts
/// the threads that may be making atomics directly.
#[derive(Default)]
pub(crate) struct BatchLock(Mutex<usize>);

/// While one of these exists, batches are applied with the host's atomic instructions.
pub(crate) struct DirectAtomics(Arc<BatchLock>);

impl DirectAtomics {
    pub fn new(lock: &Arc<BatchLock>) -> Self {
        *lock.0.lock() += 1;
        Self(lock.clone())
    }
}

impl Drop for DirectAtomics {
    fn drop(&mut self) {
        *self.0.0.lock() -= 1;
    }
}

/// Neighbouring operations of one kind.
struct Run {
    op: AtomicOp,
    ty: Type,
    /// The position in the log after its last.
    end: usize,
}

/// What one host thread has yet to apply.
#[derive(Default)]
pub(crate) struct ReductionLog {
    /// It is there for as long as the thread logs.
    lock: Option<Arc<BatchLock>>,
    /// It is there from then until the launch ends.
    direct: Option<DirectAtomics>,
    /// How many host threads share the launch.
    threads: usize,
    /// The allocations that the operations are in.
    targets: Vec<Range<u64>>,
    addresses: Vec<u64>,
    operands: Vec<u64>,
    runs: Vec<Run>,
    /// In this launch: the operations that have been applied, and the accesses that the log has made slow.
    applied: usize,
    slow_accesses: usize,
}

impl ReductionLog {
    pub fn open(&mut self, lock: &Arc<BatchLock>, threads: usize) {
        self.lock = Some(lock.clone());
        self.threads = threads;
        self.applied = 0;
        self.slow_accesses = 0;
    }

    pub fn is_open(&self) -> bool {
        self.lock.is_some()
    }

    /// Applies what has been logged, so that the thread can make its atomics directly for the rest of the launch.
    #[inline]
    pub fn go_direct(&mut self) {
        if let Some(lock) = self.lock.take() {
            self.apply(&lock);
            self.targets.clear();
            self.direct = Some(DirectAtomics::new(&lock));
        }
    }

    /// Applies what has been logged, and goes on logging.
    #[inline]
    pub fn flush(&mut self) {
        if !self.runs.is_empty()
            && let Some(lock) = self.lock.clone()
        {
            self.apply(&lock);
        }
    }

    /// Applies what has been logged, at the end of a launch.
    pub fn close(&mut self) {
        if let Some(lock) = self.lock.take() {
            self.apply(&lock);
        }
        self.targets.clear();
        self.direct = None;
    }

    /// The allocation in the log that holds an address.
    #[inline]
    pub fn target_at(&self, address: u64) -> Option<Range<u64>> {
        let mut targets = self.targets.iter();
        targets.find(|target| target.contains(&address)).cloned()
    }

    /// Lets operations on an allocation be logged, if that is worthwhile. The machine must then forget its known ranges.
    pub fn add_target(&mut self, allocation: Range<u64>) {
        let is_small = allocation.end - allocation.start <= SMALL_TARGET_BYTES;
        if self.targets.len() < MOST_TARGETS && (is_small || self.threads <= FEW_THREADS) {
            self.targets.push(allocation);
        }
    }

    /// The part of a range around an address that other accesses may use. If the address is in the log, or too
    /// often just before it, the logging ends.
    pub fn keep_clear(&mut self, range: Range<u64>, address: u64) -> Range<u64> {
        let mut clear = range.clone();
        for target in &self.targets {
            let start = target.start - target.start % WIDEST_ACCESS;
            let end = target.end.next_multiple_of(WIDEST_ACCESS);
            if address < start {
                clear.end = clear.end.min(start);
            } else if address >= end {
                clear.start = clear.start.max(end);
            } else {
                self.go_direct();
                return range;
            }
        }
        if clear.end < range.end && clear.end - address < MAX_SPAN {
            self.slow_accesses += 1;
            let logged = self.applied + self.addresses.len();
            if self.slow_accesses > FREE_SLOW_ACCESSES + logged / OPERATIONS_PER_SLOW_ACCESS {
                self.go_direct();
                return range;
            }
        }
        clear
    }

    /// Logs the operations of some lanes.
    ///
    /// # Safety
    /// Their addresses must be aligned for the type, and stay valid until the log is closed.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        (op, ty): (AtomicOp, Type),
        mask: LaneMask,
        addresses: &[u64; WARP_SIZE],
        operands: &[u64; WARP_SIZE],
    ) {
        for (log, values) in [
            (&mut self.addresses, addresses),
            (&mut self.operands, operands),
        ] {
            if mask == ALL_LANES {
                log.extend_from_slice(values);
            } else {
                append_lanes(log, values, mask);
            }
        }
        let end = self.addresses.len();
        match self.runs.last_mut() {
            Some(run) if run.op == op && run.ty == ty => run.end = end,
            _ => self.runs.push(Run { op, ty, end }),
        }
        if end >= BATCH {
            self.apply_batch();
        }
    }

    /// Sleeping on the lock would take longer than a batch does, so the thread rather goes on logging for a while.
    #[inline(never)]
    fn apply_batch(&mut self) {
        let is_due =
            |lock: &Arc<BatchLock>| !lock.0.is_locked() || self.addresses.len() >= 4 * BATCH;
        if let Some(lock) = self.lock.as_ref().filter(|lock| is_due(lock)).cloned() {
            self.apply(&lock);
        }
    }

    #[inline(never)]
    fn apply(&mut self, lock: &BatchLock) {
        if self.runs.is_empty() {
            return;
        }
        let direct_threads = lock.0.lock();
        let mut start = 0;
        for &Run { op, ty, end } in &self.runs {
            // The commonest operations have loops of their own, in which they are constants.
            match (op, ty, *direct_threads) {
                (AtomicOp::Add, Type::U32 | Type::S32, 0) => {
                    self.apply_run(start..end, AtomicOp::Add, Type::U32, false)
                }
                (AtomicOp::Add, Type::F32, 0) => {
                    self.apply_run(start..end, AtomicOp::Add, Type::F32, false)
                }
                (AtomicOp::Add, Type::F64, 0) => {
                    self.apply_run(start..end, AtomicOp::Add, Type::F64, false)
                }
                (_, _, others) => self.apply_run(start..end, op, ty, others > 0),
            }
            start = end;
        }
        drop(direct_threads);
        self.applied += self.addresses.len();
        self.addresses.clear();
        self.operands.clear();
        self.runs.clear();
    }

    #[inline(always)]
    fn apply_run(&self, run: Range<usize>, op: AtomicOp, ty: Type, is_contended: bool) {
        let pointer = |address: u64| std::ptr::with_exposed_provenance_mut(address as usize);
        for position in run {
            if let Some(&later) = self.addresses.get(position + PREFETCH_DISTANCE) {
                prefetch_for_writing(pointer(later));
            }
            let operand = self.operands[position];
            let change = inlined(
                #[inline(always)]
                |old| apply(op, ty, Space::Global, old, operand, 0),
            );
            // SAFETY: whoever logged the operation vouches for its address.
            unsafe {
                update(
                    pointer(self.addresses[position]),
                    ty.bytes(),
                    is_contended,
                    change,
                )
            };
        }
    }
}

#[inline(always)]
fn append_lanes(log: &mut Vec<u64>, values: &[u64; WARP_SIZE], mask: LaneMask) {
    // A range has a known length, which spares a test of the capacity for each lane.
    let mut active = lanes(mask);
    let next = |_| values[active.next().unwrap_or(0) % WARP_SIZE];
    log.extend((0..mask.count_ones()).map(next));
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPPED: Range<u64> = 0..1 << 20;
    const TARGET: Range<u64> = 0x40000..0x40100;

    fn log_with_target() -> ReductionLog {
        let mut log = ReductionLog::default();
        log.open(&Arc::default(), 2);
        log.add_target(TARGET);
        log
    }

    #[test]
    fn other_accesses_stay_clear_of_a_target_or_end_the_logging() {
        let mut log = log_with_target();
        assert_eq!(log.keep_clear(MAPPED, 64), 0..TARGET.start);
        assert_eq!(log.keep_clear(MAPPED, TARGET.end), TARGET.end..MAPPED.end);
        assert!(log.is_open());
        assert_eq!(log.keep_clear(MAPPED, TARGET.start), MAPPED);
        assert!(!log.is_open());
    }

    #[test]
    fn many_accesses_just_before_a_target_end_the_logging() {
        for (distance, goes_on) in [(2 * MAX_SPAN, true), (512, false)] {
            let mut log = log_with_target();
            for _ in 0..2 * FREE_SLOW_ACCESSES {
                log.keep_clear(MAPPED, TARGET.start - distance);
            }
            assert_eq!(log.is_open(), goes_on);
        }
    }
}
