//! Graphs as wholes: making, instantiating, updating and launching them.

use std::sync::Arc;

use parking_lot::Mutex;
use warpstep_device::{Graph, Mismatch, Plan};

use super::prelude::*;
use crate::handles::Table;

pub static GRAPHS: Table<Arc<Named>> = Table::new();
/// Each node's graph and its number there.
static NODES: Table<(Arc<Graph>, usize)> = Table::new();
static PLANS: Table<Arc<Mutex<Arc<Plan>>>> = Table::new();

/// `cudaGraphInstantiateFlagDeviceLaunch`. The other flags are hints.
const DEVICE_LAUNCH: u64 = 4;

/// A graph, with the handles of as many of its nodes as the program has been given.
pub struct Named {
    pub graph: Arc<Graph>,
    nodes: Mutex<Vec<Handle>>,
}

impl Named {
    pub fn new(graph: Arc<Graph>) -> Arc<Self> {
        Arc::new(Self { graph, nodes: Mutex::default() })
    }

    pub fn handle(&self, node: usize) -> Handle {
        let mut nodes = self.nodes.lock();
        let unnamed = nodes.len()..=node;
        nodes.extend(unnamed.map(|number| NODES.add((self.graph.clone(), number))));
        nodes[node]
    }

    /// The numbers of some of its nodes.
    pub fn numbers(&self, nodes: In<Handle>, count: usize) -> Result<Vec<usize>> {
        let number =
            |&node| NODES.find(node).filter(|(graph, _)| Arc::ptr_eq(graph, &self.graph)).map(|it| it.1);
        nodes.slice(count)?.iter().map(number).collect::<Option<_>>().ok_or(Code::InvalidValue.into())
    }

    /// Gives the number of these nodes, or with an array as many as fit in it.
    fn list(&self, nodes: Vec<usize>, to: Buffer, count: Out<usize>) -> Result<()> {
        if to.is_null() {
            return count.set(nodes.len());
        }
        let room = count.current()?;
        let handles = nodes.iter().map(|&node| self.handle(node)).chain(std::iter::repeat(Handle::NULL));
        to.fill(&handles.take(room).flat_map(|handle| handle.0.to_ne_bytes()).collect::<Vec<_>>())?;
        count.set(nodes.len().min(room))
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        self.nodes.get_mut().iter().for_each(|&node| _ = NODES.remove(node));
    }
}

pub fn find(graph: Handle) -> Result<Arc<Named>> {
    GRAPHS.find(graph).ok_or(Code::InvalidValue.into())
}

fn find_plan(plan: Handle) -> Result<Arc<Mutex<Arc<Plan>>>> {
    PLANS.find(plan).ok_or(Code::InvalidValue.into())
}

/// Gives `report` the `cudaGraphExecUpdateResult`.
fn update(plan: Handle, graph: Handle, report: impl FnOnce(u32)) -> Result<()> {
    let (slot, new) = (find_plan(plan)?, find(graph)?.graph.instantiate()?);
    let mut plan = slot.lock();
    let mismatch = plan.mismatch(&new);
    report(match mismatch {
        None => 0,
        Some(Mismatch::Topology) => 2,
        Some(Mismatch::NodeType) => 3,
    });
    if mismatch.is_some() {
        return Err(Code::GraphUpdateFailure.into());
    }
    *plan = new;
    Ok(())
}

export!(
    #[names(cudaGraphCreate, cuGraphCreate)]
    fn create(_: Call, graph: Out<Handle>, flags: u32) -> Result<()> {
        require(flags == 0)?;
        graph.set_with(|| Ok(GRAPHS.add(Named::new(Arc::default()))))
    }

    #[names(cudaGraphDestroy, cuGraphDestroy)]
    fn destroy(_: Call, graph: Handle) -> Result<()> {
        require(GRAPHS.remove(graph).is_ok())
    }

    #[names(cudaGraphGetNodes, cuGraphGetNodes)]
    fn get_nodes(_: Call, graph: Handle, nodes: Buffer, count: Out<usize>) -> Result<()> {
        let named = find(graph)?;
        named.list((0..named.graph.nodes()).collect(), nodes, count)
    }

    #[names(cudaGraphGetRootNodes, cuGraphGetRootNodes)]
    fn get_roots(_: Call, graph: Handle, nodes: Buffer, count: Out<usize>) -> Result<()> {
        let named = find(graph)?;
        named.list(named.graph.roots(), nodes, count)
    }

    #[names(cudaGraphInstantiateWithFlags, cuGraphInstantiateWithFlags)]
    fn instantiate(call: Call, plan: Out<Handle>, graph: Handle, flags: u64) -> Result<()> {
        if flags & DEVICE_LAUNCH != 0 {
            return Err(call.unsupported("for launch from a kernel"));
        }
        plan.set_with(|| Ok(PLANS.add(Arc::new(Mutex::new(find(graph)?.graph.instantiate()?)))))
    }

    /// CUDA 11 has places for a faulty node and a log where later versions have flags.
    #[names(cudaGraphInstantiate)]
    #[versions(11, 12, 13)]
    fn instantiate_by_toolkit(call: Call, plan: Out<Handle>, graph: Handle, flags: u64) -> Result<()> {
        instantiate(call, plan, graph, if call.toolkit == Some(11) { 0 } else { flags })
    }

    #[names(cuGraphInstantiate, cuGraphInstantiate_v2)]
    fn instantiate_with_log(call: Call, plan: Out<Handle>, graph: Handle) -> Result<()> {
        instantiate(call, plan, graph, 0)
    }

    #[names(cudaGraphExecDestroy, cuGraphExecDestroy)]
    fn destroy_plan(_: Call, plan: Handle) -> Result<()> {
        require(PLANS.remove(plan).is_ok())
    }

    /// The result is followed by two nodes to blame, which are left null.
    #[names(cuGraphExecUpdate_v2)]
    fn update_with_report(_: Call, plan: Handle, graph: Handle, report: Out<[u64; 3]>) -> Result<()> {
        update(plan, graph, |result| report.offer([result.into(), 0, 0]))
    }

    #[names(cudaGraphExecUpdate)]
    #[versions(12, 13)]
    fn runtime_update_with_report(
        call: Call,
        plan: Handle,
        graph: Handle,
        report: Out<[u64; 3]>,
    ) -> Result<()> {
        update_with_report(call, plan, graph, report)
    }

    #[names(cuGraphExecUpdate)]
    fn update_with_node(
        _: Call,
        plan: Handle,
        graph: Handle,
        node: Out<Handle>,
        result: Out<u32>,
    ) -> Result<()> {
        node.offer(Handle::NULL);
        update(plan, graph, |code| result.offer(code))
    }

    #[names(cudaGraphExecUpdate)]
    #[versions(11)]
    fn runtime_update_with_node(
        call: Call,
        plan: Handle,
        graph: Handle,
        node: Out<Handle>,
        result: Out<u32>,
    ) -> Result<()> {
        update_with_node(call, plan, graph, node, result)
    }

    #[names(cudaGraphLaunch, cudaGraphLaunch_ptsz, cuGraphLaunch, cuGraphLaunch_ptsz)]
    fn launch(call: Call, plan: Handle, stream: Handle) -> Result<()> {
        let plan = find_plan(plan)?.lock().clone();
        Ok(call.stream(stream)?.launch_graph(plan)?)
    }

    #[names(cudaGraphUpload, cudaGraphUpload_ptsz, cuGraphUpload, cuGraphUpload_ptsz)]
    fn upload(call: Call, plan: Handle, stream: Handle) -> Result<()> {
        find_plan(plan).and(call.stream(stream)).map(drop)
    }
);
