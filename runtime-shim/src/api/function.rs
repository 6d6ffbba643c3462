//! Kernels' attributes and occupancy.

use warpstep_device::abi::function::{numbered, structure};
use warpstep_device::{Function, WARP_SIZE};

use super::context::{check_bank_size, check_cache_preference};
use super::prelude::*;
use crate::modules;

// The `CUfunction_attribute` numbers that can be set. `cudaFuncAttribute` agrees.
const MAX_DYNAMIC_SHARED: u32 = 8;
const SHARED_CARVEOUT: u32 = 9;
const CLUSTER_WIDTH: u32 = 11;
const CLUSTER_DEPTH: u32 = 13;
const NON_PORTABLE_CLUSTER: u32 = 14;
const CLUSTER_POLICY: u32 = 15;

pub fn change(call: Call, function: &Function, attribute: u32, value: i32) -> Result<()> {
    match attribute {
        MAX_DYNAMIC_SHARED => Ok(function.set_max_dynamic_shared(call.device()?.gpu(), value as u32)?),
        SHARED_CARVEOUT => Ok(function.set_shared_carveout(value)?),
        CLUSTER_WIDTH..=CLUSTER_DEPTH => Err(call.unsupported("of a cluster size")),
        NON_PORTABLE_CLUSTER | CLUSTER_POLICY => Ok(()),
        _ => Err(Code::InvalidValue.into()),
    }
}

export!(
    #[names(cudaFuncGetAttributes)]
    #[versions(11, 12, 13)]
    fn get_attributes(call: Call, to: Buffer, kernel: Handle) -> Result<()> {
        to.fill(&structure(&call.measured_function(kernel)?.attributes(), call.toolkit.unwrap_or(13)))
    }

    #[names(cuFuncGetAttribute)]
    fn get_attribute(call: Call, value: Out<i32>, attribute: u32, kernel: Handle) -> Result<()> {
        let values = numbered(&call.measured_function(kernel)?.attributes());
        value.set(*values.get(attribute as usize).ok_or(Code::InvalidValue)?)
    }

    #[names(cudaFuncSetAttribute, cuFuncSetAttribute)]
    fn set_attribute(call: Call, kernel: Handle, attribute: u32, value: i32) -> Result<()> {
        change(call, &*call.function(kernel)?, attribute, value)
    }

    #[names(cudaFuncSetCacheConfig, cuFuncSetCacheConfig)]
    fn set_cache_preference(call: Call, kernel: Handle, preference: u32) -> Result<()> {
        call.function(kernel)?;
        check_cache_preference(preference)
    }

    #[names(cudaFuncSetSharedMemConfig, cuFuncSetSharedMemConfig)]
    fn set_bank_size(call: Call, kernel: Handle, size: u32) -> Result<()> {
        call.function(kernel)?;
        check_bank_size(size)
    }

    #[names(cudaFuncGetParamInfo, cuFuncGetParamInfo)]
    fn get_parameter(
        call: Call,
        kernel: Handle,
        index: usize,
        offset: Out<usize>,
        size: Out<usize>,
    ) -> Result<()> {
        let function = call.function(kernel)?;
        let place = function.parameters()?.get(index).ok_or(Code::InvalidValue)?;
        size.offer(place.len());
        offset.set(place.start)
    }

    /// A kernel's host address serves as its handle in both APIs.
    #[names(__cudaGetKernel, cudaGetKernel, cudaGetFuncBySymbol)]
    fn get_handle(_: Call, handle: Out<Handle>, kernel: Handle) -> Result<()> {
        if modules::is_kernel(kernel) { handle.set(kernel) } else { Err(Code::InvalidDeviceFunction.into()) }
    }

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
        blocks.set(call.measured_function(kernel)?.resident_blocks(
            call.device()?.gpu(),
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
        let (function, gpu) = (call.measured_function(kernel)?, call.device()?.gpu());
        require(limit >= 0)?;
        let largest = function.attributes().max_threads.min(if limit == 0 { u32::MAX } else { limit as u32 });
        let sizes = (1..=largest.div_ceil(WARP_SIZE)).map(|warps| largest.min(warps * WARP_SIZE));
        let resident =
            |threads| function.resident_blocks(gpu, threads, shared_for.map_or(shared, |f| f(threads)));
        let best = sizes
            .map(|threads| (threads, resident(threads)))
            .max_by_key(|(threads, blocks)| threads * blocks);
        let (threads, blocks) = best.filter(|&(_, blocks)| blocks > 0).unwrap_or_default();
        grid.set(blocks * gpu.sms)?;
        block.set(threads)
    }
);
