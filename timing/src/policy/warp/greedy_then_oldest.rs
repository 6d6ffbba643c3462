//! Stays with one warp until it stalls, and then takes the oldest.

use super::{Candidates, WarpScheduler};

#[derive(Default)]
pub struct GreedyThenOldest {
    last: usize,
}

impl WarpScheduler for GreedyThenOldest {
    fn pick(&mut self, warps: &Candidates) -> usize {
        if warps.ready >> self.last & 1 == 0 {
            self.last = warps.oldest();
        }
        self.last
    }
}
