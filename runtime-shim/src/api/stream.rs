//! Streams, and host functions in them.

use std::ops::RangeInclusive;

use warpstep_device::Stream;

use super::prelude::*;
use crate::contexts::{CreatedStream, STREAMS, Session};

const NON_BLOCKING: u32 = 1;
/// From the most urgent to the default.
const PRIORITIES: RangeInclusive<i32> = -5..=0;

export!(
    #[names(cudaStreamCreate)]
    fn create(call: Call, stream: Out<Handle>) -> Result<()> {
        create_with_flags(call, stream, 0)
    }

    #[names(cudaStreamCreateWithFlags, cuStreamCreate)]
    fn create_with_flags(call: Call, stream: Out<Handle>, flags: u32) -> Result<()> {
        create_with_priority(call, stream, flags, 0)
    }

    #[names(cudaStreamCreateWithPriority, cuStreamCreateWithPriority)]
    fn create_with_priority(call: Call, stream: Out<Handle>, flags: u32, priority: i32) -> Result<()> {
        require(flags <= NON_BLOCKING)?;
        let priority = priority.clamp(*PRIORITIES.start(), *PRIORITIES.end());
        stream.set_with(|| {
            Ok(STREAMS.add(CreatedStream { stream: Stream::new(call.context()?)?, flags, priority }))
        })
    }

    #[names(cudaStreamDestroy, cuStreamDestroy, cuStreamDestroy_v2)]
    fn destroy(call: Call, stream: Handle) -> Result<()> {
        call.device()?;
        Ok(STREAMS.remove(stream)?.stream.context().check()?)
    }

    /// A query is a wait, since work has run by the time that it is submitted.
    #[names(
        cudaStreamSynchronize,
        cudaStreamSynchronize_ptsz,
        cuStreamSynchronize,
        cuStreamSynchronize_ptsz,
        cudaStreamQuery,
        cudaStreamQuery_ptsz,
        cuStreamQuery,
        cuStreamQuery_ptsz
    )]
    fn synchronize(call: Call, stream: Handle) -> Result<()> {
        Ok(call.stream(stream)?.synchronize()?)
    }

    #[names(cudaStreamWaitEvent, cudaStreamWaitEvent_ptsz, cuStreamWaitEvent, cuStreamWaitEvent_ptsz)]
    fn wait_for_event(call: Call, stream: Handle, event: Handle, flags: u32) -> Result<()> {
        require(flags <= 1)?;
        Ok(call.stream(stream)?.wait_for(&*call.event(event)?)?)
    }

    #[names(cudaLaunchHostFunc, cudaLaunchHostFunc_ptsz, cuLaunchHostFunc, cuLaunchHostFunc_ptsz)]
    pub fn launch_host_function(
        call: Call,
        stream: Handle,
        function: Option<extern "C" fn(usize)>,
        data: usize,
    ) -> Result<()> {
        let function = function.ok_or(Code::InvalidValue)?;
        Ok(call.stream(stream)?.call(move |earlier| {
            if earlier.is_ok() {
                function(data);
            }
        })?)
    }

    #[names(cudaStreamAddCallback, cudaStreamAddCallback_ptsz, cuStreamAddCallback, cuStreamAddCallback_ptsz)]
    fn add_callback(
        call: Call,
        stream: Handle,
        callback: Option<extern "C" fn(Handle, Code, usize)>,
        data: usize,
        flags: u32,
    ) -> Result<()> {
        let callback = callback.filter(|_| flags == 0).ok_or(Code::InvalidValue)?;
        Ok(call.stream(stream)?.call(move |earlier| {
            let status =
                earlier.map_or_else(|error| crate::error::Error::from(error).code(call), |()| Code::Success);
            callback(stream, status, data);
        })?)
    }

    #[names(cudaStreamGetFlags, cudaStreamGetFlags_ptsz, cuStreamGetFlags, cuStreamGetFlags_ptsz)]
    fn get_flags(call: Call, stream: Handle, flags: Out<u32>) -> Result<()> {
        flags.set(call.created_stream(stream)?.flags)
    }

    #[names(cudaStreamGetPriority, cudaStreamGetPriority_ptsz, cuStreamGetPriority, cuStreamGetPriority_ptsz)]
    fn get_priority(call: Call, stream: Handle, priority: Out<i32>) -> Result<()> {
        priority.set(call.created_stream(stream)?.priority)
    }

    #[names(cudaDeviceGetStreamPriorityRange, cuCtxGetStreamPriorityRange)]
    fn get_priority_range(call: Call, least: Out<i32>, greatest: Out<i32>) -> Result<()> {
        call.session()?;
        least.offer(*PRIORITIES.end());
        greatest.offer(*PRIORITIES.start());
        Ok(())
    }

    #[names(cudaStreamGetId, cudaStreamGetId_ptsz, cuStreamGetId, cuStreamGetId_ptsz)]
    fn get_id(call: Call, stream: Handle, id: Out<u64>) -> Result<()> {
        id.set(call.stream(stream)?.id())
    }

    #[names(cudaStreamGetDevice, cudaStreamGetDevice_ptsz, cuStreamGetDevice, cuStreamGetDevice_ptsz)]
    fn get_device(call: Call, stream: Handle, ordinal: Out<i32>) -> Result<()> {
        call.stream(stream)?;
        ordinal.set(0)
    }

    #[names(cuStreamGetCtx, cuStreamGetCtx_ptsz)]
    fn get_context(call: Call, stream: Handle, context: Out<Handle>) -> Result<()> {
        context.set(Session::of(call.stream(stream)?.context().id())?.handle)
    }
);
