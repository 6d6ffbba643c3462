//! What happened when during a launch, for a timeline. Nothing in the model reads it.

use std::ops::Range;

use crate::counters::data_sectors;
use crate::event::{Event, Record};
use crate::{Counters, Cycle};

/// The most blocks of one launch that are kept.
const MOST_BLOCKS: usize = 100_000;
/// The most issues of one launch that are kept.
pub const MOST_ISSUES: usize = 200_000;
/// At this many samples, every other one is dropped and their period doubles.
const MOST_SAMPLES: usize = 512;
const FIRST_PERIOD: u32 = 256;

/// One block's time on an SM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Residence {
    /// Its number in the grid.
    pub block: u64,
    /// The SM.
    pub sm: usize,
    /// Its CTA slot there.
    pub slot: usize,
    /// From the start of its first warp to the end of its last.
    pub cycles: Range<Cycle>,
}

/// What a launch had done by some cycle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The cycle.
    pub cycle: Cycle,
    /// The blocks that had started and not ended.
    pub blocks: u64,
    /// Micro-operations issued.
    pub issued: u64,
    /// Sectors of data looked up in the L1 caches.
    pub l1_sectors: u64,
    /// Sectors of data looked up in the L2 cache.
    pub l2_sectors: u64,
    /// Sectors read from DRAM or written to it.
    pub dram_sectors: u64,
    /// Its energy, with the idle board's.
    pub nanojoules: u64,
    /// See [`Counters::lost_cycles`].
    pub lost_cycles: u64,
}

/// The course of one launch. Its size is bounded, however long that is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// The first blocks to have ended.
    pub blocks: Vec<Residence>,
    /// The first issues of the blocks that `statistics.pipeline_blocks` chooses.
    pub issues: Vec<Record>,
    /// In order.
    pub samples: Vec<Sample>,
    ended: u64,
    doublings: u32,
}

impl History {
    /// Takes an event of its launch.
    pub(crate) fn observe(&mut self, record: &Record, pipeline_blocks: u32) {
        let is_shown =
            matches!(record.event, Event::Issue { .. }) && record.origin.block < pipeline_blocks;
        if is_shown && self.issues.len() < MOST_ISSUES {
            self.issues.push(*record);
        }
        let Event::BlockEnd { slot, since } = record.event else {
            return;
        };
        self.ended += 1;
        if self.blocks.len() < MOST_BLOCKS {
            self.blocks.push(Residence {
                block: record.origin.block.into(),
                sm: record.origin.sm.index(),
                slot: slot.index(),
                cycles: since..record.cycle + 1,
            });
        }
    }

    /// Turns its SM cycles into time, given its launch's start as both. Between samples, the clock is taken to be steady.
    pub(crate) fn convert_to_time(&mut self, start: Cycle, start_time: Cycle) {
        let samples = self
            .samples
            .iter()
            .map(|sample| (sample.cycle, sample.lost_cycles));
        let knots = Vec::from_iter(std::iter::once((start, 0)).chain(samples));
        let put_off = |cycle: &mut Cycle| {
            let next = knots
                .partition_point(|&(knot, _)| knot < *cycle)
                .clamp(1, knots.len() - 1);
            let (from, lost_before) = knots[next - 1];
            let (to, lost_after) = knots[next];
            let share = (*cycle - from) as f64 / (to - from).max(1) as f64;
            let lost = lost_before + (lost_after.saturating_sub(lost_before) as f64 * share) as u64;
            *cycle = Cycle(start_time.0 + (*cycle - start) + lost);
        };
        for block in &mut self.blocks {
            put_off(&mut block.cycles.start);
            put_off(&mut block.cycles.end);
        }
        for issue in &mut self.issues {
            put_off(&mut issue.cycle);
        }
        for sample in &mut self.samples {
            put_off(&mut sample.cycle);
        }
    }

    /// Whether it is time for another sample.
    pub(crate) fn is_due(&self, now: Cycle) -> bool {
        let period = u64::from(FIRST_PERIOD) << self.doublings;
        self.samples
            .last()
            .is_none_or(|last| now - last.cycle >= period)
    }

    /// Adds a sample of the launch's counters and energy so far.
    pub(crate) fn sample(&mut self, cycle: Cycle, counters: &Counters, joules: f64) {
        if self.samples.len() == MOST_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.doublings += 1;
        }
        self.samples.retain(|earlier| earlier.cycle < cycle);
        self.samples.push(Sample {
            cycle,
            blocks: counters.blocks - self.ended,
            issued: counters.mix.values().sum(),
            l1_sectors: data_sectors(&counters.l1),
            l2_sectors: data_sectors(&counters.l2),
            dram_sectors: counters.dram.read_sectors + counters.dram.write_sectors,
            nanojoules: (joules * 1e9) as u64,
            lost_cycles: counters.lost_cycles,
        });
    }
}
