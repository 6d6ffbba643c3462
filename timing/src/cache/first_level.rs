//! A small cache in front of an SM's instruction or constant cache.
//!
//! It has tags alone: every access goes on to the larger cache, and this tells how much longer it takes for that.

use super::{LINE_BYTES, Sectors, Tags};
use crate::Cycle;

const WAYS: u32 = 4;

pub(crate) struct FirstLevel {
    tags: Tags,
    /// What a miss adds; 0 if there is no such cache.
    miss_latency: u32,
    /// The line of the latest miss, and when that is there.
    latest_miss: (u64, Cycle),
}

impl FirstLevel {
    pub fn new(bytes: u32, miss_latency: u32) -> Self {
        Self {
            tags: Tags::lru(bytes / LINE_BYTES as u32, WAYS),
            miss_latency: if bytes == 0 { 0 } else { miss_latency },
            latest_miss: (0, Cycle(0)),
        }
    }

    pub fn clear(&mut self) {
        self.tags.clear();
    }

    /// Looks sectors of a line up, and keeps them. Gives the cycle in which it has them.
    #[inline]
    pub fn access(&mut self, now: Cycle, line: u64, sectors: Sectors) -> Cycle {
        if self.miss_latency == 0 {
            return now;
        }
        if !sectors.without(self.tags.touch(line)).is_empty() {
            self.tags.install(line, sectors, Sectors::NONE);
            self.latest_miss = (line, now + self.miss_latency);
        }
        match self.latest_miss {
            (missed, arrival) if missed == line => arrival.max(now),
            _ => now,
        }
    }
}
