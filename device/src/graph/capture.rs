//! Stream capture: while it lasts, the work of a stream, and of those that wait for it, goes into a graph.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Graph;
use crate::stream::Work;
use crate::{Error, Result};

/// How a call broke the rules of capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CaptureFault {
    /// The stream is already being captured, or is not being captured.
    #[error("the stream is in the wrong state of capture")]
    WrongState,
    /// The call cannot be captured.
    #[error("the call is not allowed during a capture")]
    Forbidden,
    /// An earlier call spoiled the capture.
    #[error("the capture failed earlier")]
    Invalidated,
    /// The call would have joined two captures.
    #[error("the event belongs to another capture")]
    Merge,
    /// The capture began in another stream.
    #[error("the capture began in another stream")]
    Unmatched,
    /// A stream that joined the capture has work that its first stream does not wait for.
    #[error("a stream has not rejoined the capture")]
    Unjoined,
}

impl From<CaptureFault> for Error {
    fn from(fault: CaptureFault) -> Self {
        Self::Capture(fault)
    }
}

/// Whether a stream is being captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureStatus {
    /// It is not.
    None,
    /// It is, by the capture with this number.
    Active(u64),
    /// It is, and the capture will fail.
    Invalidated,
}

/// The place in a capture at which an event was recorded.
#[derive(Clone)]
pub(crate) struct Mark {
    capture: u64,
    after: Vec<usize>,
}

/// One context's captures in progress. Streams are known by their ids.
#[derive(Default)]
pub(crate) struct Captures(Mutex<Vec<Capture>>);

struct Capture {
    id: u64,
    origin: u64,
    graph: Arc<Graph>,
    /// By stream, the nodes that its next work depends on.
    tips: FxHashMap<u64, Vec<usize>>,
    is_valid: bool,
}

impl Capture {
    fn valid_tips(&mut self, stream: u64) -> Result<&mut Vec<usize>> {
        if self.is_valid {
            Ok(self.tips.entry(stream).or_default())
        } else {
            Err(CaptureFault::Invalidated.into())
        }
    }

    fn spoil(&mut self, fault: CaptureFault) -> Result<()> {
        self.is_valid = false;
        Err(fault.into())
    }
}

impl Captures {
    fn with<T>(&self, stream: u64, action: impl FnOnce(&mut Capture) -> T) -> Option<T> {
        self.0.lock().iter_mut().find(|capture| capture.tips.contains_key(&stream)).map(action)
    }

    pub fn begin(&self, stream: u64, graph: Arc<Graph>, after: Vec<usize>) -> Result<()> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        crate::error::require(after.iter().all(|&node| node < graph.nodes()))?;
        self.with(stream, |_| Err(CaptureFault::WrongState)).unwrap_or(Ok(()))?;
        let (id, tips) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), FxHashMap::from_iter([(stream, after)]));
        self.0.lock().push(Capture { id, origin: stream, graph, tips, is_valid: true });
        Ok(())
    }

    pub fn end(&self, stream: u64) -> Result<Arc<Graph>> {
        let ended = self.0.lock().extract_if(.., |capture| capture.origin == stream).next();
        let Some(mut capture) = ended else {
            self.with(stream, |capture| capture.spoil(CaptureFault::Unmatched)).unwrap_or(Ok(()))?;
            return Err(CaptureFault::WrongState.into());
        };
        let last = capture.valid_tips(stream)?.clone();
        let is_joined = capture.graph.precedes(capture.tips.values().flatten().copied(), &last);
        if is_joined { Ok(capture.graph) } else { Err(CaptureFault::Unjoined.into()) }
    }

    pub fn status(&self, stream: u64) -> CaptureStatus {
        let status = |it: &mut Capture| {
            if it.is_valid { CaptureStatus::Active(it.id) } else { CaptureStatus::Invalidated }
        };
        self.with(stream, status).unwrap_or(CaptureStatus::None)
    }

    /// Makes `work` a node, or gives it back if the stream is not being captured.
    pub fn offer(&self, stream: u64, work: Work) -> Result<Option<Work>> {
        let mut work = Some(work);
        let add = |capture: &mut Capture| {
            let graph = capture.graph.clone();
            let tips = capture.valid_tips(stream)?;
            *tips = vec![graph.add(work.take().unwrap_or(Work::Nothing), tips)?];
            Ok(())
        };
        self.with(stream, add).unwrap_or(Ok(())).map(|()| work)
    }

    /// Fails, and spoils the capture, if the stream is being captured.
    pub fn forbid(&self, stream: u64) -> Result<()> {
        self.with(stream, |capture| capture.spoil(CaptureFault::Forbidden)).unwrap_or(Ok(()))
    }

    /// Where the stream is in its capture, if it has one.
    pub fn mark(&self, stream: u64) -> Result<Option<Mark>> {
        self.with(stream, |it| Ok(Mark { capture: it.id, after: it.valid_tips(stream)?.clone() })).transpose()
    }

    /// Makes the stream part of the mark's capture, unless that has ended.
    pub fn join(&self, stream: u64, mark: &Mark) -> Result<()> {
        let check =
            |it: &mut Capture| if it.id == mark.capture { Ok(()) } else { it.spoil(CaptureFault::Merge) };
        let origin =
            self.0.lock().iter().find(|capture| capture.id == mark.capture).map(|capture| capture.origin);
        let Some(origin) = origin else { return Ok(()) };
        self.with(stream, check).unwrap_or(Ok(()))?;
        let add = |capture: &mut Capture| {
            let tips = capture.valid_tips(stream)?;
            tips.extend(&mark.after);
            tips.sort_unstable();
            tips.dedup();
            Ok(())
        };
        self.with(origin, add).unwrap_or(Ok(()))
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
