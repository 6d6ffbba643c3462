//! What the model is given for a launch, and what its SMs share while it runs.

use std::ops::Range;

use warpstep_machine_code::{Class, Code, MicroOp, Register, SOURCES};

use crate::cache::LINE_BYTES;
use crate::config::Pipe;
use crate::counters::Profile;
use crate::{Counters, Cycle, Gpu, Trace};

/// Where code lies, the distance from one kernel's to the next, and the size of a micro-operation.
const CODE_START: u64 = 1 << 49;
const CODE_SPACING: u64 = 1 << 28;
const OP_BYTES: u64 = 16;

/// A launch that fits on the GPU.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// Its machine code.
    pub code: &'a Code,
    /// A number for that code, which decides where it lies in memory.
    pub code_number: u32,
    /// Blocks in the grid.
    pub blocks: u64,
    /// Warps in a block.
    pub warps: u32,
    /// How many blocks one SM holds at once: see [`Gpu::resident_blocks`].
    pub blocks_per_sm: u32,
    /// Shared memory for each block.
    pub shared_bytes: u32,
}

/// What the warps of a launch do.
///
/// A running block is known by its seat, a number below `sms * blocks_per_sm` that is used again after it.
pub trait Workload {
    /// Starts the block with this number. Blocks start in order.
    fn start(&mut self, seat: usize, block: u64, sm: u32);

    /// Runs a warp on, into an empty trace. It has issued all of the one before, and can issue next at `now`.
    fn step(&mut self, seat: usize, warp: usize, now: Cycle, trace: &mut Trace);

    /// A warp has now reached the barrier or exit that ended its trace. Gives the mask of the block's warps that
    /// wait at no barrier, or `None` to end the launch with a fault.
    fn reach(&mut self, seat: usize, warp: usize) -> Option<u32>;

    /// The thread instructions executed so far, which count against `limits.instructions`.
    fn instructions(&self) -> u64;
}

/// A micro-operation with its timing on this GPU.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub class: Class,
    pub pipe: Pipe,
    pub target: Register,
    pub sources: [Register; SOURCES],
    /// The cycles that it takes to collect its operands beyond the first. The next two include them.
    pub conflicts: u8,
    pub latency: u32,
    pub interval: u32,
    pub groups: u8,
    pub instruction: u32,
}

impl Op {
    fn new(gpu: &Gpu, op: &MicroOp) -> Self {
        let banks = (0..SOURCES)
            .filter(|source| op.banked >> source & 1 == 1)
            .map(|source| u32::from(op.sources[source].0) % gpu.core.register_banks);
        let reads = banks.clone().map(|bank| banks.clone().filter(|&other| other == bank).count());
        let conflicts = (reads.max().unwrap_or(1) as u32).div_ceil(gpu.core.bank_ports) - 1;
        let timing = gpu.operations[op.class];
        Self {
            class: op.class,
            pipe: timing.pipe,
            target: op.target,
            sources: op.sources,
            conflicts: conflicts as u8,
            latency: timing.latency + conflicts,
            interval: timing.interval.max(1 + conflicts),
            groups: op.groups,
            instruction: op.instruction,
        }
    }
}

/// A launch while it runs.
pub(crate) struct Run<'a> {
    pub gpu: &'a Gpu,
    pub launch: Launch<'a>,
    pub ops: Vec<Op>,
    pub blocks: &'a [Range<u32>],
    /// How many entries a scoreboard needs.
    pub registers: usize,
    pub workload: &'a mut dyn Workload,
    pub counters: Counters,
    pub faulted: bool,
}

impl<'a> Run<'a> {
    pub fn new(gpu: &'a Gpu, launch: Launch<'a>, workload: &'a mut dyn Workload) -> Self {
        let Code { ops, blocks } = launch.code;
        let named = ops.iter().flat_map(|op| op.sources.into_iter().chain([op.target]));
        let profile = vec![Profile::default(); if gpu.statistics.lines { ops.len() } else { 0 }];
        Self {
            gpu,
            launch,
            ops: ops.iter().map(|op| Op::new(gpu, op)).collect(),
            blocks,
            registers: 1 + named.map(|register| usize::from(register.0)).max().unwrap_or(0),
            workload,
            counters: Counters { profile, ..Counters::default() },
            faulted: false,
        }
    }

    /// The cache line that holds a micro-operation.
    pub fn code_line(&self, op: u32) -> u64 {
        let start = CODE_START + u64::from(self.launch.code_number) * CODE_SPACING;
        (start + u64::from(op) * OP_BYTES) / LINE_BYTES
    }
}
