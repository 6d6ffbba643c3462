//! L1 bypassing by instruction, after Tian and others (GPGPU 2015).
//!
//! A table has a saturating counter for each load instruction. It rises when a line that the instruction has brought is
//! evicted without another use, and falls when such a line is used again. Loads with a high count go past the cache.

use std::collections::HashMap;

use warpstep_plugin::{
    Access, Counter, Level, Line, Lookup, Mechanism, Origin, Result, Setup, export,
};

const HIGHEST_COUNT: u8 = 15;

/// A launch and one of its instructions.
type Load = (usize, u32);

/// That of one SM.
struct Bypass {
    threshold: u8,
    /// One in so many lines is cached whatever the prediction, so that a wrong one can be unlearned.
    sampling: u64,
    predicted: u64,
    counts: HashMap<Load, u8>,
    /// By set and way: the load that has brought the line, until that is used again.
    unused: HashMap<(usize, usize), Load>,
    bypassed: Counter,
}

impl Mechanism for Bypass {
    const NAME: &str = "bypass";
    const IS_LOCAL: bool = true;

    fn new(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            threshold: setup.parameter("threshold", 12)?,
            sampling: setup.parameter("sampling", 32)?,
            predicted: 0,
            counts: HashMap::new(),
            unused: HashMap::new(),
            bypassed: setup.counter("bypassed", "lines"),
        })
    }

    fn launch_ended(&mut self, at: &Origin) {
        self.counts.retain(|&(launch, _), _| launch != at.launch);
    }

    fn bypass_l1(&mut self, at: &Origin, _: u64) -> bool {
        let count = self.counts.get(&(at.launch, at.instruction));
        if count.is_none_or(|&count| count < self.threshold) {
            return false;
        }
        self.predicted += 1;
        let bypasses = !self.predicted.is_multiple_of(self.sampling);
        self.bypassed.add(at, bypasses.into());
        bypasses
    }

    fn line_placed(&mut self, at: &Origin, line: &Line) {
        if line.cache.level == Level::L1 {
            self.unused
                .insert((line.set, line.way), (at.launch, at.instruction));
        }
    }

    fn cache_accessed(&mut self, _: &Origin, access: &Access) {
        let line = access.line;
        if line.cache.level == Level::L1
            && access.is_present
            && access.lookup != Lookup::Pending
            && let Some(load) = self.unused.remove(&(line.set, line.way))
        {
            *self.counts.entry(load).or_default() /= 2;
        }
    }

    fn line_evicted(&mut self, _: &Origin, line: &Line) {
        if line.cache.level == Level::L1
            && let Some(load) = self.unused.remove(&(line.set, line.way))
        {
            let count = self.counts.entry(load).or_default();
            *count = HIGHEST_COUNT.min(*count + 1);
        }
    }
}

export!(Bypass);
