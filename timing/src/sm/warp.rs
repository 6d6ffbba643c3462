//! A resident warp: its place in its step records, and its scoreboard.

use warpstep_machine_code::{Class, Register};

use crate::launch::{Op, Run};
use crate::{Cycle, Trace};

#[derive(Default)]
pub(super) struct Warp {
    /// Its sub-core and its position there.
    pub sub_core: usize,
    pub position: usize,
    /// Its block's seat on the SM, and its number in that block.
    pub seat: usize,
    pub number: usize,

    pub trace: Trace,
    /// How many of the trace's steps it has entered.
    entered: usize,
    /// Its next micro-operation, and the end of that one's block.
    pub op: u32,
    end: u32,
    /// The line of code that it has in its instruction buffer.
    pub fetched: Option<u64>,
    /// The first cycle in which it could issue, operands aside.
    pub earliest: Cycle,
    /// When it started, and the cycle after its latest issue.
    pub started: Cycle,
    pub stalled_since: Cycle,
    /// When each register has its value; never while a load's time is not known.
    scoreboard: Vec<Cycle>,
    /// Loads whose time is not known. Stores that are not answered, which may be those of an earlier warp here.
    pub loads: u32,
    pub stores: u32,
}

impl Warp {
    pub fn start(&mut self, now: Cycle, registers: usize) {
        self.trace.clear();
        (self.entered, self.op, self.end, self.fetched) = (0, 0, 0, None);
        (self.earliest, self.started, self.stalled_since) = (now, now, now);
        self.scoreboard.clear();
        self.scoreboard.resize(registers, Cycle(0));
    }

    /// Moves on to a block that has something to issue. Tells whether the trace has one.
    #[inline]
    pub fn has_op(&mut self, run: &Run) -> bool {
        while self.op == self.end {
            let Some(block) = self.trace.block(self.entered) else { return false };
            let ops = &run.blocks[block as usize];
            if ops.start != self.end {
                self.earliest = self.earliest + run.gpu.core.jump_latency;
            }
            (self.op, self.end, self.entered) = (ops.start, ops.end, self.entered + 1);
        }
        true
    }

    /// The step that it is in.
    pub fn step(&self) -> usize {
        self.entered - 1
    }

    /// Has the workload write its next trace.
    pub fn refill(&mut self, first_seat: usize, run: &mut Run) {
        self.trace.clear();
        self.entered = 0;
        run.workload.step(first_seat + self.seat, self.number, self.earliest, &mut self.trace);
    }

    /// When it can issue a micro-operation; `None` if that depends on an answer from memory.
    #[inline]
    pub fn ready_at(&self, op: &Op) -> Option<Cycle> {
        let time = |register: Register| self.scoreboard[usize::from(register.0)];
        let at = op.sources.into_iter().map(time).fold(self.earliest, Cycle::max);
        let is_fenced = op.class == Class::Fence && self.loads + self.stores > 0;
        (at.max(time(op.target)) < Cycle::NEVER && !is_fenced).then_some(at)
    }

    #[inline]
    pub fn write(&mut self, register: Register, at: Cycle) {
        self.scoreboard[usize::from(register.0)] = at;
        self.scoreboard[usize::from(Register::NONE.0)] = Cycle(0);
    }
}
