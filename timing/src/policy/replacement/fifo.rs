//! Replaces the line that came first.

use super::Replacement;
use super::ring::Rings;

#[derive(Default)]
pub struct Fifo(Rings);

impl Replacement for Fifo {
    fn reset(&mut self, sets: usize) {
        self.0.reset(sets);
    }

    fn add(&mut self, set: usize, slot: u32) {
        self.0.add(set, slot);
    }

    fn touch(&mut self, _: usize, _: u32) {}

    fn replace(&mut self, set: usize) -> u32 {
        self.0.turn(set)
    }
}
