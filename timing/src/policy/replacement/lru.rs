//! Replaces the line that has gone unused for longest.

use super::Replacement;
use super::ring::Rings;

#[derive(Default)]
pub struct Lru(Rings);

impl Replacement for Lru {
    fn reset(&mut self, sets: usize) {
        self.0.reset(sets);
    }

    fn add(&mut self, set: usize, slot: u32) {
        self.0.add(set, slot);
    }

    fn touch(&mut self, set: usize, slot: u32) {
        self.0.renew(set, slot);
    }

    fn replace(&mut self, set: usize) -> u32 {
        self.0.turn(set)
    }
}
