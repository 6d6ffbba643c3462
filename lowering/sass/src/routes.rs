//! The ways from each unit to those near it.
//!
//! A warp's next piece names a unit. On its way there it issues units that cover nothing, or nothing that it must have
//! gone through: the tests that choose between a loop's unrolled versions, for example.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::flow::Flow;
use crate::guide::{NONE, Route, Unit};

/// How many units the routes from one lead to, beyond its own successors.
const NEAR_UNITS: usize = 32;
/// What a route's length grows by where it takes a branch of ptxas's own into a loop. Such a branch skips the loop's
/// unrolled versions only if the count of turns has overflowed, so a warp mostly goes the longer way, through the tests for each.
const OWN_BRANCH_LENGTH: usize = 16;

pub(crate) fn add(flow: &Flow, units: &mut [Unit]) {
    let weights: Vec<u32> = units.iter().map(Unit::required_weight).collect();
    let lengths: Vec<usize> = (flow.units.iter())
        .map(|unit| unit.ranges.iter().map(ExactSizeIterator::len).sum())
        .collect();
    let step_length = |from: usize, to: u32| {
        let from = &flow.units[from];
        let is_taken = from.has_own_branch && !from.falls_into(&flow.units[to as usize]);
        usize::from(is_taken && flow.units[to as usize].successors.contains(&to))
            * OWN_BRANCH_LENGTH
    };
    // By unit: the latest origin that has a route to it.
    let mut reached_from = vec![usize::MAX; units.len()];
    for (origin, unit) in units.iter_mut().enumerate() {
        let successors = &flow.units[origin].successors;
        // Dijkstra's algorithm, by penalty and then by length.
        let mut frontier: BinaryHeap<_> = (successors.iter())
            .map(|&next| Reverse((0_u32, step_length(origin, next), next, NONE)))
            .collect();
        while unit.routes.len() < successors.len() + NEAR_UNITS
            && let Some(Reverse((penalty, length, target, via))) = frontier.pop()
        {
            let index = target as usize;
            if std::mem::replace(&mut reached_from[index], origin) == origin {
                continue;
            }
            unit.routes.push(Route {
                unit: target,
                penalty,
                via,
            });
            let penalty = penalty.saturating_add(weights[index]);
            let onward = flow.units[index].successors.iter().take(NEAR_UNITS);
            frontier.extend(onward.map(|&next| {
                Reverse((
                    penalty,
                    length + lengths[index] + step_length(index, next),
                    next,
                    target,
                ))
            }));
        }

        let is_exit = |route: &&Route| flow.units[route.unit as usize].can_exit;
        let exit = unit
            .routes
            .iter()
            .find(is_exit)
            .filter(|route| route.penalty == 0);
        let exit = exit
            .map(|route| route.unit)
            .filter(|_| !flow.units[origin].can_exit);
        unit.routes.sort_unstable_by_key(|route| route.unit);
        unit.exit = exit
            .and_then(|exit| unit.route_to(exit))
            .map_or(NONE, |position| position as u32);
    }
}
