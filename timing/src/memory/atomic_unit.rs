//! The arithmetic unit of an L2 slice, which carries out atomics.

use crate::Gpu;
use crate::time::Tick;
use crate::trace::LineAccess;

pub(super) struct AtomicUnit {
    /// The latest atomic, and when its last result is there.
    latest: LineAccess,
    latest_done: Tick,
    /// The ticks for an atomic on a sector, and for each lane that adds a float to the same address.
    interval: u64,
    float_latency: u64,
    /// A cycle of the slice, which no request takes less than.
    cycle: u64,
}

impl AtomicUnit {
    pub fn new(gpu: &Gpu) -> Self {
        let ticks = |cycles| gpu.ticks(gpu.l2.clock_khz, cycles);
        Self {
            latest: LineAccess::default(),
            latest_done: Tick(0),
            interval: ticks(gpu.l2.atomic_interval),
            float_latency: ticks(gpu.l2.atomic_latency),
            cycle: ticks(1),
        }
    }

    /// See [`super::Memory::retime`].
    pub fn retime(&mut self, gpu: &Gpu) {
        *self = Self {
            latest: self.latest,
            latest_done: self.latest_done,
            ..Self::new(gpu)
        };
    }

    /// Starts an atomic, and gives when the slice can take its next request.
    ///
    /// Lanes on one sector wait for each other's results, but other sectors can go between them.
    pub fn execute(&mut self, now: Tick, access: LineAccess) -> Tick {
        let is_chained = self.latest.line == access.line
            && self.latest.sectors.without(access.sectors) != self.latest.sectors;
        let start = if is_chained {
            now.max(self.latest_done)
        } else {
            now
        };
        let lanes = u64::from(access.repeats);
        let lane_latency = if access.adds_floats {
            self.float_latency
        } else {
            self.interval
        };
        self.latest = access;
        self.latest_done = start + lanes * lane_latency;
        start + (access.sectors.count() * lanes * self.interval).max(self.cycle)
    }
}
