//! The one path of every launch, whoever makes it and whatever runs it.
//!
//! A [`CheckedLaunch`] fits its kernel and its GPU. When its turn has come it is admitted, or else becomes a
//! [`Refusal`]. Starting it gives the executor's launch and a [`Started`], which the outcome turns into a [`Finished`]
//! for the statistics. Nothing here knows of streams, queues or child launches.

mod refusal;
mod running;
mod shape;
mod timing_inputs;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use warpstep_executor::{Kernel, UnmodelledSet};
use warpstep_timing::Persistence;

pub use self::refusal::Refusal;
pub(crate) use self::running::{Finished, Identity, Source, Started};
pub use self::shape::{Shape, volume};
use self::shape::{check_function, check_shape};
use crate::{Context, Device, Error, Function, Gpu, Result, WARP_SIZE};

/// A launch that the GPU can run.
#[derive(Clone)]
pub(crate) struct CheckedLaunch {
    function: Arc<Function>,
    kernel: Arc<Kernel>,
    shape: Shape,
    threads: u32,
    /// In the whole grid.
    warps: u64,
    blocks_per_sm: u32,
    parameters: Vec<u8>,
    /// Where a cooperative grid has its barrier while it runs, else 0.
    workspace: u64,
    persistence: Persistence,
    /// What the way in which it was submitted needs, and the timing model does not time.
    unmodelled: UnmodelledSet,
}

impl CheckedLaunch {
    pub fn new(
        device: &Device,
        function: Arc<Function>,
        mut shape: Shape,
        mut parameters: Vec<u8>,
    ) -> Result<Self> {
        let gpu = device.gpu();
        if device.is_timed() {
            function.measure(gpu);
        }
        let kernel = function.kernel()?.clone();
        shape.carveout = shape.carveout.or_else(|| function.carveout());
        check_shape(gpu, &shape)?;
        let blocks_per_sm = check_function(gpu, &function, &shape)?;
        let threads = shape.threads();
        let (given, needed) = (parameters.len(), function.parameter_bytes()?);
        if given < needed {
            let name = function.name();
            return Err(Error::InvalidLaunch(format!(
                "{name} takes {needed} bytes of parameters, not {given}"
            )));
        }
        parameters.truncate(needed);
        Ok(Self {
            function,
            kernel,
            shape,
            threads,
            warps: shape
                .blocks()
                .saturating_mul(threads.div_ceil(WARP_SIZE).into()),
            blocks_per_sm,
            parameters,
            workspace: 0,
            persistence: Persistence::default(),
            unmodelled: UnmodelledSet::new(),
        })
    }

    pub fn parts(&self) -> (&Arc<Function>, Shape, &[u8]) {
        (&self.function, self.shape, &self.parameters)
    }

    /// Gives it its stream's priority, unless it has one of its own.
    pub fn inherit_priority(&mut self, priority: i32) {
        self.shape.priority.get_or_insert(priority);
    }

    /// How long the host will take, if earlier launches show that and the kernel cannot wait for anything.
    pub fn expected_time(&self) -> Option<Duration> {
        self.function.pace.expected_time(self.warps)
    }

    /// Tells its kernel that it has entered a queue, so that better code can be asked for in time.
    pub fn note_queued(&self) {
        self.kernel.note_queued(self.warps);
    }

    /// Takes that back, when its turn has come.
    pub fn note_dequeued(&self) {
        self.kernel.note_dequeued(self.warps);
    }

    /// Maps the memory that the runtime gives its kernel.
    pub fn prepare(&self, context: &Context) -> Result<()> {
        context
            .device()
            .memory
            .prepare_for_threads(self.warps.saturating_mul(WARP_SIZE.into()));
        let nests = self.function.nesting_module().is_some();
        if self.function.uses_heap() || nests {
            context.prepare_heap()?;
        }
        if self.shape.cooperative || nests {
            context.prepare_scratch()?;
        }
        Ok(())
    }

    /// Whether it may go round a loop until the host or another launch writes to memory.
    pub fn may_poll(&self) -> bool {
        self.expected_time().is_none() && self.kernel.may_poll_memory()
    }

    /// Whether it can start before the launch before it has ended. A launch that is not timed could not wait for that.
    pub fn starts_early(&self, device: &Device) -> bool {
        self.shape.may_start_early && device.chooser.times_all()
    }

    /// How many of its blocks may wait in `cudaDeviceSynchronize`.
    pub fn waiting_blocks(&self) -> u64 {
        let can_wait = self.function.nesting_module().is_some()
            && self
                .kernel
                .reachable()
                .iter()
                .any(|&id| self.kernel.function(id).name.contains("DeviceSynchronize"));
        if can_wait { self.shape.blocks() } else { 0 }
    }

    /// The share of a GPU that it must have all at once, which is none unless it is cooperative.
    pub fn cooperative_share(&self, gpu: &Gpu) -> f64 {
        if !self.shape.cooperative {
            return 0.0;
        }
        self.shape.blocks() as f64 / f64::from(self.blocks_per_sm * gpu.sms)
    }
}

/// How long the host took for each warp of a kernel's latest launch, in nanoseconds; 0 if that says nothing.
#[derive(Default)]
pub(crate) struct Pace(AtomicU64);

impl Pace {
    fn note(&self, time: Option<Duration>, warps: u64) {
        self.0.store(
            time.map_or(0, |time| time.as_nanos() as u64 / warps + 1),
            Ordering::Relaxed,
        );
    }

    fn expected_time(&self, warps: u64) -> Option<Duration> {
        let pace = self.0.load(Ordering::Relaxed);
        (pace > 0).then(|| Duration::from_nanos(pace.saturating_mul(warps)))
    }
}
