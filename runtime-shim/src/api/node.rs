//! Building a graph node by node. A node is what a capture makes of the call that would do the same work.

use warpstep_device::{Address, Extent, Pattern, Rows, Stream};

use super::copy::{self, RuntimeCopy3d};
use super::launch::{self, Arguments};
use super::prelude::*;
use super::{graph, stream};
use crate::contexts::{CreatedStream, STREAMS};

/// `cudaKernelNodeParams`, which is also how `CUDA_KERNEL_NODE_PARAMS` starts.
#[derive(Clone, Copy)]
#[repr(C)]
struct KernelNode {
    kernel: Handle,
    grid: Dim3,
    block: Dim3,
    shared_bytes: u32,
    arguments: Arguments,
    extra: Arguments,
}

/// `cudaMemsetParams` and `CUDA_MEMSET_NODE_PARAMS`
#[derive(Clone, Copy)]
#[repr(C)]
struct FillNode {
    address: u64,
    pitch: u64,
    value: u32,
    element_bytes: u32,
    width: u64,
    height: u64,
}

/// `cudaHostNodeParams` and `CUDA_HOST_NODE_PARAMS`
#[derive(Clone, Copy)]
#[repr(C)]
struct HostNode {
    function: Option<extern "C" fn(usize)>,
    data: usize,
}

/// The parameters that each of these functions starts with: the new node, its graph and its dependencies.
type Place = (Out<Handle>, Handle, In<Handle>, usize);

impl Call {
    /// Adds the one piece of work that `submit` gives to a stream.
    fn add_node(
        self,
        (node, graph, after, count): Place,
        submit: impl FnOnce(Handle) -> Result<()>,
    ) -> Result<()> {
        let (named, stream) = (graph::find(graph)?, Stream::new(self.context()?)?);
        node.set_with(|| {
            stream.begin_capture(named.graph.clone(), named.numbers(after, count)?)?;
            let handle = STREAMS.add(CreatedStream { stream: stream.clone(), flags: 0, priority: 0 });
            let submitted = submit(handle);
            STREAMS.remove(handle)?;
            stream.end_capture()?;
            submitted.map(|()| named.handle(named.graph.nodes() - 1))
        })
    }
}

export!(
    #[names(cudaGraphAddEmptyNode, cuGraphAddEmptyNode)]
    fn add_empty(_: Call, node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) -> Result<()> {
        let named = graph::find(graph)?;
        node.set_with(|| Ok(named.handle(named.graph.add_empty(&named.numbers(after, count)?)?)))
    }

    #[names(cudaGraphAddKernelNode, cuGraphAddKernelNode, cuGraphAddKernelNode_v2)]
    fn add_kernel(
        call: Call,
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        work: In<KernelNode>,
    ) -> Result<()> {
        let KernelNode { kernel, grid, block, shared_bytes, arguments, extra } = work.get()?;
        call.add_node((node, graph, after, count), |stream| {
            let shape = launch::shape(grid, block, shared_bytes.into());
            call.launch(kernel, (shape, stream), |function| launch::gather_either(function, arguments, extra))
        })
    }

    #[names(cudaGraphAddMemcpyNode)]
    fn add_copy(
        call: Call,
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        work: In<RuntimeCopy3d>,
    ) -> Result<()> {
        call.add_node((node, graph, after, count), |stream| copy::copy_3d(call, work, stream))
    }

    #[names(cudaGraphAddMemcpyNode1D)]
    fn add_row_copy(
        call: Call,
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        to: Pointer,
        from: Pointer,
        bytes: u64,
        kind: u32,
    ) -> Result<()> {
        call.add_node((node, graph, after, count), |stream| copy::copy(call, to, from, bytes, kind, stream))
    }

    #[names(cudaGraphAddMemsetNode, cuGraphAddMemsetNode)]
    fn add_fill(
        call: Call,
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        work: In<FillNode>,
    ) -> Result<()> {
        let FillNode { address, pitch, value, element_bytes, width, height } = work.get()?;
        let patterns = [Pattern::U8(value as u8), Pattern::U16(value as u16), Pattern::U32(value)];
        let pattern = patterns.into_iter().find(|pattern| pattern.bytes() == u64::from(element_bytes));
        let (pattern, start) = (pattern.ok_or(Code::InvalidValue)?, Address::device(address));
        let rows = if height == 1 { start.into() } else { Rows { start, pitch, slice_height: height } };
        let extent = Extent { width: width.saturating_mul(pattern.bytes()), height, depth: 1 };
        call.add_node((node, graph, after, count), |stream| {
            Ok(call.stream(stream)?.fill(rows, pattern, extent)?)
        })
    }

    #[names(cudaGraphAddHostNode, cuGraphAddHostNode)]
    fn add_host_function(
        call: Call,
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        work: In<HostNode>,
    ) -> Result<()> {
        let HostNode { function, data } = work.get()?;
        call.add_node((node, graph, after, count), |to| {
            stream::launch_host_function(call, to, function, data)
        })
    }

    #[names(cudaGraphAddChildGraphNode, cuGraphAddChildGraphNode)]
    fn add_child(
        call: Call,
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        child: Handle,
    ) -> Result<()> {
        let plan = graph::find(child)?.graph.instantiate()?;
        call.add_node((node, graph, after, count), |stream| Ok(call.stream(stream)?.launch_graph(plan)?))
    }

    #[names(cuGraphAddDependencies)]
    fn connect(_: Call, graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) -> Result<()> {
        let named = graph::find(graph)?;
        let mut edges = named.numbers(from, count)?.into_iter().zip(named.numbers(to, count)?);
        Ok(edges.try_for_each(|(from, to)| named.graph.connect(from, to))?)
    }

    /// An edge's data only lets kernels overlap.
    #[names(cudaGraphAddDependencies_v2, cuGraphAddDependencies_v2)]
    fn connect_with_data(
        call: Call,
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        _data: usize,
        count: usize,
    ) -> Result<()> {
        connect(call, graph, from, to, count)
    }

    /// CUDA 13 put the edges' data before the count.
    #[names(cudaGraphAddDependencies)]
    #[versions(11, 12, 13)]
    fn connect_by_toolkit(
        call: Call,
        graph: Handle,
        from: In<Handle>,
        to: In<Handle>,
        fourth: usize,
        fifth: usize,
    ) -> Result<()> {
        connect(call, graph, from, to, if call.toolkit == Some(13) { fifth } else { fourth })
    }
);
