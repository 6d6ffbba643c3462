//! Checks a launch against its kernel and the GPU, and hands it to the executor.

use std::sync::Arc;
use std::time::Instant;

use warpstep_executor::{FaultKind, Kernel, Launch};

use crate::stats::Entry;
use crate::{Error, Function, Gpu, Limit, Result, Stream};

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
}

/// A launch that the GPU can run.
pub(crate) struct CheckedLaunch {
    function: Arc<Function>,
    kernel: Arc<Kernel>,
    shape: Shape,
    threads: u32,
    parameters: Vec<u8>,
}

impl CheckedLaunch {
    pub fn new(gpu: &Gpu, function: Arc<Function>, shape: Shape, mut parameters: Vec<u8>) -> Result<Self> {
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
        Ok(Self { function, kernel, shape, threads, parameters })
    }

    /// Runs it to its end. A fault stays in the context; the error is for a kernel that could not be run.
    pub fn run(self, stream: &Stream) -> Result<()> {
        let Self { function, kernel, shape, threads, parameters } = self;
        let (context, start) = (stream.context(), Instant::now());
        let (device, gpu) = (context.device(), context.device().gpu());
        if function.uses_heap() {
            context.prepare_heap()?;
        }
        let stack_bytes = context.limit(Limit::Stack) as u32;
        let registers = function.registers_for(gpu, threads);
        let outcome = device.memory.with_map(|memory| {
            device.run_launch(Launch {
                kernel,
                grid: shape.grid,
                block: shape.block,
                cluster: shape.cluster.or(function.bounds().cluster),
                dynamic_shared_bytes: shape.shared_bytes as u32,
                stack_bytes,
                registers,
                sms: gpu.sms,
                blocks_per_sm: function.resident_blocks(gpu, threads, shape.shared_bytes),
                parameters,
                memory,
                system: context.system(),
            })
        });
        if let Some(fault) = &outcome.fault
            && matches!(fault.kind, FaultKind::Unsupported(_))
        {
            return Err(Error::Unsupported(fault.to_string()));
        }
        device.record(|| Entry {
            name: function.name(),
            grid: shape.grid,
            block: shape.block,
            stream: stream.id(),
            registers,
            shared_bytes: u64::from(function.attributes().static_shared_bytes) + shape.shared_bytes,
            resources_from: function.origin(),
            warp_instructions: outcome.warp_instructions,
            thread_instructions: outcome.thread_instructions,
            cycles: outcome.cycles,
            timing: outcome.report.as_deref(),
            host_seconds: start.elapsed().as_secs_f64(),
            compile_seconds: outcome.compile_time.as_secs_f64(),
        });
        if let Some(fault) = outcome.fault {
            context.set_fault(fault);
        }
        Ok(())
    }
}

/// The most blocks in a cluster, with sizes that are not portable allowed.
const LARGEST_CLUSTER: u32 = 16;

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
    if function.resident_blocks(gpu, threads, shape.shared_bytes) == 0 {
        let (registers, shared) = (attributes.registers, attributes.static_shared_bytes);
        return Err(Error::OutOfResources(format!(
            "{threads} threads of {name}, with {registers} registers each and {shared} bytes of static shared \
             memory, do not fit on an SM"
        )));
    }
    if let Some(cluster) = shape.cluster.or(bounds.cluster) {
        let blocks = cluster.into_iter().fold(1, u32::saturating_mul);
        let divides = (0..3).all(|axis| shape.grid[axis].checked_rem(cluster[axis]) == Some(0));
        let largest = if gpu.capability >= 90 { LARGEST_CLUSTER } else { 1 };
        if !divides || blocks > largest || bounds.cluster.is_some_and(|required| required != cluster) {
            return Err(Error::InvalidClusterSize);
        }
    }
    Ok(())
}
