//! Which launches of a timed run go through the model. The others run functionally.

mod ranges;
mod sampler;

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Serialize;
use warpstep_executor::Outcome;
use warpstep_frontend::demangle;

pub use self::ranges::Ranges;
use self::sampler::Sampler;
use crate::variables::{lines, parse, switch, text};
use crate::{Error, Gpu, Result, Shape};

const LAUNCHES: &str = "WARPSTEP_TIME_LAUNCHES";
const KERNELS: &str = "WARPSTEP_TIME_KERNELS";
const WARM: &str = "WARPSTEP_WARM";
const SAMPLE: &str = "WARPSTEP_SAMPLE";

/// Which launches to time. By default, all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Focus {
    /// Only those with these numbers.
    pub launches: Option<Ranges>,
    /// Only those of kernels whose name, mangled or not, contains one of these.
    pub kernels: Vec<String>,
    /// Whether those that are not timed leave their data in the L2 cache.
    pub warms: bool,
    /// Whether repeated launches are estimated from a few of them.
    pub samples: bool,
}

impl Focus {
    pub(crate) fn from_environment() -> Result<Self> {
        Ok(Self {
            launches: parse(LAUNCHES)?,
            kernels: lines(KERNELS)?,
            warms: switch(WARM)?.unwrap_or(false),
            samples: switch(SAMPLE)?.unwrap_or(false),
        })
    }

    pub(crate) fn to_environment(&self) -> [(&'static str, Option<OsString>); 4] {
        [
            (LAUNCHES, text(self.launches.as_ref())),
            (KERNELS, text((!self.kernels.is_empty()).then(|| self.kernels.join("\n")))),
            (WARM, text(self.warms.then_some(1))),
            (SAMPLE, text(self.samples.then_some(1))),
        ]
    }

    /// Whether it may leave launches out.
    pub fn is_narrow(&self) -> bool {
        self.launches.is_some() || !self.kernels.is_empty() || self.samples
    }

    /// Refuses what would have no effect.
    pub(crate) fn suits(&self, timing: bool) -> Result<()> {
        let refusal = match self.is_narrow() {
            true if !timing => "--time-launches, --time-kernels and --sample need a timed run",
            false if self.warms => "--warm needs --time-launches, --time-kernels or --sample",
            _ => return Ok(()),
        };
        Err(Error::Settings(refusal.into()))
    }
}

/// How a launch is run.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    Functional,
    Timed,
    /// Functionally, with cycles from timed launches like it.
    Estimated,
}

/// What is known of one kernel.
struct Known {
    is_named: bool,
    /// By the threads and the dynamic shared memory of a block.
    samplers: FxHashMap<([u32; 3], u64), Sampler>,
}

/// Applies a [`Focus`] to one device's launches.
pub(crate) struct Chooser {
    focus: Focus,
    /// By name.
    kernels: Mutex<FxHashMap<String, Known>>,
    has_timed: AtomicBool,
}

impl Chooser {
    pub fn new(focus: &Focus) -> Self {
        Self { focus: focus.clone(), kernels: Mutex::default(), has_timed: false.into() }
    }

    /// Decides on the launch with this number, in a timed run.
    pub fn choose(&self, id: u64, name: &str, shape: &Shape) -> Mode {
        let Focus { launches, kernels, samples, .. } = &self.focus;
        if !self.focus.is_narrow() {
            return Mode::Timed;
        }
        let mut known = self.kernels.lock();
        let known = known.entry(name.into()).or_insert_with(|| {
            let names = [name, &demangle(name)];
            let is_named =
                kernels.is_empty() || kernels.iter().any(|part| names.iter().any(|name| name.contains(part)));
            Known { is_named, samplers: FxHashMap::default() }
        });
        if !known.is_named || launches.as_ref().is_some_and(|launches| !launches.contains(id)) {
            Mode::Functional
        } else if *samples && known.sampler(shape).skips(shape.blocks()) {
            Mode::Estimated
        } else {
            self.has_timed.store(true, Ordering::Relaxed);
            Mode::Timed
        }
    }

    /// Whether a launch that is not timed is to warm the cache for a later one.
    pub fn warms_with(&self, id: u64) -> bool {
        self.focus.warms && self.focus.launches.as_ref().is_none_or(|launches| launches.has_any_after(id))
    }

    /// Learns from a launch that has run, and gives its cycles if they are to be estimated.
    pub fn conclude(
        &self,
        gpu: &Gpu,
        (name, shape): (&str, &Shape),
        mode: Mode,
        outcome: &Outcome,
    ) -> Option<u64> {
        if !self.focus.samples || mode == Mode::Functional || outcome.fault.is_some() {
            return None;
        }
        let mut known = self.kernels.lock();
        let (sampler, work) = (known.get_mut(name)?.sampler(shape), outcome.warp_instructions);
        let Some(cycles) = outcome.cycles else {
            return sampler.estimate(shape.blocks(), work, gpu.launch.latency);
        };
        sampler.learn(shape.blocks(), work, cycles, gpu.launch.latency);
        None
    }

    /// Whether there have been launches, and none was chosen.
    pub fn has_missed_all(&self) -> bool {
        !self.has_timed.load(Ordering::Relaxed) && !self.kernels.lock().is_empty()
    }
}

impl Known {
    fn sampler(&mut self, shape: &Shape) -> &mut Sampler {
        self.samplers.entry((shape.block, shape.shared_bytes)).or_default()
    }
}
