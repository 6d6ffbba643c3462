//! Orders a block's micro-operations as a compiler would: long latencies first, with other work in their shadow.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpstep_frontend::Instruction;
use warpstep_machine_code::Class;

use super::recipes::space;
use super::{Node, Value};
use crate::translate::depends_on_order;

/// How far ahead of the first unplaced micro-operation one may be taken from. It stands for the register budget,
/// which keeps ptxas from hoisting every load, and keeps the work linear.
const WINDOW: usize = 64;

/// The latency that a compiler plans for.
fn expected(class: Class) -> u32 {
    match class {
        Class::Load | Class::StrongLoad | Class::Atomic => 300,
        Class::Shared | Class::SharedAtomic | Class::Constant | Class::Shuffle | Class::Special => 24,
        Class::Sfu | Class::Tensor => 18,
        Class::Fp64 => 8,
        _ => 4,
    }
}

/// What has last written a value or a kind of memory, and what has read it since.
#[derive(Default)]
struct History {
    writer: Option<usize>,
    readers: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Thing {
    Value(Value),
    SharedMemory,
    OtherMemory,
}

/// The memory that a micro-operation may conflict in, and whether it writes.
fn memory(node: &Node, instruction: &Instruction) -> (&'static [Thing], bool) {
    let things: &[Thing] = match node.class {
        Class::Shared | Class::SharedAtomic | Class::AsyncCopy | Class::CommitCopies | Class::AwaitCopies => {
            &[Thing::SharedMemory]
        }
        class
            if !class.accesses_memory()
                || class == Class::Constant
                || instruction.modifiers.contains(&"nc") =>
        {
            &[]
        }
        _ if space(instruction).is_some() => &[Thing::OtherMemory],
        _ => &[Thing::SharedMemory, Thing::OtherMemory],
    };
    (things, !instruction.opcode.starts_with("ld"))
}

/// For each node: those that must follow it, with the cycles to leave between.
fn successors(nodes: &[Node], body: &[Instruction]) -> Vec<SmallVec<[(usize, u32); 4]>> {
    let mut edges = vec![SmallVec::new(); nodes.len()];
    let mut histories = FxHashMap::<Thing, History>::default();
    for (number, node) in nodes.iter().enumerate() {
        let (things, writes_memory) = memory(node, &body[node.index as usize]);
        let read = node.sources.iter().map(|&value| (Thing::Value(value), false));
        let touched = things.iter().map(|&thing| (thing, writes_memory));
        for (thing, writes) in read.chain(touched).chain(node.target.map(|value| (Thing::Value(value), true)))
        {
            let history = histories.entry(thing).or_default();
            if let Some(writer) = history.writer {
                let needs_value = !writes && matches!(thing, Thing::Value(_));
                edges[writer].push((number, if needs_value { expected(nodes[writer].class) } else { 1 }));
            }
            if writes {
                let readers = history.readers.drain(..).filter(|&reader| reader != number);
                readers.for_each(|reader| edges[reader].push((number, 1)));
                history.writer = Some(number);
            } else {
                history.readers.push(number);
            }
        }
    }
    edges
}

/// What a block starts with because its time matters, and the branch or barrier that ends it, keep their places.
pub(super) fn order(nodes: Vec<Node>, body: &[Instruction]) -> Vec<Node> {
    let edges = successors(&nodes, body);
    let (mut heights, mut blockers) = (vec![0; nodes.len()], vec![0; nodes.len()]);
    for number in (0..nodes.len()).rev() {
        let through = edges[number].iter().map(|&(later, gap)| heights[later] + gap);
        heights[number] = through.fold(expected(nodes[number].class), u32::max);
        edges[number].iter().for_each(|&(later, _)| blockers[later] += 1);
    }
    let is_fixed = |node: &Node| node.class.holds_warp() || depends_on_order(&body[node.index as usize]);
    let (mut ready, mut is_placed) = (vec![0; nodes.len()], vec![false; nodes.len()]);
    let (mut ordered, mut now) = (Vec::with_capacity(nodes.len()), 0);
    for first in 0..nodes.len() {
        while !is_placed[first] {
            let window =
                (first..nodes.len().min(first + WINDOW)).take_while(|&number| !is_fixed(&nodes[number]));
            let free = window.filter(|&number| !is_placed[number] && blockers[number] == 0);
            let next = free
                .min_by_key(|&number| (now.max(ready[number]), u32::MAX - heights[number]))
                .unwrap_or(first);
            now = now.max(ready[next]);
            for &(later, gap) in &edges[next] {
                (blockers[later], ready[later]) = (blockers[later] - 1, ready[later].max(now + gap));
            }
            (is_placed[next], now) = (true, now + 1);
            ordered.push(nodes[next].clone());
        }
    }
    ordered
}
