//! What a timed launch reports beyond its cycles.

use std::collections::BTreeMap;

use serde::Serialize;
use warpstep_lowering::machine::Listing;
use warpstep_timing::{Counters, Gpu};

use crate::Kernel;

/// The statistics of a timed launch.
#[derive(Debug, Serialize)]
pub struct Report {
    /// When it started, in SM cycles since the device was made.
    pub start_cycle: u64,
    /// Whether one of the configuration's limits cut it short.
    pub stopped_at_limit: bool,
    /// The PTX thread instructions whose guard was false.
    pub guarded_off: u64,
    /// PTX thread instructions per cycle, over the whole GPU.
    pub ipc: f64,
    /// See [`Counters::occupancy`].
    pub occupancy: f64,
    /// What the model counted.
    #[serde(flatten)]
    pub counters: Counters,
    /// The lines that were issued from, if `statistics.lines` is set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Line>,
}

/// Where warps spent their time, for one line of PTX.
#[derive(Debug, Serialize)]
pub struct Line {
    /// The function that it is in.
    pub function: String,
    /// Its number in that function's file.
    pub line: u32,
    /// Micro-operations issued for it, each of which takes a warp one cycle.
    pub issued: u64,
    /// The cycles that warps waited to issue them.
    pub stalled: u64,
}

impl Report {
    pub(super) fn new(
        gpu: &Gpu,
        kernel: &Kernel,
        listing: &Listing,
        counters: Counters,
        instructions: u64,
    ) -> Self {
        let mut lines = BTreeMap::new();
        for (op, profile) in
            listing.code.ops.iter().zip(&counters.profile).filter(|(_, profile)| profile.issued > 0)
        {
            let place = listing.instruction(op.instruction);
            let line = lines.entry((place.function, place.line)).or_insert_with(|| Line {
                function: kernel.function(place.function).name.clone(),
                line: place.line,
                issued: 0,
                stalled: 0,
            });
            (line.issued, line.stalled) = (line.issued + profile.issued, line.stalled + profile.stalled);
        }
        Self {
            start_cycle: 0,
            guarded_off: 0,
            stopped_at_limit: false,
            ipc: instructions as f64 / counters.cycles.max(1) as f64,
            occupancy: counters.occupancy(gpu),
            lines: lines.into_values().collect(),
            counters,
        }
    }
}
