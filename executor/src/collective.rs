//! What shuffles, votes, matches and reductions compute, once the lanes that take part have come together.

use warpstep_lowering::abi::{Lanes, WARP_SIZE};
use warpstep_lowering::mask::{lanes, lanes_among};
use warpstep_lowering::service::{AtomicOp, Collective};
use warpstep_lowering::{Sign, with_host_vectors};

use crate::mask::{ALL_LANES, LaneMask, contains};

/// A word for each lane.
pub(crate) type Words = [u32; WARP_SIZE];

/// The two results of a collective operation, as a step function finds them in its context. The second says which
/// lanes took part, and a shuffle has none.
pub(crate) type Exchange = [Lanes<u32>; 2];

/// What some lanes have brought to a collective operation.
#[derive(Clone, Copy)]
pub(crate) struct Meeting {
    pub kind: Collective,
    pub present: LaneMask,
    /// By lane: the lanes that it wants to meet, which PTX calls the member mask.
    pub members: [LaneMask; WARP_SIZE],
    /// A shuffle's value and source lane. A 64-bit value of a match has its upper half as the second.
    pub operands: [Words; 2],
}

impl Meeting {
    /// Adds the lanes of `mask` from another meeting, if that is for the same operation.
    pub fn join(&mut self, other: &Meeting, mask: LaneMask) {
        if other.kind != self.kind {
            return;
        }
        self.present |= mask;
        for lane in lanes(mask) {
            self.members[lane] = other.members[lane];
            for (own, theirs) in self.operands.iter_mut().zip(&other.operands) {
                own[lane] = theirs[lane];
            }
        }
    }

    /// The lanes for which every member that is still alive has come, with the same member mask.
    pub fn complete(&self, alive: LaneMask) -> LaneMask {
        lanes_among(self.present, |lane| {
            let members = self.members[lane];
            lanes(members & alive)
                .all(|other| contains(self.present, other) && self.members[other] == members)
        })
    }

    /// The results for each of the lanes that meet.
    pub fn results(&self, met: LaneMask) -> Exchange {
        let mut results = [Lanes::default(); 2];
        match self.kind {
            Collective::Shuffle(_) => results[0].0 = shuffle(met, &self.operands),
            Collective::Match => {
                let equal = lanes_with_equal_value(&self.operands[0], &self.operands[1]);
                for lane in lanes(met) {
                    let group = self.members[lane] & met;
                    results[0].0[lane] = group & equal[lane];
                    results[1].0[lane] = group;
                }
            }
            _ => {
                // Neighbours are mostly of one group, whose vote or reduction is then worked out once.
                let mut previous_group = 0;
                let mut result = 0;
                for lane in lanes(met) {
                    let group = self.members[lane] & met;
                    if group != previous_group {
                        result = self.reduce(group);
                        previous_group = group;
                    }
                    results[0].0[lane] = result;
                    results[1].0[lane] = group;
                }
            }
        }
        results
    }

    /// The reduction or the ballot of a group of lanes.
    fn reduce(&self, group: LaneMask) -> u32 {
        let values = &self.operands[0];
        match self.kind {
            Collective::Reduce(op, sign) => reduce(op, sign, group, values),
            _ => lanes(group).fold(0, |ballot, lane| ballot | (values[lane] & (1 << lane))),
        }
    }
}

/// The reduction of some lanes' values; 0 if there are none.
pub(crate) fn reduce(op: AtomicOp, sign: Sign, group: LaneMask, values: &Words) -> u32 {
    if group == 0 {
        return 0;
    }
    // With their top bits flipped, signed numbers compare as unsigned ones do.
    let flip = if sign == Sign::Signed { 1 << 31 } else { 0 };
    let values = values.map(|value| match op {
        AtomicOp::Min | AtomicOp::Max => value ^ flip,
        _ => value,
    });
    match op {
        AtomicOp::Min => fold(group, &values, u32::MAX, u32::min) ^ flip,
        AtomicOp::Max => fold(group, &values, 0, u32::max) ^ flip,
        AtomicOp::And => fold(group, &values, u32::MAX, |a, b| a & b),
        AtomicOp::Or => fold(group, &values, 0, |a, b| a | b),
        AtomicOp::Xor => fold(group, &values, 0, |a, b| a ^ b),
        _ => fold(group, &values, 0, u32::wrapping_add),
    }
}

/// Combines some lanes' values, in the host's vectors.
#[inline(always)]
fn fold(group: LaneMask, values: &Words, identity: u32, combine: impl Fn(u32, u32) -> u32) -> u32 {
    with_host_vectors(
        #[inline(always)]
        || {
            let mut result = identity;
            for (lane, &value) in values.iter().enumerate() {
                let is_member = group & (1 << lane) != 0;
                result = combine(result, if is_member { value } else { identity });
            }
            result
        },
    )
}

/// For each lane, the lanes that have the same value, which is given in two halves.
pub(crate) fn lanes_with_equal_value(lower: &Words, upper: &Words) -> [LaneMask; WARP_SIZE] {
    with_host_vectors(
        #[inline(always)]
        || {
            let mut masks = [0_u32; WARP_SIZE];
            // Each pass shifts one more lane's bit into every mask, from the last lane to the first.
            for (&low, &high) in lower.iter().zip(upper).rev() {
                for (lane, mask) in masks.iter_mut().enumerate() {
                    let difference = (lower[lane] ^ low) | (upper[lane] ^ high);
                    *mask = (*mask << 1) | u32::from(difference == 0);
                }
            }
            masks
        },
    )
}

/// What each lane of a shuffle reads. A lane that is not present reads as 0.
#[inline(always)]
pub(crate) fn shuffle(present: LaneMask, [values, sources]: &[Words; 2]) -> Words {
    let read = |source: u32| values[source as usize % WARP_SIZE];
    if present == ALL_LANES {
        return sources.map(read);
    }
    sources.map(|source| read(source) & (present.wrapping_shr(source) & 1).wrapping_neg())
}
