//! Keeps some values on the stack, as ptxas does when a thread has too few registers.
//!
//! It takes those that are live where most are, and that are used least. Each is stored after it is written, and loaded
//! again before it is read.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warpstep_machine_code::{Class, Spill};

use crate::allocate::{lifetimes, mentions};
use crate::values::Values;
use crate::{Node, Value};

/// A value stays in a register between mentions that are at most this many nodes apart.
const NEAR_MENTION: usize = 24;
/// How many nodes a load is moved up before its reader, and a store down after its writer.
const LOAD_LEAD: usize = 12;
const STORE_LAG: usize = 4;
/// What a mention within a loop counts for, beside one outside.
const LOOP_WEIGHT: u64 = 8;

/// Adds the loads and stores that keep so many `words` of a function's values on the stack.
pub(crate) fn insert(
    blocks: &mut [Vec<Node>],
    loops: &[Range<usize>],
    values: &Values,
    words: u32,
) {
    if words == 0 {
        return;
    }
    let spills = choose(blocks, loops, values, words);
    for nodes in blocks {
        add_accesses(nodes, &spills);
    }
}

/// Gives the values to spill their places on the stack.
fn choose(
    blocks: &[Vec<Node>],
    loops: &[Range<usize>],
    values: &Values,
    words: u32,
) -> FxHashMap<Value, Spill> {
    let lives = lifetimes(blocks, loops, values.count());
    let live_values = || {
        let all = (0..)
            .zip(&lives)
            .filter(|&(value, _)| values.is_banked(value));
        all.filter_map(|(value, life)| Some((value, life.clone()?)))
    };
    let mut changes = vec![0; blocks.iter().map(Vec::len).sum::<usize>() + 1];
    for (value, life) in live_values() {
        changes[life.start] += i64::from(values.words(value));
        changes[life.end] -= i64::from(values.words(value));
    }
    let pressures = changes.iter().scan(0, |pressure, change| {
        *pressure += change;
        Some(*pressure)
    });
    let (peak, _) = pressures
        .enumerate()
        .max_by_key(|&(_, pressure)| pressure)
        .unwrap_or_default();

    let costs = costs(blocks, loops, values);
    let mut candidates: Vec<_> = live_values()
        .filter(|(_, life)| life.contains(&peak))
        .collect();
    // Of equally cheap ones, the longest-lived frees its register for longest.
    candidates.retain(|(_, life)| life.len() > NEAR_MENTION);
    candidates.sort_by_key(|(value, life)| (costs[*value as usize], std::cmp::Reverse(life.len())));

    let mut spills = FxHashMap::default();
    let mut taken = 0;
    for (value, _) in candidates {
        if taken >= words {
            break;
        }
        let spill = Spill {
            first_word: taken as u16,
            words: values.words(value) as u8,
        };
        spills.insert(value, spill);
        taken += values.words(value);
    }
    spills
}

/// By value: how often it is mentioned, with more weight in loops.
fn costs(blocks: &[Vec<Node>], loops: &[Range<usize>], values: &Values) -> Vec<u64> {
    let mut depth_changes = vec![0_i32; blocks.len() + 1];
    for range in loops {
        depth_changes[range.start] += 1;
        depth_changes[range.end] -= 1;
    }
    let mut costs = vec![0_u64; values.count()];
    let mut depth = 0;
    for (nodes, change) in blocks.iter().zip(depth_changes) {
        depth += change;
        let weight = LOOP_WEIGHT.saturating_pow(depth.cast_unsigned());
        for value in nodes.iter().flat_map(mentions) {
            costs[value as usize] = costs[value as usize].saturating_add(weight);
        }
    }
    costs
}

/// A spilled value while it is in a register.
struct Stay {
    /// The positions of its latest mention, and of its latest write that has not been stored.
    mentioned: usize,
    written: Option<usize>,
}

fn add_accesses(nodes: &mut Vec<Node>, spills: &FxHashMap<Value, Spill>) {
    // Each is the position of the node that it goes before, whether it is a store, and its value.
    let mut accesses: Vec<(usize, bool, Value)> = Vec::new();
    let mut stays = FxHashMap::<Value, Stay>::default();
    // A block's last node may be its branch.
    let store_position =
        |written: usize| (written + STORE_LAG).min(nodes.len() - 1).max(written + 1);
    for (position, node) in nodes.iter().enumerate() {
        for value in mentions(node).filter(|value| spills.contains_key(value)) {
            let is_near = |stay: &Stay| position - stay.mentioned <= NEAR_MENTION;
            if !stays.get(&value).is_some_and(is_near) {
                let written = stays.remove(&value).and_then(|stay| stay.written);
                accesses.extend(written.map(|written| (store_position(written), true, value)));
                if node.sources.contains(&value) {
                    accesses.push((position.saturating_sub(LOAD_LEAD), false, value));
                }
            }
            let stay = stays.entry(value).or_insert(Stay {
                mentioned: position,
                written: None,
            });
            stay.mentioned = position;
            if node.target == Some(value) {
                stay.written = Some(position);
            }
        }
    }
    for (value, stay) in stays {
        accesses.extend(
            stay.written
                .map(|written| (store_position(written), true, value)),
        );
    }
    accesses.sort_unstable();

    let mut accesses = accesses.into_iter().peekable();
    let originals = std::mem::take(nodes);
    let last = originals.len().saturating_sub(1);
    for (position, original) in originals.into_iter().enumerate() {
        let index = original.index as usize;
        let access = |(_, is_store, value)| access(is_store, value, spills[&value], index);
        while let Some(due) = accesses.next_if(|&(before, ..)| before == position) {
            nodes.push(access(due));
        }
        nodes.push(original);
        if position == last {
            nodes.extend(accesses.by_ref().map(access));
        }
    }
}

/// A spill's store or load, which counts for the instruction with this index.
fn access(is_store: bool, value: Value, spill: Spill, index: usize) -> Node {
    let mut node = Node::new(if is_store { Class::Store } else { Class::Load }, index);
    node.spill = Some(spill);
    if is_store {
        node.sources.push(value);
    } else {
        node.target = Some(value);
    }
    node
}
