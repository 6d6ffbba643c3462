//! How deep in loops each node of a control-flow graph lies.

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

/// Loops within more than this many others count as part of those, which bounds the work.
const DEEPEST: u8 = 8;

/// By node. `successors` has each node's.
pub(crate) fn depths(successors: &[Vec<u32>]) -> Vec<u8> {
    let mut graph = DiGraphMap::<u32, ()>::new();
    for (node, successors) in (0..).zip(successors) {
        graph.extend(successors.iter().map(|&next| (node, next)));
    }
    let mut depths = vec![0; successors.len()];
    let mut loop_of = vec![0; successors.len()];
    for depth in 1..=DEEPEST {
        // Each strongly connected component is a loop, and holds the next level once the edges to its entries are gone.
        let components = kosaraju_scc(&graph);
        for (number, component) in components.iter().enumerate() {
            for &node in component {
                loop_of[node as usize] = number;
                if component.len() > 1 || graph.contains_edge(node, node) {
                    depths[node as usize] = depth;
                }
            }
        }
        if !depths.contains(&depth) {
            break;
        }
        let mut is_entry = vec![false; successors.len()];
        for (from, to, ()) in graph.all_edges() {
            is_entry[to as usize] |= loop_of[from as usize] != loop_of[to as usize];
        }
        let inner = graph
            .all_edges()
            .filter(|&(_, to, ())| !is_entry[to as usize]);
        graph = inner.map(|(from, to, ())| (from, to)).collect();
    }
    depths
}
