//! Puts blocks in the order in which a warp runs them.
//!
//! A warp always runs the earliest block at which any of its lanes wait. That reconverges lanes as early as
//! possible if every edge goes forwards and each loop is one stretch of blocks. So each loop gets a single
//! header, and a last block from which alone it repeats.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BlockId, End, Function, Graph, IntTest, Level, Op, Pure, Ty};

/// By how many steps one way on must be longer than another for the shorter to be put first.
const DETOUR: u32 = 8;

/// Reorders the blocks, drops those that cannot be reached, and ends each loop with [`End::Repeat`].
pub(crate) fn order_blocks(function: &mut Function) {
    let order = loop {
        if let Some(order) = try_order(function) {
            break order;
        }
    };
    let mut position = vec![0; function.blocks.len()];
    order.iter().enumerate().for_each(|(index, &block)| position[block] = index);
    function.blocks = order.iter().map(|&block| std::mem::take(&mut function.blocks[block])).collect();
    let targets = function.blocks.iter_mut().flat_map(|block| block.end.targets_mut());
    targets.for_each(|target| *target = position[*target]);
}

/// Blocks that are all reached from `entries`.
struct Region {
    blocks: Vec<BlockId>,
    entries: Vec<BlockId>,
    is_loop: bool,
}

/// The order, or nothing if a loop had to be given a header first.
fn try_order(function: &mut Function) -> Option<Vec<BlockId>> {
    let (mut blocks, mut seen) = (vec![0], FxHashSet::from_iter([0]));
    let mut next = 0;
    while let Some(&block) = blocks.get(next) {
        blocks.extend(function.blocks[block].end.targets().iter().filter(|&&target| seen.insert(target)));
        next += 1;
    }

    let (mut order, mut loops, mut reducible) = (Vec::new(), Vec::new(), true);
    let mut work = parts(function, &blocks, 0);
    while let Some(region) = work.pop() {
        if !region.is_loop {
            order.extend(region.blocks);
        } else if let [header] = region.entries[..] {
            let polls = region.blocks.iter().any(|&block| function.blocks[block].polls);
            let last = function.add_block(Graph::default(), End::Repeat { header, polls });
            function.blocks[last].line = function.blocks[header].line;
            work.push(Region { blocks: vec![last], entries: vec![last], is_loop: false });
            work.extend(parts(function, &region.blocks, header));
            loops.push((region.blocks, header, last));
        } else {
            add_header(function, &region);
            reducible = false;
        }
    }
    if !reducible {
        return None;
    }
    for (blocks, header, last) in loops {
        blocks.into_iter().for_each(|block| redirect(function, block, header, last));
    }
    Some(order)
}

fn redirect(function: &mut Function, block: BlockId, from: BlockId, to: BlockId) {
    let targets = function.blocks[block].end.targets_mut();
    targets.iter_mut().filter(|target| **target == from).for_each(|target| *target = to);
}

/// The single blocks and inner loops of a region, last first. Edges to `start` are left out.
fn parts(function: &Function, blocks: &[BlockId], start: BlockId) -> Vec<Region> {
    let mut graph = DiGraph::<BlockId, ()>::with_capacity(blocks.len(), 2 * blocks.len());
    let nodes: FxHashMap<BlockId, NodeIndex> =
        blocks.iter().map(|&block| (block, graph.add_node(block))).collect();
    for &block in blocks {
        let targets = function.blocks[block].end.targets().iter().filter(|&&target| target != start);
        graph.extend_with_edges(targets.filter_map(|target| Some((nodes[&block], *nodes.get(target)?))));
    }
    // Components come with their successors first.
    let components = kosaraju_scc(&graph);
    let mut component_of = vec![0; blocks.len()];
    let mut regions = Vec::new();
    for (index, component) in components.iter().enumerate() {
        component.iter().for_each(|node| component_of[node.index()] = index);
        let blocks = component.iter().map(|&node| graph[node]).collect();
        regions.push(Region { blocks, entries: Vec::new(), is_loop: false });
    }
    let mut successors = vec![Vec::new(); regions.len()];
    let mut predecessors = vec![0; regions.len()];
    for edge in graph.raw_edges() {
        let (from, to) = (component_of[edge.source().index()], component_of[edge.target().index()]);
        if from == to {
            regions[to].is_loop = true;
        } else {
            regions[to].entries.push(graph[edge.target()]);
            successors[from].push(to);
            predecessors[to] += 1;
        }
    }
    let mut height = vec![0; regions.len()];
    for (index, region) in regions.iter_mut().enumerate() {
        height[index] = successors[index].iter().map(|&next| height[next] + 1).max().unwrap_or(0);
        region.entries.sort_unstable();
        region.entries.dedup();
    }

    // Source order, except that a short way out comes before a long way on, so that few lanes wait for long.
    let (mut ready, mut order) = (vec![component_of[nodes[&start].index()]], Vec::new());
    while let Some(index) = ready.pop() {
        order.push(index);
        let mut freed = Vec::new();
        for &next in &successors[index] {
            predecessors[next] -= 1;
            freed.extend((predecessors[next] == 0).then_some(next));
        }
        let lowest = freed.iter().map(|&next| height[next]).min().unwrap_or(0);
        let rank = |next: usize| function.blocks[regions[next].entries[0]].rank;
        freed.sort_by_key(|&next| (height[next] > lowest + DETOUR, rank(next)));
        ready.extend(freed.into_iter().rev());
    }
    let mut regions: Vec<_> = regions.into_iter().map(Some).collect();
    order.into_iter().rev().filter_map(|index| regions[index].take()).collect()
}

/// Gives a loop with several entries one header, which sends each lane on to the entry that it was going to.
fn add_header(function: &mut Function, region: &Region) {
    let choice = function.add_register(Ty::B32);
    let old_blocks = function.blocks.len();
    let mut header = region.entries[0];
    for &entry in &region.entries[1..] {
        let mut graph = Graph::default();
        let chosen = graph.leaf(Op::Get(choice), Ty::B32);
        let matches = graph.imm(Pure::Compare(IntTest::Equal), chosen, entry as u64);
        header = function.add_block(graph, End::Branch(matches, [entry, header]));
    }
    // Ways in from inside and from outside stay apart, or the outer ones would be entries of the loop again.
    let inside: FxHashSet<BlockId> = region.blocks.iter().copied().collect();
    for &entry in &region.entries {
        let ways = [(); 2].map(|()| {
            let mut graph = Graph::default();
            let chosen = graph.word(entry as u32);
            graph.push(Op::Set(choice), Ty::B32, Level::Warp, &[chosen]);
            function.add_block(graph, End::Jump(header))
        });
        (0..old_blocks)
            .for_each(|block| redirect(function, block, entry, ways[usize::from(inside.contains(&block))]));
    }
}
