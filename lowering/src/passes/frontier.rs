//! Where other lanes of the warp may be waiting while a block runs.

use smallvec::SmallVec;

use crate::ir::BlockId;

/// Blocks in ascending order, all after the one that is running.
pub(crate) type Frontier = SmallVec<[BlockId; 4]>;

/// A frontier with some more blocks in it.
pub(crate) fn widened(frontier: &[BlockId], blocks: &[BlockId]) -> Frontier {
    let mut all: Frontier = frontier.iter().chain(blocks).copied().collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Passes on the frontier of `block`, whose lanes go to `targets`: all to one of them unless they `diverge`.
/// Calls `grown` for each block whose frontier grows.
pub(crate) fn propagate(
    frontiers: &mut [Frontier],
    block: BlockId,
    targets: &[BlockId],
    diverge: bool,
    mut grown: impl FnMut(BlockId),
) {
    let own = frontiers[block].clone();
    // The earliest block with lanes runs next, and the rest go on waiting.
    let mut pass_on = |with: &[BlockId]| {
        if let Some((&next, rest)) = widened(&own, with).split_first() {
            let all = widened(&frontiers[next], rest);
            if all.len() > frontiers[next].len() {
                frontiers[next] = all;
                grown(next);
            }
        }
    };
    // A block can turn out to have no lanes.
    pass_on(&[]);
    if diverge {
        pass_on(targets);
    } else {
        targets.chunks(1).for_each(pass_on);
    }
}
