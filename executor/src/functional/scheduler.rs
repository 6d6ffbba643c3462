//! The order in which one host thread runs its blocks and their warps.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::job::{Job, Role, Worker};
use crate::block::Block;
use crate::launch::Launch;
use crate::machine::Machine;
use crate::mask::first;
use crate::native::Native;
use crate::random_order::RandomOrder;
use crate::warp::WarpStatus;

/// After this many rounds of polling with no block finished, a thread takes on more blocks.
const STALLED_ROUNDS: u32 = 64;

/// Gives one host thread's blocks their turns. It runs one block or cluster at a time, unless they seem to be
/// waiting for others: then it takes on more, up to as many as the GPU would hold.
pub(super) struct Scheduler<'a> {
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
    pub fn new(job: &'a Job, role: Role, worker: &'a mut Worker, kernel: &'a Native) -> Self {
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
    pub fn run(mut self, mut before_round: impl FnMut()) -> u64 {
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
                if may_leave
                    && self
                        .job
                        .claiming_helpers
                        .try_leave(self.job.wanted_helpers())
                {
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
                // It may be waiting for a block of another host thread, which in turn waits for what is in the log.
                self.machine.reductions.flush();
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
