//! Which streams wait for which.

use rustc_hash::FxHashSet;

/// What orders a stream's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lane {
    pub context: u64,
    /// 0 for the legacy default stream.
    pub stream: u64,
    /// Whether it and the legacy stream wait for each other.
    pub is_blocking: bool,
}

impl Lane {
    pub fn follows(self, other: Lane) -> bool {
        let joins = |legacy: Lane, other: Lane| legacy.stream == 0 && other.is_blocking;
        self.context == other.context
            && (self.stream == other.stream || joins(self, other) || joins(other, self))
    }
}

/// Some lanes, which can be asked in constant time whether another follows any of them.
#[derive(Default)]
pub(crate) struct LaneSet {
    /// By context and stream.
    streams: FxHashSet<(u64, u64)>,
    /// The contexts in which one of them is blocking.
    blocking: FxHashSet<u64>,
    /// Most jobs are in the lane of the one before, which this answers for without a lookup.
    latest: Option<Lane>,
}

impl LaneSet {
    pub fn insert(&mut self, lane: Lane) {
        if self.latest.replace(lane) == Some(lane) {
            return;
        }
        self.streams.insert((lane.context, lane.stream));
        if lane.is_blocking {
            self.blocking.insert(lane.context);
        }
    }

    /// Whether `lane` [follows](Lane::follows) any of them.
    pub fn holds_back(&self, lane: Lane) -> bool {
        let has_stream = |stream| self.streams.contains(&(lane.context, stream));
        self.latest == Some(lane)
            || has_stream(lane.stream)
            || lane.is_blocking && has_stream(0)
            || lane.stream == 0 && self.blocking.contains(&lane.context)
    }
}
