//! Guesses which blocks of a function are worth LLVM's time, which grows with the code that it is given.
//!
//! A store or a gather is some fifty instructions inline, and five as a call. A kernel that spends its time in long loops,
//! as a matrix product does, often has most of its accesses before and after them.

use warpstep_ir::step::{Block, Inst, Op, Plan, Shortcut, Step};

/// With no more accesses than this outside its loops, a function has them all inline.
const FEW_ACCESSES: usize = 16;

/// So does any other, unless its loops have so many instructions over lanes for each of them.
const WORK_PER_ACCESS: usize = 12;

/// By block: whether its stores and gathers should be inline.
pub(crate) fn hot_blocks(plan: &Plan) -> Vec<bool> {
    let in_loop = blocks_in_loops(plan);
    let total = |wanted: bool, measure: &dyn Fn(&Block) -> usize| -> usize {
        let blocks = plan.blocks.iter().zip(&in_loop);
        blocks
            .filter(|&(_, &in_loop)| in_loop == wanted)
            .map(|(block, _)| measure(block))
            .sum()
    };
    let is_access = |step: &&Step| match step {
        Step::Inst(Inst {
            op: Op::Call(site), ..
        }) => matches!(
            plan.calls[*site as usize].shortcut,
            Some(Shortcut::Move { .. })
        ),
        _ => false,
    };
    let accesses = |block: &Block| block.steps.iter().filter(is_access).count();
    let accesses = total(false, &accesses);
    let work = total(true, &|block| lane_work(&block.steps));
    if accesses > FEW_ACCESSES && work >= WORK_PER_ACCESS * accesses {
        in_loop
    } else {
        vec![true; plan.blocks.len()]
    }
}

fn lane_work(steps: &[Step]) -> usize {
    let work = steps.iter().map(|step| match step {
        Step::Inst(_) => 0,
        Step::Rows(_, steps) => lane_work(steps),
        Step::Lanes(_, insts) => insts.len(),
    });
    work.sum()
}

/// A loop's blocks have neighbouring positions, and only its last goes back.
fn blocks_in_loops(plan: &Plan) -> Vec<bool> {
    let positions = plan
        .blocks
        .iter()
        .map(|block| block.position + 1)
        .max()
        .unwrap_or(0);
    // By position: how many more loops it is in than the one before.
    let mut changes = vec![0_i32; positions + 1];
    for block in &plan.blocks {
        for target in block.exit.targets() {
            let header = plan.blocks[target].position;
            if header < block.position {
                changes[header] += 1;
                changes[block.position + 1] -= 1;
            }
        }
    }
    let mut depths = changes;
    for position in 1..positions {
        depths[position] += depths[position - 1];
    }
    plan.blocks
        .iter()
        .map(|block| depths[block.position] > 0)
        .collect()
}
