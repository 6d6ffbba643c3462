//! Gives values their scoreboard entries, by a linear scan.
//!
//! Values that must share an entry only wait for each other needlessly.

use std::ops::Range;

use warpstep_machine_code::{Code, MicroOp, Register, SOURCES};

use crate::values::Values;
use crate::{Node, Value};

/// ptxas keeps the three operands of an instruction from all being in one of this many banks.
const BANKS: usize = 2;

pub(crate) fn mentions(node: &Node) -> impl Iterator<Item = Value> {
    node.sources
        .iter()
        .copied()
        .chain(node.guard)
        .chain(node.target)
}

/// By value: the positions of the nodes during which it needs its entry.
pub(crate) fn lifetimes(
    blocks: &[Vec<Node>],
    loops: &[Range<usize>],
    count: usize,
) -> Vec<Option<Range<usize>>> {
    let mut starts = vec![0];
    blocks
        .iter()
        .for_each(|block| starts.push(starts[starts.len() - 1] + block.len()));
    // By block: the end of the last loop that starts at or before it.
    let mut loop_ends = vec![0; blocks.len()];
    loops
        .iter()
        .for_each(|range| loop_ends[range.start] = loop_ends[range.start].max(starts[range.end]));
    (1..blocks.len())
        .for_each(|block| loop_ends[block] = loop_ends[block].max(loop_ends[block - 1]));

    let mut lives: Vec<Option<Range<usize>>> = vec![None; count];
    for (block, nodes) in blocks.iter().enumerate() {
        for (position, node) in (starts[block]..).zip(nodes) {
            for value in mentions(node) {
                let life = lives[value as usize].get_or_insert(position..position);
                let comes_round = life.start < starts[block];
                life.end =
                    life.end
                        .max(position + 1)
                        .max(if comes_round { loop_ends[block] } else { 0 });
            }
        }
    }
    lives
}

/// By value: its entry, in the bank that its fellow operands use least.
fn assign(blocks: &[Vec<Node>], loops: &[Range<usize>], values: &Values) -> Vec<Register> {
    let (nodes, lives) = (
        blocks.iter().flatten(),
        lifetimes(blocks, loops, values.count()),
    );
    // By value: the nodes that read it with so many others that they might all be in one bank.
    let mut crowded: Vec<Vec<&Node>> = vec![Vec::new(); values.count()];
    for node in nodes.clone().filter(|node| node.sources.len() > BANKS) {
        node.sources
            .iter()
            .for_each(|&value| crowded[value as usize].push(node));
    }
    let mut free: [Vec<u8>; BANKS] = std::array::from_fn(|bank| {
        (1..=u8::MAX)
            .rev()
            .filter(|&entry| usize::from(entry) % BANKS == bank)
            .collect()
    });
    let mut entries = vec![Register::NONE; values.count()];
    // By position: the entries that are free again from there on.
    let mut endings = vec![Vec::new(); nodes.clone().count() + 1];
    for (position, node) in nodes.enumerate() {
        endings[position]
            .drain(..)
            .for_each(|entry: u8| free[usize::from(entry) % BANKS].push(entry));
        for value in mentions(node).map(|value| value as usize) {
            let Some(life) = lives[value]
                .as_ref()
                .filter(|_| entries[value] == Register::NONE)
            else {
                continue;
            };
            let crowding = |bank: usize| {
                let is_there = |&&other: &&Value| {
                    let entry = entries[other as usize];
                    entry != Register::NONE && usize::from(entry.0) % BANKS == bank
                };
                crowded[value]
                    .iter()
                    .map(|node| node.sources.iter().filter(is_there).count().pow(2))
                    .sum::<usize>()
            };
            let banks =
                (0..BANKS).filter_map(|bank| Some((crowding(bank), *free[bank].last()?, bank)));
            let entry = banks.min().and_then(|(.., bank)| free[bank].pop());
            endings[life.end].extend(entry);
            // With none free, it shares one.
            entries[value] = Register(entry.unwrap_or(1 + (value % usize::from(u8::MAX)) as u8));
        }
    }
    entries
}

/// Adds a function's blocks to `code`. Its instructions are numbered from `first`.
pub(crate) fn emit(
    blocks: &[Vec<Node>],
    loops: &[Range<usize>],
    values: &Values,
    first: u32,
    code: &mut Code,
) {
    let entries = assign(blocks, loops, values);
    for nodes in blocks {
        let (start, mut previous) = (code.ops.len() as u32, &[][..]);
        for node in nodes {
            let kept = &node.sources[node.sources.len().saturating_sub(SOURCES)..];
            let entry = |value: Option<&Value>| {
                value.map_or(Register::NONE, |&value| entries[value as usize])
            };
            // The reuse cache has the operands of the instruction before. An access reads its own over time.
            let is_banked = |&source: &usize| {
                values.is_banked(kept[source])
                    && !previous.contains(&kept[source])
                    && !node.class.accesses_memory()
            };
            code.ops.push(MicroOp {
                subclass: node.subclass,
                own_class: node.own_class,
                target: entry(node.target.as_ref()),
                sources: std::array::from_fn(|source| entry(kept.get(source))),
                guard: entry(node.guard.as_ref()),
                banked: (0..kept.len())
                    .filter(is_banked)
                    .fold(0, |mask, source| mask | 1 << source),
                groups: node.groups,
                queue: node.queue,
                product: node.product,
                factors: node.factors,
                words: node.words,
                adds_floats: node.adds_floats,
                invalidates_l1: node.invalidates_l1,
                spill: node.spill,
                ..MicroOp::new(node.class, first + node.index)
            });
            previous = kept;
        }
        code.blocks.push(start..code.ops.len() as u32);
    }
}
