//! A kernel's machine code, decoded for one GPU: each micro-operation with its pipe and its times.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warpstep_machine_code::{
    Class, Code, Hints, MicroOp, Product, Queue, Register, SOURCES, Spill, Subclass,
};

use crate::cache::{LINE_BYTES, SECTOR_BYTES, Sectors};
use crate::config::Pipe;
use crate::counters::Stall;
use crate::energy::Work;
use crate::sm::Reads;
use crate::{Gpu, stall_counts};

/// Where code lies, and the distance from one kernel's to the next.
const CODE_START: u64 = 1 << 49;
const CODE_SPACING: u64 = 1 << 28;
/// The size of a micro-operation in memory.
pub const OP_BYTES: u64 = 16;
/// A reader that is further than this from a result does not notice which way it comes.
const NEAR_READER: usize = 8;

pub(crate) const WHOLE_SHARE: u32 = 1 << 15;

/// A micro-operation with its timing on this GPU.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub class: Class,
    pub pipe: Pipe,
    pub target: Register,
    pub sources: [Register; SOURCES],
    pub guard: Register,
    /// Whether it waits for those registers at all, which real machine code mostly does not.
    pub uses_scoreboard: bool,
    /// How much sooner than an operand it needs its guard.
    pub guard_latency: u32,
    /// What it reads from the register file if another warp has just issued, and if its own has.
    pub reads: [Reads; 2],
    /// The cycles after its own in which its sub-core issues nothing.
    pub dispatch_stall: u32,
    pub latency: u32,
    pub interval: u32,
    /// The cycles until its warp can issue again.
    pub hold: u32,
    /// What its warp stalls for during those cycles, a reader of its result, and a warp whose turn its pipe delays.
    pub hold_stall: Stall,
    pub result_stall: Stall,
    pub pipe_stall: Stall,
    /// The share of a busy pipe's cycles in which it takes such a micro-operation, in parts of [`WHOLE_SHARE`].
    pub issuing_share: u16,
    /// Whether it does more than to set its target after its latency.
    pub has_effect: bool,
    /// Whether it waits for the warp's earlier accesses or asynchronous operations.
    pub awaits_accesses: bool,
    /// These are as in [`MicroOp`].
    pub groups: u8,
    pub queue: Queue,
    pub product: Product,
    pub adds_floats: bool,
    /// Whether it stands for a whole loop round a compare-and-swap, where step records have none of its retries.
    pub hides_retries: bool,
    pub hints: Hints,
    pub spill: Option<Spill>,
    pub instruction: u32,
    pub closes_group: bool,
    /// Whether it gives commands, beside its accesses.
    pub signals: bool,
    /// See [`MicroOp::invalidates_l1`].
    pub invalidates_l1: bool,
    /// Whether it writes a register.
    pub has_result: bool,
    /// These are as in [`warpstep_machine_code::Control`].
    pub wait_mask: u8,
    pub write_barrier: Option<u8>,
    pub read_barrier: Option<u8>,
}

impl Op {
    /// Why a warp stalls that waits for it to read its operands.
    #[inline]
    pub fn read_stall(&self) -> Stall {
        match self.pipe {
            Pipe::Global => Stall::LongScoreboard,
            _ => Stall::ShortScoreboard,
        }
    }

    /// `later` are the micro-operations that follow it in memory.
    fn new(gpu: &Gpu, op: &MicroOp, later: &[MicroOp]) -> Self {
        use Class::*;
        let timing = gpu.timing(op);
        let steps = match op.class {
            Tensor => op.product.steps.max(1).into(),
            _ => 1,
        };
        let interval = timing.interval * steps;
        let latency = timing.latency + forwarding_latency(gpu, op, later);
        let has_no_result = matches!(op.class, Converge | CommitCopies | AwaitCopies | Prefetch);
        let held = if op.class.holds_warp() || has_no_result {
            latency
        } else if op.class == Wgmma && op.control.is_none() {
            // A warp hands over a step of a `wgmma` in each cycle, which real code has as stall counts.
            op.product.steps.into()
        } else {
            0
        };
        let control = op.control.unwrap_or_default();
        Self {
            class: op.class,
            pipe: timing.pipe,
            target: op.target,
            sources: op.sources,
            guard: op.guard,
            uses_scoreboard: true,
            guard_latency: if op.guard == Register::NONE {
                0
            } else {
                gpu.core.guard_latency
            },
            reads: [op.banked | op.reused, op.banked]
                .map(|sources| Reads::of(&gpu.core, op, sources)),
            dispatch_stall: if op.class == WideMultiply {
                gpu.core.wide_multiply_stall
            } else {
                0
            },
            latency,
            interval,
            hold: held.max(gpu.core.warp_interval),
            hold_stall: match op.class {
                Branch | Skip | Reconverge => Stall::BranchResolving,
                Barrier | ClusterBarrier => Stall::Barrier,
                Fence | BlockFence => Stall::Membar,
                Sleep | SetRegisters => Stall::Sleeping,
                Wgmma => Stall::Gmma,
                _ => Stall::Wait,
            },
            result_stall: match op.class {
                Load | StrongLoad | Texture | Atomic | AsyncCopy => Stall::LongScoreboard,
                Shared | SharedAtomic | Mbarrier | Shuffle | Constant | Parameter | Special
                | Sfu => Stall::ShortScoreboard,
                _ => Stall::Wait,
            },
            pipe_stall: match timing.pipe {
                Pipe::Shared => Stall::MioThrottle,
                Pipe::Global => Stall::LgThrottle,
                _ => Stall::MathPipeThrottle,
            },
            issuing_share: match timing.pipe {
                Pipe::Shared | Pipe::Global => 0,
                _ => (WHOLE_SHARE / interval) as u16,
            },
            has_effect: op.class.accesses_memory()
                || op.invalidates_l1
                || matches!(
                    op.class,
                    Shuffle | Barrier | Fence | CommitCopies | Wgmma | BulkCopy | Mbarrier
                ),
            awaits_accesses: matches!(op.class, Fence | AwaitCopies | BulkCopy),
            groups: op.groups,
            queue: op.queue,
            product: op.product,
            adds_floats: op.adds_floats,
            hides_retries: op.adds_floats && (op.control.is_none() || op.class != SharedAtomic),
            hints: op.hints,
            spill: op.spill,
            instruction: op.instruction,
            closes_group: op.closes_group,
            signals: op.signals || op.class == Mbarrier,
            invalidates_l1: op.invalidates_l1,
            has_result: op.target != Register::NONE,
            wait_mask: control.wait_mask,
            write_barrier: control.write_barrier,
            read_barrier: control.read_barrier,
        }
    }
}

/// A result takes longer to reach another pipe than its own. The FP32 pipe and the multiplier count as one.
fn forwarding_latency(gpu: &Gpu, op: &MicroOp, later: &[MicroOp]) -> u32 {
    if op.class == Class::Skip {
        return gpu.core.jump_latency;
    }
    // ptxas has allowed for that in its stall counts.
    if op.control.is_some() {
        return 0;
    }
    let reads_result =
        |other: &&MicroOp| op.target != Register::NONE && other.sources.contains(&op.target);
    let Some(reader) = later.iter().take(NEAR_READER).find(reads_result) else {
        return 0;
    };
    match (gpu.timing(op).pipe, gpu.timing(reader).pipe) {
        (Pipe::Shared | Pipe::Global, _) => 0,
        (Pipe::Fp32 | Pipe::Multiply, Pipe::Fp32 | Pipe::Multiply) => 0,
        (own, other) if own == other => 0,
        _ => gpu.core.bypass_latency,
    }
}

/// A kernel's machine code on one GPU. All of its launches can share it.
pub struct Program {
    /// Its kernel's mangled name, and the PTX line of each [`MicroOp::instruction`]. Only mechanisms read these.
    pub(crate) kernel: String,
    pub(crate) lines: Vec<u32>,
    /// By position: the names of the classes that the configuration defines.
    own_classes: FxHashMap<u32, String>,
    pub(crate) ops: Vec<Op>,
    /// What each of them does, as far as that takes energy.
    pub(crate) work: Vec<Work>,
    /// Each basic block's part of them.
    pub(crate) blocks: Vec<Range<u32>>,
    /// How many entries a scoreboard needs.
    pub(crate) registers: usize,
    /// Whether all of it is fetched ahead and fits, so that an instruction cache need not be asked.
    pub(crate) always_hits: bool,
    pub(crate) has_constant_loads: bool,
    /// Whether it has matrix products that lower the SM clock.
    pub(crate) lowers_clock: bool,
    /// How many aligned micro-operations a warp fetches at once. It is a power of two.
    fetch_ops: u32,
    first_line: u64,
    description_lines: u64,
    prefetched_ops: u64,
}

impl Program {
    /// `number` decides where the code lies in memory.
    pub fn new(gpu: &Gpu, code: &Code, number: u32) -> Self {
        let decode = |(at, op)| Op::new(gpu, op, &code.ops[at + 1..]);
        let mut ops: Vec<Op> = code.ops.iter().enumerate().map(decode).collect();
        stall_counts::apply(gpu, &code.ops, &mut ops);
        let operands = |op: &Op| op.sources.into_iter().chain([op.target, op.guard]);
        let highest_register = ops
            .iter()
            .flat_map(operands)
            .map(|register| register.0)
            .max();
        let length = code.ops.len() as u64;
        let prefetched_ops = match gpu.launch.prefetchers {
            0 => 0,
            _ => length.min(u64::from(gpu.launch.prefetch_bytes) / OP_BYTES),
        };
        let room = match gpu.first_levels.instruction_bytes {
            0 => gpu.instruction_cache.bytes,
            bytes => gpu.instruction_cache.bytes.min(bytes),
        };
        let fits = length * OP_BYTES <= room.into();
        let lowers_clock = |op: &MicroOp| {
            matches!(op.class, Class::Tensor | Class::Wgmma)
                && op.subclass != Some(Subclass::TensorFp64)
        };
        let own_class = |(position, op)| Some((position, gpu.own_class(op)?.0.clone()));
        Self {
            kernel: String::new(),
            lines: Vec::new(),
            own_classes: (0..).zip(&code.ops).filter_map(own_class).collect(),
            lowers_clock: gpu.core.tensor_clock_percent < 100 && code.ops.iter().any(lowers_clock),
            has_constant_loads: code.ops.iter().any(|op| op.class == Class::Constant),
            ops,
            work: code.ops.iter().map(Work::of).collect(),
            blocks: code.blocks.clone(),
            registers: 1 + usize::from(highest_register.unwrap_or(0)),
            always_hits: gpu.instruction_cache.perfect || prefetched_ops == length && fits,
            fetch_ops: gpu.instruction_cache.fetch_sectors * (SECTOR_BYTES / OP_BYTES) as u32,
            first_line: (CODE_START + u64::from(number) * CODE_SPACING) / LINE_BYTES,
            description_lines: u64::from(gpu.launch.description_bytes).div_ceil(LINE_BYTES),
            prefetched_ops,
        }
    }

    /// Gives it what mechanisms are told of its source: see [`warpstep_plugin::Launch`].
    pub fn with_source(self, kernel: String, lines: Vec<u32>) -> Self {
        Self {
            kernel,
            lines,
            ..self
        }
    }

    /// The name of the class of the micro-operation at a position.
    pub fn class_name(&self, op: u32) -> &str {
        match self.own_classes.get(&op) {
            Some(name) => name,
            None => self.ops[op as usize].class.into(),
        }
    }

    /// The lines of a launch's description, which lies before the code, and of all of the code.
    pub(crate) fn all_lines(&self) -> Range<u64> {
        self.first_line - self.description_lines..self.end_line(self.ops.len() as u64)
    }

    /// Those of them that are fetched during a launch's latency.
    pub(crate) fn prefetched_lines(&self) -> Range<u64> {
        self.first_line - self.description_lines..self.end_line(self.prefetched_ops)
    }

    /// The lines of code that an SM's instruction cache starts with.
    pub(crate) fn prefetched_code(&self) -> Range<u64> {
        self.first_line..self.end_line(self.prefetched_ops)
    }

    fn end_line(&self, ops: u64) -> u64 {
        self.first_line + (ops * OP_BYTES).div_ceil(LINE_BYTES)
    }

    /// The first of the micro-operations that are fetched together with this one.
    #[inline]
    pub(crate) fn fetch_group(&self, op: u32) -> u32 {
        op & !(self.fetch_ops - 1)
    }

    /// How many groups some micro-operations lie in.
    #[inline]
    pub(crate) fn fetches_for(&self, ops: &Range<u32>) -> u32 {
        let shift = self.fetch_ops.trailing_zeros();
        ((ops.end - 1) >> shift) - (ops.start >> shift) + 1
    }

    /// The cache line and the sector that hold a micro-operation.
    pub(crate) fn address_of(&self, op: u32) -> (u64, Sectors) {
        let offset = u64::from(op) * OP_BYTES;
        let sector = Sectors::from_bits(1 << (offset % LINE_BYTES / SECTOR_BYTES));
        (self.first_line + offset / LINE_BYTES, sector)
    }
}
