//! Stores and gathers without a call.
//!
//! A row whose lanes lie side by side moves in vectors. From the first row that does not, lanes move one by one in a
//! loop, and from the first lane whose address is not at hand, the site takes over.

use std::mem::offset_of;

use inkwell::IntPredicate::{EQ, NE, UGT, ULT};
use inkwell::basic_block::BasicBlock;
use inkwell::values::InstructionOpcode::{Add, And, BitCast, Mul, Sub};
use warpstep_lowering::abi::{Context, KnownRange, MAX_SPAN, Region};
use warpstep_lowering::service::Space;
use warpstep_lowering::step::{HostLoad, Outline, Place};
use warpstep_lowering::{Level, Pattern};

use crate::builder::{Memory, Value, bits_of, lanes_of};
use crate::emitter::{Emitter, RARELY};
use crate::places::MASK;

/// One site, and the memory that it has at hand.
struct Move<'a, 'c> {
    outline: &'a Outline,
    pattern: &'a Pattern,
    elements: &'a [HostLoad],
    /// The first address, and how many follow it: bytes in shared memory, or starts of [`MAX_SPAN`] bytes.
    start: Value<'c>,
    count: Value<'c>,
}

impl Move<'_, '_> {
    fn is_store(&self) -> bool {
        self.outline.inputs.len() > 2
    }

    fn is_shared(&self) -> bool {
        self.pattern.addressing.space == Space::Shared
    }

    /// The values that it stores, or the outputs that it loads.
    fn places(&self) -> impl Iterator<Item = (Place, HostLoad)> {
        let places = if self.is_store() { &self.outline.inputs[2..] } else { &self.outline.outputs };
        places.iter().copied().zip(self.elements.iter().copied())
    }
}

impl<'c> Emitter<'_, 'c> {
    pub fn transfer(&mut self, site: u32, pattern: &Pattern, known: usize, elements: &[HostLoad]) {
        let outline = &self.plan.calls[site as usize];
        let known = offset_of!(Context, known) + known * size_of::<KnownRange>();
        let fields = match pattern.addressing.space {
            Space::Shared => [offset_of!(Region, base), offset_of!(Region, limit)]
                .map(|field| offset_of!(Context, shared) + field),
            _ => [offset_of!(KnownRange, start), offset_of!(KnownRange, count)].map(|field| known + field),
        };
        let [start, count] = fields.map(|field| {
            self.b.load(self.b.integer(64, None), self.b.at(self.context, field as i64), Memory::Context)
        });
        let m = Move { outline, pattern, elements, start, count };

        let mask = self.read((MASK, 0));
        let (left, by_lanes, done) = (self.b.variable(mask.get_type()), self.b.block(), self.b.block());
        self.b.set(left, mask);
        self.each_row(mask, |emitter, first, active| {
            // What a load has read so far is not in its outputs' memory, so it starts again.
            if m.is_store() {
                emitter.b.set(left, emitter.b.imm(And, mask, u64::MAX << first));
            }
            emitter.move_row(&m, first, active, by_lanes);
        });
        self.b.jump(done);

        self.b.enter(by_lanes);
        self.spill(&outline.inputs);
        let (turn, refused, moved) = (self.b.block(), self.b.block(), self.b.block());
        self.b.jump(turn);
        self.b.enter(turn);
        let lanes = self.b.get(mask.get_type(), left);
        self.move_lane(&m, self.b.apply("cttz", &[lanes, self.b.constant(1, 1)]), refused);
        let rest = self.b.binary(And, lanes, self.b.imm(Sub, lanes, 1));
        self.b.set(left, rest);
        self.b.branch(self.b.test(NE, rest, 0), [(turn, 8), (moved, 1)]);

        self.b.enter(refused);
        self.store_piece((MASK, 0), lanes);
        self.call(site, &[self.frame]);
        self.store_piece((MASK, 0), mask);
        self.b.jump(moved);
        self.b.enter(moved);
        self.reload_places(&outline.outputs);
        self.b.jump(done);
        self.b.enter(done);
    }

    /// [`Pattern::address`], for an index that has its bias.
    fn lowest(&self, pattern: &Pattern, base: Value<'c>, index: Value<'c>) -> Value<'c> {
        let b = &self.b;
        if pattern.addressing.space.is_narrow() {
            return b.resize(index, 64, false);
        }
        let distance = b.imm(Mul, b.resize(index, 64, false), pattern.addressing.scale as u64);
        b.binary(Add, b.imm(Add, base, pattern.offset), distance)
    }

    /// Goes on with the host's address for so many bytes, if they are at hand and aligned.
    fn check(
        &self,
        m: &Move<'_, 'c>,
        address: Value<'c>,
        bytes: u64,
        otherwise: BasicBlock<'c>,
    ) -> Value<'c> {
        let b = &self.b;
        let (position, limit) = match m.is_shared() {
            true => (address, b.apply("usub.sat", &[m.count, b.constant(64, bytes - 1)])),
            false => (b.binary(Sub, address, m.start), m.count),
        };
        b.require(b.compare(ULT, position, limit), otherwise, RARELY);
        b.require(b.test(EQ, b.imm(And, address, (m.pattern.align - 1).into()), 0), otherwise, RARELY);
        if m.is_shared() { b.offset(m.start, address) } else { b.at(address, 0) }
    }

    fn move_lane(&mut self, m: &Move<'_, 'c>, lane: Value<'c>, refused: BasicBlock<'c>) {
        let [base, index] =
            [0, 1].map(|input| m.outline.inputs[input]).map(|place| self.lane_value(place, lane));
        let b = &self.b;
        let in_row = b.imm(And, lane, (self.plan.geometry.row - 1).into());
        let index = b.binary(
            Add,
            b.imm(Add, index, m.pattern.bias.into()),
            b.imm(Mul, in_row, m.pattern.addressing.stride as u64),
        );
        let pointer = self.check(m, self.lowest(m.pattern, base, index), m.pattern.span, refused);
        for (place, element) in m.places() {
            if m.is_store() {
                let value = self.lane_value(place, lane);
                let value = self.b.resize(value, 8 * element.width, false);
                self.b.store(self.b.at(pointer, element.offset.into()), value, Memory::Device);
            } else {
                let (address, memory) = self.lane_address(place, lane);
                self.b.store(address, self.load(element, place.ty.bits(), pointer, None), memory);
            }
        }
    }

    fn lane_address(&self, place: Place, lane: Value<'c>) -> (Value<'c>, Memory) {
        let ((first, memory), b) = (self.address((place, 0)), &self.b);
        let lane = b.imm(And, b.resize(lane, 64, false), place.lanes.into());
        (b.offset(first, b.imm(Mul, lane, place.ty.bytes().into())), memory)
    }

    /// A lane's value at a place whose memory is up to date.
    fn lane_value(&mut self, place: Place, lane: Value<'c>) -> Value<'c> {
        if place.level == Level::Warp {
            return self.read((place, 0));
        }
        let (address, memory) = self.lane_address(place, lane);
        self.b.load(self.b.integer(place.ty.bits(), None), address, memory)
    }

    /// A row's bits of a mask as a predicate over its lanes.
    fn predicate(&self, active: Value<'c>) -> Value<'c> {
        let (b, row) = (&self.b, self.plan.geometry.row);
        let bits = b.constants(32, (0..row).map(|lane| 1 << lane));
        b.compare(EQ, b.binary(And, bits, b.resize(active, 32, false)), bits)
    }

    /// Goes on with what the first lane would have, if each active lane has `step` more than the one before.
    fn origin(
        &self,
        values: Value<'c>,
        step: u64,
        active: Value<'c>,
        otherwise: BasicBlock<'c>,
    ) -> Value<'c> {
        let (b, row) = (&self.b, self.plan.geometry.row);
        // A few lanes are quicker by themselves.
        b.require(b.test(UGT, b.apply("ctpop", &[active]), 2), otherwise, 4);
        let origins =
            b.binary(Sub, values, b.constants(bits_of(values), (0..row).map(|lane| u64::from(lane) * step)));
        let origin = b.lane(origins, b.resize(b.apply("cttz", &[active, b.constant(1, 1)]), 32, false));
        let strays = b.cast(BitCast, b.compare(NE, origins, origin), active.get_type());
        b.require(b.test(EQ, b.binary(And, strays, active), 0), otherwise, 1);
        origin
    }

    fn move_row(&mut self, m: &Move<'_, 'c>, first: u32, active: Value<'c>, by_lanes: BasicBlock<'c>) {
        let [mut base, mut index] = [0, 1].map(|input| self.read_row(m.outline.inputs[input], first));
        let (b, row, Pattern { addressing, span, .. }) = (&self.b, self.plan.geometry.row, *m.pattern);
        let unit = if m.is_shared() { 1 } else { addressing.scale };
        // By how much the index grows along the row, if the lanes are side by side.
        let stride = match (lanes_of(base), lanes_of(index)) {
            _ if span * u64::from(row) > MAX_SPAN || !span.is_multiple_of(m.pattern.align.into()) => None,
            _ if m.elements.iter().map(|element| u64::from(element.width)).sum::<u64>() != span => None,
            (Some(_), None) if addressing.stride == 0 => {
                base = self.origin(base, span, active, by_lanes);
                Some(0)
            }
            (None, Some(_)) if unit > 0 && span as i64 % unit == 0 => {
                index = self.origin(index, span / unit as u64, active, by_lanes);
                Some(span / unit as u64)
            }
            (None, None) if addressing.step() == span as i64 && unit > 0 => Some(addressing.stride as u64),
            _ => None,
        };
        let Some(stride) = stride else {
            b.jump(by_lanes);
            return b.enter(b.block());
        };
        let index = b.imm(Add, index, m.pattern.bias.into());
        if !m.is_shared() {
            b.require(b.test(ULT, index, u64::from(u32::MAX) - stride * u64::from(row)), by_lanes, RARELY);
        }
        let pointer = self.check(m, self.lowest(m.pattern, base, index), span * u64::from(row), by_lanes);
        if m.is_store() {
            return self.store_row(m, first, active, pointer, by_lanes);
        }
        for (place, element) in m.places() {
            let values =
                self.load(HostLoad { step: span as i32, ..element }, place.ty.bits(), pointer, Some(0..row));
            self.write_row(place, first, values);
        }
    }

    fn store_row(
        &mut self,
        m: &Move<'_, 'c>,
        first: u32,
        active: Value<'c>,
        pointer: Value<'c>,
        by_lanes: BasicBlock<'c>,
    ) {
        let (row, count, bits) = (self.plan.geometry.row, m.elements.len() as u32, 8 * m.elements[0].width);
        let values: Vec<_> = m.places().map(|(place, _)| self.read_row(place, first)).collect();
        let b = &self.b;
        let interleaved = (0..row * count).map(|at| at % count * row + at / count);
        let values = b.resize(b.shuffle([b.concatenate(&values); 2], interleaved), bits, false);
        // Other host threads may own the bytes of inactive lanes, and no host masks single bytes well.
        let is_maskable = count == 1 && (m.is_shared() || bits >= 32);
        let (partial, done) = (if is_maskable { b.block() } else { by_lanes }, b.block());
        b.require(b.test(EQ, active, u64::MAX), partial, 3);
        b.store(pointer, values, Memory::Device);
        b.jump(done);
        if is_maskable {
            b.enter(partial);
            if m.is_shared() {
                let old = b.load(values.get_type(), pointer, Memory::Device);
                b.store(pointer, b.select(self.predicate(active), values, old), Memory::Device);
            } else {
                let args = [values, pointer, b.constant(32, 1), self.predicate(active)];
                b.intrinsic("masked.store", &[values.get_type(), b.pointer_type()], &args);
            }
            b.jump(done);
        }
        b.enter(done);
    }
}
