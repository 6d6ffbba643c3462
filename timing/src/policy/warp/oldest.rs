//! Always takes the oldest warp.

use super::{Candidates, WarpScheduler};

pub struct Oldest;

impl WarpScheduler for Oldest {
    fn pick(&mut self, warps: &Candidates) -> usize {
        warps.oldest()
    }
}
