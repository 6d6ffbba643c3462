//! Fills one SM before it starts on the next.

use super::BlockScheduler;

pub struct FillFirst;

impl BlockScheduler for FillFirst {
    fn pick(&mut self, room: &[u32]) -> usize {
        room.iter().position(|&blocks| blocks > 0).unwrap_or(0)
    }
}
