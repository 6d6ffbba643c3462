//! Turns what traced code reports, in PTX instructions, into step records of machine blocks.

use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;

use warpstep_frontend::FunctionId;
use warpstep_lowering::machine::Listing;
use warpstep_lowering::service::Clock;
use warpstep_timing::{Cycle, Gpu, Space, Trace};

use super::inspection::Inspection;
use crate::MemoryMap;

/// A warp that has made this many records stops at the end of its loop's turn, which bounds their memory.
const RUN_AHEAD: usize = 96;

pub(crate) struct Recorder {
    pub memory: Arc<MemoryMap>,
    /// The running warp's records, and the cycle at which it is.
    pub trace: Trace,
    pub now: Cycle,
    pub inspection: Option<Inspection>,
    listing: Arc<Listing>,
    gpu: Arc<Gpu>,
    /// The machine blocks that the warp has been reported to go through, and that are not in its trace yet.
    unrecorded: Range<u32>,
}

impl Recorder {
    pub fn new(listing: Arc<Listing>, gpu: Arc<Gpu>, memory: Arc<MemoryMap>) -> Self {
        Self {
            memory,
            trace: Trace::default(),
            now: Cycle(0),
            inspection: None,
            listing,
            gpu,
            unrecorded: 0..0,
        }
    }

    /// The warp is about to execute these instructions. Tells whether it may run further ahead.
    pub fn block(&mut self, function: FunctionId, Range { start, end }: Range<u32>) -> bool {
        self.catch_up();
        let first = self.listing.first_instruction(function);
        self.unrecorded = self.listing.blocks_in(first + start..first + end);
        self.trace.records() < RUN_AHEAD
    }

    /// One of them makes an access.
    pub fn access(&mut self, function: FunctionId, index: u32, space: Space, size: u32, addresses: &[u64]) {
        let number = self.listing.first_instruction(function) + index;
        let instruction = self.listing.instruction(number);
        self.record_before(instruction.block + 1);
        if let Some(class) = instruction.access {
            self.trace.access(number, class, space, size, addresses);
        }
    }

    /// Records all that the warp has been reported to go through.
    pub fn catch_up(&mut self) {
        self.record_before(u32::MAX);
    }

    fn record_before(&mut self, end: u32) {
        while self.unrecorded.start < end
            && let Some(block) = self.unrecorded.next()
        {
            self.trace.enter(block);
        }
    }

    pub fn time(&mut self, clock: Clock) -> u64 {
        self.inspection.iter_mut().for_each(|inspection| inspection.evidence.write_u64(self.now.0));
        match clock {
            Clock::Cycles => self.now.0,
            Clock::Nanoseconds => self.gpu.nanoseconds(self.now.0),
        }
    }
}
