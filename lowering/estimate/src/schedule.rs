//! Orders a block's micro-operations as a compiler would: long latencies first, with other work in their shadow.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpstep_frontend::Instruction;
use warpstep_machine_code::Class;
use warpstep_translate::depends_on_order;

use crate::pressure::Pressure;
use crate::recipes::space;
use crate::values::Values;
use crate::{Node, Value};

/// How far ahead of the first unplaced micro-operation one may be taken from, which keeps the work linear.
const WINDOW: usize = 96;
/// How much sooner than an operand a guard is needed.
const GUARD_LEAD: u32 = 9;

/// The latency that a compiler plans for.
fn expected(class: Class) -> u32 {
    match class {
        Class::Load | Class::StrongLoad | Class::Texture | Class::Atomic => 300,
        Class::Shared
        | Class::SharedAtomic
        | Class::Constant
        | Class::Shuffle
        | Class::Mbarrier
        | Class::Special
        | Class::Parameter => 24,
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
        Class::Shared
        | Class::SharedAtomic
        | Class::AsyncCopy
        | Class::CommitCopies
        | Class::AwaitCopies
        | Class::Wgmma
        | Class::Mbarrier => &[Thing::SharedMemory],
        Class::BulkCopy => &[Thing::SharedMemory, Thing::OtherMemory],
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
        let read = node
            .sources
            .iter()
            .chain(&node.guard)
            .map(|&value| (Thing::Value(value), false));
        let touched = things.iter().map(|&thing| (thing, writes_memory));
        for (thing, writes) in read
            .chain(touched)
            .chain(node.target.map(|value| (Thing::Value(value), true)))
        {
            let history = histories.entry(thing).or_default();
            if let Some(writer) = history.writer {
                let gap = match thing {
                    Thing::Value(value) if !writes => {
                        expected(nodes[writer].class)
                            + if node.guard == Some(value) {
                                GUARD_LEAD
                            } else {
                                0
                            }
                    }
                    _ => 1,
                };
                edges[writer].push((number, gap));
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

/// Orders a block. What it starts with because its time matters, and the branch or barrier that ends it, keep their places.
pub(crate) fn order(
    nodes: Vec<Node>,
    body: &[Instruction],
    values: &Values,
    registers: u32,
) -> Vec<Node> {
    let edges = successors(&nodes, body);
    let (mut heights, mut blockers) = (vec![0; nodes.len()], vec![0; nodes.len()]);
    for number in (0..nodes.len()).rev() {
        let through = edges[number]
            .iter()
            .map(|&(later, gap)| heights[later] + gap);
        heights[number] = through.fold(expected(nodes[number].class), u32::max);
        edges[number]
            .iter()
            .for_each(|&(later, _)| blockers[later] += 1);
    }
    let is_fixed =
        |node: &Node| node.class.holds_warp() || depends_on_order(&body[node.index as usize]);
    let (mut ready, mut is_placed) = (vec![0; nodes.len()], vec![false; nodes.len()]);
    let (mut ordered, mut now) = (Vec::with_capacity(nodes.len()), 0);
    let mut pressure = Pressure::of(&nodes, values, registers);
    for first in 0..nodes.len() {
        while !is_placed[first] {
            let window = (first..nodes.len().min(first + WINDOW))
                .take_while(|&number| !is_fixed(&nodes[number]));
            let free = window.filter(|&number| !is_placed[number] && blockers[number] == 0);
            let next = free
                .filter(|&number| number == first || pressure.allows(&nodes[number]))
                .min_by_key(|&number| (now.max(ready[number]), u32::MAX - heights[number]))
                .unwrap_or(first);
            now = now.max(ready[next]);
            for &(later, gap) in &edges[next] {
                (blockers[later], ready[later]) =
                    (blockers[later] - 1, ready[later].max(now + gap));
            }
            (is_placed[next], now) = (true, now + 1);
            pressure.place(&nodes[next]);
            ordered.push(nodes[next].clone());
        }
    }
    balance(&mut ordered);
    ordered
}

/// Gives moves, sums and shifts to the multiplier while it has less to do than the integer pipe.
fn balance(nodes: &mut [Node]) {
    let lead = |node: &Node| match node.class {
        Class::Int => 2,
        Class::Fp32 => -1,
        Class::IntMultiply => -2,
        Class::WideMultiply => -4,
        _ => 0,
    };
    let mut excess: i32 = nodes
        .iter()
        .filter(|node| !node.is_flexible)
        .map(lead)
        .sum();
    for node in nodes.iter_mut().filter(|node| node.is_flexible) {
        node.class = if excess > 0 {
            Class::IntMultiply
        } else {
            Class::Int
        };
        excess += lead(node);
    }
}
