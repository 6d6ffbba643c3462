//! Runs the warp routines of matrix instructions, which take a whole warp's registers as one operand.

use warpstep_lowering::Refusal;
use warpstep_lowering::service::Service;

use super::request::Request;
use crate::fault::FaultKind;
use crate::mask::{ALL_LANES, first};

/// What the rows of a matrix in shared memory are aligned to.
const ROW_ALIGNMENT: u32 = 16;

/// See [`Service::Warp`].
#[inline(always)]
pub(super) fn warp_routine(mut request: Request) {
    let site = &request.bound.site;
    let Service::Warp(routine) = &site.service else {
        return;
    };
    if request.mask() != ALL_LANES {
        let problem =
            "a matrix instruction that only some threads of a warp execute is not supported";
        let lane = first(request.mask());
        request.fail(FaultKind::Unsupported(problem.into()), lane);
        return;
    }
    let Some(mut warp) = request.in_place() else {
        return;
    };
    if let Err(Refusal { lane, address }) = routine.run(&mut warp) {
        let kind = if address.is_multiple_of(ROW_ALIGNMENT) {
            FaultKind::IllegalAddress(address.into())
        } else {
            FaultKind::MisalignedAddress(address.into())
        };
        request.fail(kind, lane);
    }
}
