//! Which line of a full set gives up its place.

mod fifo;
mod lru;
mod ring;

use super::{Named, Policy};

/// Each cache has one. A slot is a place for a line: slots are numbered from 0 in the order in which they are
/// first used, and each stays in its set.
pub trait Replacement: Send {
    /// The cache is now empty, and has this many sets.
    fn reset(&mut self, sets: usize);
    /// A line takes the next unused slot.
    fn add(&mut self, set: usize, slot: u32);
    /// The line in a slot is used.
    fn touch(&mut self, set: usize, slot: u32);
    /// Chooses the slot of a full set that a new line takes.
    fn replace(&mut self, set: usize) -> u32;
}

impl Policy for dyn Replacement {
    type Settings = ();
    const ALL: &'static [Named<Self>] =
        &[("fifo", |()| Box::new(fifo::Fifo::default())), ("lru", |()| Box::new(lru::Lru::default()))];
}
