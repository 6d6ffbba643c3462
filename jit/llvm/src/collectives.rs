//! Shuffles, votes and `__syncwarp` without a call, when every lane that they name is running.

use std::mem::offset_of;

use inkwell::IntPredicate::EQ;
use inkwell::values::InstructionOpcode::{And, Xor};
use warpstep_ir::Ty;
use warpstep_ir::abi::{Context, Lanes, WARP_SIZE};
use warpstep_ir::step::{Area, Place, Shortcut};

use crate::builder::{Memory, Value};
use crate::calls::Frequency;
use crate::emitter::{Emitter, RARELY};
use crate::places::MASK;

/// The lanes that have not exited.
const ALIVE: Place = Place::scalar(Area::Context, offset_of!(Context, alive), Ty::B32);

impl<'c> Emitter<'_, 'c> {
    /// Does the work of a site whose shortcut is a collective operation.
    pub fn meet(&mut self, site: u32, kind: &Shortcut) {
        let outline = &self.plan.calls[site as usize];
        let present = self.read((MASK, 0));
        let alive = self.read((ALIVE, 0));
        let members = self.read((outline.inputs[0], 0));
        let waits = self.b.block();
        let done = self.b.block();
        let absent = self
            .b
            .binary(And, alive, self.b.imm(Xor, present, u64::MAX));
        let missing = self.b.binary(And, absent, members);
        self.b.require(self.b.test(EQ, missing, 0), waits, RARELY);

        match kind {
            Shortcut::Shuffle => {
                let values = self.read_warp(outline.inputs[1]);
                let sources = self.read_warp(outline.inputs[2]);
                let b = &self.b;
                let [values, sources] =
                    [values, sources].map(|value| b.spread(value, Some(WARP_SIZE as u32)));
                let values = b.select(b.predicate(present), values, b.like(values, 0));
                self.leave_result(0, b.permute(values, sources));
            }
            Shortcut::Vote => {
                let votes = self.read((outline.inputs[1], 0));
                let voters = self.b.binary(And, present, members);
                self.leave_result(0, self.b.binary(And, voters, votes));
                self.leave_result(1, voters);
            }
            _ => {}
        }
        // The output says whether the lanes must wait.
        self.write((outline.outputs[0], 0), self.b.constant(32, 0));
        self.b.jump(done);

        self.b.enter(waits);
        self.call_site(site, Frequency::Seldom);
        self.b.jump(done);
        self.b.enter(done);
    }

    /// Puts one of the two results in the context's exchange, in the pieces in which it will be read.
    fn leave_result(&self, index: usize, value: Value<'c>) {
        let b = &self.b;
        let value = b.spread(value, Some(WARP_SIZE as u32));
        let start = offset_of!(Context, exchange) + index * size_of::<Lanes<u32>>();
        for lane in (0..WARP_SIZE as u32).step_by(self.group as usize) {
            let address = b.at(self.context, start as i64 + 4 * i64::from(lane));
            b.store(address, b.slice(value, lane, self.group), Memory::Device);
        }
    }
}
