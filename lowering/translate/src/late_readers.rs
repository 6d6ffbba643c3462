//! Where a warp must let the others of its block catch up.
//!
//! Many block reductions lack their last barrier. All warps read the result just after one, and the next reduction
//! writes over it with none between. That race never shows on a GPU, because the writer first waits for global memory.
//! A warp that ran on alone to the next barrier would always lose it, so it gives way once it has read.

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

/// The index of each load from shared memory after which a warp gives way.
pub(crate) fn find(body: &[Instruction]) -> FxHashSet<u32> {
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
    reads
        .filter(|&read| leads_to_late_write(body, read))
        .map(|read| read as u32)
        .collect()
}

/// Whether a thread can go from an instruction through a global load to a shared store, with no barrier on its way.
fn leads_to_late_write(body: &[Instruction], start: usize) -> bool {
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
            return true;
        }
        let has_waited = has_waited || accesses(instruction, "ld", "global");
        let leaves = matches!(instruction.opcode, "bra" | "brx" | "ret" | "exit" | "trap");
        if !leaves || instruction.guard.is_some() {
            unvisited.push((index + 1, has_waited));
        }
        unvisited.extend(
            labels(std::slice::from_ref(instruction)).map(|label| (label as usize, has_waited)),
        );
    }
    false
}
