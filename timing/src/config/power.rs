//! The keys of energy, power and the clock that follows from them.

use enum_map::EnumMap;
use serde::{Deserialize, Serialize};

use crate::energy::Action;

/// The power limit, the voltage of each clock, and what the board draws when it does nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Power {
    pub limit_watts: u32,
    pub period_ns: u32,
    pub clock_step_khz: u32,
    pub tensor_busy_percent: u32,
    pub clocks_khz: Vec<u32>,
    pub voltages_mv: Vec<u32>,
    pub board_milliwatts: u32,
    pub channel_milliwatts: u32,
    pub sm_milliwatts: u32,
    pub mebibyte_milliwatts: u32,
}

/// What actions take, and the GPU that this is given for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Energies {
    pub is_estimate: bool,
    pub millivolts: u32,
    pub sms: u32,
    pub registers_per_sm: u32,
    pub l1_bytes: u32,
    pub l2_bytes: u32,
    pub chip_percent: u32,
    pub dram_percent: u32,
    pub awake_cycles: u32,
    pub dram_awake_ns: u32,
    pub actions: EnumMap<Action, Price>,
}

/// The femtojoules of one action.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Price {
    /// If no bit of its data toggles.
    pub fixed: u32,
    /// What random data adds to that.
    pub data: u32,
}

impl Power {
    /// The voltage of a clock. It stays at the first below the listed ones, and goes on along their last slope above.
    pub(crate) fn millivolts_at(&self, khz: u32) -> f64 {
        let point = |index: usize| {
            (
                f64::from(self.clocks_khz[index]),
                f64::from(self.voltages_mv[index]),
            )
        };
        let above = self.clocks_khz.partition_point(|&listed| listed < khz);
        let above = above.min(self.clocks_khz.len() - 1);
        let (high_khz, high_mv) = point(above);
        let Some((low_khz, low_mv)) = above.checked_sub(1).map(point) else {
            return high_mv;
        };
        low_mv + (high_mv - low_mv) * (f64::from(khz) - low_khz) / (high_khz - low_khz)
    }

    /// Whether the two lists give a rising curve.
    pub(super) fn has_curve(&self) -> bool {
        !self.clocks_khz.is_empty()
            && self.clocks_khz.len() == self.voltages_mv.len()
            && self.clocks_khz.is_sorted_by(|low, high| low < high)
            && self.voltages_mv.is_sorted()
    }
}
