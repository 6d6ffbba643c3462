//! Where machine blocks start, which branches become predicates, and where lanes that part meet again.

use std::ops::Range;

use rustc_hash::FxHashSet;
use warpstep_frontend::{Instruction, Operand};
use warpstep_machine_code::Class;
use warpstep_translate::{depends_on_order, labels};

use crate::analysis::Analysis;
use crate::{Node, asynchronous};

/// The most micro-operations that are predicated instead of being branched over: usually, and if that lets a load
/// from global memory start sooner.
const LONGEST_PREDICATED: usize = 7;
const LONGEST_WITH_LOAD: usize = 16;
/// The most instructions in a loop that leaves enough registers to load parameters before it.
const SHORT_LOOP: usize = 32;
/// How many instructions are searched for those, and for the place where lanes meet.
const LONGEST_SEARCH: usize = 48;
pub(crate) const FARTHEST_MEETING: usize = 512;

pub(crate) struct Regions {
    /// The instructions of each block.
    pub blocks: Vec<Range<usize>>,
    /// The blocks of each loop.
    pub loops: Vec<Range<usize>>,
}

/// Whether other code may run between an instruction and the next.
pub fn ends_block(instruction: &Instruction) -> bool {
    matches!(
        instruction.opcode,
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" | "bar" | "barrier"
    ) || asynchronous::may_wait(instruction)
}

/// By instruction, and for the end: whether a branch leads there.
pub(crate) fn branch_targets(body: &[Instruction]) -> Vec<bool> {
    let mut is_target = vec![false; body.len() + 1];
    labels(body).for_each(|label| is_target[label as usize] = true);
    is_target
}

/// Where a `bra` leads.
pub(crate) fn target(instruction: &Instruction) -> Option<usize> {
    match instruction.operands[..] {
        [Operand::Label(label)] => Some(label.0 as usize),
        _ => None,
    }
}

/// The instructions that lanes may go through apart if they disagree on a branch. They meet at the end of these.
pub(crate) fn parted(body: &[Instruction], branch: usize) -> Range<usize> {
    let to = target(&body[branch]).unwrap_or(branch);
    if to <= branch {
        return to.max(branch.saturating_sub(FARTHEST_MEETING))..branch + 1;
    }
    let (mut end, last) = (to, body.len().min(branch + FARTHEST_MEETING));
    let mut index = branch + 1;
    while index < end.min(last) {
        (end, index) = (end.max(target(&body[index]).unwrap_or(0)), index + 1);
    }
    branch + 1..end.min(body.len())
}

struct Builder<'a> {
    body: &'a [Instruction],
    expansions: &'a mut [Vec<Node>],
    /// By instruction: how many reasons it has to start a block.
    reasons: Vec<u32>,
    /// The instructions before which lanes wait for each other.
    meetings: FxHashSet<usize>,
}

impl Builder<'_> {
    /// Two branches in a row are one, with its condition turned round.
    fn drop_needless_jump(&mut self, index: usize, to: usize) {
        let follows_branch = index > 0
            && self.reasons[index] == 1
            && target(&self.body[index - 1]) == Some(index + 1);
        if follows_branch || to == index + 1 {
            self.expansions[index].pop();
        }
    }

    /// Turns a branch over a short stretch, or between two, into a predicate. Tells whether it could.
    fn predicate(&mut self, index: usize, to: usize) -> bool {
        if !(index + 2..index + LONGEST_SEARCH).contains(&to) {
            return false;
        }
        let jump =
            target(&self.body[to - 1]).filter(|&end| end > to && self.body[to - 1].guard.is_none());
        let (end, other_side) = (jump.unwrap_or(to), u32::from(jump.is_some()));
        if end > index + LONGEST_SEARCH
            || self.reasons[index + 1..end].iter().sum::<u32>() != 1 + 2 * other_side
            || ends_block(&self.body[end - 1])
        {
            return false;
        }
        let is_kept = |&at: &usize| jump.is_none() || at != to - 1;
        let nodes = (index + 1..end)
            .filter(is_kept)
            .flat_map(|at| &self.expansions[at]);
        let has_load = nodes.clone().any(|node| node.class == Class::Load);
        if nodes.clone().count()
            > if has_load {
                LONGEST_WITH_LOAD
            } else {
                LONGEST_PREDICATED
            }
            || nodes.clone().any(|node| node.class.holds_warp())
        {
            return false;
        }
        let guard = self.expansions[index].pop().and_then(|branch| branch.guard);
        if jump.is_some() {
            self.expansions[to - 1].pop();
            self.reasons[to] -= 2;
        }
        self.expansions[index + 1..end]
            .iter_mut()
            .flatten()
            .for_each(|node| node.guard = node.guard.or(guard));
        self.reasons[index + 1] -= 1;
        self.reasons[end] -= 1;
        true
    }

    /// Moves the loads of parameters out of a loop.
    fn hoist(&mut self, start: usize, branch: usize) {
        let within = self.expansions[start..branch].iter_mut();
        let loads: Vec<_> = within
            .flat_map(|nodes| nodes.extract_if(.., |node| node.class == Class::Parameter))
            .collect();
        self.expansions[start - 1].splice(
            ..0,
            loads.into_iter().map(|load| Node {
                guard: None,
                ..load
            }),
        );
    }

    /// Has the lanes that part at a branch wait for each other, unless all that is left for them is to end.
    fn reconverge(&mut self, index: usize) {
        let apart = parted(self.body, index);
        let has_ended = self
            .body
            .get(apart.end)
            .is_none_or(|next| matches!(next.opcode, "ret" | "exit"));
        if has_ended || !self.meetings.insert(apart.end) {
            return;
        }
        self.expansions[apart.end].insert(0, Node::new(Class::Reconverge, apart.end));
        // For a branch out of a loop, the place is noted once, before that.
        let repeats = self.body[apart.clone()]
            .iter()
            .take(FARTHEST_MEETING)
            .filter_map(target);
        let start = repeats
            .filter(|&to| to <= index)
            .min()
            .map_or(index, |to| to.saturating_sub(1));
        self.expansions[start].insert(0, Node::new(Class::Converge, start));
    }
}

impl Regions {
    /// Takes the branches that need no micro-operation out of `expansions`, and adds what the others need.
    pub fn of(body: &[Instruction], expansions: &mut [Vec<Node>], analysis: &Analysis) -> Self {
        let mut reasons = vec![0_u32; body.len() + 1];
        labels(body).for_each(|label| reasons[label as usize] += 1);
        for (index, instruction) in body.iter().enumerate() {
            reasons[index] += u32::from(index == 0 || depends_on_order(instruction));
            reasons[index + 1] += u32::from(ends_block(instruction));
        }
        let (mut builder, mut parting) = (
            Builder {
                body,
                expansions,
                reasons,
                meetings: FxHashSet::default(),
            },
            Vec::new(),
        );
        // Going backwards, an inner branch comes before the one around it.
        for (index, instruction) in body.iter().enumerate().rev() {
            let Some(to) = target(instruction) else {
                continue;
            };
            if (index.saturating_sub(SHORT_LOOP).max(1)..index).contains(&to) {
                builder.hoist(to, index);
            }
            if instruction.guard.is_none() {
                builder.drop_needless_jump(index, to);
            } else if !builder.predicate(index, to) && analysis.diverges(instruction) {
                parting.push(index);
            }
        }
        parting
            .into_iter()
            .rev()
            .for_each(|index| builder.reconverge(index));

        let starts: Vec<usize> = (0..body.len())
            .filter(|&index| builder.reasons[index] > 0)
            .collect();
        let block_of = |index: usize| starts.partition_point(|&start| start <= index) - 1;
        let back_edge =
            |(index, instruction)| Some((target(instruction).filter(|&to| to <= index)?, index));
        let loops = body
            .iter()
            .enumerate()
            .filter_map(back_edge)
            .map(|(to, from)| block_of(to)..block_of(from) + 1);
        let ends = starts.iter().copied().skip(1).chain([body.len()]);
        Self {
            loops: loops.collect(),
            blocks: starts
                .iter()
                .zip(ends)
                .map(|(&start, end)| start..end)
                .collect(),
        }
    }
}
