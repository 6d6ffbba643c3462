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

    pub fn is_simulated(&self) -> bool {
        matches!(self, Self::Simulated(_))
    }

    /// A new one of the same kind.
    pub fn another(&self, gpu: &Gpu) -> Self {
        Self::new(gpu, self.is_simulated())
    }

    pub fn run_launch(&self, device: &Device, launch: Launch) -> Outcome {
        match self {
            Self::Host(_) => device.executor.run(launch),
            Self::Simulated(timer) => {
                let system = launch.system.clone();
                timer.lock().run_beside_host(launch, &|address| {
                    system.stall()
                        || device.memory.find(address).is_some_and(|it| it.kind.is_host_accessible())
                })
            }
        }
    }

    pub fn run_transfer(&self, device: &Device, transfer: &Transfer) {
        transfer.run(&device.executor);
        if let Self::Simulated(timer) = self {
            let (bytes, mut ends) = transfer.footprint();
            let count = ends.len();
            ends.retain(|end| {
                device.memory.find(end.start).is_some_and(|found| !found.kind.is_host_accessible())
            });
            timer.lock().copy(&device.memory.map(device.ordinal()), bytes, ends.len() < count, &ends);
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
}
