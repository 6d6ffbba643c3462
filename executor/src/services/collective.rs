//! Shuffles, votes, matches and reductions: at once if every lane is there, else when the rest have come.

use warpstep_lowering::abi::{Lanes, WARP_SIZE};
use warpstep_lowering::mask::lanes;
use warpstep_lowering::service::{Collective, Service};
use warpstep_lowering::{Level, Ty};

use super::request::{Operands, Request};
use crate::collective::{self, Meeting, Words};

/// See [`Service::Collective`]. The output tells the step function whether to pause.
pub(super) fn collective(mut request: Request) {
    let Service::Collective(kind) = request.bound.site.service else {
        return;
    };
    let [members, value, ..] = request.bound.inputs;
    let present = request.mask();
    let absent = request.alive() & !present;
    let wants_absent_lane = |lane| request.get::<u32>(members, lane) & absent != 0;
    let must_wait = absent != 0 && lanes(present).any(wants_absent_lane);
    request.put(request.bound.output, 0, must_wait.into());
    if must_wait {
        let meeting = meeting(request.operands(), kind);
        request.machine().meeting = Some(Box::new(meeting));
        return;
    }
    match kind {
        Collective::Sync => {}
        Collective::Vote if members.level == Level::Warp => {
            let voters = present & request.get::<u32>(members, 0);
            let ballot = voters & request.get::<u32>(value, 0);
            *request.exchange() = [Lanes([ballot; WARP_SIZE]), Lanes([voters; WARP_SIZE])];
        }
        Collective::Reduce(op, sign) if members.level == Level::Warp => {
            let group = present & request.get::<u32>(members, 0);
            let result = collective::reduce(op, sign, group, &request.words(value));
            *request.exchange() = [Lanes([result; WARP_SIZE]), Lanes([group; WARP_SIZE])];
        }
        Collective::Match if members.level == Level::Warp && value.ty == Ty::B32 => {
            let group = present & request.get::<u32>(members, 0);
            let equal = collective::lanes_with_equal_value(&request.words(value), &[0; WARP_SIZE]);
            *request.exchange() = [
                Lanes(equal.map(|lanes| lanes & group)),
                Lanes([group; WARP_SIZE]),
            ];
        }
        Collective::Shuffle(_) => {
            let operands = operand_words(request.operands());
            request.exchange()[0].0 = collective::shuffle(present, &operands);
        }
        _ => *request.exchange() = meeting(request.operands(), kind).results(present),
    }
}

/// What the active lanes bring to the operation.
fn meeting(operands: Operands, kind: Collective) -> Meeting {
    let [members, value, ..] = operands.bound.inputs;
    let mut words = operand_words(operands);
    if kind == Collective::Match {
        words[1] = std::array::from_fn(|lane| (operands.bits(value, lane) >> 32) as u32);
    }
    Meeting {
        kind,
        present: operands.mask(),
        members: operands.words(members),
        operands: words,
    }
}

/// The inputs after the member mask.
#[inline(always)]
fn operand_words(operands: Operands) -> [Words; 2] {
    let [_, first, second, _] = operands.bound.inputs;
    [operands.words(first), operands.words(second)]
}
