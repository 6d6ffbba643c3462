//! How many blocks and clusters the GPU holds at once.

use warpstep_device::{Function, Gpu, Shape, WARP_SIZE};

use super::launch::Configuration;
use super::prelude::*;

/// The most blocks that an SM holds of a launch with clusters.
const CLUSTERED_BLOCKS_PER_SM: u32 = 8;

/// How many blocks an SM holds; 0 if the kernel does not allow so much shared memory.
fn resident(function: &Function, gpu: &Gpu, threads: u32, shared: u64) -> u32 {
    let is_allowed = shared <= function.attributes().max_dynamic_shared_bytes.into();
    if is_allowed { function.resident_blocks(gpu, threads, shared) } else { 0 }
}

impl Call {
    /// The shape in either API's description of a launch.
    fn described_shape(self, launch: In<u8>) -> Result<Shape> {
        match self.is_runtime {
            true => launch.cast::<Configuration<u64>>().get()?.shape(),
            false => launch.cast::<Configuration<u32>>().get()?.shape(),
        }
    }

    /// How many blocks of a launch with clusters all SMs hold together.
    fn capacity(self, kernel: Handle, shape: Shape) -> Result<u32> {
        let (function, context) = (self.measured_function(kernel)?, self.context()?);
        let (gpu, threads) = (context.device().gpu(), shape.block.into_iter().fold(1, u32::saturating_mul));
        require(threads > 0)?;
        Ok(gpu.sms * resident(&function, gpu, threads, shape.shared_bytes).min(CLUSTERED_BLOCKS_PER_SM))
    }
}

export!(
    /// The twins' last parameter, a flag about caching, changes nothing on recent GPUs.
    #[names(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor,
        cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
        cuOccupancyMaxActiveBlocksPerMultiprocessor,
        cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    )]
    fn get_resident_blocks(
        call: Call,
        blocks: Out<u32>,
        kernel: Handle,
        threads: i32,
        shared: u64,
    ) -> Result<()> {
        require(threads > 0)?;
        blocks.set(resident(
            &*call.measured_function(kernel)?,
            call.context()?.device().gpu(),
            threads as u32,
            shared,
        ))
    }

    /// Suggests the largest block among those that keep the most threads resident.
    #[names(cuOccupancyMaxPotentialBlockSize, cuOccupancyMaxPotentialBlockSizeWithFlags)]
    fn suggest_block(
        call: Call,
        grid: Out<u32>,
        block: Out<u32>,
        kernel: Handle,
        shared_for: Option<extern "C" fn(u32) -> u64>,
        shared: u64,
        limit: i32,
    ) -> Result<()> {
        let (function, context) = (call.measured_function(kernel)?, call.context()?);
        let gpu = context.device().gpu();
        require(limit >= 0)?;
        let largest = function.attributes().max_threads.min(if limit == 0 { u32::MAX } else { limit as u32 });
        let sizes = (1..=largest.div_ceil(WARP_SIZE)).map(|warps| largest.min(warps * WARP_SIZE));
        let resident = |threads| resident(&function, gpu, threads, shared_for.map_or(shared, |f| f(threads)));
        let best = sizes
            .map(|threads| (threads, resident(threads)))
            .max_by_key(|(threads, blocks)| threads * blocks);
        let (threads, blocks) = best.filter(|&(_, blocks)| blocks > 0).unwrap_or_default();
        grid.set(blocks * gpu.sms)?;
        block.set(threads)
    }

    /// As on hardware, this does not allow for the shared memory that the runtime takes in each block.
    #[names(cudaOccupancyAvailableDynamicSMemPerBlock, cuOccupancyAvailableDynamicSMemPerBlock)]
    fn get_spare_shared(
        call: Call,
        bytes: Out<u64>,
        kernel: Handle,
        blocks: i32,
        threads: i32,
    ) -> Result<()> {
        let (function, context) = (call.measured_function(kernel)?, call.context()?);
        let (gpu, attributes) = (context.device().gpu(), function.attributes());
        require(blocks > 0 && threads > 0 && resident(&function, gpu, threads as u32, 0) >= blocks as u32)?;
        let share = (gpu.shared_per_sm / blocks as u32).saturating_sub(attributes.static_shared_bytes);
        bytes.set(share.min(attributes.max_dynamic_shared_bytes).into())
    }

    /// A cluster's blocks can be on any SMs, so this may be more than hardware allows.
    #[names(cudaOccupancyMaxActiveClusters, cuOccupancyMaxActiveClusters)]
    fn get_resident_clusters(call: Call, clusters: Out<u32>, kernel: Handle, launch: In<u8>) -> Result<()> {
        let (shape, attributes) = (call.described_shape(launch)?, call.function(kernel)?.attributes());
        let blocks =
            shape.cluster.or(attributes.cluster).unwrap_or_default().into_iter().fold(1, u32::saturating_mul);
        if !(1..=attributes.largest_cluster(call.context()?.device().gpu())).contains(&blocks) {
            return Err(Code::InvalidClusterSize.into());
        }
        clusters.set(call.capacity(kernel, shape)? / blocks)
    }

    #[names(cudaOccupancyMaxPotentialClusterSize, cuOccupancyMaxPotentialClusterSize)]
    fn get_largest_cluster(call: Call, blocks: Out<u32>, kernel: Handle, launch: In<u8>) -> Result<()> {
        let (shape, attributes) = (call.described_shape(launch)?, call.function(kernel)?.attributes());
        let required = attributes.cluster.map(|size| size.into_iter().fold(1, u32::saturating_mul));
        let largest = required.unwrap_or(attributes.largest_cluster(call.context()?.device().gpu()));
        blocks.set(largest.min(call.capacity(kernel, shape)?))
    }
);
