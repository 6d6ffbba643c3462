//! Contexts: choosing, creating, waiting for and resetting them, and their limits.

use std::sync::atomic::Ordering::Relaxed;

use warpstep_device::{CachePreference, Limit};

use super::prelude::*;
use crate::contexts::{self, CONTEXTS, Session};

/// The scheduling, mapping and core-dump flags.
const CONTEXT_FLAGS: u32 = 0xff;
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

fn limit(number: u32) -> Result<Limit> {
    Limit::from_repr(number).ok_or(Code::UnsupportedLimit.into())
}

fn store_flags(session: &Session, flags: u32) -> Result<()> {
    require(flags & !CONTEXT_FLAGS == 0)?;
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
        primary.users.lock().runtime = true;
        if flags == 1 { store_flags(&primary.session, device_flags) } else { Ok(()) }
    }

    #[names(cudaGetDevice, cuCtxGetDevice)]
    fn get_device(call: Call, ordinal: Out<i32>) -> Result<()> {
        ordinal.set(call.ordinal()?)
    }

    #[names(cuCtxGetDevice_v2)]
    fn get_device_of(call: Call, ordinal: Out<u32>, context: Handle) -> Result<()> {
        ordinal.set(call.session_or_current(context)?.context.device().ordinal())
    }

    #[names(cudaDeviceSynchronize, cudaThreadSynchronize, cuCtxSynchronize)]
    fn synchronize(call: Call) -> Result<()> {
        Ok(call.context()?.synchronize()?)
    }

    #[names(cuCtxSynchronize_v2)]
    fn synchronize_context(call: Call, context: Handle) -> Result<()> {
        Ok(call.session_or_current(context)?.context.synchronize()?)
    }

    #[names(cudaDeviceReset, cudaThreadExit)]
    fn reset_device(call: Call) -> Result<()> {
        reset_primary(call, call.ordinal()?)
    }

    #[names(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2)]
    fn reset_primary(call: Call, ordinal: i32) -> Result<()> {
        call.primary(ordinal)?.session.reset()?;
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
        Ok(())
    }

    #[names(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2)]
    fn release_primary(call: Call, ordinal: i32) -> Result<()> {
        let primary = call.primary(ordinal)?;
        let mut users = primary.users.lock();
        users.retains = users.retains.checked_sub(1).ok_or(Code::InvalidContext)?;
        if users.any() { Ok(()) } else { primary.session.reset() }
    }

    #[names(cuDevicePrimaryCtxGetState)]
    fn get_primary_state(call: Call, ordinal: i32, flags: Out<u32>, is_active: Out<i32>) -> Result<()> {
        let primary = call.primary(ordinal)?;
        flags.set(primary.session.flags.load(Relaxed))?;
        is_active.set(primary.users.lock().any().into())
    }

    #[names(cuDevicePrimaryCtxSetFlags, cuDevicePrimaryCtxSetFlags_v2)]
    fn set_primary_flags(call: Call, ordinal: i32, flags: u32) -> Result<()> {
        store_flags(&call.primary(ordinal)?.session, flags)
    }

    #[names(cuCtxCreate, cuCtxCreate_v2)]
    fn create(call: Call, context: Out<Handle>, flags: u32, ordinal: i32) -> Result<()> {
        let device = call.device_at(ordinal)?;
        require(flags & !CONTEXT_FLAGS == 0)?;
        context.set_with(|| {
            let handle = Session::create(device, flags).handle;
            push(call, handle).map(|()| handle)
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
        let count = parameters.get().map_or(0, |parameters| parameters.affinity_count);
        create_with_affinity(call, context, 0, count, flags, ordinal)
    }

    #[names(cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach)]
    fn destroy(call: Call, context: Handle) -> Result<()> {
        let session = call.session_at(context)?;
        if context == call.primary(session.context.device().ordinal() as i32)?.session.handle {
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
        if context == Handle::NULL { call.device().map(drop) } else { call.session_at(context).map(drop) }?;
        contexts::set_current(context);
        Ok(())
    }

    #[names(cuCtxGetCurrent)]
    fn get_current(call: Call, context: Out<Handle>) -> Result<()> {
        call.device()?;
        context.set(contexts::current().unwrap_or_default())
    }

    #[names(cuCtxGetId)]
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
        value.set(call.context()?.limit(limit(number)?))
    }

    #[names(cudaDeviceSetLimit, cudaThreadSetLimit, cuCtxSetLimit)]
    fn set_limit(call: Call, number: u32, value: u64) -> Result<()> {
        Ok(call.context()?.set_limit(limit(number)?, value)?)
    }

    #[names(cudaDeviceGetCacheConfig, cudaThreadGetCacheConfig, cuCtxGetCacheConfig)]
    fn get_cache_preference(call: Call, preference: Out<u32>) -> Result<()> {
        preference.set(call.context()?.cache_preference() as u32)
    }

    #[names(cudaDeviceSetCacheConfig, cudaThreadSetCacheConfig, cuCtxSetCacheConfig)]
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
        call.session()?;
        check_bank_size(size)
    }

    /// These change nothing that a program can observe.
    #[names(
        cudaProfilerStart,
        cudaProfilerStop,
        cuProfilerStart,
        cuProfilerStop,
        cudaCtxResetPersistingL2Cache,
        cuCtxResetPersistingL2Cache
    )]
    fn hint(call: Call) -> Result<()> {
        Ok(call.context()?.check()?)
    }
);
