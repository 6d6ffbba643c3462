//! The governor: after each period, it chooses the highest clock at which that period's work would have kept the limit.

use crate::Gpu;
use crate::clock::ClockSetting;
use crate::energy::{Component, Energy, Supply};

/// No clock is chosen below this share of `sm_clock_khz`.
const LEAST_PERCENT: u32 = 10;

/// What the GPU has done in a period.
pub(crate) struct Load {
    /// Its mean power.
    pub watts: Energy,
    /// The clock that it had. It was lowered if tensor cores did that for most of the time.
    pub setting: ClockSetting,
    /// The share of all tensor cores' cycles in which they worked on `wgmma`s.
    pub tensor_share: f64,
}

impl Gpu {
    /// The lowest clock that the governor or a mechanism can choose.
    pub(crate) fn least_clock_khz(&self) -> u32 {
        self.sm_clock_khz / 100 * LEAST_PERCENT
    }
}

impl Load {
    /// The power of the same work at another clock. Its pace is taken to follow the clock, which memory-bound work's does
    /// not, so for that the governor needs several periods.
    fn watts_at(&self, gpu: &Gpu, governed_khz: u32) -> f64 {
        let setting = ClockSetting {
            governed_khz,
            ..self.setting
        };
        let pace = f64::from(setting.khz(gpu)) / f64::from(self.setting.khz(gpu));
        let old_supply = Supply::for_clock(gpu, self.setting.governed_khz);
        let supply = Supply::for_clock(gpu, governed_khz).relative_to(old_supply);
        let watts = supply.scale(self.watts);
        watts.static_part() + (watts.total() - watts.static_part()) * pace
    }

    /// The clock for the next period.
    pub fn next_clock_khz(&self, gpu: &Gpu) -> u32 {
        let keys = &gpu.power;
        if keys.limit_watts == 0 {
            return gpu.sm_clock_khz;
        }
        // Under steady `wgmma`s, an H100 gives up the voltage of a clock that its tensor cores do not reach anyway.
        let highest = match self.tensor_share * 100.0 > f64::from(keys.tensor_busy_percent) {
            true => gpu.tensor_clock_khz(),
            false => gpu.sm_clock_khz,
        };
        let least = gpu.least_clock_khz();
        let mut steps = (least..=highest)
            .rev()
            .step_by(keys.clock_step_khz as usize);
        let keeps_limit = |&khz: &u32| self.watts_at(gpu, khz) <= f64::from(keys.limit_watts);
        steps.find(keeps_limit).unwrap_or(least)
    }

    /// The period, as a mechanism is told of it.
    pub fn describe(&self, gpu: &Gpu, seconds: f64) -> warpstep_plugin::Period {
        warpstep_plugin::Period {
            seconds,
            watts: self.watts.total(),
            static_watts: self.watts.static_part(),
            dram_watts: self.watts[Component::Dram],
            clock_khz: self.setting.governed_khz,
            usual_khz: self.next_clock_khz(gpu),
            least_khz: gpu.least_clock_khz(),
            most_khz: gpu.sm_clock_khz,
        }
    }
}
