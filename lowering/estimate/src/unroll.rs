//! ptxas repeats the body of a short counted loop four times, so that more of its loads are under way at once.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warpstep_frontend::{Function, Instruction, Operand};
use warpstep_machine_code::Class;
use warpstep_translate::depends_on_order;

use crate::regions::target;
use crate::values::Values;
use crate::{Node, UNROLLED_TURNS, Value};

/// The most micro-operations in a body that is repeated.
const LONGEST_BODY: usize = 40;

/// The register to which an instruction adds a constant.
fn stepped(instruction: &Instruction) -> Option<&Operand> {
    match (instruction.opcode, &instruction.operands[..]) {
        ("add" | "sub", [to, from, Operand::Integer(_)]) if to == from => Some(to),
        _ => None,
    }
}

/// Whether a block is a loop whose turns can be counted before it starts.
fn is_counted(function: &Function, body: &[Instruction], range: Range<usize>) -> bool {
    let (block, branch) = (&body[range.clone()], &body[range.end - 1]);
    let lines = range
        .start
        .checked_sub(1)
        .map_or(0, |before| body[before].line)..=block[0].line;
    let writer = |operand: &Operand| {
        block
            .iter()
            .rfind(|writer| writer.opcode != "st" && writer.operands.first() == Some(operand))
    };
    let Some(test) = branch
        .guard
        .and_then(|(guard, _)| writer(&Operand::Register(guard)))
    else {
        return false;
    };
    let is_counter = |operand: &Operand| {
        let Some(step) = writer(operand) else {
            return true;
        };
        let source = step.operands.get(1).and_then(writer);
        let is_carried =
            source.is_some_and(|source| source.opcode == "mov" || stepped(source).is_some());
        step.opcode == "add" && matches!(step.operands[2], Operand::Integer(_)) && is_carried
    };
    target(branch) == Some(range.start)
        && test.opcode == "setp"
        && test.operands[1..].iter().all(is_counter)
        && !block.iter().any(depends_on_order)
        && !function
            .rolled_loops
            .iter()
            .any(|line| lines.contains(line))
}

/// The micro-operations of several turns, if the block is such a loop. Each turn's have their number in `turn`.
pub(crate) fn unroll(
    function: &Function,
    body: &[Instruction],
    range: Range<usize>,
    nodes: &[Node],
    values: &mut Values,
) -> Option<Vec<Node>> {
    let (branch, work) = nodes.split_last().filter(|_| nodes.len() <= LONGEST_BODY)?;
    let has_load = work.iter().any(|node| {
        matches!(node.class, Class::Load | Class::Texture | Class::Shared) && node.target.is_some()
    });
    if !has_load
        || work.iter().any(|node| node.class.holds_warp())
        || !is_counted(function, body, range)
    {
        return None;
    }
    let (mut all, mut renamed) = (Vec::new(), FxHashMap::<Value, Value>::default());
    for turn in 0..UNROLLED_TURNS as u8 {
        let is_last = usize::from(turn) + 1 == UNROLLED_TURNS;
        for node in work {
            // Steps add up to one, and meanwhile become offsets of addresses. Only the last turn is tested.
            let is_overhead =
                stepped(&body[node.index as usize]).is_some() || node.target == branch.guard;
            if is_overhead && !is_last {
                continue;
            }
            let mut node = Node {
                turn,
                ..node.clone()
            };
            node.sources
                .iter_mut()
                .chain(&mut node.guard)
                .for_each(|value| *value = *renamed.get(value).unwrap_or(value));
            match node.target {
                Some(target) if is_last => _ = renamed.remove(&target),
                Some(target) => {
                    node.target = Some(
                        *renamed
                            .entry(target)
                            .insert_entry(values.another(target))
                            .get(),
                    )
                }
                None => {}
            }
            all.push(node);
        }
    }
    all.push(branch.clone());
    Some(all)
}
