//! A function's way out, which goes on with the block's next warp if it may. See [`Relay`].

use std::mem::offset_of;

use inkwell::IntPredicate::{EQ, ULT};
use inkwell::basic_block::BasicBlock;
use inkwell::values::InstructionOpcode::{Add, Or};
use warpstep_ir::Ty;
use warpstep_ir::abi::{Context, FrameHeader, Relay, ThreadIndices};
use warpstep_ir::step::{Area, Place, RelayPlan};

use crate::builder::{Build, Value};
use crate::emitter::Emitter;
use crate::places::MASK;

const fn field(offset: usize) -> Place {
    Place::scalar(Area::Context, offset_of!(Context, relay) + offset, Ty::B32)
}

const FOLLOWERS: Place = field(offset_of!(Relay, followers));
const PASSED: Place = field(offset_of!(Relay, passed));
const RESULT: Place = field(offset_of!(Relay, result));
const THREADS: Place = Place::scalar(Area::Frame, offset_of!(FrameHeader, threads), Ty::B64);
/// The warp's number in its block.
pub(crate) const WARP: Place = Place::scalar(Area::Frame, offset_of!(FrameHeader, warp), Ty::B32);

/// Blocks usually have about so many warps after their first.
const USUAL_FOLLOWERS: u32 = 7;

/// The code that all warps of a call share.
#[derive(Clone, Copy)]
pub(crate) struct Junction<'c> {
    /// Variables with the running warp's frame and result.
    pub frame: Value<'c>,
    result: Value<'c>,
    /// Where each warp starts, where one goes that could be passed, and where the call ends.
    pub start: BasicBlock<'c>,
    pass: BasicBlock<'c>,
    end: BasicBlock<'c>,
}

impl<'c> Junction<'c> {
    pub fn new(b: &Build<'_, 'c>) -> Self {
        Self {
            frame: b.variable(b.pointer_type()),
            result: b.variable(b.integer(32, None)),
            start: b.block(),
            pass: b.block(),
            end: b.block(),
        }
    }
}

impl Emitter<'_, '_> {
    /// The running warp has ended or paused, with this result.
    pub fn leave(&mut self, result: u32) {
        let Junction { pass, end, .. } = self.junction;
        let mask = self.read((MASK, 0));
        let b = &self.b;
        b.set(self.junction.result, b.constant(32, result.into()));
        match (&self.plan.relay, result.checked_sub(1)) {
            (Some(_), None) => b.jump(pass),
            (Some(relay), Some(pause)) if relay.barriers[pause as usize] => {
                b.branch(b.test(EQ, mask, u64::MAX), [(pass, 100), (end, 1)]);
            }
            _ => b.jump(end),
        }
    }

    /// Emits the blocks that [`Self::leave`] goes to.
    pub fn finish(&mut self) {
        let Junction {
            result, pass, end, ..
        } = self.junction;
        self.b.enter(pass);
        match &self.plan.relay {
            Some(relay) => self.pass_warp(relay),
            None => self.b.jump(end),
        }
        self.b.enter(end);
        self.flush_counts();
        self.b.leave(self.b.get(self.b.integer(32, None), result));
    }

    fn pass_warp(&mut self, relay: &RelayPlan) {
        let junction = self.junction;
        let [followers, passed, earlier] =
            [FOLLOWERS, PASSED, RESULT].map(|place| self.read((place, 0)));
        let b = &self.b;
        let result = b.get(b.integer(32, None), junction.result);
        b.require(
            b.compare(ULT, passed, followers),
            junction.end,
            USUAL_FOLLOWERS,
        );
        if relay.frame_stride != 0 {
            let agrees = b.binary(Or, b.test(EQ, passed, 0), b.compare(EQ, result, earlier));
            b.require(agrees, junction.end, 100);
        }
        self.write((RESULT, 0), result);
        self.write((PASSED, 0), self.b.imm(Add, passed, 1));

        if relay.frame_stride == 0 {
            // No lane waits in a warp that has ended, so the rest of the header is as it should be.
            for (place, step) in [(THREADS, size_of::<ThreadIndices>()), (WARP, 1)] {
                let old = self.read((place, 0));
                self.write((place, 0), self.b.imm(Add, old, step as u64));
            }
            self.write((MASK, 0), self.b.constant(32, u64::MAX));
        }
        let b = &self.b;
        b.set(junction.frame, b.at(self.frame, relay.frame_stride.into()));
        b.jump(junction.start);
    }
}
