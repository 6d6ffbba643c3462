//! Graphs: work that is described once, with its dependencies, and launched any number of times.

mod capture;

use std::mem::discriminant;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::require;
use crate::stream::Work;
use crate::{Error, Result};
pub use capture::{CaptureFault, CaptureStatus};
pub(crate) use capture::{Captures, Mark};

/// A graph that can still be changed. Its nodes are numbered in the order in which they were added.
#[derive(Default)]
pub struct Graph {
    nodes: Mutex<Vec<Node>>,
}

#[derive(Clone)]
struct Node {
    work: Work,
    /// The nodes that it depends on.
    after: Vec<usize>,
}

/// A graph as it was at one time, ready to be launched.
pub struct Plan {
    nodes: Vec<Node>,
    /// The nodes' numbers, each after those that it depends on.
    order: Vec<usize>,
}

/// Why one [`Plan`] cannot take the place of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// They have different nodes or edges.
    Topology,
    /// A node does another kind of work.
    NodeType,
}

impl Graph {
    /// How many nodes it has.
    pub fn nodes(&self) -> usize {
        self.nodes.lock().len()
    }

    /// The nodes that depend on no other.
    pub fn roots(&self) -> Vec<usize> {
        self.nodes
            .lock()
            .iter()
            .enumerate()
            .filter(|(_, node)| node.after.is_empty())
            .map(|it| it.0)
            .collect()
    }

    /// Adds a node that does nothing.
    pub fn add_empty(&self, after: &[usize]) -> Result<usize> {
        self.add(Work::Nothing, after)
    }

    /// Makes the node `to` depend on the node `from`.
    pub fn connect(&self, from: usize, to: usize) -> Result<()> {
        let mut nodes = self.nodes.lock();
        require(from != to && from.max(to) < nodes.len() && !nodes[to].after.contains(&from))?;
        nodes[to].after.push(from);
        Ok(())
    }

    /// Fails if the dependencies form a cycle.
    pub fn instantiate(&self) -> Result<Arc<Plan>> {
        let nodes = self.nodes.lock().clone();
        let mut dependents = vec![Vec::new(); nodes.len()];
        for (number, node) in nodes.iter().enumerate() {
            node.after.iter().for_each(|&earlier| dependents[earlier].push(number));
        }
        let mut awaited: Vec<_> = nodes.iter().map(|node| node.after.len()).collect();
        // Taking the lowest ready node keeps the order of the calls, in which a capture's kernels are known to work.
        let mut ready: std::collections::BTreeSet<_> =
            (0..nodes.len()).filter(|&at| awaited[at] == 0).collect();
        let mut order = Vec::with_capacity(nodes.len());
        while let Some(next) = ready.pop_first() {
            order.push(next);
            for &dependent in &dependents[next] {
                awaited[dependent] -= 1;
                ready.extend((awaited[dependent] == 0).then_some(dependent));
            }
        }
        if order.len() == nodes.len() {
            Ok(Arc::new(Plan { nodes, order }))
        } else {
            Err(Error::InvalidValue)
        }
    }

    fn add(&self, work: Work, after: &[usize]) -> Result<usize> {
        let mut nodes = self.nodes.lock();
        require(after.iter().all(|&earlier| earlier < nodes.len()))?;
        nodes.push(Node { work, after: after.to_vec() });
        Ok(nodes.len() - 1)
    }

    /// Whether each of `earlier` is among `last` or their ancestors.
    fn precedes(&self, mut earlier: impl Iterator<Item = usize>, last: &[usize]) -> bool {
        let nodes = self.nodes.lock();
        let (mut reached, mut left) = (vec![false; nodes.len()], last.to_vec());
        while let Some(next) = left.pop() {
            if !std::mem::replace(&mut reached[next], true) {
                left.extend(&nodes[next].after);
            }
        }
        earlier.all(|node| reached[node])
    }
}

impl Plan {
    /// What keeps `other` from being an update of this, if anything does.
    pub fn mismatch(&self, other: &Plan) -> Option<Mismatch> {
        let mut pairs = self.nodes.iter().zip(&other.nodes);
        if self.nodes.len() != other.nodes.len() || pairs.clone().any(|(old, new)| old.after != new.after) {
            return Some(Mismatch::Topology);
        }
        pairs
            .any(|(old, new)| discriminant(&old.work) != discriminant(&new.work))
            .then_some(Mismatch::NodeType)
    }

    pub(crate) fn work(&self) -> impl Iterator<Item = &Work> {
        self.order.iter().map(|&node| &self.nodes[node].work)
    }
}
