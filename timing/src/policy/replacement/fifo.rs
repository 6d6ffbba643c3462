//! Replaces the line that came first: LRU for which only a line's arrival counts as a use.

use std::ops::Range;

use super::Replacement;
use super::lru::Lru;

#[derive(Default)]
pub struct Fifo(Lru);

impl Replacement for Fifo {
    fn reset(&mut self, slots: usize) {
        self.0.reset(slots);
    }

    fn insert(&mut self, slot: usize) {
        self.0.insert(slot);
    }

    fn touch(&mut self, _: usize) {}

    fn victim(&mut self, set: Range<usize>) -> usize {
        self.0.victim(set)
    }
}
