//! Atomics on shared memory that are loops round a compare-and-swap, as a sum of floats is.
//!
//! A swap fails if another warp has changed its word since it was read, so warps that want one word get it in turn. The
//! step records have only each warp's own turns of the loop, and this holds a warp back for those of the others.

use crate::{CtaSlot, Cycle};

/// How many words are remembered.
const PLACES: usize = 64;

/// A word of a block's shared memory, and when the warps that have asked for it are done.
#[derive(Clone, Copy)]
struct Contended {
    cta: CtaSlot,
    word: u64,
    free: Cycle,
}

#[derive(Default)]
pub(super) struct SwapLoops(Vec<Option<Contended>>);

impl SwapLoops {
    /// A warp wants a word for so many cycles. Gives the cycle in which its turn starts.
    pub fn take_turn(&mut self, now: Cycle, cta: CtaSlot, word: u64, cycles: u32) -> Cycle {
        self.0.resize(PLACES, None);
        let hash = (word + cta.index() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let place = &mut self.0[(hash >> 32) as usize % PLACES];
        let earlier = place.filter(|earlier| earlier.cta == cta && earlier.word == word);
        let start = earlier.map_or(now, |earlier| earlier.free.max(now));
        let free = start + cycles;
        *place = Some(Contended { cta, word, free });
        start
    }
}
