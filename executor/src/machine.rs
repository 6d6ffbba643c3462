//! One host thread's state while it runs warps: the context that step functions see, and what services need.

use std::alloc::{Layout, handle_alloc_error};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use memmap2::MmapMut;
use warpstep_checker::Inspector;
use warpstep_frontend::FunctionId;
use warpstep_jit::Origin;
use warpstep_lowering::abi::{
    Context, KnownRange, Lanes, MAX_SPAN, PARAM_BYTES, POLL_COST, Region, ThreadIndices, WARP_SIZE,
};
use warpstep_lowering::service::Space;
use warpstep_lowering::step::{Area, Place};
use warpstep_lowering::{Ty, Workspace};
use warpstep_timing::Cycle;

use crate::cluster::Cluster;
use crate::collective::Meeting;
use crate::fault::{Fault, FaultKind};
use crate::footprint::Footprint;
use crate::launch::{Launch, Outcome, coordinates};
use crate::mask::LaneMask;
use crate::memory::{
    Buffer, LocalMemory, MemoryMap, NARROW_ADDRESS_BITS, SHARED_MARGIN, Window, is_shared,
};
use crate::profile::Profiler;
use crate::program::Callee;
use crate::recording::Recorder;
use crate::reductions::ReductionLog;
use crate::running::Running;

/// The fuel for one turn: a loop that polls goes round eight times.
const FUEL: i32 = 8 * POLL_COST as i32;

/// What a warp can ask of a timed run when it pauses.
#[derive(Clone, Copy)]
pub(crate) enum Petition {
    /// It waits for the end of the launch before its own.
    AwaitPredecessor,
    /// As far as its block is concerned, the launch after its own can start.
    LaunchDependents,
    /// It waits for the launches that the block with this index has made.
    AwaitChildren([u32; 3]),
    /// It waits for the end of the phase with this parity, for so many nanoseconds at most unless that is 0.
    AwaitPhase {
        place: MbarrierPlace,
        parity: u32,
        nanoseconds: u32,
    },
    /// These of its lanes wait at the cluster's barrier.
    AwaitCluster(LaneMask),
    /// It sleeps for about so many nanoseconds.
    Sleep(u32),
    /// It wants so many registers for each thread.
    SetRegisters(u32),
}

/// Where an `mbarrier` is: the rank of a block in the running block's cluster, and an offset in its shared memory.
#[derive(Clone, Copy)]
pub(crate) struct MbarrierPlace {
    pub rank: u32,
    pub offset: u32,
}

pub(crate) struct Machine {
    /// The memory of the [`Context`].
    pages: MmapMut,
    running: Option<Arc<Running>>,
    /// The map that the context's known ranges came from.
    memory: Option<Arc<MemoryMap>>,
    /// `%tid`, by warp of a block.
    pub threads: Vec<ThreadIndices>,
    /// The block size that `threads` is for, and the length of its rows.
    block_shape: ([u32; 3], u32),

    /// The number in its block of the warp that a step was called for. See also [`Self::running_warp`].
    pub warp: usize,
    /// The running warp's local memory.
    local: *mut LocalMemory,
    /// The launch's first fault on this host thread.
    pub fault: Option<Fault>,
    pub compile_time: Duration,
    /// The operands of a collective operation that has to wait.
    pub meeting: Option<Box<Meeting>>,
    /// What the running warp has just asked for. Only a timed run looks at it.
    pub petition: Option<Petition>,
    pub reductions: ReductionLog,
    /// What matrix instructions work in.
    pub workspace: Box<Workspace>,
    /// See [`crate::register_map::RegisterMap`].
    pub spare_registers: Vec<Lanes<u32>>,
    /// The cluster of the running block.
    pub cluster: Option<Arc<Cluster>>,
    /// The cluster of the block that started last, which the next may join.
    pub newest_cluster: Option<Arc<Cluster>>,
    /// Copies that a row of lanes reads when it cannot read memory directly, by group of loads and row.
    pub row_copies: Vec<Buffer>,
    /// Instructions of earlier launches, from which a functional run's clocks count on.
    pub elapsed: u64,
    /// What the probes report to in a timed run.
    pub recorder: Option<Recorder>,
    /// What the probes report to in a checked run.
    pub inspector: Option<Box<Inspector>>,
    /// What the probes report to while caches are being warmed.
    pub footprint: Option<Box<Footprint>>,
    /// What the probes report to while launches are being sampled.
    pub profiler: Option<Box<Profiler>>,
}

// SAFETY: its pointers, and those in its context, are followed only during a step. `begin`, `Block::enter` and
// `enter` set them anew on the thread that makes it.
unsafe impl Send for Machine {}

impl Machine {
    pub fn new() -> Self {
        // Fresh pages cost nothing until they are touched, and most of the scratch memory never is.
        let Ok(pages) = MmapMut::map_anon(size_of::<Context>()) else {
            handle_alloc_error(Layout::new::<Context>());
        };
        let mut machine = Self {
            pages,
            running: None,
            memory: None,
            threads: Vec::new(),
            block_shape: ([0; 3], 0),
            warp: 0,
            local: std::ptr::null_mut(),
            fault: None,
            compile_time: Duration::ZERO,
            meeting: None,
            petition: None,
            reductions: ReductionLog::default(),
            workspace: Box::default(),
            spare_registers: Vec::new(),
            cluster: None,
            newest_cluster: None,
            row_copies: Vec::new(),
            elapsed: 0,
            recorder: None,
            inspector: None,
            footprint: None,
            profiler: None,
        };
        machine.context().lane_bit = Lanes(std::array::from_fn(|lane| 1 << lane));
        machine
    }

    pub fn context(&mut self) -> &mut Context {
        // SAFETY: the pages are large enough and aligned, and any bits are a valid context.
        unsafe { &mut *self.pages.as_mut_ptr().cast() }
    }

    pub fn running(&self) -> &Arc<Running> {
        self.running
            .as_ref()
            .expect("warps run between `begin` and `end`")
    }

    /// Gets ready for a launch's blocks.
    pub fn begin(&mut self, running: Arc<Running>) {
        let launch = &running.launch;
        self.use_memory_map(&launch.memory);
        let row = running.program.options.geometry.row;
        if self.block_shape != (launch.block, row) {
            self.number_threads(launch, row);
        }
        self.describe_launch(launch);
        self.refuel();

        let checker = launch.watch.checker.clone();
        self.inspector = checker.map(|checker| Box::new(Inspector::new(checker, running.clone())));
        self.footprint = launch
            .notes_footprint
            .then(|| Box::new(Footprint::new(launch.resident_blocks(), launch.sms)));
        self.profiler = launch
            .notes_profile
            .then(|| Box::new(Profiler::new(launch.blocks(), launch.warps() as u64)));
        self.running = Some(running);
    }

    /// Forgets the known ranges, unless they came from this very map.
    fn use_memory_map(&mut self, memory: &Arc<MemoryMap>) {
        if let Some(previous) = &self.memory
            && Arc::ptr_eq(previous, memory)
        {
            return;
        }
        self.memory = Some(memory.clone());
        self.context().known.fill(KnownRange::default());
    }

    /// Works out `%tid` for each lane of a block, whose warps have rows of `row` lanes.
    fn number_threads(&mut self, launch: &Launch, row: u32) {
        self.block_shape = (launch.block, row);
        self.threads.clear();
        for warp in 0..launch.warps() {
            let mut indices = [Lanes::default(); 3];
            for lane in 0..WARP_SIZE {
                let thread = coordinates((warp * WARP_SIZE + lane) as u64, launch.block);
                for axis in 0..3 {
                    indices[axis].0[lane] = thread[axis];
                }
            }
            self.threads.push(indices);
        }
        self.context().lane_in_row = Lanes(std::array::from_fn(|lane| lane as u32 % row));
    }

    /// Puts the launch's special registers and parameters in the context.
    fn describe_launch(&mut self, launch: &Launch) {
        let context = self.context();
        context.block_size = launch.block;
        context.grid_size = launch.grid;
        context.dynamic_shared = launch.dynamic_shared_bytes;
        context.sms = launch.sms;
        context.cluster_size = launch.cluster.unwrap_or([1; 3]);
        context.explicit_cluster = launch.cluster.is_some().into();
        context.grid_id = launch.grid_id;
        context.variables = launch.kernel.image.addresses.as_ptr();
        context.workspace = [(launch.workspace >> 32) as u32, launch.workspace as u32];
        let length = launch.parameters.len().min(PARAM_BYTES);
        context.parameters[..length].copy_from_slice(&launch.parameters[..length]);
    }

    /// What this host thread did since [`Self::begin`].
    pub fn end(&mut self) -> Outcome {
        self.reductions.close();
        self.cluster = None;
        self.newest_cluster = None;
        let warp_instructions = std::mem::take(&mut self.context().warp_instructions);
        let thread_instructions = std::mem::take(&mut self.context().thread_instructions);
        self.elapsed += warp_instructions;

        let running = self.running.take().expect("a launch has begun");
        running.program.count(warp_instructions);
        let origin = match running.program.get(running.launch.kernel.id()) {
            Some(Callee::Native(kernel)) => kernel.code.origin(),
            _ => Origin::Cranelift,
        };
        let findings = match self.inspector.take() {
            Some(inspector) => inspector.finish(),
            None => Vec::new(),
        };
        Outcome {
            origin,
            warp_instructions,
            thread_instructions,
            compile_time: std::mem::take(&mut self.compile_time),
            findings,
            footprint: self.footprint.take(),
            profiler: self.profiler.take(),
            fault: self.fault.take().map(Box::new),
            ..Outcome::default()
        }
    }

    /// Gives the running warp's loops the fuel for another turn.
    pub fn refuel(&mut self) {
        self.context().fuel = FUEL;
    }

    /// Points the context at a warp, and gives it for a step. Neither the machine nor `local` may move during that.
    #[inline(always)]
    pub fn enter(&mut self, warp: usize, alive: LaneMask, local: &mut LocalMemory) -> *mut Context {
        let region = local.region();
        self.warp = warp;
        self.local = local;
        let owner = std::ptr::from_mut(self).cast();
        let context = self.context();
        context.owner = owner;
        context.alive = alive;
        context.local = region;
        context
    }

    /// Grows the running warp's local memory.
    ///
    /// # Safety
    /// The warp last given to [`Self::enter`] must be in the middle of its step.
    pub unsafe fn reserve_local(&mut self, top: u32) -> Result<(), FaultKind> {
        // SAFETY: the step has the warp to itself.
        let local = unsafe { &mut *self.local };
        local.reserve(top)?;
        self.context().local = local.region();
        Ok(())
    }

    /// The number of the warp that is running, which differs from the step's own once that has passed some.
    pub fn running_warp(&self) -> usize {
        // SAFETY: as for `context`.
        let context = unsafe { &*self.pages.as_ptr().cast::<Context>() };
        self.warp + context.relay.passed as usize
    }

    /// `%tid` of a lane of the running warp.
    pub fn thread_index(&self, lane: usize) -> [u32; 3] {
        self.threads[self.running_warp()]
            .each_ref()
            .map(|axis| axis.0[lane])
    }

    /// Records a fault of the running warp, unless there is one already, and makes the warp's loops pause and
    /// its step return.
    #[cold]
    pub fn fail(&mut self, kind: FaultKind, lane: usize, function: FunctionId, line: u32) {
        self.context().fuel = -1;
        self.context().relay.followers = 0;
        if self.fault.is_some() {
            return;
        }
        self.report_as_finding(&kind, lane, function, line);
        let thread = [self.context().block_index, self.thread_index(lane)];
        let kernel = &self.running().launch.kernel;
        self.fault = Some(kernel.fault(kind, function, line, Some(thread)));
    }

    /// Makes a finding of a fault, if one of the checks that are on is about such faults.
    fn report_as_finding(
        &mut self,
        kind: &FaultKind,
        lane: usize,
        function: FunctionId,
        line: u32,
    ) {
        let Some(checker) = self.running().launch.watch.checker.clone() else {
            return;
        };
        let thread = self.running_warp() * WARP_SIZE + lane;
        let Some(inspector) = &mut self.inspector else {
            return;
        };
        let (check, problem, text) = match *kind {
            FaultKind::Deadlock(ref reasons) if checker.checks.sync => {
                ("sync", "deadlock", reasons.clone())
            }
            _ if !checker.checks.memory => return,
            FaultKind::MisalignedAddress(address) => {
                ("memory", "misaligned access", checker.describe(address))
            }
            FaultKind::IllegalAddress(address) => {
                ("memory", "illegal address", checker.describe(address))
            }
            FaultKind::OutsideSurface(_) | FaultKind::StackOverflow => {
                ("memory", "out of bounds", kind.to_string())
            }
            _ => return,
        };
        inspector.report_fault(check, problem, (function, line), thread, text);
    }

    /// The window that an address is aimed at, if it exists. Remembers one of global memory as known range `slot`.
    pub fn window(&mut self, space: Space, address: u64, slot: usize) -> Option<Window> {
        // SAFETY: the pointer comes from a reference to the context.
        if let Some(window) = unsafe { Window::narrow(self.context(), space, address) } {
            return Some(window);
        }
        if is_shared(space, address) {
            // The block's own shared memory was found above, so the address names a block of the cluster.
            let length = self.context().shared.limit;
            return self.cluster.as_ref()?.window(address, length);
        }
        let range = self.running().launch.memory.range_at(address)?;
        let range = self.reductions.keep_clear(range, address);
        self.context().known[slot] = KnownRange {
            start: range.start,
            count: (range.end - range.start + 1).saturating_sub(MAX_SPAN),
        };
        Some(Window::global(range))
    }

    /// The allocation that holds an address, if atomics on it can be logged.
    #[inline]
    pub fn reduction_target(&mut self, address: u64) -> Option<Range<u64>> {
        self.reductions
            .target_at(address)
            .or_else(|| self.add_reduction_target(address))
    }

    #[cold]
    fn add_reduction_target(&mut self, address: u64) -> Option<Range<u64>> {
        let launch = &self.running().launch;
        let allocation = launch.allocations.own_at(address)?;
        let mapped = launch.memory.range_at(address)?;
        let target = allocation.start.max(mapped.start)..allocation.end.min(mapped.end);
        self.reductions.add_target(target);
        self.context().known.fill(KnownRange::default());
        self.reductions.target_at(address)
    }

    /// The window that holds the `size` bytes that a lane accesses, and their position in it. They must be aligned
    /// to that size.
    pub fn locate(
        &mut self,
        space: Space,
        mut address: u64,
        size: u32,
        slot: usize,
    ) -> Result<(Window, u64), FaultKind> {
        if space.is_narrow() {
            address &= NARROW_ADDRESS_BITS;
        }
        if !address.is_multiple_of(size.into()) {
            return Err(FaultKind::MisalignedAddress(address));
        }
        match self.window(space, address, slot) {
            Some(window) if window.holds(address, size.into()) => {
                Ok((window, address - window.start))
            }
            _ => Err(FaultKind::IllegalAddress(address)),
        }
    }

    /// The rank of the block that an address in shared memory names, unless that is the running block.
    #[inline]
    pub fn peer_at(&mut self, address: u64) -> Option<u32> {
        let rank = self.cluster.as_ref()?.rank_at(address)?;
        (rank != self.context().cluster_rank).then_some(rank)
    }

    /// The place of the `mbarrier` at an address, which must be in shared memory.
    pub fn locate_mbarrier(
        &mut self,
        space: Space,
        address: u64,
    ) -> Result<MbarrierPlace, FaultKind> {
        let (window, position) = self.locate(space, address, 8, 0)?;
        if window.space != Space::Shared {
            return Err(FaultKind::IllegalAddress(address));
        }
        let own_rank = self.context().cluster_rank;
        Ok(MbarrierPlace {
            rank: self.peer_at(window.start).unwrap_or(own_rank),
            offset: position as u32,
        })
    }

    /// The state of an `mbarrier` of the running block's cluster.
    pub fn mbarrier(&mut self, place: MbarrierPlace) -> &mut u64 {
        let Region { base, limit } = self.context().shared;
        let memory = match &self.cluster {
            Some(cluster) => cluster.memory(place.rank).wrapping_add(SHARED_MARGIN),
            None => base,
        };
        assert!(place.offset.is_multiple_of(8) && u64::from(place.offset) + 8 <= limit);
        // SAFETY: the word is within that block's memory, and aligned. Nothing else on this host thread refers to it, and
        // a timed run reaches only the block that it has entered.
        unsafe { &mut *memory.add(place.offset as usize).cast() }
    }

    /// The cycle that the running warp is at, in a timed run.
    pub fn now(&self) -> Cycle {
        self.recorder
            .as_ref()
            .map_or(Cycle(0), |recorder| recorder.now)
    }

    /// Reads the byte at a generic address, as a lane of the warp that was entered last sees it.
    pub fn read_byte(&mut self, address: u64, lane: usize) -> Result<u8, FaultKind> {
        let (window, position) = self.locate(Space::Generic, address, 1, 0)?;
        // SAFETY: the window holds the byte.
        Ok(unsafe { window.pointer(position, lane).read() })
    }

    /// Writes the byte that [`Self::read_byte`] reads.
    pub fn write_byte(&mut self, address: u64, lane: usize, byte: u8) -> Result<(), FaultKind> {
        let (window, position) = self.locate(Space::Generic, address, 1, 0)?;
        // SAFETY: the window holds the byte.
        unsafe { window.pointer(position, lane).write(byte) };
        Ok(())
    }

    /// A lane's value at a place of the context or of `frame`.
    pub fn operand(&self, frame: &[u32], place: Place, lane: usize) -> u64 {
        let element = lane & place.lanes as usize;
        let offset = place.offset as usize + element * place.ty.bytes() as usize;
        let words = match place.area {
            Area::Frame => &frame[offset / 4..],
            // SAFETY: pages are aligned plain bytes.
            Area::Context => unsafe { self.pages[offset..].align_to::<u32>().1 },
        };
        let low = u64::from(words[0]);
        if place.ty == Ty::B64 {
            low | (u64::from(words[1]) << 32)
        } else {
            low
        }
    }
}
