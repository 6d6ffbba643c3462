//! What runs a device's launches, and what its events measure: the host's time, or simulated time.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warpstep_executor::{Launch, Outcome, Timer};

use crate::memory::Transfer;
use crate::{Device, Gpu};

pub(crate) enum Clock {
    /// A functional run, which started then.
    Host(Instant),
    Simulated(Box<Mutex<Timer>>),
}

impl Clock {
    pub fn new(gpu: &Gpu, timing: bool) -> Self {
        if timing {
            Self::Simulated(Box::new(Mutex::new(Timer::new(gpu))))
        } else {
            Self::Host(Instant::now())
        }
    }
}

impl Device {
    /// The time since the device was made.
    pub(crate) fn now(&self) -> Duration {
        match &self.clock {
            Clock::Host(start) => start.elapsed(),
            Clock::Simulated(timer) => Duration::from_nanos(timer.lock().nanoseconds()),
        }
    }

    pub(crate) fn run_launch(&self, launch: Launch) -> Outcome {
        match &self.clock {
            Clock::Host(_) => self.executor.run(launch),
            Clock::Simulated(timer) => timer.lock().run(launch),
        }
    }

    pub(crate) fn run_transfer(&self, transfer: &Transfer) {
        transfer.run(&self.executor);
        if let Clock::Simulated(timer) = &self.clock {
            let (bytes, mut ends) = transfer.footprint();
            let count = ends.len();
            ends.retain(|end| {
                self.memory.find(end.start).is_some_and(|found| !found.kind.is_host_accessible())
            });
            self.memory.with_map(|map| timer.lock().copy(&map, bytes, ends.len() < count, &ends));
        }
    }
}
