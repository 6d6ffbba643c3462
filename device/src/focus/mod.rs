//! Which launches of a timed run go through the model. The others run functionally.

mod chooser;
mod demand;
mod outliers;
mod ranges;
mod sampler;

use std::ffi::OsString;

use serde::Serialize;

pub(crate) use self::chooser::{Chooser, Estimate};
pub use self::ranges::Ranges;
use crate::variables::{lines, parse, switch, text};
use crate::{Error, Result};

const LAUNCHES: &str = "WARPSTEP_TIME_LAUNCHES";
const KERNELS: &str = "WARPSTEP_TIME_KERNELS";
const PROFILED: &str = "WARPSTEP_TIME_PROFILED";
const WARM: &str = "WARPSTEP_WARM";
const SAMPLE: &str = "WARPSTEP_SAMPLE";

/// Which launches to time. By default, all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Focus {
    /// Only the launches with these numbers.
    pub launches: Option<Ranges>,
    /// Only the launches of kernels whose name, mangled or not, contains one of these.
    pub kernels: Vec<String>,
    /// Only the launches between `cudaProfilerStart` and `cudaProfilerStop`.
    pub only_profiled: bool,
    /// Whether launches that are not timed leave their data in the L2 cache.
    pub warms: bool,
    /// Whether repeated launches are estimated from a few of them.
    pub samples: bool,
}

impl Focus {
    pub(crate) fn from_environment() -> Result<Self> {
        Ok(Self {
            launches: parse(LAUNCHES)?,
            kernels: lines(KERNELS)?,
            only_profiled: switch(PROFILED)?.unwrap_or(false),
            warms: switch(WARM)?.unwrap_or(false),
            samples: switch(SAMPLE)?.unwrap_or(false),
        })
    }

    pub(crate) fn to_environment(&self) -> [(&'static str, Option<OsString>); 5] {
        [
            (LAUNCHES, text(self.launches.as_ref())),
            (
                KERNELS,
                text((!self.kernels.is_empty()).then(|| self.kernels.join("\n"))),
            ),
            (PROFILED, text(self.only_profiled.then_some(1))),
            (WARM, text(self.warms.then_some(1))),
            (SAMPLE, text(self.samples.then_some(1))),
        ]
    }

    /// Whether the focus may leave launches out.
    pub fn is_narrow(&self) -> bool {
        self.launches.is_some() || !self.kernels.is_empty() || self.only_profiled || self.samples
    }

    /// Refuses what would have no effect.
    pub(crate) fn suits(&self, timing: bool) -> Result<()> {
        let refusal = if self.is_narrow() && !timing {
            "--time-launches, --time-kernels, --time-profiled and --sample need a timed run"
        } else if self.warms && !self.is_narrow() {
            "--warm needs --time-launches, --time-kernels, --time-profiled or --sample"
        } else {
            return Ok(());
        };
        Err(Error::Settings(refusal.into()))
    }
}

/// How a launch is run.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    Functional,
    Timed,
    /// Functionally, with cycles from timed launches like it.
    Estimated,
    /// Not at all.
    #[default]
    Refused,
}
