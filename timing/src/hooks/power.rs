//! The hook of the governor.

use warpstep_plugin::{Clock, Period};

use super::{At, Hook, Hooks};

impl Hooks {
    /// The clock for the period after this one.
    pub fn choose_clock(&mut self, at: At, period: &Period) -> u32 {
        let allowed = period.least_khz..=period.most_khz;
        let chosen = self.decide(Hook::ChooseClock, |instance| {
            match instance.choose_clock(&at, period)? {
                Clock::AsUsual => Ok(None),
                Clock::Khz(khz) if allowed.contains(&khz) => Ok(Some(khz)),
                Clock::Khz(khz) => Err(format!(
                    "chose a clock of {khz} kHz, which is not from {} to {}",
                    period.least_khz, period.most_khz
                )),
            }
        });
        chosen.unwrap_or(period.usual_khz)
    }
}
