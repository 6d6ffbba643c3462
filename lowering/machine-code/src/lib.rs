//! What a kernel looks like to the timing model: blocks of micro-operations, with classes and dependencies.
//!
//! This is the seam between what produces machine code and what times it, so that neither knows the other.
//!
//! Invariants: machine code computes nothing, and holds no latency or other fact about one GPU. A warp that
//! enters a block issues all of it, in order.

#![forbid(unsafe_code)]

mod data;
mod flops;
mod hints;
mod unmodelled;

use std::ops::Range;

use enum_map::Enum;
use serde::{Deserialize, Serialize};

pub use self::data::{Data, Factors};
pub use self::flops::Flops;
pub use self::hints::{Hints, Priority};
pub use self::unmodelled::{Unmodelled, UnmodelledSet};

/// What a micro-operation does. The configuration gives each class a pipe, a latency and an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Class {
    /// Integer sums, logic, shifts, moves, selections and 32-bit comparisons.
    Int,
    /// Integer products.
    IntMultiply,
    /// Products of 64 bits, and the upper halves of those.
    WideMultiply,
    /// Integer work that is the same for all lanes.
    Uniform,
    /// 16-bit floating point.
    Fp16,
    /// 32-bit floating point.
    Fp32,
    /// 64-bit floating point.
    Fp64,
    /// Transcendental functions, conversions and bit counts.
    Sfu,
    /// A step of a matrix product.
    Tensor,
    /// A warp's part of a `wgmma`, which it hands to its tensor core. It joins the open group of [`Queue::Products`].
    Wgmma,
    /// A read of a special register.
    Special,
    /// A load of a kernel's parameter, or of its launch's size, into a register.
    Parameter,
    /// A branch, call, return or exit.
    Branch,
    /// A branch within a block that is always taken, such as that over the slow path of a division.
    Skip,
    /// A note of where lanes that are about to part will meet.
    Converge,
    /// A wait there for all of them.
    Reconverge,
    /// An arrival at one of the block's barriers.
    Barrier,
    /// An arrival at the cluster's barrier, or the start of a wait there.
    ClusterBarrier,
    /// The start of a sleep.
    Sleep,
    /// A change in the number of the warp's registers.
    SetRegisters,
    /// A fence that reaches no further than the SM.
    BlockFence,
    /// A wait for all of the warp's accesses to complete.
    Fence,
    /// An exchange between lanes.
    Shuffle,
    /// A load or store of shared memory.
    Shared,
    /// An atomic on shared memory.
    SharedAtomic,
    /// A load through the constant cache.
    Constant,
    /// A load through the L1 cache.
    Load,
    /// A load that goes past the L1 cache.
    StrongLoad,
    /// A load through the texture unit and the L1 cache.
    Texture,
    /// A request that the L2 cache fetch some lines, for which nothing waits.
    Prefetch,
    /// A store to global or local memory.
    Store,
    /// An atomic in the L2 cache.
    Atomic,
    /// A copy from global to shared memory, past the L1 cache. It joins the warp's open group of copies.
    AsyncCopy,
    /// A command for the SM's TMA. A store joins the warp's open group of [`Queue::BulkCopies`].
    BulkCopy,
    /// An operation on an `mbarrier`.
    Mbarrier,
    /// Closes the open group of a [`Queue`].
    CommitCopies,
    /// A wait for all closed groups of a [`Queue`] but the latest [`MicroOp::groups`].
    AwaitCopies,
    /// An operation that the configuration defines: see [`MicroOp::own_class`].
    Own,
}

/// Asynchronous operations of one kind, which a warp waits for in groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Queue {
    /// `cp.async`
    #[default]
    Copies,
    /// `cp.async.bulk` and `cp.reduce.async.bulk`
    BulkCopies,
    /// `wgmma`
    Products,
}

/// The size of one warp's part of a `wgmma`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Product {
    /// One for each eight columns, whatever the type. An `mma` that is several steps in one instruction has this too.
    pub steps: u8,
    /// The lines of 128 bytes that the whole warpgroup reads from shared memory.
    pub operand_lines: u8,
    /// The registers that hold its sums.
    pub sum_registers: u8,
    /// Those that hold A, of which there are none if it is in shared memory.
    pub a_registers: u8,
}

impl Product {
    /// That of a `wgmma` with so many columns. Whatever the type, it reads 32 bytes of each of A's 64 rows, and of each
    /// column of B unless A is sparse, which makes that 64.
    pub fn new(columns: usize, is_sparse: bool, sum_registers: usize, a_registers: usize) -> Self {
        const ROWS: usize = 64;
        const ROWS_PER_LINE: usize = 4;
        let a_lines = if a_registers == 0 {
            ROWS / ROWS_PER_LINE
        } else {
            0
        };
        let b_lines = (columns << usize::from(is_sparse)) / ROWS_PER_LINE;
        Self {
            steps: (columns / 8) as u8,
            operand_lines: (a_lines + b_lines) as u8,
            sum_registers: sum_registers as u8,
            a_registers: a_registers as u8,
        }
    }
}

impl Class {
    /// Whether it comes with addresses.
    pub fn accesses_memory(self) -> bool {
        use Class::*;
        matches!(
            self,
            Shared
                | SharedAtomic
                | Constant
                | Load
                | StrongLoad
                | Texture
                | Prefetch
                | Store
                | Atomic
                | AsyncCopy
        )
    }

    /// Whether its latency delays the warp's next micro-operation, whatever that reads.
    pub fn holds_warp(self) -> bool {
        use Class::*;
        matches!(
            self,
            Branch
                | Skip
                | Reconverge
                | Barrier
                | ClusterBarrier
                | Sleep
                | SetRegisters
                | BlockFence
                | Fence
        )
    }
}

/// Micro-operations that a configuration can time apart from the rest of their class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subclass {
    /// The lesser or greater of two integers.
    IntMinMax,
    /// An integer product to which nothing is added.
    IntProduct,
    /// A sum or difference of 32-bit floats that has taken in no product.
    Fp32Sum,
    /// The lesser or greater of two 32-bit floats.
    Fp32MinMax,
    /// A product of 32-bit floats to which nothing is added.
    Fp32Product,
    /// A sum or difference of 64-bit floats that has taken in no product.
    Fp64Sum,
    /// The lesser or greater of two 64-bit floats.
    Fp64MinMax,
    /// A product of 64-bit floats to which nothing is added.
    Fp64Product,
    /// A move of a constant into a uniform register.
    UniformMove,
    /// A matrix product that does half of a step's work, or less.
    TensorHalf,
    /// A step of a matrix product of 64-bit floats: `m8n8k4`.
    TensorFp64,
    /// A texture lookup whose coordinates are floats.
    TextureSample,
    /// A fence that also orders accesses for the host and for other GPUs.
    SystemFence,
}

/// Registers that an access moves to or from the thread's stack, because there are too few to hold them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spill {
    /// The first word that they have there.
    pub first_word: u16,
    /// How many there are.
    pub words: u8,
}

/// An entry of a warp's scoreboard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Register(pub u8);

impl Register {
    /// Stands for no operand. It is always ready.
    pub const NONE: Self = Self(0);
}

/// The most registers that a micro-operation waits for.
pub const SOURCES: usize = 4;

/// How many dependency barriers a warp has.
pub const DEPENDENCY_BARRIERS: usize = 6;

/// How ptxas has scheduled an instruction. Hardware checks no registers: it trusts these fields.
///
/// Results of fixed latency are waited for by stall counts. Any other instruction holds a *dependency barrier*, which is
/// a counter of its warp's, until it is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control {
    /// The cycles until its warp can issue again.
    pub stall: u8,
    /// Whether its warp gives up the next cycle.
    pub yields: bool,
    /// The barrier that it holds until it has written its result.
    pub write_barrier: Option<u8>,
    /// The barrier that it holds until it has read its operands.
    pub read_barrier: Option<u8>,
    /// A bit for each barrier that must be free before it issues.
    pub wait_mask: u8,
}

/// One machine instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MicroOp {
    /// What it does.
    pub class: Class,
    /// The part of that class that it belongs to, if any.
    pub subclass: Option<Subclass>,
    /// For [`Class::Own`]: the position of its class among the configuration's own.
    pub own_class: Option<u8>,
    /// What it writes.
    pub target: Register,
    /// What it reads.
    pub sources: [Register; SOURCES],
    /// The predicate that decides whether it does anything, which it needs sooner than its operands.
    pub guard: Register,
    /// A bit for each source that is read from the banks of the register file.
    pub banked: u8,
    /// The same for those that the reuse cache has instead, unless another warp has issued since the one before.
    pub reused: u8,
    /// A bit for each of all those that is a pair of registers.
    pub paired: u8,
    /// See [`Class::AwaitCopies`].
    pub groups: u8,
    /// What those are groups of.
    pub queue: Queue,
    /// See [`Class::Wgmma`].
    pub product: Product,
    /// What a matrix product multiplies.
    pub factors: Factors,
    /// How many registers of each lane an access loads or stores.
    pub words: u8,
    /// Whether it is an atomic that adds floating-point numbers. In shared memory that is a loop round a compare-and-swap,
    /// as some other atomics are, and it tells of those too.
    pub adds_floats: bool,
    /// What its accesses ask of the caches.
    pub hints: Hints,
    /// Its access, if that is one of the compiler's own, of which step records say nothing.
    pub spill: Option<Spill>,
    /// The source instruction that it is part of. Step records name that with each access.
    pub instruction: u32,
    /// Whether it also does what [`Class::CommitCopies`] does.
    pub closes_group: bool,
    /// Whether it is an access that also tells an `mbarrier` of its bytes.
    pub signals: bool,
    /// Whether it drops the L1 cache's copies of global memory, so that later loads see what other SMs have written.
    pub invalidates_l1: bool,
    /// `None` in estimated code, which waits for its registers.
    pub control: Option<Control>,
}

impl MicroOp {
    /// One with no operands.
    pub fn new(class: Class, instruction: u32) -> Self {
        Self {
            class,
            subclass: None,
            own_class: None,
            target: Register::NONE,
            sources: [Register::NONE; SOURCES],
            guard: Register::NONE,
            banked: 0,
            reused: 0,
            paired: 0,
            groups: 0,
            queue: Queue::default(),
            product: Product::default(),
            factors: Factors::default(),
            words: 1,
            adds_floats: false,
            hints: Hints::default(),
            spill: None,
            instruction,
            closes_group: false,
            signals: false,
            invalidates_l1: false,
            control: None,
        }
    }
}

/// The machine code of a kernel and of the functions that it calls.
#[derive(Clone, Debug, Default)]
pub struct Code {
    /// The micro-operations, in the order in which they lie in memory.
    pub ops: Vec<MicroOp>,
    /// Each block's part of them.
    pub blocks: Vec<Range<u32>>,
}

impl Code {
    /// A block that a warp passes in no time, since an operation of [`Class::Own`] does its work.
    pub const SKIPPED: Range<u32> = u32::MAX..u32::MAX;

    /// Makes some micro-operations a block, and gives its number.
    pub fn add_block(&mut self, ops: Range<u32>) -> u32 {
        self.blocks.push(ops);
        self.blocks.len() as u32 - 1
    }
}
