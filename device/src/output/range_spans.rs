//! When the GPU worked for each NVTX range: from the start of its first launch in a stream to the end of its last.

use std::ops::Range;
use std::time::Duration;

use crate::NvtxRange;

/// Consecutive launches of one stream that are in one range.
pub(super) struct Span {
    pub range: NvtxRange,
    /// How many other ranges are around it.
    pub depth: usize,
    pub time: Range<Duration>,
    pub launches: u64,
}

/// The spans that the latest launch of a stream is in.
#[derive(Default)]
pub(super) struct OpenSpans {
    /// The outermost first.
    open: Vec<Span>,
    /// When the latest span that has been closed ended.
    latest_end: Duration,
}

impl OpenSpans {
    /// Takes the stream's next launch, and gives the spans that have ended before it.
    pub fn add_launch(&mut self, ranges: &[NvtxRange], time: &Range<Duration>) -> Vec<Span> {
        let pairs = self.open.iter().zip(ranges);
        let continued = pairs
            .take_while(|(span, range)| span.range.id == range.id)
            .count();
        let ended = self.close_from(continued);

        // A stream's launches can overlap, but the spans of one row must not.
        let start = time.start.max(self.latest_end);
        for range in &ranges[continued..] {
            self.open.push(Span {
                range: range.clone(),
                depth: self.open.len(),
                time: start..start,
                launches: 0,
            });
        }
        for span in &mut self.open {
            span.time.end = span.time.end.max(time.end);
            span.launches += 1;
        }
        ended
    }

    /// Gives the spans at this depth and below, which are then no longer open.
    pub fn close_from(&mut self, depth: usize) -> Vec<Span> {
        let ended = self.open.split_off(depth);
        for span in &ended {
            self.latest_end = self.latest_end.max(span.time.end);
        }
        ended
    }
}
