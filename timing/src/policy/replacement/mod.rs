//! Which line of a full set gives up its place.

mod fifo;
mod lru;
mod random;

use std::ops::Range;

use super::{Named, Policy};

/// Each cache has one. A slot is a place for a line, and those of a set are consecutive.
pub trait Replacement: Send {
    /// The cache is now empty, and has this many slots.
    fn reset(&mut self, slots: usize);
    /// A new line takes a slot.
    fn insert(&mut self, slot: usize);
    /// The line in a slot is used.
    fn touch(&mut self, slot: usize);
    /// Chooses one of the slots of a full set.
    fn victim(&mut self, set: Range<usize>) -> usize;
}

impl Policy for dyn Replacement {
    type Settings = ();
    const ALL: &'static [Named<Self>] = &[
        ("fifo", |()| Box::new(fifo::Fifo::default())),
        ("lru", |()| Box::new(lru::Lru::default())),
        ("random", |()| Box::new(random::Random::default())),
    ];
}
