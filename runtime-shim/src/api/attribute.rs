//! The launch attributes of streams and of kernel nodes. Most are hints, which are only read back.

use warpstep_device::{Shape, Work};

use super::launch::{self, CLUSTER_DIMENSION, COOPERATIVE, PRIORITY};
use super::prelude::*;
use crate::contexts::STREAMS;
use crate::{graphs, notes};

/// A hint's `cudaLaunchAttributeID`, its size, and its value at first if that is not zeros.
type Hint = (u32, usize, &'static [u8]);

const ACCESS_WINDOW: Hint = (launch::ACCESS_WINDOW, 32, &[]);
const SYNC_POLICY: Hint = (3, 4, &[0xff; 4]);
const CLUSTER_POLICY: Hint = (launch::CLUSTER_POLICY, 4, &[]);
const NODE_PRIORITY: Hint = (PRIORITY, 4, &[]);
const DOMAIN_MAP: Hint = (9, 2, &[0, 1]);
const DOMAIN: Hint = (10, 4, &[]);
const DEVICE_UPDATABLE: Hint = (13, 4, &[]);
const SHARED_CARVEOUT: Hint = (launch::SHARED_CARVEOUT, 4, &[]);

const STREAM_HINTS: &[Hint] = &[ACCESS_WINDOW, SYNC_POLICY, DOMAIN_MAP, DOMAIN];
const NODE_HINTS: &[Hint] = &[
    ACCESS_WINDOW,
    CLUSTER_POLICY,
    NODE_PRIORITY,
    DOMAIN_MAP,
    DOMAIN,
    DEVICE_UPDATABLE,
    SHARED_CARVEOUT,
];

/// The bytes of a hint. With `new`, it is set first.
fn hint(notes: &mut notes::Notes, known: &[Hint], id: u32, new: Option<In<u8>>) -> Result<Vec<u8>> {
    let &(_, size, first) = known
        .iter()
        .find(|hint| hint.0 == id)
        .ok_or(Code::InvalidValue)?;
    if let Some(new) = new {
        notes.hints.insert(id, new.slice(size)?.to_vec());
    }
    let mut bytes = notes
        .hints
        .get(&id)
        .cloned()
        .unwrap_or_else(|| first.to_vec());
    bytes.resize(size, 0);
    Ok(bytes)
}

/// Gives a kernel node's shape, after a change, and access to its notes.
fn with_node<T>(
    node: Handle,
    change: impl FnOnce(Shape) -> Result<Shape>,
    action: impl FnOnce(Shape, &mut notes::Notes) -> Result<T>,
) -> Result<T> {
    let (graph, number) = graphs::find_node(node)?;
    let Work::Launch(launch) = graph.work(number)? else {
        return Err(Code::InvalidValue.into());
    };
    let shape = change(launch.parts().1)?;
    graph.set_work(number, launch.reshaped(shape)?, true)?;
    notes::with(node, Some(&graph), |notes| action(shape, notes))
}

export!(
    #[names(
        cudaStreamGetAttribute,
        cudaStreamGetAttribute_ptsz,
        cuStreamGetAttribute,
        cuStreamGetAttribute_ptsz
    )]
    fn get_of_stream(call: Call, stream: Handle, id: u32, to: Buffer) -> Result<()> {
        match (id, call.stream(stream)?) {
            (PRIORITY, created) => to.fill(&created.priority.to_ne_bytes()),
            _ => to.fill(&notes::with(stream, None, |notes| {
                hint(notes, STREAM_HINTS, id, None)
            })?),
        }
    }

    #[names(
        cudaStreamSetAttribute,
        cudaStreamSetAttribute_ptsz,
        cuStreamSetAttribute,
        cuStreamSetAttribute_ptsz
    )]
    fn set_of_stream(call: Call, stream: Handle, id: u32, value: In<u8>) -> Result<()> {
        let found = call.stream(stream)?;
        if id == launch::ACCESS_WINDOW {
            found.set_access_window(launch::access_window(value.cast().get()?));
        }
        if id == PRIORITY {
            let priority = super::stream::clamp_priority(value.cast().get()?);
            STREAMS.update(stream, |created| created.priority = priority);
            return Ok(());
        }
        notes::with(stream, None, |notes| {
            hint(notes, STREAM_HINTS, id, Some(value))
        })
        .map(drop)
    }

    #[names(
        cudaStreamCopyAttributes,
        cudaStreamCopyAttributes_ptsz,
        cuStreamCopyAttributes,
        cuStreamCopyAttributes_ptsz
    )]
    fn copy_of_stream(call: Call, to: Handle, from: Handle) -> Result<()> {
        let (target, source) = (call.stream(to)?, call.stream(from)?);
        target.set_access_window(source.access_window());
        let priority = source.priority;
        STREAMS.update(to, |created| created.priority = priority);
        let hints = notes::with(from, None, |notes| notes.hints.clone());
        notes::with(to, None, |notes| notes.hints = hints);
        Ok(())
    }

    #[names(cudaGraphKernelNodeGetAttribute, cuGraphKernelNodeGetAttribute)]
    fn get_of_node(_: Call, node: Handle, id: u32, to: Buffer) -> Result<()> {
        with_node(node, Ok, |shape, notes| match id {
            COOPERATIVE => to.fill(&u32::from(shape.cooperative).to_ne_bytes()),
            CLUSTER_DIMENSION => to.fill(
                shape
                    .cluster
                    .unwrap_or_default()
                    .map(u32::to_ne_bytes)
                    .as_flattened(),
            ),
            _ => to.fill(&hint(notes, NODE_HINTS, id, None)?),
        })
    }

    #[names(cudaGraphKernelNodeSetAttribute, cuGraphKernelNodeSetAttribute)]
    fn set_of_node(_: Call, node: Handle, id: u32, value: In<u8>) -> Result<()> {
        let change = |shape| Ok(launch::with_attribute(shape, id, value.cast().get()?));
        with_node(node, change, |_, notes| match id {
            COOPERATIVE | CLUSTER_DIMENSION => Ok(()),
            _ => hint(notes, NODE_HINTS, id, Some(value)).map(drop),
        })
    }

    #[names(cudaGraphKernelNodeCopyAttributes, cuGraphKernelNodeCopyAttributes)]
    fn copy_of_node(_: Call, to: Handle, from: Handle) -> Result<()> {
        let (source, hints) = with_node(from, Ok, |shape, it| Ok((shape, it.hints.clone())))?;
        with_node(
            to,
            |shape| Ok(shape.with_attributes_of(source)),
            |_, notes| {
                notes.hints = hints;
                Ok(())
            },
        )
    }
);
