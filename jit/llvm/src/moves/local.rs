//! Local memory, in which each word of all lanes is one run. Lanes at one address move such runs, and others are gathered.
//!
//! No other warp has this memory. So a store may read whole words, and write back the bytes that it leaves alone.

use inkwell::IntPredicate::{EQ, ULT};
use inkwell::basic_block::BasicBlock;
use inkwell::values::InstructionOpcode::{Add, And, LShr, Mul, Or, Shl, Xor};
use warpstep_ir::Sign;
use warpstep_ir::abi::WARP_SIZE;

use super::Move;
use crate::builder::{Memory, Value, lanes_of};
use crate::emitter::{Emitter, RARELY};

impl<'c> Emitter<'_, 'c> {
    /// Emits the ways that suit a site of local memory. Each ends at `done`.
    pub(super) fn attempt_local(&mut self, m: &Move<'_, 'c>, done: BasicBlock<'c>) {
        if m.is_uniform() {
            return self.attempt(done, |emitter, otherwise| {
                let index = emitter.read((m.outline.inputs[1], 0));
                let address = emitter.b.imm(Add, index, m.pattern.bias.into());
                emitter.move_local(m, address, otherwise);
            });
        }
        // Lanes that have diverged often still agree on a loop's counter.
        self.attempt(done, |emitter, otherwise| {
            let addresses = emitter.indices(m);
            let b = &emitter.b;
            let address = b.pick(addresses, b.first_lane(m.mask));
            let agrees = b.compare(EQ, addresses, address);
            emitter.require_each(agrees, emitter.running_lanes(m), otherwise, 2);
            emitter.move_local(m, address, otherwise);
        });
        if !m.is_store() || self.b.has_masks() {
            self.attempt(done, |emitter, otherwise| {
                let addresses = emitter.indices(m);
                emitter.move_local(m, addresses, otherwise);
            });
        }
    }

    fn running_lanes(&self, m: &Move<'_, 'c>) -> Value<'c> {
        self.b.resize(m.mask, self.warp_lanes(), false)
    }

    /// Moves the running lanes. `address` is one for them all, or a vector.
    fn move_local(&mut self, m: &Move<'_, 'c>, address: Value<'c>, otherwise: BasicBlock<'c>) {
        let b = &self.b;
        let starts = b.apply("usub.sat", &[m.count, b.constant(64, m.pattern.span - 1)]);
        let exists = b.compare(ULT, address, b.resize(starts, 32, false));
        let is_aligned = b.test(EQ, b.imm(And, address, (m.pattern.align - 1).into()), 0);
        let is_valid = b.binary(And, exists, is_aligned);
        match lanes_of(address) {
            Some(_) => self.require_each(is_valid, self.running_lanes(m), otherwise, RARELY),
            None => b.require(is_valid, otherwise, RARELY),
        }

        for (place, element) in m.places() {
            let address = self.b.imm(Add, address, element.offset as u64);
            if m.is_store() {
                let values = self.read_warp(place);
                let values = self.b.spread(values, Some(self.warp_lanes()));
                self.store_local(m, address, element.width, values);
            } else {
                let values = self.load_local(m, address, element.width);
                let is_signed = element.sign == Sign::Signed;
                let values = self.b.resize(values, place.ty.bits(), is_signed);
                self.write_lanes(place, 0, values);
            }
        }
    }

    fn load_local(&self, m: &Move<'_, 'c>, address: Value<'c>, width: u32) -> Value<'c> {
        let b = &self.b;
        let words = self.read_words(m, address);
        match width {
            8 => {
                let high = self.read_words(m, b.imm(Add, address, 4));
                let high = b.imm(Shl, b.resize(high, 64, false), 32);
                b.binary(Or, b.resize(words, 64, false), high)
            }
            4 => words,
            _ => {
                let shifted = b.binary(LShr, words, self.bit_in_word(address));
                b.resize(shifted, 8 * width, false)
            }
        }
    }

    fn store_local(&self, m: &Move<'_, 'c>, address: Value<'c>, width: u32, values: Value<'c>) {
        let b = &self.b;
        let low = b.resize(values, 32, false);
        match width {
            8 => {
                let high = b.resize(b.imm(LShr, values, 32), 32, false);
                self.write_words(m, address, low);
                self.write_words(m, b.imm(Add, address, 4), high);
            }
            4 => self.write_words(m, address, low),
            _ => {
                let shift = self.bit_in_word(address);
                let field = b.binary(Shl, b.like(low, (1 << (8 * width)) - 1), shift);
                let old = self.read_words(m, address);
                let changes = b.binary(Xor, old, b.binary(Shl, low, shift));
                let new = b.binary(Xor, old, b.binary(And, changes, field));
                self.write_words(m, address, new);
            }
        }
    }

    fn bit_in_word(&self, address: Value<'c>) -> Value<'c> {
        let b = &self.b;
        let bit = b.imm(Mul, b.imm(And, address, 3), 8);
        b.spread(bit, Some(self.warp_lanes()))
    }

    /// Where the words that hold an address are: one pointer to their run, or else one for each lane.
    fn find_words(&self, m: &Move<'_, 'c>, address: Value<'c>) -> Value<'c> {
        let b = &self.b;
        let run = b.imm(Mul, b.imm(And, address, !3), WARP_SIZE as u64);
        if lanes_of(address).is_none() {
            return b.offset(m.start, b.resize(run, 64, false));
        }
        let in_run = (0..self.warp_lanes()).map(|lane| 4 * u64::from(lane));
        let offsets = b.binary(Add, run, b.constants(32, in_run));
        b.pointers(b.at(m.start, 0), offsets, 1)
    }

    fn read_words(&self, m: &Move<'_, 'c>, address: Value<'c>) -> Value<'c> {
        let b = &self.b;
        let words = self.find_words(m, address);
        match lanes_of(address) {
            Some(_) => b.gather(32, words, b.predicate(self.running_lanes(m))),
            None => {
                let run = b.integer(32, Some(self.warp_lanes()));
                b.load(run, words, Memory::Device)
            }
        }
    }

    fn write_words(&self, m: &Move<'_, 'c>, address: Value<'c>, values: Value<'c>) {
        let b = &self.b;
        let words = self.find_words(m, address);
        let lanes = b.predicate(self.running_lanes(m));
        match lanes_of(address) {
            Some(_) => b.scatter(values, words, lanes),
            // A later load takes its bytes straight from an ordinary store, but waits for a masked one.
            None => {
                let merged = b.select(lanes, values, self.read_words(m, address));
                b.store(words, merged, Memory::Device);
            }
        }
    }
}
