//! The SM clock, which an H100 lowers while its tensor cores work.
//!
//! The model counts in SM cycles, so a lower clock makes memory faster by comparison. A launch's end is then put off by
//! the time that its slow cycles have cost, which keeps the timeline in cycles of `sm_clock_khz`.

use crate::{Cycle, Gpu};

#[derive(Default)]
pub(crate) struct SmClock {
    /// Since when it has been lowered, if it is.
    lowered_since: Option<Cycle>,
    /// The cycles for which it was lowered before that.
    earlier_cycles: u64,
}

impl SmClock {
    /// Lowers or restores it. Tells whether that is a change.
    pub fn set(&mut self, now: Cycle, is_lowered: bool) -> bool {
        if is_lowered == self.lowered_since.is_some() {
            return false;
        }
        self.earlier_cycles = self.lowered_cycles(now);
        self.lowered_since = is_lowered.then_some(now);
        true
    }

    /// In how many of all cycles before `now` it has been lowered.
    pub fn lowered_cycles(&self, now: Cycle) -> u64 {
        self.earlier_cycles + self.lowered_since.map_or(0, |since| now - since)
    }
}

impl Gpu {
    /// The same GPU, with the SM clock that it has while its tensor cores work.
    pub(crate) fn with_lowered_clock(&self) -> Self {
        let khz = u64::from(self.sm_clock_khz) * u64::from(self.core.tensor_clock_percent) / 100;
        Self {
            sm_clock_khz: khz as u32,
            ..self.clone()
        }
    }

    /// How much longer so many cycles take at the lowered clock, in cycles of `sm_clock_khz`.
    pub fn lost_cycles(&self, lowered_cycles: u64) -> u64 {
        lowered_cycles * 100 / u64::from(self.core.tensor_clock_percent) - lowered_cycles
    }
}
