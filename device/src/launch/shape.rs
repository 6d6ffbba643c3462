//! The size of a launch, and whether its kernel and the GPU allow it.

use warpstep_timing::AccessWindow;

use crate::code::Origin;
use crate::{Error, Function, Gpu, Result};

/// The threads in a block, or the blocks in a cluster, with these sizes along its axes. It saturates.
pub fn volume(sizes: [u32; 3]) -> u32 {
    sizes.into_iter().fold(1, u32::saturating_mul)
}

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
    /// The percentage of the most shared memory that an SM is to be given. Once a launch has been checked, this is
    /// the one in force: its own, or else [`Function::carveout`] as that was at the call.
    pub carveout: Option<u32>,
    /// Its own [`cluster_policy`](crate::Attributes::cluster_policy), in place of its kernel's.
    pub cluster_policy: Option<u32>,
    /// The addresses that are to stay in the L2 cache, in place of its stream's.
    pub access_window: Option<AccessWindow>,
    /// Whether it may start before the launch before it in its stream has ended.
    pub may_start_early: bool,
    /// Its own priority, in place of its stream's. The blocks of a launch with a lower one go first.
    pub priority: Option<i32>,
}

impl Shape {
    /// An ordinary launch.
    pub fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u64) -> Self {
        Self {
            grid,
            block,
            cluster: None,
            shared_bytes,
            cooperative: false,
            carveout: None,
            cluster_policy: None,
            access_window: None,
            may_start_early: false,
            priority: None,
        }
    }

    /// The same sizes, with the launch attributes of `other`.
    pub fn with_attributes_of(self, other: Self) -> Self {
        Self {
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            ..other
        }
    }

    /// The threads in a block.
    pub fn threads(&self) -> u32 {
        volume(self.block)
    }

    pub(crate) fn blocks(&self) -> u64 {
        self.grid
            .iter()
            .fold(1, |blocks, &size| blocks.saturating_mul(size.into()))
    }
}

pub(super) fn check_shape(gpu: &Gpu, shape: &Shape) -> Result<()> {
    for (what, size, limit) in [
        ("grid", shape.grid, gpu.max_grid),
        ("block", shape.block, gpu.max_block),
    ] {
        if size
            .iter()
            .zip(limit)
            .any(|(&size, limit)| size == 0 || size > limit)
        {
            return Err(Error::InvalidShape(format!(
                "the {what} {size:?} is not from [1, 1, 1] to {limit:?}"
            )));
        }
    }
    let (threads, limit) = (shape.threads(), gpu.threads_per_block);
    if threads > limit {
        return Err(Error::InvalidShape(format!(
            "a block has at most {limit} threads, not {threads}"
        )));
    }
    Ok(())
}

/// Returns how many of the blocks an SM holds.
pub(super) fn check_function(gpu: &Gpu, function: &Function, shape: &Shape) -> Result<u32> {
    let threads = shape.threads();
    let (name, bounds, attributes) = (function.name(), function.bounds(), function.attributes());
    let invalid = |reason: String| Err(Error::InvalidLaunch(format!("{name} {reason}")));
    if let Some(required) = bounds
        .required_threads
        .filter(|&required| required != shape.block)
    {
        return invalid(format!("requires the block {required:?}"));
    }
    if let Some(limit) = function.declared_threads().filter(|&limit| threads > limit) {
        return invalid(format!("allows at most {limit} threads in a block"));
    }
    if shape.shared_bytes > attributes.max_dynamic_shared_bytes.into() {
        let limit = attributes.max_dynamic_shared_bytes;
        return invalid(format!(
            "allows at most {limit} bytes of dynamic shared memory"
        ));
    }
    if shape.carveout.is_some_and(|percent| percent > 100) {
        return invalid("is given a carve-out that is not from 0 to 100 per cent".into());
    }
    // ptxas drops constants that nothing uses, which an estimate counts.
    if attributes.constant_bytes > gpu.constant_bytes && attributes.origin != Origin::Estimate {
        return invalid(format!(
            "has more than this GPU's {} bytes of constant memory",
            gpu.constant_bytes
        ));
    }
    let resident = function.resident_blocks(gpu, shape);
    if resident == 0 {
        let (registers, shared) = (attributes.registers, attributes.static_shared_bytes);
        return Err(Error::OutOfResources(format!(
            "{threads} threads of {name}, with {registers} registers each and {shared} bytes of static shared \
             memory, do not fit on an SM"
        )));
    }
    if shape.cooperative && shape.blocks() > u64::from(resident) * u64::from(gpu.sms) {
        return Err(Error::CooperativeGridTooLarge);
    }
    if let Some(cluster) = shape.cluster.or(attributes.cluster) {
        let blocks = volume(cluster);
        let divides = (0..3).all(|axis| shape.grid[axis].checked_rem(cluster[axis]) == Some(0));
        let is_required = attributes
            .cluster
            .is_none_or(|required| required == cluster);
        let most = attributes
            .largest_cluster(gpu)
            .min(bounds.max_cluster_blocks.unwrap_or(u32::MAX));
        if !divides || blocks > most || !is_required {
            return Err(Error::InvalidClusterSize);
        }
        let fits = || {
            shape.blocks() / u64::from(blocks)
                <= function.resident_clusters(gpu, shape, blocks).into()
        };
        if shape.cooperative && !fits() {
            return Err(Error::CooperativeGridTooLarge);
        }
    }
    Ok(resident)
}
