//! The SM clock. The governor sets it, and an H100 lowers it by itself while its tensor cores work.
//!
//! The hardware counts in SM cycles, so a lower clock makes memory faster by comparison. The model's user and the copy
//! engines count *time*, in cycles of `sm_clock_khz`. The two agree when an idle GPU gets a launch, and time then runs
//! ahead by what slow cycles have cost.

use std::ops::Sub;

use crate::{Cycle, Gpu};

/// The bits after the point in a count of lost cycles.
const FRACTION_BITS: u32 = 40;

/// What decides the clock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ClockSetting {
    /// What the governor has chosen. The voltage follows it.
    pub governed_khz: u32,
    /// Whether tensor cores have worked of late.
    pub is_lowered: bool,
}

/// Counts of cycles, since the GPU was made or between two moments.
#[derive(Clone, Copy, Default)]
pub(crate) struct Odometer {
    /// See [`crate::Counters::lowered_clock_cycles`] and the counter after it.
    pub lowered: u64,
    pub throttled: u64,
    lost: u128,
}

pub(crate) struct SmClock {
    pub setting: ClockSetting,
    /// When it got that setting, and what it had counted by then.
    since: Cycle,
    before: Odometer,
    /// What it had counted when cycles and time last agreed.
    aligned: Odometer,
}

impl ClockSetting {
    /// The clock at which the SMs really run.
    pub fn khz(self, gpu: &Gpu) -> u32 {
        match self.is_lowered {
            true => self.governed_khz.min(gpu.tensor_clock_khz()),
            false => self.governed_khz,
        }
    }

    /// What so many cycles add to an odometer.
    pub fn count(self, gpu: &Gpu, cycles: u64) -> Odometer {
        let khz = self.khz(gpu);
        let lost_in_each =
            (u128::from(gpu.sm_clock_khz - khz) << FRACTION_BITS).div_ceil(khz.into());
        Odometer {
            lowered: cycles * u64::from(self.is_lowered),
            throttled: cycles * u64::from(self.governed_khz < gpu.sm_clock_khz),
            lost: u128::from(cycles) * lost_in_each,
        }
    }

    /// The same GPU, with the SM clock that it then has. A throttled H100's memory system keeps its pace.
    pub fn applied_to(self, gpu: &Gpu) -> Gpu {
        let mut changed = gpu.clone();
        changed.sm_clock_khz = self.khz(gpu);
        changed
    }
}

impl Odometer {
    /// See [`crate::Counters::lost_cycles`].
    pub fn lost(self) -> u64 {
        (self.lost >> FRACTION_BITS) as u64
    }
}

impl Sub for Odometer {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            lowered: self.lowered.saturating_sub(earlier.lowered),
            throttled: self.throttled.saturating_sub(earlier.throttled),
            lost: self.lost.saturating_sub(earlier.lost),
        }
    }
}

impl SmClock {
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            setting: ClockSetting {
                governed_khz: gpu.sm_clock_khz,
                is_lowered: false,
            },
            since: Cycle(0),
            before: Odometer::default(),
            aligned: Odometer::default(),
        }
    }

    /// Gives it a setting from `now` on. Tells whether that is a change.
    pub fn set(&mut self, gpu: &Gpu, now: Cycle, setting: ClockSetting) -> bool {
        if setting == self.setting {
            return false;
        }
        self.before = self.odometer(gpu, now);
        self.since = self.since.max(now);
        self.setting = setting;
        true
    }

    /// Makes a cycle the same as its time.
    pub fn align(&mut self, gpu: &Gpu, now: Cycle) {
        self.aligned = self.odometer(gpu, now);
    }

    /// When a cycle starts.
    pub fn time_of(&self, gpu: &Gpu, cycle: Cycle) -> Cycle {
        Cycle(cycle.0 + (self.odometer(gpu, cycle) - self.aligned).lost())
    }

    /// The first cycle from a time on, if the clock keeps its setting between that and the cycle `known`.
    pub fn cycle_at(&self, gpu: &Gpu, time: Cycle, known: Cycle) -> Cycle {
        if time >= Cycle::NEVER {
            return time;
        }
        let known_time = self.time_of(gpu, known);
        let khz = u128::from(self.setting.khz(gpu));
        let full_khz = u128::from(gpu.sm_clock_khz);
        let later = (u128::from(time - known_time) * khz).div_ceil(full_khz);
        let earlier = u128::from(known_time - time) * khz / full_khz;
        Cycle((known.0 + later as u64).saturating_sub(earlier as u64))
    }

    /// What it has counted in all cycles before `now`.
    pub fn odometer(&self, gpu: &Gpu, now: Cycle) -> Odometer {
        let latest = self.setting.count(gpu, now - self.since);
        Odometer {
            lowered: self.before.lowered + latest.lowered,
            throttled: self.before.throttled + latest.throttled,
            lost: self.before.lost + latest.lost,
        }
    }
}

impl Gpu {
    /// The most that the SM clock is while tensor cores work.
    pub(crate) fn tensor_clock_khz(&self) -> u32 {
        (u64::from(self.sm_clock_khz) * u64::from(self.core.tensor_clock_percent) / 100) as u32
    }
}
