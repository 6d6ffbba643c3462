//! Capturing the work of streams as a graph.

use std::cell::Cell;

use warpstep_device::CaptureStatus;

use super::graph::GRAPHS;
use super::prelude::*;

/// `cudaStreamCaptureModeRelaxed`, the last of the modes. They differ in which calls hardware refuses during a
/// capture, and all behave as this one does.
const RELAXED: u32 = 2;

impl Call {
    /// The stream's `cudaStreamCaptureStatus`, and the number of an active capture.
    fn capture_status(self, stream: Handle) -> Result<(u32, Option<u64>)> {
        Ok(match self.stream(stream)?.capture_status() {
            CaptureStatus::None => (0, None),
            CaptureStatus::Active(id) => (1, Some(id)),
            CaptureStatus::Invalidated => (2, None),
        })
    }
}

export!(
    #[names(
        cudaStreamBeginCapture,
        cudaStreamBeginCapture_ptsz,
        cuStreamBeginCapture_v2,
        cuStreamBeginCapture_v2_ptsz
    )]
    fn begin(call: Call, stream: Handle, mode: u32) -> Result<()> {
        require(mode <= RELAXED)?;
        Ok(call.stream(stream)?.begin_capture(Default::default(), Vec::new())?)
    }

    #[names(cudaStreamEndCapture, cudaStreamEndCapture_ptsz, cuStreamEndCapture, cuStreamEndCapture_ptsz)]
    fn end(call: Call, stream: Handle, graph: Out<Handle>) -> Result<()> {
        graph.offer(Handle::NULL);
        let captured = call.stream(stream)?.end_capture()?;
        graph.set_with(|| Ok(GRAPHS.add(super::graph::Named::new(captured))))
    }

    #[names(cudaStreamIsCapturing, cudaStreamIsCapturing_ptsz, cuStreamIsCapturing, cuStreamIsCapturing_ptsz)]
    fn is_capturing(call: Call, stream: Handle, status: Out<u32>) -> Result<()> {
        status.set(call.capture_status(stream)?.0)
    }

    #[names(cuStreamGetCaptureInfo, cuStreamGetCaptureInfo_ptsz)]
    fn identify(call: Call, stream: Handle, status: Out<u32>, id: Out<u64>) -> Result<()> {
        let (code, active) = call.capture_status(stream)?;
        active.into_iter().for_each(|active| id.offer(active));
        status.set(code)
    }

    /// Each version goes on with other parameters, which are of no use without these two.
    #[names(
        cudaStreamGetCaptureInfo_v2,
        cudaStreamGetCaptureInfo_v2_ptsz,
        cudaStreamGetCaptureInfo_v3,
        cudaStreamGetCaptureInfo_v3_ptsz,
        cuStreamGetCaptureInfo_v2,
        cuStreamGetCaptureInfo_v2_ptsz,
        cuStreamGetCaptureInfo_v3,
        cuStreamGetCaptureInfo_v3_ptsz
    )]
    fn describe(
        call: Call,
        stream: Handle,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        dependencies: Out<usize>,
    ) -> Result<()> {
        if call.capture_status(stream)?.1.is_some() && !(graph.is_null() && dependencies.is_null()) {
            return Err(call.unsupported("of the graph of a capture in progress"));
        }
        identify(call, stream, status, id)
    }

    /// CUDA 13 gave this name the parameters of the later versions.
    #[names(cudaStreamGetCaptureInfo, cudaStreamGetCaptureInfo_ptsz)]
    #[versions(11, 12, 13)]
    fn describe_by_toolkit(
        call: Call,
        stream: Handle,
        status: Out<u32>,
        id: Out<u64>,
        graph: Out<Handle>,
        dependencies: Out<usize>,
    ) -> Result<()> {
        match call.toolkit {
            Some(13) => describe(call, stream, status, id, graph, dependencies),
            _ => identify(call, stream, status, id),
        }
    }

    #[names(cudaThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode)]
    fn exchange_mode(_: Call, mode: Out<u32>) -> Result<()> {
        thread_local!(static MODE: Cell<u32> = const { Cell::new(0) });
        let new = mode.current()?;
        require(new <= RELAXED)?;
        mode.set(MODE.replace(new))
    }
);
