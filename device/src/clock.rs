//! What runs a device's launches, and what its events measure: the host's time, or simulated time.

use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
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
        transfer.run(device);
        if let Self::Simulated(timer) = self {
            let mut timer = timer.lock();
            let end =
                timer.start_transfer(&device.memory.map(device.ordinal()), device.time_transfer(transfer));
            timer.advance(Some(end), &|_| false);
        }
    }

    /// That of a timed run.
    pub fn timer(&self) -> Option<MutexGuard<'_, Timer>> {
        if let Self::Simulated(timer) = self { Some(timer.lock()) } else { None }
    }
}

impl Device {
    /// What the timing model needs to know of a transfer.
    pub(crate) fn time_transfer(&self, transfer: &Transfer) -> warpstep_timing::Transfer {
        let (bytes, mut ends) = transfer.footprint();
        let (to, from) = (ends.pop(), ends.pop());
        let is_here = |end: &Range<u64>| {
            self.memory.find(end.start).is_some_and(|found| !found.kind.is_host_accessible())
        };
        let crosses_link = !to.iter().chain(&from).all(is_here);
        warpstep_timing::Transfer { bytes, from: from.filter(is_here), to: to.filter(is_here), crosses_link }
    }

    /// The time since the device was made.
    pub(crate) fn now(&self) -> Duration {
        match &self.clock {
            Clock::Host(start) => start.elapsed(),
            Clock::Simulated(timer) => Duration::from_nanos(timer.lock().nanoseconds()),
        }
    }
}
