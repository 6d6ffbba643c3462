//! Markers in a stream.

use std::time::Duration;

use parking_lot::Mutex;

use crate::graph::Mark;
use crate::{Error, Result, Stream};

/// A point in a stream that the host or other streams can wait for.
pub struct Event {
    timed: bool,
    /// Where and when it was last reached.
    reached: Mutex<Option<(Stream, Duration)>>,
    /// Its place in a capture, if that is where it was last recorded.
    pub(crate) mark: Mutex<Option<Mark>>,
}

impl Event {
    /// An event that has not been recorded. Only `timed` ones can be used to measure time.
    pub fn new(timed: bool) -> Self {
        Self { timed, reached: Mutex::new(None), mark: Mutex::new(None) }
    }

    /// Waits for the work before its latest record, if it has one.
    pub fn synchronize(&self) -> Result<()> {
        let reached = self.reached.lock().clone();
        reached.map_or(Ok(()), |(stream, _)| stream.context().synchronize())
    }

    /// The milliseconds from `start` to this event; negative if this one came first. In a timed run they are
    /// simulated, and otherwise the host's.
    pub fn milliseconds_since(&self, start: &Event) -> Result<f32> {
        let (start, end) = (start.time()?, self.time()?);
        Ok(1e3 * (end.saturating_sub(start).as_secs_f32() - start.saturating_sub(end).as_secs_f32()))
    }

    pub(crate) fn reach(&self, stream: &Stream) {
        *self.reached.lock() = Some((stream.clone(), stream.context().device().now()));
    }

    fn time(&self) -> Result<Duration> {
        self.synchronize()?;
        self.reached.lock().as_ref().filter(|_| self.timed).map(|&(_, time)| time).ok_or(Error::UntimedEvent)
    }
}
