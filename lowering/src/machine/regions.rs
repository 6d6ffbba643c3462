//! Where machine blocks start, and which branches become predicates.

use std::ops::Range;

use warpstep_frontend::{Instruction, Operand};

use super::Node;
use crate::translate::{depends_on_order, labels};

/// The most micro-operations, and instructions, that are predicated instead of being branched over.
const LONGEST_PREDICATED: usize = 7;
const LONGEST_SEARCH: usize = 32;

pub(super) struct Regions {
    /// The instructions of each block.
    pub blocks: Vec<Range<usize>>,
    /// The blocks of each loop.
    pub loops: Vec<Range<usize>>,
}

/// Whether other code may run between an instruction and the next.
fn ends_block(instruction: &Instruction) -> bool {
    matches!(
        instruction.opcode,
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" | "bar" | "barrier"
    )
}

fn target(instruction: &Instruction) -> Option<usize> {
    match instruction.operands[..] {
        [Operand::Label(label)] => Some(label.0 as usize),
        _ => None,
    }
}

impl Regions {
    /// Takes the branches that need no micro-operation out of `expansions`.
    pub fn of(body: &[Instruction], expansions: &mut [Vec<Node>]) -> Self {
        // By instruction: how many reasons it has to start a block.
        let mut reasons = vec![0_u32; body.len() + 1];
        labels(body).for_each(|label| reasons[label as usize] += 1);
        for (index, instruction) in body.iter().enumerate() {
            reasons[index] += u32::from(index == 0 || depends_on_order(instruction));
            reasons[index + 1] += u32::from(ends_block(instruction));
        }
        for (index, instruction) in body.iter().enumerate() {
            let Some(target) = target(instruction) else { continue };
            let skipped = index + 1..target;
            if instruction.guard.is_none() {
                // Two branches in a row are one, with its condition turned round.
                let follows_branch =
                    index > 0 && reasons[index] == 1 && self::target(&body[index - 1]) == Some(index + 1);
                if follows_branch || target == index + 1 {
                    expansions[index].clear();
                }
            } else if (1..=LONGEST_SEARCH).contains(&skipped.len())
                && reasons[skipped.clone()].iter().sum::<u32>() == 1
                && !ends_block(&body[target - 1])
                && expansions[skipped.clone()].iter().map(Vec::len).sum::<usize>() <= LONGEST_PREDICATED
            {
                let guard = std::mem::take(&mut expansions[index]).pop().map(|branch| branch.sources);
                for node in expansions[skipped].iter_mut().flatten() {
                    node.sources.extend(guard.iter().flatten().copied());
                }
                reasons[index + 1] -= 1;
                reasons[target] -= 1;
            }
        }

        let starts: Vec<usize> = (0..body.len()).filter(|&index| reasons[index] > 0).collect();
        let block_of = |index: usize| starts.partition_point(|&start| start <= index) - 1;
        let back_edge = |(index, instruction)| Some((target(instruction).filter(|&to| to <= index)?, index));
        let loops =
            body.iter().enumerate().filter_map(back_edge).map(|(to, from)| block_of(to)..block_of(from) + 1);
        let ends = starts.iter().copied().skip(1).chain([body.len()]);
        Self {
            loops: loops.collect(),
            blocks: starts.iter().zip(ends).map(|(&start, end)| start..end).collect(),
        }
    }
}
