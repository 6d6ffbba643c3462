//! Takes the first ready warp after the one that issued last.

use super::{Candidates, WarpScheduler};

#[derive(Default)]
pub struct LooseRoundRobin {
    first: u32,
}

impl WarpScheduler for LooseRoundRobin {
    fn pick(&mut self, warps: &Candidates) -> usize {
        let warp = (self.first + warps.ready.rotate_right(self.first).trailing_zeros()) % u64::BITS;
        self.first = warp + 1;
        warp as usize
    }
}
