//! Turns a warp's records of pieces of PTX into step records of real machine code.

use warpstep_lowering::sass::{Cursor, Follower, Guide, Sink, Stop, Visit};
use warpstep_timing::Trace;

/// What one warp keeps from one step to the next.
#[derive(Default)]
pub(crate) struct Trail {
    cursor: Cursor,
    /// The visits for which no machine code has been chosen yet.
    held: Option<Box<Trace>>,
}

impl Trail {
    /// Starts an empty trace with the visits that were held back.
    #[inline]
    pub fn resume(&mut self, recorded: &mut Trace) {
        if let Some(held) = self.held.as_mut().filter(|held| held.records() > 0) {
            std::mem::swap(recorded, held);
        }
    }
}

/// One host thread has one for each launch.
#[derive(Default)]
pub(super) struct Translator {
    follower: Follower,
    visits: Vec<Visit>,
}

struct Traces<'a> {
    recorded: &'a mut Trace,
    issued: &'a mut Trace,
}

impl Translator {
    /// Fills `issued` from `recorded`, which is left empty.
    pub fn translate(
        &mut self,
        guide: &Guide,
        trail: &mut Trail,
        stop: Stop,
        (recorded, issued): (&mut Trace, &mut Trace),
    ) {
        self.visits.clear();
        self.visits.extend(
            recorded
                .steps()
                .map(|(piece, lanes)| Visit { piece, lanes }),
        );
        let mut traces = Traces { recorded, issued };
        let followed = self.follower.follow(
            guide,
            &mut trail.cursor,
            &mut self.visits,
            stop,
            &mut traces,
        );

        for (step, visit) in self.visits.iter().enumerate().skip(followed) {
            trail
                .held
                .get_or_insert_default()
                .take_step(recorded, step, visit.lanes);
        }
        let mut position = 0;
        while let Some((step, instruction)) = recorded.next_unspent(&mut position) {
            if let Some(stand_in) = guide.stand_in(instruction) {
                issued.enter(stand_in.block, u32::MAX);
                issued.take_over(stand_in.number, recorded, step, instruction);
            }
        }
        recorded.clear();
    }
}

impl Sink for Traces<'_> {
    #[inline]
    fn enter(&mut self, block: u32, lanes: u32) {
        self.issued.enter(block, lanes);
    }

    #[inline]
    fn access(&mut self, number: u32, visit: usize, instruction: u32) {
        self.issued
            .take_over(number, self.recorded, visit, instruction);
    }

    #[inline]
    fn slow_lanes(&self, visit: usize, instruction: u32) -> u32 {
        self.recorded.noted_lanes(visit, instruction)
    }

    fn retries(&self, visit: usize, instruction: u32) -> u32 {
        self.recorded.conflicts(visit, instruction)
    }
}
