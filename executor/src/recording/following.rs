//! Turns a warp's records of pieces of PTX into step records of real machine code.

use warpstep_lowering::sass::{Cursor, Follower, Guide, Sink, Stop, Visit};
use warpstep_timing::Trace;

/// What one warp keeps from one step to the next.
#[derive(Default)]
pub(crate) struct Trail {
    cursor: Cursor,
    /// The visits for which no machine code has been chosen yet.
    held: Option<Box<Trace>>,
    /// Its latest visit to each of [`Guide::reloaded_pieces`] that it has come to.
    kept: Vec<Trace>,
}

impl Trail {
    /// Keeps a step of a trace, in place of any earlier one of its piece.
    #[cold]
    fn keep(&mut self, recorded: &mut Trace, step: usize, piece: u32) {
        self.kept.retain(|kept| kept.latest() != Some(piece));
        let mut kept = Trace::default();
        kept.take_step(recorded, step, u32::MAX);
        self.kept.push(kept);
    }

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
    kept: &'a mut [Trace],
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
        let mut traces = Traces {
            recorded,
            issued,
            kept: &mut trail.kept,
        };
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
        for &piece in guide.reloaded_pieces() {
            let mut visits = self.visits[..followed].iter();
            if let Some(step) = visits.rposition(|visit| visit.piece == piece) {
                trail.keep(recorded, step, piece);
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

    fn reload(&mut self, number: u32, piece: u32, instruction: u32) {
        if let Some(kept) = self
            .kept
            .iter_mut()
            .find(|kept| kept.latest() == Some(piece))
        {
            self.issued.take_over(number, kept, 0, instruction);
        }
    }

    #[inline]
    fn slow_lanes(&self, visit: usize, instruction: u32) -> u32 {
        self.recorded.noted_lanes(visit, instruction)
    }

    fn retries(&self, visit: usize, instruction: u32) -> u32 {
        self.recorded.conflicts(visit, instruction)
    }
}
