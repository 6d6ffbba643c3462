//! Checks a launch against its kernel and the GPU, and hands it to the executor.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use warpstep_executor::jit::Origin;
use warpstep_executor::{Fault, FaultKind, Kernel, Launch, MemoryMap, Outcome, System, Thread};

use crate::clock::Clock;
use crate::nested::Family;
use crate::queue::Turn;
use crate::stats::Entry;
use crate::{Context, Device, Error, Function, Gpu, Result, WARP_SIZE};

/// The threads and shared memory of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// Threads of a block along each axis.
    pub block: [u32; 3],
    /// Blocks of a cluster along each axis, unless the kernel is to decide.
    pub cluster: Option<[u32; 3]>,
    /// Dynamic shared memory for each block.
    pub shared_bytes: u64,
    /// Whether all blocks are resident at once, and can wait for each other with `grid.sync()`.
    pub cooperative: bool,
}

impl Shape {
    /// An ordinary launch.
    pub fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u64) -> Self {
        Self { grid, block, cluster: None, shared_bytes, cooperative: false }
    }
}

/// A launch that the GPU can run.
#[derive(Clone)]
pub(crate) struct CheckedLaunch {
    function: Arc<Function>,
    kernel: Arc<Kernel>,
    shape: Shape,
    threads: u32,
    parameters: Vec<u8>,
    /// Where a cooperative grid has its barrier while it runs, else 0.
    workspace: u64,
}

/// A launch that is running.
pub(crate) struct Started {
    function: Arc<Function>,
    shape: Shape,
    registers: u32,
    id: u64,
    parent: Option<u64>,
    start: Instant,
}

/// A launch that has run, for the statistics.
pub(crate) struct Finished {
    started: Started,
    outcome: Outcome,
    host_time: Duration,
}

impl CheckedLaunch {
    pub fn new(
        device: &Device,
        function: Arc<Function>,
        shape: Shape,
        mut parameters: Vec<u8>,
    ) -> Result<Self> {
        let gpu = device.gpu();
        if device.clock.is_simulated() {
            function.measure(gpu);
        }
        let kernel = function.kernel()?.clone();
        let threads = check_shape(gpu, &shape)?;
        check_function(gpu, &function, &shape, threads)?;
        let (given, needed) = (parameters.len(), function.parameter_bytes()?);
        if given < needed {
            let name = function.name();
            return Err(Error::InvalidLaunch(format!(
                "{name} takes {needed} bytes of parameters, not {given}"
            )));
        }
        parameters.truncate(needed);
        Ok(Self { function, kernel, shape, threads, parameters, workspace: 0 })
    }

    pub fn parts(&self) -> (&Arc<Function>, Shape, &[u8]) {
        (&self.function, self.shape, &self.parameters)
    }

    /// How long the host will take, if earlier launches show that and the kernel cannot wait for anything.
    pub fn expected_time(&self) -> Option<Duration> {
        self.function.pace.expected_time(self.warps())
    }

    fn warps(&self) -> u64 {
        self.shape
            .grid
            .iter()
            .fold(self.threads.div_ceil(WARP_SIZE).into(), |all, &size| u64::from(size).saturating_mul(all))
    }

    /// Maps the memory that the runtime gives its kernel.
    pub fn prepare(&self, context: &Context) -> Result<()> {
        let nests = self.function.nesting_module().is_some();
        if self.function.uses_heap() || nests {
            context.prepare_heap()?;
        }
        if self.shape.cooperative || nests {
            context.prepare_scratch()?;
        }
        Ok(())
    }

    /// Runs it, and what it launches, to the end. What goes wrong stays in the context.
    pub fn run(mut self, context: &Arc<Context>, stream: u64, turn: &Turn) {
        let open = || if self.shape.cooperative { context.open_workspace() } else { Ok(0) };
        let workspace = match self.prepare(context).and_then(|()| open()) {
            Ok(workspace) => workspace,
            Err(error) => return context.refuse(error),
        };
        self.workspace = workspace;
        let (device, warps) = (context.device(), self.warps());
        let system: Arc<dyn System> = match self.expected_time() {
            Some(_) => context.system(),
            None => Arc::new(Overtakable { context: context.clone(), turn: turn.clone() }),
        };
        let spare = device.spare_clock(turn);
        let clock = spare.as_ref().unwrap_or(&device.clock);
        let mut record = |finished: Finished| finished.record(device, stream);
        let fault = device.memory.with_map(device.ordinal(), |memory| match self.function.nesting_module() {
            Some(module) => {
                Family::run((context.clone(), module, system), memory, (self, clock), &mut record)
            }
            None => {
                let kernel = self.kernel.clone();
                let finished = self.execute(device, clock, (device.number_launch(), None), memory, system);
                let time = finished.host_time.saturating_sub(finished.outcome.compile_time);
                finished.started.function.pace.note((!kernel.may_wait()).then_some(time), warps);
                let fault = finished.fault().cloned();
                record(finished);
                fault
            }
        });
        let _ = context.services().scratch.free(workspace);
        fault.into_iter().for_each(|fault| context.take_fault(fault));
    }

    /// Whether it needs nothing but the GPU to come to its end, and launches nothing.
    pub fn is_self_contained(&self) -> bool {
        !self.shape.cooperative && self.function.nesting_module().is_none() && !self.kernel.may_poll_memory()
    }

    /// Runs its own grid, given its number and that of the launch that made it.
    pub fn execute(
        self,
        device: &Device,
        clock: &Clock,
        numbers: (u64, Option<u64>),
        memory: Arc<MemoryMap>,
        system: Arc<dyn System>,
    ) -> Finished {
        let (launch, started) = self.start(device, numbers, memory, system);
        started.finish(device, clock.run_launch(device, launch))
    }

    /// The same, for a caller that runs the grid.
    pub fn start(
        self,
        device: &Device,
        (id, parent): (u64, Option<u64>),
        memory: Arc<MemoryMap>,
        system: Arc<dyn System>,
    ) -> (Launch, Started) {
        let Self { function, kernel, shape, threads, parameters, workspace } = self;
        let (gpu, start) = (device.gpu(), Instant::now());
        let registers = function.registers_for(gpu, threads);
        let launch = Launch {
            kernel,
            grid: shape.grid,
            block: shape.block,
            cluster: shape.cluster.or(function.attributes().cluster),
            dynamic_shared_bytes: shape.shared_bytes as u32,
            workspace,
            registers,
            sms: gpu.sms,
            blocks_per_sm: function.resident_blocks(gpu, threads, shape.shared_bytes),
            parameters,
            memory,
            system,
            compiler: device.compiler.clone(),
            watch: device.watcher.watch.clone(),
        };
        (launch, Started { function, shape, registers, id, parent, start })
    }
}

impl Started {
    pub fn finish(self, device: &Device, outcome: Outcome) -> Finished {
        if device.compiler.has_given_code() && outcome.origin != Origin::Given && outcome.fault.is_none() {
            let (name, [x, y, z]) = (self.function.name(), self.shape.block);
            device
                .console
                .warn(&format!("--code has nothing for {name} in this mode with --block {x},{y},{z}"));
        }
        Finished { host_time: self.start.elapsed(), started: self, outcome }
    }
}

impl Context {
    /// Keeps a launch's fault, or its refusal, for the program to find.
    pub(crate) fn take_fault(&self, fault: Fault) {
        if is_unsupported(&fault) {
            self.refuse(Error::Unsupported(fault.to_string()))
        } else {
            self.set_fault(fault)
        }
    }
}

/// How long the host took for each warp of a kernel's latest launch, in nanoseconds; 0 if that says nothing.
#[derive(Default)]
pub(crate) struct Pace(AtomicU64);

impl Pace {
    fn note(&self, time: Option<Duration>, warps: u64) {
        self.0.store(time.map_or(0, |time| time.as_nanos() as u64 / warps + 1), Ordering::Relaxed);
    }

    fn expected_time(&self, warps: u64) -> Option<Duration> {
        let pace = self.0.load(Ordering::Relaxed);
        (pace > 0).then(|| Duration::from_nanos(pace.saturating_mul(warps)))
    }
}

/// A context's services, for a launch that lets other streams go ahead when it turns out to be waiting.
struct Overtakable {
    context: Arc<Context>,
    turn: Turn,
}

impl System for Overtakable {
    fn defines(&self, name: &str) -> bool {
        self.context.services().defines(name)
    }

    fn call(
        &self,
        name: &str,
        arguments: &[&[u8]],
        thread: &mut dyn Thread,
    ) -> std::result::Result<u64, FaultKind> {
        self.context.services().call(name, arguments, thread)
    }

    fn stall(&self) -> bool {
        // The timing model knows that its warps are waiting. A functional run only suspects it.
        self.turn.stall(Duration::from_millis(if self.context.device().clock.is_simulated() {
            0
        } else {
            20
        }))
    }
}

impl Finished {
    pub fn fault(&self) -> Option<&Fault> {
        self.outcome.fault.as_ref()
    }

    pub fn record(self, device: &Device, stream: u64) {
        let Self { started: Started { function, shape, registers, id, parent, .. }, outcome, host_time } =
            &self;
        outcome.findings.iter().for_each(|finding| device.watcher.report(finding));
        if self
            .fault()
            .is_some_and(|fault| is_unsupported(fault) || matches!(fault.kind, FaultKind::Stopped(..)))
        {
            return;
        }
        device.record(|| Entry {
            name: function.name(),
            device: device.ordinal(),
            id: *id,
            parent: *parent,
            grid: shape.grid,
            block: shape.block,
            stream,
            registers: *registers,
            shared_bytes: u64::from(function.attributes().static_shared_bytes) + shape.shared_bytes,
            resources_from: function.origin(),
            warp_instructions: outcome.warp_instructions,
            thread_instructions: outcome.thread_instructions,
            cycles: outcome.cycles,
            timing: outcome.report.as_deref(),
            host_seconds: host_time.as_secs_f64(),
            findings: &outcome.findings,
            engine: outcome.origin.into(),
            compile_seconds: outcome.compile_time.as_secs_f64(),
        });
    }
}

fn is_unsupported(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Unsupported(_))
}

/// Returns the threads in a block.
fn check_shape(gpu: &Gpu, shape: &Shape) -> Result<u32> {
    for (what, size, limit) in [("grid", shape.grid, gpu.max_grid), ("block", shape.block, gpu.max_block)] {
        if size.iter().zip(limit).any(|(&size, limit)| size == 0 || size > limit) {
            return Err(Error::InvalidShape(format!(
                "the {what} {size:?} is not from [1, 1, 1] to {limit:?}"
            )));
        }
    }
    let (threads, limit) = (shape.block.iter().product(), gpu.threads_per_block);
    if threads > limit {
        return Err(Error::InvalidShape(format!("a block has at most {limit} threads, not {threads}")));
    }
    Ok(threads)
}

fn check_function(gpu: &Gpu, function: &Function, shape: &Shape, threads: u32) -> Result<()> {
    let (name, bounds, attributes) = (function.name(), function.bounds(), function.attributes());
    let invalid = |reason: String| Err(Error::InvalidLaunch(format!("{name} {reason}")));
    if let Some(required) = bounds.required_threads.filter(|&required| required != shape.block) {
        return invalid(format!("requires the block {required:?}"));
    }
    if let Some(limit) = function.declared_threads().filter(|&limit| threads > limit) {
        return invalid(format!("allows at most {limit} threads in a block"));
    }
    if shape.shared_bytes > attributes.max_dynamic_shared_bytes.into() {
        let limit = attributes.max_dynamic_shared_bytes;
        return invalid(format!("allows at most {limit} bytes of dynamic shared memory"));
    }
    let resident = function.resident_blocks(gpu, threads, shape.shared_bytes);
    if resident == 0 {
        let (registers, shared) = (attributes.registers, attributes.static_shared_bytes);
        return Err(Error::OutOfResources(format!(
            "{threads} threads of {name}, with {registers} registers each and {shared} bytes of static shared \
             memory, do not fit on an SM"
        )));
    }
    let blocks: u64 = shape.grid.iter().map(|&size| u64::from(size)).product();
    if shape.cooperative && blocks > u64::from(resident) * u64::from(gpu.sms) {
        return Err(Error::CooperativeGridTooLarge);
    }
    if let Some(cluster) = shape.cluster.or(attributes.cluster) {
        let blocks = cluster.into_iter().fold(1, u32::saturating_mul);
        let divides = (0..3).all(|axis| shape.grid[axis].checked_rem(cluster[axis]) == Some(0));
        let is_required = attributes.cluster.is_none_or(|required| required == cluster);
        if !divides || blocks > attributes.largest_cluster(gpu) || !is_required {
            return Err(Error::InvalidClusterSize);
        }
    }
    Ok(())
}
