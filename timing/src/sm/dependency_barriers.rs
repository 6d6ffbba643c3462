//! A warp's dependency barriers, by which real machine code waits for results of variable latency.
//!
//! Each is a counter, so a warp that waits for one waits for every instruction that holds it.

use warpstep_machine_code::DEPENDENCY_BARRIERS;

use super::scoreboard::Readiness;
use crate::bits;

#[derive(Default)]
pub(super) struct DependencyBarriers {
    /// When each is free of the instructions whose time is known.
    free: [Readiness; DEPENDENCY_BARRIERS],
    /// How many loads hold each whose replies have not come.
    loads: [u16; DEPENDENCY_BARRIERS],
}

impl DependencyBarriers {
    /// An instruction holds a barrier until then.
    #[inline]
    pub fn hold(&mut self, barrier: u8, until: Readiness) {
        let free = &mut self.free[usize::from(barrier)];
        *free = until.max(*free);
    }

    #[inline]
    pub fn expect_load(&mut self, barrier: u8) {
        self.loads[usize::from(barrier)] += 1;
    }

    #[inline]
    pub fn complete_load(&mut self, barrier: u8, result: Readiness) {
        self.loads[usize::from(barrier)] -= 1;
        self.hold(barrier, result);
    }

    /// When all of a mask of barriers are free; `None` if that depends on a reply from memory.
    #[inline]
    pub fn all_free(&self, mask: u8) -> Option<Readiness> {
        let mut latest = Readiness::default();
        for barrier in bits(mask.into()) {
            if self.loads[barrier] > 0 {
                return None;
            }
            latest = latest.max(self.free[barrier]);
        }
        Some(latest)
    }
}
