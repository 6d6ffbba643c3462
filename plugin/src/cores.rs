//! What the hooks for launches, blocks and warps are given, and what they answer.

use crate::{List, ListMut, Text};

/// When a hook is called, and for whom. What does not apply to a call is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The SM cycle, from the start of the run.
    pub cycle: u64,
    /// A launch that is under way. Its number is used again once it has ended.
    pub launch: usize,
    /// The SM.
    pub sm: usize,
    /// The block's number in its grid. In hooks for warps and memory it has only the low 32 bits of that.
    pub block: u64,
    /// The warp's number in its block.
    pub warp: u32,
    /// Stands for an instruction of the launch's kernel, as its address would. [`Launch::lines`] has its line.
    pub instruction: u32,
    /// Whether no warp is the cause, but a copy or a launch that is not timed, whose lines are put in the L2 cache.
    pub is_copy: bool,
}

/// Tells a warp from all others that are under way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WarpId {
    launch: usize,
    block: u64,
    warp: u32,
}

impl Origin {
    /// The `instruction` of a call that is not for one.
    pub const NO_INSTRUCTION: u32 = u32::MAX;

    /// Its warp, as a key for a map.
    pub fn warp_id(&self) -> WarpId {
        WarpId {
            launch: self.launch,
            block: self.block,
            warp: self.warp,
        }
    }
}

/// A launch that starts.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch<'a> {
    /// Its kernel's mangled name.
    pub kernel: Text<'a>,
    /// The blocks in its grid.
    pub blocks: u64,
    /// The warps in each of those.
    pub warps: u32,
    /// How many of its blocks an SM holds that has no others.
    pub blocks_per_sm: u32,
    /// The registers of each thread.
    pub registers: u32,
    /// The shared memory of each block.
    pub shared_bytes: u32,
    /// As in CUDA, a lower number is more urgent.
    pub priority: i32,
    /// By [`Origin::instruction`]: its line in the PTX.
    pub lines: List<'a, u32>,
}

/// Where a launch's next block can go.
#[repr(C)]
pub struct Room<'a> {
    /// By SM: how many more of the launch's blocks it can take. A hook may lower these.
    pub free: ListMut<'a, u32>,
    /// By SM: how many of them it has.
    pub resident: List<'a, u32>,
}

/// Which of a launch's blocks an SM gets.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BlockChoice {
    /// The first that has not been placed, which is [`Origin::block`].
    #[default]
    Next,
    /// The one with this number, which must not have been placed.
    Number(u64),
}

/// What a resident warp is doing.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WarpState {
    /// It can issue in this cycle.
    #[default]
    Ready,
    /// It waits for an operand whose time is known, for its pipe or for its instructions.
    Waiting,
    /// It waits for an answer from beyond the SM.
    Memory,
    /// It waits at a barrier, or sleeps.
    Barrier,
}

/// A warp that has not ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Warp<'a> {
    /// Its launch, block and number, and its next instruction if it is ready.
    pub origin: Origin,
    /// Its place in its sub-core, which is below 64.
    pub position: usize,
    /// Its place in the order of arrival there: the oldest warp has the least.
    pub arrival: u64,
    /// What it is doing.
    pub state: WarpState,
    /// If it is ready, the class of its next instruction, such as `fp32` or `load`.
    pub class: Text<'a>,
}

/// The warps of a sub-core, in a cycle in which at least one is ready.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Warps<'a> {
    /// The sub-core's number in its SM.
    pub sub_core: usize,
    /// By position.
    pub all: List<'a, Warp<'a>>,
}

/// Some of a sub-core's warps, with a bit for each position. The default has all of them. Collect one from warps.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarpSet(pub u64);

impl WarpSet {
    /// Every warp.
    pub const ALL: Self = Self(u64::MAX);
    /// No warp.
    pub const NONE: Self = Self(0);

    /// Whether it has a warp.
    pub fn has(self, warp: &Warp) -> bool {
        self.0 >> warp.position & 1 == 1
    }
}

impl Default for WarpSet {
    fn default() -> Self {
        Self::ALL
    }
}

impl<'a, 'b> FromIterator<&'a Warp<'b>> for WarpSet {
    fn from_iter<Chosen: IntoIterator<Item = &'a Warp<'b>>>(warps: Chosen) -> Self {
        let bits = warps.into_iter().map(|warp| 1 << warp.position);
        Self(bits.fold(0, |set, bit| set | bit))
    }
}

/// A machine instruction that a warp issues.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Issue<'a> {
    /// Its key in the configuration's `[operations]` or `[classes]`.
    pub class: Text<'a>,
    /// A bit for each active lane.
    pub lanes: u32,
    /// The cycles for which the warp has stalled since it last issued.
    pub stalled: u64,
    /// The reason for most of those, as the statistics' `stalls` name it.
    pub reason: Text<'a>,
}

/// What a PTX instruction writes to a register.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Register {
    /// The register's number in its function.
    pub number: u32,
    /// Its width, up to 64. Predicates are left out.
    pub bits: u32,
    /// A bit for each lane that writes it.
    pub lanes: u32,
    /// By lane. Other lanes have 0.
    pub values: [u64; 32],
}
