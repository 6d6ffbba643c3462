//! A launch from its start to its entry in the statistics.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warpstep_executor::checker::Findings;
use warpstep_executor::jit::Origin;
use warpstep_executor::{Fault, Launch, MemoryMap, Outcome, System, Unmodelled};

use super::{CheckedLaunch, Refusal, Shape};
use crate::abi::Code;
use crate::focus::{Estimate, Mode};
use crate::output::{Entry, Metered};
use crate::{Annotations, Context, Device, Function};

/// Who has made a launch.
#[derive(Clone)]
pub(crate) struct Source {
    /// The number of its stream. A child has its parent's.
    pub stream: u64,
    /// The number of the launch that made it.
    pub parent: Option<u64>,
    /// Those of the host's call. A child has its parent's.
    pub annotations: Annotations,
}

/// A launch's place in the statistics.
#[derive(Clone)]
pub(crate) struct Identity {
    pub id: u64,
    pub source: Source,
}

/// A launch that is running.
pub(crate) struct Started {
    function: Arc<Function>,
    shape: Shape,
    registers: u32,
    warps: u64,
    workspace: u64,
    pub identity: Identity,
    mode: Mode,
    start: Instant,
    metered: Option<Metered>,
}

/// A launch that has run.
pub(crate) struct Finished {
    started: Started,
    outcome: Outcome,
    host_time: Duration,
    /// When it was under way in a timed run.
    pub simulated_time: Option<Range<Duration>>,
    pub estimate: Option<Estimate>,
    /// What ended it early.
    pub error: Option<Code>,
}

impl Source {
    pub fn host(stream: u64, annotations: Annotations) -> Self {
        Self {
            stream,
            parent: None,
            annotations,
        }
    }

    /// Takes the next number for one of its launches.
    pub fn numbered(&self, device: &Device) -> Identity {
        Identity {
            id: device.number_launch(),
            source: self.clone(),
        }
    }
}

impl Identity {
    /// The source of its children.
    pub fn as_parent(&self) -> Source {
        Source {
            parent: Some(self.id),
            ..self.source.clone()
        }
    }
}

impl CheckedLaunch {
    /// Gets it the memory that it needs to start. It is refused if there is none, or after an earlier fault.
    pub fn admit(&mut self, context: &Context) -> Result<(), Refusal> {
        if let Some(error) = context.fault_code() {
            return Err(self.refusal(error));
        }
        self.open_workspace(context).map_err(|error| {
            let refusal = self.refusal(Code::of(&error));
            context.refuse(error);
            refusal
        })
    }

    fn open_workspace(&mut self, context: &Context) -> crate::Result<()> {
        self.prepare(context)?;
        if self.shape.cooperative {
            self.workspace = context.open_workspace()?;
        }
        Ok(())
    }

    /// Whether a timed run is to time it. What a launch that `may_overlap` others adds cannot be estimated.
    pub fn choose_mode(&self, device: &Device, identity: &Identity, may_overlap: bool) -> Mode {
        if !device.chooser.includes(&identity.source.annotations) {
            return Mode::Functional;
        }
        let name = self.function.name();
        device.chooser.choose(
            identity.id,
            name,
            &self.shape,
            &self.parameters,
            may_overlap,
        )
    }

    /// Gives what the executor or the timing model is to run. It must have been admitted.
    pub fn start(
        self,
        device: &Device,
        identity: Identity,
        mode: Mode,
        memory: Arc<MemoryMap>,
        system: Arc<dyn System>,
    ) -> (Launch, Started) {
        let start = Instant::now();
        let gpu = device.gpu();
        let timing = device
            .is_timed()
            .then(|| self.timing_inputs(device, identity.id));
        let function = self.function;
        let shape = self.shape;
        let registers = function.registers_for(gpu, self.threads);
        let meter = device.outputs.meter.as_ref();
        let metered = meter.map(|meter| meter.start(&function, shape.blocks()));
        let launch = Launch {
            kernel: self.kernel,
            // As on hardware, the first is 1.
            grid_id: identity.id + 1,
            grid: shape.grid,
            block: shape.block,
            cluster: shape.cluster.or(function.attributes().cluster),
            dynamic_shared_bytes: shape.shared_bytes as u32,
            workspace: self.workspace,
            registers,
            sms: gpu.sms,
            blocks_per_sm: self.blocks_per_sm,
            parameters: self.parameters,
            memory,
            allocations: device.memory.clone(),
            system,
            compiler: device.compiler.clone(),
            watch: device.watcher.watch.clone(),
            timing,
            notes_profile: device.chooser.compares(mode),
            notes_footprint: device
                .chooser
                .warms_with(identity.id, function.name(), mode),
        };
        let started = Started {
            function,
            shape,
            registers,
            warps: self.warps,
            workspace: self.workspace,
            identity,
            mode,
            start,
            metered,
        };
        (launch, started)
    }
}

impl Started {
    pub fn finish(mut self, context: &Context, mut outcome: Outcome) -> Finished {
        let device = context.device();
        let _ = context.services().scratch.free(self.workspace);
        self.metered = None;
        let name = self.function.name();
        let [x, y, z] = self.shape.block;
        if device.compiler.has_given_code()
            && outcome.origin != Origin::Given
            && outcome.fault.is_none()
        {
            device.console.warn(&format!(
                "--code has nothing for {name} in this mode with --block {x},{y},{z}"
            ));
        }
        let estimate = device.chooser.conclude(
            device.gpu(),
            (self.identity.id, name, &self.shape),
            self.mode,
            &outcome,
        );
        outcome.profiler = None;
        if self.mode == Mode::Estimated && outcome.fault.is_some() {
            self.mode = Mode::Functional;
        } else if self.mode == Mode::Estimated && estimate.is_none() {
            self.mode = Mode::Functional;
            device.console.warn(&format!(
                "--sample has no estimate for launch {} of {name}, which is unlike any that was timed",
self.identity.id
            ));
        }
        if !outcome.findings.is_empty() {
            outcome.findings = outcome.findings.iter().collect::<Findings>().list;
        }
        let host_time = self.start.elapsed();
        if self.mode != Mode::Timed {
            self.note_pace(host_time.saturating_sub(outcome.compile_time));
        }
        Finished {
            estimate,
            error: error_of(&outcome),
            simulated_time: None,
            host_time,
            started: self,
            outcome,
        }
    }

    /// Remembers how long the host took, if that tells how long the kernel's next launch will take.
    fn note_pace(&self, running_time: Duration) {
        let function = &self.function;
        if function.nesting_module().is_some() {
            return;
        }
        // Only code that has been compiled shows that it has no loop that polls.
        let never_waits = function.pace.expected_time(self.warps).is_some()
            || function.kernel().is_ok_and(|kernel| !kernel.may_wait());
        function
            .pace
            .note(never_waits.then_some(running_time), self.warps);
    }
}

fn error_of(outcome: &Outcome) -> Option<Code> {
    if let Some(fault) = &outcome.fault {
        return Some(Code::of_fault(&fault.kind));
    }
    let is_at_limit = outcome
        .report
        .as_ref()
        .is_some_and(|report| report.stopped_at_limit);
    is_at_limit.then_some(Code::LaunchTimeout)
}

impl Finished {
    pub fn fault(&self) -> Option<&Fault> {
        self.outcome.fault.as_deref()
    }

    pub fn identity(&self) -> &Identity {
        &self.started.identity
    }

    pub fn record(self, device: &Device) {
        let Started {
            function,
            shape,
            registers,
            identity,
            mode,
            start,
            ..
        } = &self.started;
        let outcome = &self.outcome;
        let simulated_time = self.simulated_time.as_ref();
        outcome
            .findings
            .iter()
            .for_each(|finding| device.watcher.report(finding));
        let seconds = |cycles| device.gpu().seconds(cycles);
        let report = outcome.report.as_deref();
        let entry = Entry {
            name: function.name(),
            own_library: function.is_own_library(),
            device: device.ordinal(),
            id: identity.id,
            parent: identity.source.parent,
            grid: shape.grid,
            block: shape.block,
            stream: identity.source.stream,
            ranges: &identity.source.annotations.ranges,
            registers: Some(*registers),
            shared_bytes: u64::from(function.attributes().static_shared_bytes) + shape.shared_bytes,
            resources_from: Some(function.origin()),
            warp_instructions: outcome.warp_instructions,
            thread_instructions: outcome.thread_instructions,
            mode: *mode,
            error: self.error,
            cycles: outcome.cycles,
            seconds: report.map(|report| seconds(report.counters.duration())),
            joules: report.map(|report| report.consumption.energy.total()),
            start_seconds: simulated_time.map(|time| time.start.as_secs_f64()),
            end_seconds: simulated_time.map(|time| time.end.as_secs_f64()),
            estimated_cycles: self.estimate.map(|estimate| estimate.launch.cycles),
            estimated_seconds: self.estimate.map(|estimate| seconds(estimate.duration)),
            estimated_joules: self.estimate.map(|estimate| estimate.joules),
            unmodelled: report
                .map(|report| report.unmodelled.iter().map(Unmodelled::name).collect()),
            machine_code: report.map(|report| report.machine_code),
            timing: report,
            host_seconds: self.host_time.as_secs_f64(),
            findings: &outcome.findings,
            engine: Some(outcome.origin.into()),
            compile_seconds: outcome.compile_time.as_secs_f64(),
        };
        let time = self.simulated_time.clone().unwrap_or_else(|| {
            let start = start.duration_since(device.epoch);
            start..start + self.host_time
        });
        device.record(&entry, time);
    }
}
