//! Events.

use std::sync::Arc;

use warpstep_device::Event;

use super::prelude::*;
use crate::contexts::EVENTS;

const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;

export!(
    #[names(cudaEventCreate)]
    fn create(call: Call, event: Out<Handle>) -> Result<()> {
        create_with_flags(call, event, 0)
    }

    #[names(cudaEventCreateWithFlags, cuEventCreate)]
    fn create_with_flags(call: Call, event: Out<Handle>, flags: u32) -> Result<()> {
        let (context, is_timed) = (call.context()?, flags & DISABLE_TIMING == 0);
        context.check()?;
        require(flags & !(BLOCKING_SYNC | DISABLE_TIMING | INTERPROCESS) == 0)?;
        require(flags & INTERPROCESS == 0 || !is_timed)?;
        event.set_with(|| Ok(EVENTS.add((Arc::new(Event::new(is_timed)), context.id()))))
    }

    #[names(cudaEventDestroy, cuEventDestroy, cuEventDestroy_v2)]
    fn destroy(call: Call, event: Handle) -> Result<()> {
        call.device()?;
        EVENTS.remove(event).map(drop)
    }

    #[names(cudaEventRecord, cudaEventRecord_ptsz, cuEventRecord, cuEventRecord_ptsz)]
    fn record(call: Call, event: Handle, stream: Handle) -> Result<()> {
        Ok(call.stream(stream)?.record(call.event(event)?)?)
    }

    #[names(
        cudaEventRecordWithFlags,
        cudaEventRecordWithFlags_ptsz,
        cuEventRecordWithFlags,
        cuEventRecordWithFlags_ptsz
    )]
    fn record_with_flags(call: Call, event: Handle, stream: Handle, flags: u32) -> Result<()> {
        require(flags <= 1)?;
        record(call, event, stream)
    }

    /// A query is a wait, since work has run by the time that it is submitted.
    #[names(cudaEventSynchronize, cuEventSynchronize, cudaEventQuery, cuEventQuery)]
    fn synchronize(call: Call, event: Handle) -> Result<()> {
        Ok(call.event(event)?.synchronize()?)
    }

    #[names(cudaEventElapsedTime, cudaEventElapsedTime_v2, cuEventElapsedTime, cuEventElapsedTime_v2)]
    fn elapsed_time(call: Call, milliseconds: Out<f32>, start: Handle, end: Handle) -> Result<()> {
        milliseconds.set_with(|| Ok(call.event(end)?.milliseconds_since(&*call.event(start)?)?))
    }
);
