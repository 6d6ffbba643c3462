//! Keeps a number of lines ahead of each read: a miss asks for all of them, and a hit for the furthest.

use std::ops::Range;

use super::Prefetcher;

pub struct Sequential {
    pub lines: u64,
}

impl Prefetcher for Sequential {
    fn suggest(&mut self, line: u64, hit: bool) -> Range<u64> {
        line + if hit { self.lines } else { 1 }..line + self.lines + 1
    }
}
