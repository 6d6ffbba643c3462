//! A resident warp: its place in its step records, and what it waits for.

use warpstep_machine_code::{Class, Code, Queue, Register};

use super::dependency_barriers::DependencyBarriers;
use super::groups::{CopyGroups, GroupId, ProductGroups};
use super::scoreboard::{Readiness, Scoreboard};
use crate::config::Core;
use crate::counters::Stall;
use crate::event::Origin;
use crate::program::{Op, Program};
use crate::{CtaSlot, Cycle, LaunchId, Trace};

/// Where the result of a load goes.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Register(Register),
    /// A register that a dependency barrier guards.
    Barrier(u8),
    /// Shared memory, as part of a group of copies.
    Group(GroupId),
}

/// What each issue needs comes first, in one of the host's cache lines.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Warp {
    /// Its next micro-operation, and the end of the basic block that has it.
    pub op: u32,
    block_end: u32,
    /// The first cycle in which it could issue, operands aside.
    pub earliest: Cycle,
    /// When its next micro-operation has its operands.
    pub operands: Readiness,
    /// The cycle after its latest issue.
    pub stalled_since: Cycle,
    pub scoreboard: Scoreboard,
    /// The first of the micro-operations that are in its instruction buffer, or [`Warp::NOTHING_FETCHED`].
    pub fetched: u32,
    /// Why it stalls until `earliest`.
    pub hold_stall: Stall,
    /// Its sub-core, and its position there.
    pub sub_core: u8,
    pub position: u8,
    /// That of its origin.
    pub launch: LaunchId,

    pub barriers: DependencyBarriers,
    /// Its launch, its block and its number there.
    pub origin: Origin,
    pub cta: CtaSlot,
    /// How many of the trace's steps it has entered, and the basic block and the lanes of the latest.
    entered: usize,
    block: u32,
    pub lanes: u32,
    /// The fetches that its trace has taken, of code that is known to be in the instruction cache.
    pub fetches: u32,
    pub trace: Trace,
    /// Whether the data of that trace is sampled.
    pub is_sampled: bool,

    pub started: Cycle,
    /// Its loads whose time is not known.
    pub loads: u32,
    /// The stores that have no reply yet, which may be those of an earlier warp in this slot.
    pub stores: u32,
    /// When the stores that have had their replies are complete.
    pub stores_complete: Cycle,
    /// When it came to the fence at which it has had to wait for its accesses.
    pub fence_reached: Option<Cycle>,
    /// Its asynchronous operations, by [`Queue`]. Some may be those of an earlier warp in this slot.
    pub copies: CopyGroups,
    pub bulk_copies: CopyGroups,
    pub products: ProductGroups,
    /// How many of its copies the TMA has not sent on yet, and whether it takes no more.
    pub queued_bulk_copies: u32,
    pub has_filled_tma: bool,
}

impl Warp {
    pub const NOTHING_FETCHED: u32 = u32::MAX;

    /// Makes it a new warp, which can issue from `earliest` on.
    pub fn start(&mut self, now: Cycle, earliest: Cycle, registers: usize) {
        self.clear_trace();
        self.op = 0;
        self.block_end = 0;
        self.lanes = 0;
        self.fetched = Self::NOTHING_FETCHED;
        self.started = now;
        self.stalled_since = now;
        self.earliest = earliest;
        self.hold_stall = Stall::NoInstruction;
        self.scoreboard.reset(registers);
        self.barriers = DependencyBarriers::default();
    }

    /// Tells the host that it will likely issue soon.
    #[inline]
    pub fn expect_issue(&self) {
        self.scoreboard.expect_use();
        self.trace.expect_step(self.entered);
    }

    /// Keeps it from issuing before a cycle.
    pub fn hold(&mut self, until: Cycle, reason: Stall) {
        if until > self.earliest {
            self.earliest = until;
            self.hold_stall = reason;
        }
    }

    /// Moves on to a basic block that has something to issue. Tells whether the trace has one.
    #[inline(always)]
    pub fn has_op(&mut self, program: &Program, core: &Core) -> bool {
        self.op != self.block_end || self.enter_block(program, core)
    }

    #[inline(never)]
    fn enter_block(&mut self, program: &Program, core: &Core) -> bool {
        while self.op == self.block_end {
            let Some((block, lanes)) = self.trace.block(self.entered) else {
                return false;
            };
            let ops = &program.blocks[block as usize];
            if ops.start == Code::SKIPPED.start {
                self.entered += 1;
                continue;
            }
            let jumps = ops.start != self.block_end;
            let diverges = lanes & self.lanes == lanes && lanes != self.lanes;
            let delay = u32::from(jumps) * core.jump_latency
                + u32::from(diverges) * core.divergence_latency;
            self.earliest = self.earliest + delay;
            if program.always_hits && !ops.is_empty() {
                let last = program.fetch_group(ops.end - 1);
                let is_buffered = self.fetched == program.fetch_group(ops.start);
                self.fetches += program.fetches_for(ops) - u32::from(is_buffered);
                self.fetched = last;
            }
            self.lanes = lanes;
            self.block = block;
            self.op = ops.start;
            self.block_end = ops.end;
            self.entered += 1;
        }
        true
    }

    /// The step of its trace that it is in.
    pub fn step(&self) -> usize {
        self.entered - 1
    }

    /// Has `write` fill its trace anew.
    pub fn refill(&mut self, is_sampled: bool, write: impl FnOnce(&mut Trace)) {
        self.clear_trace();
        self.is_sampled = is_sampled;
        self.trace.wants_samples = is_sampled;
        write(&mut self.trace);
    }

    fn clear_trace(&mut self) {
        self.trace.clear();
        self.entered = 0;
    }

    /// When a micro-operation has all that it waits for; `None` if that depends on a reply from memory.
    #[inline(always)]
    pub fn readiness(&self, op: &Op) -> Option<Readiness> {
        let mut operands = Readiness::default();
        if op.uses_scoreboard {
            operands = self.scoreboard.operands(op)?;
        }
        if op.wait_mask != 0 {
            operands = operands.max(self.barriers.all_free(op.wait_mask)?);
        }
        if op.awaits_accesses {
            return self.after_accesses(op, operands);
        }
        Some(operands)
    }

    /// The same, for a fence, a wait for groups or a bulk copy that has its operands.
    #[cold]
    fn after_accesses(&self, op: &Op, operands: Readiness) -> Option<Readiness> {
        let awaited = match (op.class, op.queue) {
            (Class::Fence, _) if self.loads + self.stores > 0 => return None,
            (Class::Fence, _) => Readiness::new(self.stores_complete, Stall::Membar),
            (Class::BulkCopy, _) if self.has_filled_tma => return None,
            (Class::BulkCopy, _) => operands,
            (_, Queue::Copies) => Readiness::new(
                self.copies.end_of_all_but(op.groups)?,
                Stall::LongScoreboard,
            ),
            (_, Queue::BulkCopies) => Readiness::new(
                self.bulk_copies.end_of_all_but(op.groups)?,
                Stall::LongScoreboard,
            ),
            (_, Queue::Products) => {
                Readiness::new(self.products.end_of_all_but(op.groups), Stall::Gmma)
            }
        };
        Some(operands.max(awaited))
    }

    /// Where a load's result goes.
    pub fn target(&self, op: &Op) -> Target {
        match (op.class, op.write_barrier) {
            (Class::AsyncCopy, _) => Target::Group(self.copies.open()),
            (_, Some(barrier)) => Target::Barrier(barrier),
            (_, None) => Target::Register(op.target),
        }
    }

    /// Notes when a micro-operation's result is there.
    #[inline(always)]
    pub fn expect_result(&mut self, op: &Op, at: Cycle) {
        let result = Readiness::new(at, op.result_stall);
        match op.write_barrier {
            Some(barrier) => self.barriers.hold(barrier, result),
            None if op.uses_scoreboard => self.scoreboard.write(op.target, result),
            None => {}
        }
    }

    /// Notes when a micro-operation has read its operands.
    #[inline(always)]
    pub fn expect_reads(&mut self, op: &Op, at: Cycle) {
        if let Some(barrier) = op.read_barrier {
            self.barriers
                .hold(barrier, Readiness::new(at, op.read_stall()));
        }
    }

    /// Notes a load whose time is not known.
    pub fn expect_load(&mut self, target: Target) {
        self.loads += 1;
        match target {
            Target::Register(register) => self.scoreboard.write(register, Readiness::UNKNOWN),
            Target::Barrier(barrier) => self.barriers.expect_load(barrier),
            Target::Group(_) => self.copies.add(),
        }
    }

    /// Notes when such a load has its result.
    pub fn complete_load(&mut self, target: Target, result: Readiness) {
        self.loads -= 1;
        match target {
            Target::Register(register) => self.scoreboard.write(register, result),
            Target::Barrier(barrier) => self.barriers.complete_load(barrier, result),
            Target::Group(group) => self.copies.complete(group, result.cycle()),
        }
    }
}
