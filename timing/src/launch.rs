//! What the model is given for a launch, and what it gives back.

use std::ops::Range;
use std::sync::Arc;

use warpstep_machine_code::Priority;

use crate::counters::{Misses, Profile, Units};
use crate::energy::Consumption;
use crate::event::NamedCounter;
use crate::history::History;
use crate::{Contents, Counters, Cycle, Gpu, LINE_BYTES, LaunchId, Program};

/// A launch that fits on the GPU.
#[derive(Clone)]
pub struct Launch {
    /// Its machine code.
    pub program: Arc<Program>,
    /// Blocks in the grid.
    pub blocks: u64,
    /// Its clusters, if it has any. Their blocks have consecutive numbers.
    pub cluster: Option<ClusterShape>,
    /// Warps in a block.
    pub warps: u32,
    /// How many blocks one SM holds at once if it has no others: see [`Gpu::resident_blocks`].
    pub blocks_per_sm: u32,
    /// Registers for each thread.
    pub registers: u32,
    /// Shared memory for each block.
    pub shared_bytes: u32,
    /// The addresses of its parameters, which the constant caches start with.
    pub parameters: Range<u64>,
    /// See [`crate::config::BlockNeeds::carveout`].
    pub carveout: Option<u32>,
    /// What it asks of the L2 cache, beyond the hints of its instructions.
    pub persistence: Persistence,
    /// The cycles from its start until its first block is sent, apart from `launch.latency_per_block`.
    ///
    /// What this leaves of `launch.latency` is taken to have passed behind earlier work. It counts among the launch's
    /// cycles all the same, as it does in Nsight Compute's.
    pub latency: u32,
    /// As in CUDA, the blocks of a launch with a lower number go first.
    pub priority: i32,
    /// Its memory, for samples of its data and for mechanisms.
    pub contents: Option<Arc<dyn Contents>>,
}

/// How a program keeps lines in the L2 cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Persistence {
    /// How much of the cache lines with [`Priority::EvictLast`] can keep.
    pub set_aside_bytes: u64,
    /// How often the program has given all lines the normal priority.
    pub resets: u64,
    /// The addresses whose accesses have a priority without asking.
    pub window: Option<AccessWindow>,
}

/// CUDA's access policy window.
#[derive(Clone, Copy, Debug)]
pub struct AccessWindow {
    /// Its first address.
    pub start: u64,
    /// Its size.
    pub bytes: u64,
    /// The share of its lines that are hits, from 0 to 1.
    pub hit_ratio: f32,
    /// The priority of those.
    pub hit: Priority,
    /// That of its other lines.
    pub miss: Priority,
}

/// What decides where a launch's clusters can go: see [`Gpu::resident_clusters`].
#[derive(Clone, Copy, Debug)]
pub struct ClusterShape {
    /// How many blocks each has.
    pub blocks: u32,
    /// Whether each of those needs an SM of its own.
    pub spreads: bool,
}

/// What SMs need to know of a launch.
pub(crate) struct Grid {
    pub program: Arc<Program>,
    /// Warps in a block.
    pub warps: u32,
    /// What its shared memory leaves of an L1 cache.
    pub l1_bytes: u32,
    pub parameter_lines: Range<u64>,
    pub window: Option<AccessWindow>,
    pub contents: Option<Arc<dyn Contents>>,
}

impl Grid {
    pub fn new(gpu: &Gpu, launch: &Launch) -> Self {
        Self {
            program: launch.program.clone(),
            warps: launch.warps,
            parameter_lines: launch.parameters.start / LINE_BYTES
                ..launch.parameters.end.div_ceil(LINE_BYTES),
            window: launch.persistence.window,
            contents: launch.contents.clone(),
            l1_bytes: gpu.l1_bytes(launch.blocks_per_sm, launch.shared_bytes, launch.carveout),
        }
    }
}

/// Why a launch ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every block ran to its end.
    Complete,
    /// The workload had a fault.
    Fault,
    /// One of the configuration's `limits` was reached.
    Limit,
    /// Warps are left, and the workload keeps them all at barriers.
    Stuck,
    /// A policy or a mechanism made a choice that it may not. This says which, and what.
    BadPolicy(String),
    /// Another launch that was under way came to one of those ends.
    Dropped,
}

/// A launch that has ended.
#[derive(Debug, PartialEq)]
pub struct Ended {
    /// What [`crate::Model::start`] gave for it, and may give again.
    pub id: LaunchId,
    /// When it started.
    pub start: Cycle,
    /// The cycle after its last, put off by [`Counters::lost_cycles`].
    pub end: Cycle,
    /// Why it ended.
    pub ending: Ending,
    /// What it did.
    pub counters: Counters,
    /// What that took of energy.
    pub consumption: Consumption,
    /// Each unit's share of its counters, if `statistics.units` is set.
    pub units: Option<Units>,
    /// The counters of observers and mechanisms.
    pub observed: Vec<NamedCounter>,
    /// By micro-operation; empty if `statistics.lines` is 0.
    pub profile: Vec<Profile>,
    /// By [`warpstep_machine_code::MicroOp::instruction`]; empty unless `statistics.misses` is set.
    pub misses: Vec<Misses>,
    /// See [`crate::Model::keep_history`].
    pub history: Option<Box<History>>,
}
