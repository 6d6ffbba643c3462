//! Contexts: choosing, creating, waiting for and resetting them, and their limits.

use std::sync::atomic::Ordering::Relaxed;

use warpstep_device::{CachePreference, Context, Limit};

use super::prelude::*;
use crate::contexts::{self, CONTEXTS, Session};
use crate::modules;

/// The scheduling, mapping and core-dump flags.
const CONTEXT_FLAGS: u32 = 0xff;
/// Spinning, yielding and blocking, of which a context has at most one.
const SCHEDULING_FLAGS: u32 = 7;
/// The runtime always reports that host memory can be mapped.
const MAP_HOST: u32 = 8;
/// `CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE`, the only one since Maxwell.
const FOUR_BYTE_BANKS: u32 = 1;
/// What the driver reports as the API version of every context.
const CONTEXT_API_VERSION: u32 = 3020;

pub fn cache_preference(number: u32) -> Result<CachePreference> {
    CachePreference::from_repr(number).ok_or(Code::InvalidValue.into())
}

pub fn check_bank_size(size: u32) -> Result<()> {
    require(size <= 2)
}

/// The limit with this number, if the GPU has it.
fn limit(context: &Context, number: u32) -> Result<Limit> {
    let limit = Limit::from_repr(number).ok_or(Code::UnsupportedLimit)?;
    // Hopper dropped this limit with the device's `cudaDeviceSynchronize`. warpstep runs programs that call that on
    // any GPU, so they keep it.
    let is_dropped = limit == Limit::SyncDepth
        && context.device().gpu().capability >= 90
        && !modules::any_waits_for_children(context);
    if is_dropped {
        Err(Code::UnsupportedLimit.into())
    } else {
        Ok(limit)
    }
}

fn check_flags(flags: u32) -> Result<()> {
    require(flags & !CONTEXT_FLAGS == 0 && (flags & SCHEDULING_FLAGS).count_ones() <= 1)
}

fn store_flags(session: &Session, flags: u32) -> Result<()> {
    check_flags(flags)?;
    session.flags.store(flags, Relaxed);
    Ok(())
}

/// The start of `CUctxCreateParams`.
#[derive(Clone, Copy)]
#[repr(C)]
struct CreateParameters {
    _affinities: usize,
    affinity_count: i32,
}

export!(
    #[names(cudaSetDevice)]
    fn set_device(call: Call, ordinal: i32) -> Result<()> {
        call.use_primary(ordinal).map(drop)
    }

    #[names(cudaInitDevice)]
    fn init_device(call: Call, ordinal: i32, device_flags: u32, flags: u32) -> Result<()> {
        let primary = call.primary(ordinal)?;
        require(flags <= 1)?;
        primary.start_for_runtime();
        if flags == 1 {
            store_flags(&primary.session, device_flags)
        } else {
            Ok(())
        }
    }

    #[names(cudaGetDevice, cuCtxGetDevice)]
    fn get_device(call: Call, ordinal: Out<i32>) -> Result<()> {
        ordinal.set(call.ordinal()?)
    }

    /// The runtime's execution contexts are the driver's contexts.
    #[names(cudaDeviceGetExecutionCtx)]
    fn get_primary(call: Call, context: Out<Handle>, ordinal: i32) -> Result<()> {
        let primary = call.primary(ordinal)?;
        primary.start_for_runtime();
        context.set(primary.session.handle)
    }

    #[names(cudaExecutionCtxGetDevice, cuCtxGetDevice_v2)]
    fn get_device_of(call: Call, ordinal: Out<u32>, context: Handle) -> Result<()> {
        ordinal.set(call.session_or_current(context)?.context.device().ordinal())
    }

    #[names(cudaDeviceSynchronize, cudaThreadSynchronize, cuCtxSynchronize)]
    fn synchronize(call: Call) -> Result<()> {
        Ok(call.context()?.synchronize()?)
    }

    #[names(cudaExecutionCtxSynchronize, cuCtxSynchronize_v2)]
    fn synchronize_context(call: Call, context: Handle) -> Result<()> {
        Ok(call.session_or_current(context)?.context.synchronize()?)
    }

    #[names(cudaDeviceReset, cudaThreadExit)]
    fn reset_device(call: Call) -> Result<()> {
        reset_primary(call, call.ordinal()?)
    }

    #[names(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2)]
    fn reset_primary(call: Call, ordinal: i32) -> Result<()> {
        let session = &call.primary(ordinal)?.session;
        session.reset()?;
        session.flags.store(0, Relaxed);
        let own = call.device_at(ordinal)?;
        for other in call.devices()? {
            own.set_peer_access(other.ordinal(), 0, false);
            other.set_peer_access(own.ordinal(), 0, false);
        }
        Ok(())
    }

    #[names(cuDevicePrimaryCtxRetain)]
    fn retain_primary(call: Call, context: Out<Handle>, ordinal: i32) -> Result<()> {
        let primary = call.primary(ordinal)?;
        context.set(primary.session.handle)?;
        primary.users.lock().retains += 1;
        primary.session.is_active.store(true, Relaxed);
        Ok(())
    }

    #[names(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2)]
    fn release_primary(call: Call, ordinal: i32) -> Result<()> {
        let primary = call.primary(ordinal)?;
        let mut users = primary.users.lock();
        users.retains = users.retains.checked_sub(1).ok_or(Code::InvalidContext)?;
        if users.any() {
            Ok(())
        } else {
            primary.session.reset()
        }
    }

    #[names(cuDevicePrimaryCtxGetState)]
    fn get_primary_state(
        call: Call,
        ordinal: i32,
        flags: Out<u32>,
        is_active: Out<i32>,
    ) -> Result<()> {
        let primary = call.primary(ordinal)?;
        flags.set(primary.session.flags.load(Relaxed))?;
        is_active.set(primary.session.is_active.load(Relaxed).into())
    }

    #[names(cuDevicePrimaryCtxSetFlags, cuDevicePrimaryCtxSetFlags_v2)]
    fn set_primary_flags(call: Call, ordinal: i32, flags: u32) -> Result<()> {
        store_flags(&call.primary(ordinal)?.session, flags)
    }

    #[names(cuCtxCreate, cuCtxCreate_v2)]
    fn create(call: Call, context: Out<Handle>, flags: u32, ordinal: i32) -> Result<()> {
        let device = call.device_at(ordinal)?;
        check_flags(flags)?;
        context.set_with(|| {
            let session = Session::create(device, flags);
            session.is_active.store(true, Relaxed);
            push(call, session.handle).map(|()| session.handle)
        })
    }

    #[names(cuCtxCreate_v3)]
    fn create_with_affinity(
        call: Call,
        context: Out<Handle>,
        _affinities: usize,
        count: i32,
        flags: u32,
        ordinal: i32,
    ) -> Result<()> {
        if count != 0 {
            return Err(call.unsupported("with an execution affinity"));
        }
        create(call, context, flags, ordinal)
    }

    #[names(cuCtxCreate_v4)]
    fn create_with_parameters(
        call: Call,
        context: Out<Handle>,
        parameters: In<CreateParameters>,
        flags: u32,
        ordinal: i32,
    ) -> Result<()> {
        let count = parameters
            .get()
            .map_or(0, |parameters| parameters.affinity_count);
        create_with_affinity(call, context, 0, count, flags, ordinal)
    }

    #[names(cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach)]
    fn destroy(call: Call, context: Handle) -> Result<()> {
        let session = call.session_at(context)?;
        if context
            == call
                .primary(session.context.device().ordinal() as i32)?
                .session
                .handle
        {
            return Err(Code::InvalidContext.into());
        }
        CONTEXTS.remove(context)?;
        contexts::with_stack(|stack| stack.retain(|entry| *entry != context));
        session.reset()
    }

    #[names(cuCtxPushCurrent, cuCtxPushCurrent_v2)]
    fn push(call: Call, context: Handle) -> Result<()> {
        call.session_at(context)?;
        contexts::with_stack(|stack| stack.push(context));
        Ok(())
    }

    #[names(cuCtxPopCurrent, cuCtxPopCurrent_v2)]
    fn pop(call: Call, context: Out<Handle>) -> Result<()> {
        call.device()?;
        context.offer(contexts::with_stack(|stack| stack.pop()).ok_or(Code::InvalidContext)?);
        Ok(())
    }

    #[names(cuCtxSetCurrent)]
    fn set_current(call: Call, context: Handle) -> Result<()> {
        if context == Handle::NULL {
            call.device().map(drop)
        } else {
            call.session_at(context).map(drop)
        }?;
        contexts::set_current(context);
        Ok(())
    }

    #[names(cuCtxGetCurrent)]
    fn get_current(call: Call, context: Out<Handle>) -> Result<()> {
        call.device()?;
        context.set(contexts::current().unwrap_or_default())
    }

    #[names(cudaExecutionCtxGetId, cuCtxGetId)]
    fn get_id(call: Call, context: Handle, id: Out<u64>) -> Result<()> {
        id.set(call.session_or_current(context)?.context.id())
    }

    #[names(cuCtxGetApiVersion)]
    fn get_api_version(call: Call, context: Handle, version: Out<u32>) -> Result<()> {
        call.session_or_current(context)?;
        version.set(CONTEXT_API_VERSION)
    }

    #[names(cudaSetDeviceFlags, cuCtxSetFlags)]
    fn set_flags(call: Call, flags: u32) -> Result<()> {
        store_flags(&*call.session()?, flags)
    }

    #[names(cudaGetDeviceFlags, cuCtxGetFlags)]
    fn get_flags(call: Call, flags: Out<u32>) -> Result<()> {
        flags.set(call.session()?.flags.load(Relaxed) | if call.is_runtime { MAP_HOST } else { 0 })
    }

    #[names(cudaDeviceGetLimit, cudaThreadGetLimit, cuCtxGetLimit)]
    fn get_limit(call: Call, value: Out<u64>, number: u32) -> Result<()> {
        let context = call.context()?;
        value.set(context.limit(limit(&context, number)?))
    }

    #[names(cudaDeviceSetLimit, cudaThreadSetLimit, cuCtxSetLimit)]
    fn set_limit(call: Call, number: u32, value: u64) -> Result<()> {
        let context = call.context()?;
        Ok(context.set_limit(limit(&context, number)?, value)?)
    }

    #[names(
        cudaDeviceGetCacheConfig,
        cudaThreadGetCacheConfig,
        cuCtxGetCacheConfig
    )]
    fn get_cache_preference(call: Call, preference: Out<u32>) -> Result<()> {
        preference.set(call.context()?.cache_preference() as u32)
    }

    #[names(
        cudaDeviceSetCacheConfig,
        cudaThreadSetCacheConfig,
        cuCtxSetCacheConfig
    )]
    fn set_cache_preference(call: Call, preference: u32) -> Result<()> {
        let context = call.context()?;
        context.check_captures()?;
        context.set_cache_preference(cache_preference(preference)?);
        Ok(())
    }

    #[names(cudaDeviceGetSharedMemConfig, cuCtxGetSharedMemConfig)]
    fn get_bank_size(call: Call, size: Out<u32>) -> Result<()> {
        call.session()?;
        size.set(FOUR_BYTE_BANKS)
    }

    #[names(cudaDeviceSetSharedMemConfig, cuCtxSetSharedMemConfig)]
    fn set_bank_size(call: Call, size: u32) -> Result<()> {
        call.context()?.check_captures()?;
        check_bank_size(size)
    }

    #[names(cudaCtxResetPersistingL2Cache, cuCtxResetPersistingL2Cache)]
    fn reset_persisting_lines(call: Call) -> Result<()> {
        let context = call.context()?;
        context.reset_persisting_lines();
        Ok(context.check()?)
    }

    #[names(cudaProfilerStart, cuProfilerStart)]
    fn start_profiling(call: Call) -> Result<()> {
        call.context()?.check()?;
        crate::annotations::set_profiled(true);
        Ok(())
    }

    #[names(cudaProfilerStop, cuProfilerStop)]
    fn stop_profiling(call: Call) -> Result<()> {
        call.context()?.check()?;
        crate::annotations::set_profiled(false);
        Ok(())
    }
);
