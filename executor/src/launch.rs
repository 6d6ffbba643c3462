//! What a launch is given, and what it gives back.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use warpstep_checker::Finding;
use warpstep_jit::{Compiler, Origin};
use warpstep_lowering::abi::WARP_SIZE;
use warpstep_timing::event::Observer;
use warpstep_timing::{Persistence, Place, UnmodelledSet};

use crate::fault::{Fault, FaultKind};
use crate::footprint::Footprint;
use crate::kernel::Kernel;
use crate::machine_code::CodeTable;
use crate::memory::MemoryMap;
use crate::profile::Profiler;
use crate::report::Report;
use crate::watch::Watch;

/// One launch, already validated against the GPU's limits.
pub struct Launch {
    /// What to run.
    pub kernel: Arc<Kernel>,
    /// `%gridid`: a number that no other launch has.
    pub grid_id: u64,
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// Threads along each axis of a block.
    pub block: [u32; 3],
    /// Blocks along each axis of a cluster, if it has clusters. The grid is a whole number of them.
    pub cluster: Option<[u32; 3]>,
    /// Shared memory beyond the kernel's own variables.
    pub dynamic_shared_bytes: u32,
    /// The address of zeroed memory for the barrier of a cooperative grid; 0 for any other.
    pub workspace: u64,
    /// Registers per thread, for occupancy.
    pub registers: u32,
    /// How many SMs the GPU has.
    pub sms: u32,
    /// How many blocks of this launch each SM can hold.
    pub blocks_per_sm: u32,
    /// The parameters, laid out as [`Kernel::parameters`] says.
    pub parameters: Vec<u8>,
    /// Reuse the same `Arc` while nothing is mapped or unmapped: host threads keep their caches for it.
    pub memory: Arc<MemoryMap>,
    /// How that memory is divided.
    pub allocations: Arc<dyn Allocations>,
    /// The functions that the driver provides.
    pub system: Arc<dyn System>,
    /// What makes native code for the functions that have none yet.
    pub compiler: Arc<Compiler>,
    /// Checks and limits. A timed launch has only the limits.
    pub watch: Arc<Watch>,
    /// Whether a functional launch is to give its [`Footprint`].
    pub notes_footprint: bool,
    /// Whether the launch is to give its [`crate::Profile`], timed or not.
    pub notes_profile: bool,
    /// What only the timing model needs to know.
    pub timing: Option<TimingInputs>,
}

/// What the device knows of a timed launch beyond its shape.
pub struct TimingInputs {
    /// The percentage of an SM's shared memory that it would like, if it has a preference.
    pub carveout: Option<u32>,
    /// Whether each block of a cluster needs an SM of its own.
    pub spreads_clusters: bool,
    /// How many registers' values each thread keeps on its stack, as far as is known without its machine code.
    pub spilled_registers: u32,
    /// What it asks of the L2 cache. A window's addresses are those that kernels use.
    pub persistence: Persistence,
    /// What it is known to use that the model does not time.
    pub unmodelled: UnmodelledSet,
    /// Whether the table of managed memory learns which pages the host touches.
    pub sees_host_touches: bool,
    /// Tells whose memory it accesses.
    pub locate: Locate,
    /// What watches this launch alone, if anything does.
    pub observer: Option<MakeObserver>,
}

/// Makes an observer for a launch that has this code.
pub type MakeObserver = Box<dyn Fn(CodeTable) -> Box<dyn Observer> + Send + Sync>;

/// Gives the allocation that holds an address, and what kind of memory that is to the launch's GPU.
pub type Locate = Arc<dyn Fn(u64) -> Option<(Range<u64>, Place)> + Send + Sync>;

/// The allocations of a launch's GPU.
pub trait Allocations: Send + Sync {
    /// The one that holds an address, unless the host can reach it too.
    fn own_at(&self, address: u64) -> Option<Range<u64>>;
}

/// Where a block is in its grid.
pub(crate) struct BlockPosition {
    /// `%ctaid`
    pub index: [u32; 3],
    /// `%cluster_ctarank`
    pub rank: u32,
}

impl Launch {
    /// How many blocks the grid has.
    pub(crate) fn blocks(&self) -> u64 {
        self.grid.iter().map(|&extent| u64::from(extent)).product()
    }

    /// Whether its blocks are in clusters, as even single ones must be for a cluster's barrier.
    pub(crate) fn has_clusters(&self) -> bool {
        self.cluster.is_some() || self.kernel.has_cluster_barrier
    }

    /// How many threads a block has.
    pub(crate) fn threads(&self) -> usize {
        self.block.iter().product::<u32>() as usize
    }

    /// How many warps a block has.
    pub(crate) fn warps(&self) -> usize {
        self.threads().div_ceil(WARP_SIZE)
    }

    /// How many blocks a cluster has; 1 without clusters.
    pub(crate) fn cluster_blocks(&self) -> u32 {
        self.cluster.map_or(1, |size| size.iter().product())
    }

    /// How many blocks the GPU holds at once.
    pub(crate) fn resident_blocks(&self) -> u64 {
        u64::from(self.sms) * u64::from(self.blocks_per_sm)
    }

    /// Where the block with a number is. Blocks are numbered a cluster at a time.
    pub(crate) fn block_at(&self, number: u64) -> BlockPosition {
        let Some(cluster_size) = self.cluster else {
            let index = coordinates(number, self.grid);
            return BlockPosition { index, rank: 0 };
        };
        let blocks_per_cluster = u64::from(self.cluster_blocks());
        let rank = number % blocks_per_cluster;
        let clusters = [0, 1, 2].map(|axis| self.grid[axis] / cluster_size[axis]);
        let cluster = coordinates(number / blocks_per_cluster, clusters);
        let within = coordinates(rank, cluster_size);
        BlockPosition {
            index: [0, 1, 2].map(|axis| cluster[axis] * cluster_size[axis] + within[axis]),
            rank: rank as u32,
        }
    }
}

/// The position along each axis of the item with this number, counting along x first.
pub(crate) fn coordinates(number: u64, extents: [u32; 3]) -> [u32; 3] {
    let width = u64::from(extents[0]);
    let height = u64::from(extents[1]);
    // Most grids have one dimension, and need no division.
    if number < width {
        return [number as u32, 0, 0];
    }
    let x = number % width;
    let y = number / width % height;
    let z = number / width / height;
    [x as u32, y as u32, z as u32]
}

/// The functions that PTX declares and the driver defines: `vprintf`, `__assertfail`, `malloc` and the like.
pub trait System: Send + Sync {
    /// Whether `name` is one of them. If so it is used even where the module has a body of that name.
    fn defines(&self, name: &str) -> bool;
    /// Runs one for one thread, with each argument's bytes. The lanes of a warp call in order.
    fn call(
        &self,
        name: &str,
        arguments: &[&[u8]],
        thread: &mut dyn Thread,
    ) -> Result<u64, FaultKind>;
    /// Learns that a functional launch seems to be waiting for something outside it.
    fn stall(&self) {}
    /// Whether the block with this index has launched work that has not ended.
    fn has_children(&self, _block: [u32; 3]) -> bool {
        false
    }
    /// Whether a call has left work for the owner of a timed launch, who then gets [`crate::Notice::Called`].
    fn wants_turn(&self) -> bool {
        false
    }
}

/// The thread that makes a system call. Addresses are generic and checked.
pub trait Thread {
    /// `blockIdx`
    fn block_index(&self) -> [u32; 3];
    /// `threadIdx`
    fn thread_index(&self) -> [u32; 3];
    /// In a timed launch, holds the thread's warp after this call for as long as [`System::has_children`].
    fn await_children(&mut self) {}
    /// Reads memory, with no need for alignment.
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), FaultKind>;
    /// Writes memory, likewise.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), FaultKind>;
}

/// What a launch did, up to its fault if it had one.
#[derive(Debug, Default)]
pub struct Outcome {
    /// PTX instructions that warps executed.
    pub warp_instructions: u64,
    /// The same, times their active lanes.
    pub thread_instructions: u64,
    /// SM cycles; `None` in a functional run.
    pub cycles: Option<u64>,
    /// What else the timing model found.
    pub report: Option<Box<Report>>,
    /// The time spent lowering and compiling.
    pub compile_time: Duration,
    /// Where the code came from that the kernel had at the end.
    pub origin: Origin,
    /// What the checks found.
    pub findings: Vec<Finding>,
    /// What a functional launch touched, if [`Launch::notes_footprint`] is set.
    pub footprint: Option<Box<Footprint>>,
    /// What was seen of its accesses, if [`Launch::notes_profile`] is set.
    pub profiler: Option<Box<Profiler>>,
    /// Why it stopped early. The box keeps an outcome cheap to move.
    pub fault: Option<Box<Fault>>,
}

impl Outcome {
    /// Adds what another host thread did for the same launch.
    pub(crate) fn absorb(&mut self, other: Outcome) {
        self.warp_instructions += other.warp_instructions;
        self.thread_instructions += other.thread_instructions;
        self.compile_time += other.compile_time;
        self.origin = self.origin.max(other.origin);
        self.findings.extend(other.findings);
        merge(&mut self.footprint, other.footprint, Footprint::absorb);
        merge(&mut self.profiler, other.profiler, Profiler::absorb);
        self.fault = self.fault.take().or(other.fault);
    }
}

fn merge<T>(own: &mut Option<Box<T>>, other: Option<Box<T>>, absorb: fn(&mut T, T)) {
    match (own.as_mut(), other) {
        (Some(own), Some(other)) => absorb(own, *other),
        (None, other) => *own = other,
        (Some(_), None) => {}
    }
}
