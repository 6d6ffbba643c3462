//! Applies a [`Focus`] to one device's launches.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use warpstep_executor::{Outcome, Report};
use warpstep_frontend::demangle;
use warpstep_timing::Skipped;
use warpstep_timing::counters::Lookups;

use super::demand::Demand;
use super::sampler::{Observed, Sampler};
use super::{Focus, Mode};
use crate::{Annotations, Gpu, Shape};

/// The most launches in one turn of a program's loop that is timed whole, in order to warm the cache for the next.
const LONGEST_TURN: u64 = 8;

/// A launch *streams* if more than one in so many of its accesses to the L2 cache reach DRAM.
const STREAMING_RATIO: u64 = 50;

/// How many of a kernel's timed launches are kept as patterns.
const MOST_PATTERNS: usize = 32;

/// What a launch that was not timed would have taken.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub launch: Skipped,
    /// What follows from that at its GPU's clock: see [`warpstep_timing::Model::skip`]. They are 0 until it is on the timeline.
    pub duration: u64,
    pub joules: f64,
}

/// A timed launch, which gives those that are like it their share of tensor work and their energy.
struct Pattern {
    launch: Skipped,
    warp_instructions: f64,
}

pub(crate) struct Chooser {
    focus: Focus,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By name.
    kernels: FxHashMap<String, KernelHistory>,
    /// Whether the latest launch was estimated, which leaves the cache as it was before that.
    is_stale: bool,
    /// Launches below this number are timed whatever their samplers say.
    turn_end: u64,
    /// Launches that are under way and only warm the cache: their cycles count only for want of better.
    warming: Vec<u64>,
}

/// What is known of one kernel.
struct KernelHistory {
    /// Whether the focus includes the kernel.
    is_named: bool,
    /// The number of the kernel's latest launch.
    latest: Option<u64>,
    /// See [`Sampler::streams`], for that launch.
    streams: bool,
    /// The latest first.
    patterns: VecDeque<Pattern>,
    /// By the threads and the dynamic shared memory of a block.
    samplers: FxHashMap<([u32; 3], u64), Sampler>,
}

impl Chooser {
    pub fn new(focus: &Focus) -> Self {
        Self {
            focus: focus.clone(),
            state: Mutex::default(),
        }
    }

    /// Whether every launch is timed.
    pub fn times_all(&self) -> bool {
        !self.focus.is_narrow()
    }

    /// Whether the focus includes launches that the program has made with these annotations.
    pub fn includes(&self, annotations: &Annotations) -> bool {
        annotations.is_profiled || !self.focus.only_profiled
    }

    /// Decides on the launch with this number, in a timed run. What one that `may_overlap` others adds to the run
    /// cannot be estimated.
    pub fn choose(
        &self,
        id: u64,
        name: &str,
        shape: &Shape,
        parameters: &[u8],
        may_overlap: bool,
    ) -> Mode {
        if !self.focus.is_narrow() {
            return Mode::Timed;
        }
        let state = &mut *self.state.lock();
        let kernel = match state.kernels.get_mut(name) {
            Some(kernel) => kernel,
            None => {
                let kernel = KernelHistory::new(self.is_named(name));
                state.kernels.entry(name.into()).or_insert(kernel)
            }
        };
        let launches = self.focus.launches.as_ref();
        let is_numbered = launches.is_none_or(|launches| launches.contains(id));
        if !kernel.is_named || !is_numbered {
            return Mode::Functional;
        }
        let previous = kernel.latest.replace(id);
        if self.focus.samples {
            let may_skip = !may_overlap && id >= state.turn_end;
            let parameters = FxBuildHasher.hash_one(parameters);
            if kernel
                .sampler(shape)
                .skips(shape.blocks(), parameters, may_skip)
            {
                state.is_stale = true;
                return Mode::Estimated;
            }
        }
        // What a launch reads has often just been written, so it is the kernel's next launch that makes a true sample.
        let turn = previous.map_or(u64::MAX, |previous| id.abs_diff(previous));
        if state.is_stale && turn <= LONGEST_TURN {
            state.turn_end = id + turn + 1;
            state.warming.push(id);
        }
        state.is_stale = false;
        Mode::Timed
    }

    /// Whether the focus includes the kernel with this mangled name.
    fn is_named(&self, name: &str) -> bool {
        let parts = &self.focus.kernels;
        let demangled = demangle(name);
        let matches = |part: &String| name.contains(part) || demangled.contains(part);
        parts.is_empty() || parts.iter().any(matches)
    }

    /// Whether a launch is to leave its data in the cache for later ones. After one that streams, the cache's old
    /// contents would make the next sample too fast.
    pub fn warms_with(&self, id: u64, name: &str, mode: Mode) -> bool {
        if mode == Mode::Timed {
            return false;
        }
        if mode == Mode::Estimated
            && let Some(kernel) = self.state.lock().kernels.get(name)
            && kernel.streams
        {
            return true;
        }
        let launches = self.focus.launches.as_ref();
        self.focus.warms && launches.is_none_or(|launches| launches.has_any_after(id))
    }

    /// Whether a launch's accesses are to be compared with others'.
    pub fn compares(&self, mode: Mode) -> bool {
        self.focus.samples && mode != Mode::Functional
    }

    /// Learns from a launch that has run, and gives its cycles if they are to be estimated.
    pub fn conclude(
        &self,
        gpu: &Gpu,
        (id, name, shape): (u64, &str, &Shape),
        mode: Mode,
        outcome: &Outcome,
    ) -> Option<Estimate> {
        if !self.compares(mode) {
            return None;
        }
        let state = &mut *self.state.lock();
        let is_cold = state.warming.contains(&id);
        state.warming.retain(|&warming| warming != id);
        // The cycles of a launch that shared the GPU, or that stopped early, say nothing about others.
        let report = outcome.report.as_deref();
        let has_overlapped = report.is_some_and(|report| report.counters.overlapped_cycles > 0);
        if outcome.fault.is_some() || has_overlapped {
            return None;
        }
        let kernel = state.kernels.get_mut(name)?;
        let observed = Observed {
            blocks: shape.blocks(),
            work: outcome.warp_instructions.max(1) as f64,
            demand: Demand::new(gpu, shape.blocks(), outcome.profiler.as_ref()?.profile()),
            latency: gpu.launch.latency.into(),
        };
        let Some(Report {
            counters,
            consumption,
            ..
        }) = report
        else {
            let cycles = kernel.sampler(shape).estimate(observed);
            kernel.streams = kernel.sampler(shape).streams(&observed);
            return cycles.map(|cycles| Estimate {
                launch: kernel.skipped(cycles, observed.work),
                duration: 0,
                joules: 0.0,
            });
        };
        kernel.patterns.truncate(MOST_PATTERNS - 1);
        kernel.patterns.push_front(Pattern {
            launch: Skipped {
                cycles: counters.cycles,
                lowered_cycles: counters.lowered_clock_cycles,
                wgmma_cycles: counters.asynchronous.wgmma_cycles,
                nominal: consumption.nominal,
            },
            warp_instructions: observed.work,
        });
        if is_cold {
            kernel
                .sampler(shape)
                .learn_if_new(observed, counters.cycles);
            return None;
        }
        let dram_sectors = counters.dram.read_sectors + counters.dram.write_sectors;
        let l2_accesses: u64 = counters.l2.values().map(Lookups::total).sum();
        let streams = dram_sectors > l2_accesses / STREAMING_RATIO;
        kernel.streams = streams;
        kernel
            .sampler(shape)
            .learn(observed, counters.cycles, streams);
        None
    }
}

impl Pattern {
    /// How unlike it a launch is, in its cycles and in its warp instructions.
    fn distance(&self, cycles: u64, warp_instructions: f64) -> f64 {
        let time = cycles.max(1) as f64 / self.launch.cycles.max(1) as f64;
        let work = warp_instructions / self.warp_instructions;
        time.ln().abs() + work.ln().abs()
    }

    /// A like launch, with other cycles and warp instructions.
    fn scaled_to(&self, cycles: u64, warp_instructions: f64) -> Skipped {
        let lowered_share = self.launch.lowered_cycles as f64 / self.launch.cycles.max(1) as f64;
        let work = warp_instructions / self.warp_instructions.max(1.0);
        Skipped {
            cycles,
            lowered_cycles: (cycles as f64 * lowered_share.min(1.0)) as u64,
            wgmma_cycles: (self.launch.wgmma_cycles as f64 * work) as u64,
            nominal: self.launch.nominal * work,
        }
    }
}

impl KernelHistory {
    fn new(is_named: bool) -> Self {
        Self {
            is_named,
            latest: None,
            streams: false,
            patterns: VecDeque::new(),
            samplers: FxHashMap::default(),
        }
    }

    /// A launch with these cycles and warp instructions, after the timed one that is most like it.
    fn skipped(&self, cycles: u64, warp_instructions: f64) -> Skipped {
        let distance = |pattern: &Pattern| pattern.distance(cycles, warp_instructions);
        let nearest = self
            .patterns
            .iter()
            .min_by(|a, b| distance(a).total_cmp(&distance(b)));
        let nearest = nearest.expect("cycles are estimated only after a launch has been timed");
        nearest.scaled_to(cycles, warp_instructions)
    }

    fn sampler(&mut self, shape: &Shape) -> &mut Sampler {
        self.samplers
            .entry((shape.block, shape.shared_bytes))
            .or_default()
    }
}
