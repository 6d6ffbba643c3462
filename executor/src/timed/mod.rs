//! A timed run: the timing model decides when each warp steps.
//!
//! | file | job |
//! |---|---|
//! | `mod.rs` | starts launches and transfers on the model, and tells what comes of them |
//! | `workload.rs`, `grid.rs` | the launches under way, and the end of an epoch |
//! | `stepping.rs`, `resident.rs` | one SM's blocks and steps |
//! | `waiting.rs` | when their warps sleep, and what wakes them |

mod grid;
mod resident;
mod stepping;
mod waiting;
mod workload;

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use warpstep_lowering::Variant;
use warpstep_lowering::machine::{FlopTable, Target};
use warpstep_timing::energy::Energy;
use warpstep_timing::event::Observer;
use warpstep_timing::{
    self as timing, ClusterShape, Cycle, Ended, Ending, Gpu, HostThreads, LINE_BYTES, Model,
    PageTable, PowerReading, Skipped, Transfer, TransferId,
};

use self::grid::Grid;
use self::workload::Launches;
use crate::fault::{Fault, FaultKind};
use crate::float_mode::DefaultFloatMode;
use crate::footprint::Footprint;
use crate::functional::Executor;
use crate::kernel::Kernel;
use crate::launch::{Launch, Outcome};
use crate::machine_code::MachineCode;
use crate::memory::MemoryMap;
use crate::recording::PARAMETERS;
use crate::report::{HostTime, Report};
use crate::running::Running;
use crate::team::Team;

/// A launch or a transfer. No two of one timer are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperationId(u64);

/// How a launch starts.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    /// SM cycles from now to its first block, in place of `launch.latency` and at most that.
    ///
    /// The rest of `launch.latency` is taken to have passed behind earlier work. The launch's `cycles` and idle slots
    /// count all of it, as Nsight Compute's do, while its `start_cycle` is now.
    pub latency: u32,
    /// As in CUDA: the blocks of a lower one go first.
    pub priority: i32,
}

/// What the estimate of a launch's machine code needs to know of its registers.
#[derive(Clone, Copy)]
pub struct Registers {
    kept: u32,
    spilled: u32,
}

impl Registers {
    /// Those of a launch.
    pub fn of(launch: &Launch) -> Self {
        Self {
            kept: launch.registers,
            spilled: launch
                .timing
                .as_ref()
                .map_or(0, |inputs| inputs.spilled_registers),
        }
    }
}

/// Why [`Timer::advance`] has stopped.
pub enum Notice {
    /// A launch has come to this.
    LaunchEnded(OperationId, Box<Outcome>),
    /// A transfer has taken these cycles.
    TransferEnded(OperationId, Range<Cycle>),
    /// A kernel has made a system call after which [`crate::System::wants_turn`] held, such as a child launch.
    Called(OperationId),
    /// Each block of a launch has executed `griddepcontrol.launch_dependents` or ended, so the next launch can start.
    Triggered(OperationId),
    /// Nothing within this launch will change what its warps poll, at these addresses. If the timer is advanced
    /// again it goes on spinning, and the notice comes again later.
    Spinning(OperationId, Vec<u64>),
}

/// A kernel's machine code, as the model has it.
#[derive(Clone)]
struct Decoded {
    /// Keeps the address by which the kernel is known from being used again.
    kernel: Weak<Kernel>,
    code: Arc<MachineCode>,
    program: Arc<timing::Program>,
}

/// Runs launches and copies in simulated time.
pub struct Timer {
    gpu: Arc<Gpu>,
    team: Arc<Team>,
    model: Model,
    launches: Launches,
    /// Whether the model has paused, so that the launches' notices are due.
    is_paused: bool,
    transfers: FxHashMap<TransferId, OperationId>,
    operations: u64,
    /// The host's time in the model so far, if `statistics.host_time` is set.
    model_time: Duration,
    /// By the address of the kernel.
    code: FxHashMap<usize, Decoded>,
    /// The number of the latest, which decides where it lies in memory.
    code_number: u16,
    counts_flops: bool,
}

impl Timer {
    /// An idle GPU at cycle 0, which runs on an executor's host threads.
    pub fn new(gpu: &Gpu, executor: &Executor) -> Self {
        Self::sharing(gpu, executor, PageTable::new(&gpu.managed), 0)
    }

    /// The same for the GPU with an ordinal, among those that share managed memory.
    pub fn sharing(gpu: &Gpu, executor: &Executor, table: PageTable, ordinal: u32) -> Self {
        let team = executor.team().clone();
        let gpu = Arc::new(gpu.clone());
        Self {
            model: Model::sharing(&gpu, team.clone(), table, ordinal),
            launches: Launches::new(gpu.clone(), team.clone()),
            is_paused: false,
            transfers: FxHashMap::default(),
            operations: 0,
            model_time: Duration::ZERO,
            code: FxHashMap::default(),
            code_number: 0,
            counts_flops: true,
            gpu,
            team,
        }
    }

    /// See [`Model::keep_history`].
    pub fn keep_history(&mut self) {
        self.model.keep_history();
    }

    /// See [`Model::skip_details`]. It leaves out flops too.
    pub fn skip_details(&mut self) {
        self.counts_flops = false;
        self.model.skip_details();
    }

    /// See [`Model::observe`].
    pub fn observe(&mut self, observer: Box<dyn Observer>) {
        self.model.observe(observer);
    }

    /// See [`Model::shard_finely`].
    pub fn shard_finely(&mut self, window: u64) {
        self.model.shard_finely(window);
    }

    /// Leaves in the L2 cache the code of a functional launch, and the device memory that it touched.
    pub fn warm(
        &mut self,
        kernel: &Arc<Kernel>,
        registers: Registers,
        memory: &MemoryMap,
        footprint: &Footprint,
    ) {
        // A kernel that has none fails if it is ever timed.
        if let Ok(decoded) = self.machine_code(kernel, registers, || {}) {
            self.model.warm_code(&decoded.program);
        }
        // Lines before these would be displaced even from the sets that get fewest.
        let most = 2 * u64::from(self.gpu.l2.cache.bytes) / LINE_BYTES;
        let lines = footprint.latest_lines(most as usize);
        let own = lines.filter(|&(address, _)| !memory.is_foreign(address));
        self.model
            .warm(own.map(|(address, used)| (memory.timed_address(address) / LINE_BYTES, used)));
    }

    /// See [`Model::skip`].
    pub fn skip(&mut self, launch: &Skipped) -> (u64, Energy) {
        self.model.skip(launch)
    }

    /// See [`Model::read_power`].
    pub fn read_power(&mut self) -> PowerReading {
        self.model.read_power()
    }

    /// How far it has been advanced.
    pub fn now(&self) -> Cycle {
        self.model.now()
    }

    /// Starts a copy or fill, whose addresses are those that kernels use.
    pub fn start_transfer(&mut self, memory: &MemoryMap, transfer: Transfer) -> OperationId {
        let timed =
            |range: Range<u64>| memory.timed_address(range.start)..memory.timed_address(range.end);
        let transfer = Transfer {
            from: transfer.from.map(timed),
            to: transfer.to.map(timed),
            ..transfer
        };
        let id = self.next_id();
        self.transfers
            .insert(self.model.start_transfer(transfer), id);
        id
    }

    fn next_id(&mut self) -> OperationId {
        self.operations += 1;
        OperationId(self.operations)
    }

    /// Runs a launch to its end, or until it is certain never to end. Nothing else may be under way.
    pub fn run(&mut self, launch: Launch) -> Outcome {
        let start = Start {
            latency: self.gpu.launch.latency,
            priority: 0,
        };
        if let Err(outcome) = self.start(launch, start) {
            return *outcome;
        }
        loop {
            match self.advance(None).expect("a launch is under way") {
                Notice::LaunchEnded(_, outcome) => return *outcome,
                Notice::Spinning(launch, _) => self.report_deadlock(launch),
                Notice::Called(_) | Notice::Triggered(_) | Notice::TransferEnded(..) => {}
            }
        }
    }

    /// After [`Notice::Spinning`], ends a launch with a deadlock, since neither other work nor the host can help it.
    pub fn report_deadlock(&mut self, launch: OperationId) {
        for grid in self.launches.grids.iter_mut().flatten() {
            if grid.id == launch {
                grid.is_deadlocked = true;
                grid.limiter = self.model.limiter();
            }
        }
    }

    /// Says whether a launch's `griddepcontrol.wait` has to wait. At its start it does not.
    pub fn set_has_predecessor(&mut self, launch: OperationId, has_predecessor: bool) {
        for grid in self.launches.grids.iter_mut().flatten() {
            if grid.id == launch {
                grid.has_predecessor = has_predecessor;
            }
        }
    }

    /// Whether a launch that is under way has a block on an SM. One that has none is in its latency, or has no room.
    pub fn is_resident(&self, launch: OperationId) -> bool {
        self.grid(launch)
            .is_some_and(|grid| grid.resident_blocks() > 0)
    }

    fn grid(&self, launch: OperationId) -> Option<&Grid> {
        self.launches
            .grids
            .iter()
            .flatten()
            .find(|grid| grid.id == launch)
    }

    /// Whether another launch can be under way.
    pub fn has_room(&self) -> bool {
        self.model.has_room()
    }

    /// Starts a launch for which there is room. If it cannot start, gives what came of it.
    pub fn start(&mut self, launch: Launch, start: Start) -> Result<OperationId, Box<Outcome>> {
        let _mode = DefaultFloatMode::enter();
        let variant = if self.gpu.mechanisms.read_registers() {
            Variant::Valued
        } else if launch.notes_profile {
            Variant::Sampled
        } else {
            Variant::Traced
        };
        let program = launch.kernel.program(launch.block, variant);
        let running = Arc::new(Running { launch, program });
        let launch = &running.launch;

        let mut compile_time = Duration::ZERO;
        let mut fault = None;
        let compile = || fault = running.kernel(&mut compile_time).err();
        let decoded = self.machine_code(&launch.kernel, Registers::of(launch), compile);
        let cluster = launch.has_clusters().then(|| ClusterShape {
            blocks: launch.cluster_blocks(),
            spreads: launch
                .timing
                .as_ref()
                .is_none_or(|inputs| inputs.spreads_clusters),
        });
        let has_no_room = |shape: ClusterShape| {
            self.gpu
                .resident_clusters(shape.blocks, launch.blocks_per_sm, shape.spreads)
                == 0
        };
        if fault.is_none() && cluster.is_some_and(has_no_room) {
            let problem = "a cluster has more blocks than a GPC of this GPU holds at once";
            fault = Some(fault_of(
                &launch.kernel,
                FaultKind::Unsupported(problem.into()),
            ));
        }
        let unsupported = |problem| fault_of(&launch.kernel, FaultKind::Unsupported(problem));
        let decoded = fault.map_or_else(|| decoded.map_err(unsupported), Err);
        let decoded = decoded.map_err(|fault| Outcome {
            fault: Some(fault),
            compile_time,
            ..Outcome::default()
        })?;
        running.program.expect(|| 0);

        let mut persistence = launch
            .timing
            .as_ref()
            .map(|inputs| inputs.persistence)
            .unwrap_or_default();
        if let Some(window) = &mut persistence.window {
            window.start = launch.memory.timed_address(window.start);
        }
        let launch_id = self.model.start(&timing::Launch {
            program: decoded.program.clone(),
            blocks: launch.blocks(),
            cluster,
            warps: launch.warps() as u32,
            blocks_per_sm: launch.blocks_per_sm,
            registers: launch.registers,
            shared_bytes: launch.kernel.layout.static_shared + launch.dynamic_shared_bytes,
            carveout: launch.timing.as_ref().and_then(|inputs| inputs.carveout),
            parameters: PARAMETERS..PARAMETERS + launch.parameters.len() as u64,
            persistence,
            latency: start.latency,
            priority: start.priority,
            contents: Some(launch.memory.clone()),
        });
        if let Some(make) = launch
            .timing
            .as_ref()
            .and_then(|inputs| inputs.observer.as_ref())
        {
            let table = decoded.code.table(&launch.kernel, &decoded.program);
            self.model.observe_launch(launch_id, make(table));
        }
        let id = self.next_id();
        let mut grid = Grid::new(id, running, decoded.code, compile_time);
        grid.host_time_before = self.host_time();
        self.launches.add(launch_id, grid);
        Ok(id)
    }

    fn host_time(&self) -> HostTime {
        let shareable = self.model.shareable_time() + self.launches.shareable_time;
        HostTime {
            model_nanoseconds: self.model_time.as_nanos() as u64,
            shareable_nanoseconds: shareable.as_nanos() as u64,
        }
    }

    /// Moves on to the next notice. With none, it has reached `until`, which it does also when nothing is under way.
    pub fn advance(&mut self, until: Option<Cycle>) -> Option<Notice> {
        let _mode = DefaultFloatMode::enter();
        loop {
            if self.is_paused
                && let Some(notice) = self.launches.notices.pop_front()
            {
                // Its warps may spin on an `mbarrier` that a slow copy has yet to reach.
                if matches!(notice, Notice::Spinning(..)) && self.model.has_news_under_way() {
                    continue;
                }
                return Some(notice);
            }
            self.is_paused = false;
            let started = self.gpu.statistics.host_time.then(Instant::now);
            let notice = self.model.advance(until, &mut self.launches);
            self.model_time += started.map_or(Duration::ZERO, |started| started.elapsed());
            match notice? {
                timing::Notice::Paused => self.is_paused = true,
                timing::Notice::LaunchEnded(ended) => return Some(self.end_launch(*ended)),
                timing::Notice::TransferEnded(transfer, cycles) => {
                    let id = self.transfers.remove(&transfer).expect("it was under way");
                    return Some(Notice::TransferEnded(id, cycles));
                }
            }
        }
    }

    fn end_launch(&mut self, ended: Ended) -> Notice {
        let (grid, totals) = self.launches.remove(ended.id);
        let is_about_it = |notice: &Notice| matches!(notice, Notice::Called(id) | Notice::Triggered(id) | Notice::Spinning(id, _) if *id == grid.id);
        self.launches.notices.retain(|notice| !is_about_it(notice));

        let kernel = &grid.running.launch.kernel;
        let mut outcome = totals.outcome;
        match &ended.ending {
            Ending::Stuck => {
                let kind = FaultKind::Deadlock("every warp waits at a barrier".into());
                outcome.fault = Some(fault_of(kernel, kind));
            }
            Ending::BadPolicy(problem) => {
                outcome.fault = Some(fault_of(
                    kernel,
                    FaultKind::Unsupported(format!("{problem},")),
                ))
            }
            _ => {}
        }
        outcome.cycles = Some(ended.counters.cycles);
        let mut report = Report::new(
            &self.gpu,
            kernel,
            &grid.code,
            ended,
            outcome.thread_instructions,
        );
        report.guarded_off = totals.guarded_off;
        report.flops = totals.flops;
        if report
            .history
            .as_ref()
            .is_some_and(|history| !history.issues.is_empty())
        {
            let decoded = &self.code[&Arc::as_ptr(kernel).addr()];
            report.code = Some(Box::new(decoded.code.table(kernel, &decoded.program)));
        }
        report.unmodelled = totals.unmodelled;
        if self.gpu.statistics.host_time {
            report.host = Some(self.host_time().since(grid.host_time_before));
        }
        outcome.report = Some(Box::new(report));
        Notice::LaunchEnded(grid.id, Box::new(outcome))
    }

    /// A kernel's machine code. If that has to be derived, another host thread may do so while this one does `meanwhile`.
    fn machine_code(
        &mut self,
        kernel: &Arc<Kernel>,
        registers: Registers,
        meanwhile: impl FnOnce() + Send,
    ) -> Result<Decoded, String> {
        let key = Arc::as_ptr(kernel).addr();
        if let Some(code) = self.code.get(&key) {
            meanwhile();
            return Ok(code.clone());
        }
        if self.code.len() == self.code.capacity() {
            self.code.retain(|_, code| code.kernel.strong_count() > 0);
        }
        self.code_number = self.code_number.wrapping_add(1);
        let gpu = &*self.gpu;
        let number = self.code_number.into();
        let counts_flops = self.counts_flops;
        let derive = || {
            let target = Target {
                capability: gpu.capability,
                registers: registers.kept,
                spilled_registers: registers.spilled,
            };
            MachineCode::of(kernel, gpu, target).map(|mut code| {
                code.flops =
                    counts_flops.then(|| FlopTable::new(&kernel.image.module, &code.listing));
                let name = kernel.function(kernel.id()).name.clone();
                let program = timing::Program::new(gpu, &code.listing.code, number);
                Decoded {
                    kernel: Arc::downgrade(kernel),
                    program: Arc::new(program.with_source(name, code.lines())),
                    code: Arc::new(code),
                }
            })
        };
        let code = OnceLock::new();
        let meanwhile = parking_lot::Mutex::new(Some(meanwhile));
        self.team.share(&|thread| {
            if thread == 0
                && let Some(meanwhile) = meanwhile.lock().take()
            {
                meanwhile();
            }
            code.get_or_init(derive);
        });
        let code = code
            .into_inner()
            .expect("the calling thread has seen to it")?;
        self.code.insert(key, code.clone());
        Ok(code)
    }
}

/// A fault of a whole launch.
fn fault_of(kernel: &Kernel, kind: FaultKind) -> Box<Fault> {
    Box::new(kernel.fault(kind, kernel.id(), 0, None))
}
