//! The services that take only a few lines each.

use std::sync::atomic::Ordering;

use warpstep_lowering::mask::lanes;
use warpstep_lowering::service::Service;

use super::request::Request;
use crate::mask::{LaneMask, first};

/// See [`Service::Fence`].
pub(super) fn fence(request: Request) {
    if let Service::Fence(ordering) = request.bound.site.service
        && ordering != Ordering::Relaxed
    {
        std::sync::atomic::fence(ordering);
    }
}

/// See [`Service::Clock`].
pub(super) fn clock(mut request: Request) {
    let Service::Clock(clock) = request.bound.site.service else {
        return;
    };
    let machine = request.machine();
    let now = match &mut machine.recorder {
        Some(recorder) => recorder.time(clock),
        // Without a timing model, an instruction takes one cycle and one nanosecond.
        None => machine.elapsed + machine.context().warp_instructions,
    };
    // Two readings differ even if no instruction was counted between them.
    machine.elapsed += 1;
    put_result(&request, now);
}

/// See [`Service::Reserve`].
pub(super) fn grow_stack(mut request: Request) {
    let mask = request.mask();
    let tops = lanes(mask).map(|lane| request.get::<u32>(request.bound.inputs[0], lane));
    let top = tops.max().unwrap_or(0);
    if let Err(kind) = request.reserve_local(top) {
        request.fail(kind, first(mask));
    }
}

/// See [`Service::ArriveInCluster`].
pub(super) fn arrive_in_cluster(request: Request) {
    let arriving = request.mask();
    update_cluster_barrier(request, arriving);
}

/// See [`Service::PollCluster`].
pub(super) fn poll_cluster(request: Request) {
    update_cluster_barrier(request, 0);
}

/// The result says whether any active lane still has to wait.
fn update_cluster_barrier(mut request: Request, arriving: LaneMask) {
    let rank = request.cluster_rank();
    let alive = request.alive();
    let machine = request.machine();
    let mut waiting = 0;
    if let Some(cluster) = &machine.cluster {
        let warp = machine.running_warp();
        cluster.update(rank, warp, alive, arriving, machine.now());
        waiting = cluster.waiting(rank, warp);
    }
    let must_wait = waiting & request.mask() != 0;
    put_result(&request, must_wait.into());
}

/// See [`Service::IsConstant`].
pub(super) fn is_constant(mut request: Request) {
    let operands = request.operands();
    let memory = &request.machine().running().launch.memory;
    for lane in lanes(operands.mask()) {
        let address = operands.get(operands.bound.inputs[0], lane);
        let is_constant = memory.is_constant(address);
        operands.put(operands.bound.output, lane, is_constant.into());
    }
}

/// Sets the warp's one result, unless nothing reads it.
fn put_result(request: &Request, value: u64) {
    for &output in &request.bound.site.outputs {
        request.put(output, first(request.mask()), value);
    }
}
