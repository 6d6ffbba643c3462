//! Where a warp must let the others of its block catch up.
//!
//! Many block reductions lack their last barrier. All warps read the result just after one, and the next reduction
//! writes over it with none between. That race never shows on a GPU, because the writer first waits for global memory.
//! A warp that ran on alone to the next barrier would always lose it, so it gives way between the read and the write.

use std::cell::LazyCell;

use rustc_hash::FxHashSet;
use warpstep_frontend::Instruction;

use crate::blocks::labels;

/// How soon after a barrier such a read comes, and how many instructions are searched for the write.
const SOON: usize = 16;
const MOST_SEARCHED: usize = 4096;

fn is_barrier(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, "bar" | "barrier") && !instruction.modifiers.contains(&"warp")
}

fn accesses(instruction: &Instruction, opcode: &str, space: &str) -> bool {
    instruction.opcode == opcode && instruction.modifiers.contains(&space)
}

/// The index of each instruction before which a warp gives way.
///
/// That is the one after the read. Traced code can pause only where the timed code has a block's end, so for
/// `whole_blocks` it is the first of the write's basic block.
pub(crate) fn find(body: &[Instruction], whole_blocks: bool) -> FxHashSet<u32> {
    let last_read_after = |barrier: usize| {
        let soon = (barrier + 1..body.len()).take(SOON);
        let soon = soon.take_while(|&index| {
            !is_barrier(&body[index]) && !accesses(&body[index], "st", "shared")
        });
        soon.filter(|&index| accesses(&body[index], "ld", "shared"))
            .last()
    };
    let barriers = (0..body.len()).filter(|&index| is_barrier(&body[index]));
    let reads = barriers.filter_map(last_read_after);
    let targets = LazyCell::new(|| FxHashSet::from_iter(labels(body)));
    let starts_block =
        |index: usize| targets.contains(&(index as u32)) || leaves_block(&body[index - 1]);
    let mut places = FxHashSet::default();
    for read in reads {
        for write in late_writes(body, read) {
            let place = match whole_blocks {
                true => (1..=write).rfind(|&index| starts_block(index)),
                false => Some(read + 1),
            };
            // There is no such place if the write follows the read within one block.
            places.extend(
                place
                    .filter(|&place| !(place..write).contains(&read))
                    .map(|place| place as u32),
            );
        }
    }
    places
}

fn leaves_block(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, "bra" | "brx" | "ret" | "exit" | "trap")
}

/// The first shared stores that a thread can come to from an instruction, through a global load and no barrier.
fn late_writes(body: &[Instruction], start: usize) -> Vec<usize> {
    let mut writes = Vec::new();
    let mut seen = FxHashSet::default();
    let mut unvisited = vec![(start, false)];
    while let Some(state @ (index, has_waited)) = unvisited.pop()
        && seen.len() < MOST_SEARCHED
    {
        let Some(instruction) = body.get(index) else {
            continue;
        };
        if is_barrier(instruction) || !seen.insert(state) {
            continue;
        }
        if has_waited && accesses(instruction, "st", "shared") {
            writes.push(index);
            continue;
        }
        let has_waited = has_waited || accesses(instruction, "ld", "global");
        if !leaves_block(instruction) || instruction.guard.is_some() {
            unvisited.push((index + 1, has_waited));
        }
        unvisited.extend(
            labels(std::slice::from_ref(instruction)).map(|label| (label as usize, has_waited)),
        );
    }
    writes
}
