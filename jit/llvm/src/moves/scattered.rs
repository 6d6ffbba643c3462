//! Lanes with any addresses that are at hand: by the host's gathers and scatters, or else one by one.

use inkwell::IntPredicate::{EQ, NE, ULT};
use inkwell::basic_block::BasicBlock;
use inkwell::values::InstructionOpcode::{Add, And, LShr, Mul, Sub, UDiv};
use warpstep_ir::step::Place;
use warpstep_ir::{Level, Sign};

use super::Move;
use crate::builder::{Memory, Value, lanes_of};
use crate::emitter::{Emitter, RARELY};

/// Each lane's address on the host, as `pointer + scale * index`.
struct Addresses<'c> {
    pointer: Value<'c>,
    indices: Value<'c>,
    scale: u32,
}

impl<'c> Emitter<'_, 'c> {
    /// Moves the lanes that are left, or goes to `otherwise` with those that it cannot.
    pub(super) fn move_scattered(&mut self, m: &Move<'_, 'c>, otherwise: BasicBlock<'c>) {
        let rows_have_one_address = m.varies() == [false; 2] && m.pattern.addressing.step() == 0;
        let has_instruction = match m.elements {
            // Few lanes store to one address, so those are quicker by themselves.
            [element] if m.is_store() => {
                self.b.has_masks() && element.width >= 4 && !rows_have_one_address
            }
            [_] => true,
            // Lanes that move several elements share one check in the loop, which is then the quicker.
            _ => false,
        };
        if !has_instruction {
            return self.move_each_lane(m, otherwise);
        }
        let lanes = self.b.get(m.mask.get_type(), m.left);
        let lanes = self.b.resize(lanes, self.warp_lanes(), false);
        let addresses = self.find_addresses(m, lanes, otherwise);
        if m.is_store() {
            self.scatter(m, &addresses, lanes);
        } else {
            self.gather(m, &addresses, lanes);
        }
    }

    /// Goes on with the addresses of a warp, if those of `lanes` are all at hand and aligned.
    fn find_addresses(
        &mut self,
        m: &Move<'_, 'c>,
        lanes: Value<'c>,
        otherwise: BasicBlock<'c>,
    ) -> Addresses<'c> {
        let base = self.read_warp(m.outline.inputs[0]);
        let index = self.indices(m);
        let b = &self.b;
        let pattern = m.pattern;
        let aligned = |address| b.test(EQ, b.imm(And, address, (pattern.align - 1).into()), 0);
        // The host's indices have 31 bits.
        let within = |indices, count| {
            let count = b.apply("umin", &[count, b.constant(64, i32::MAX as u64)]);
            b.compare(ULT, indices, b.resize(count, 32, false))
        };
        let has_one_array = lanes_of(base).is_none()
            && (1..1 << 20).contains(&m.unit())
            && m.unit() % i64::from(pattern.align) == 0;

        let (addresses, is_valid) = if m.is_shared() {
            let count = b.apply("usub.sat", &[m.count, b.constant(64, pattern.span - 1)]);
            let addresses = Addresses {
                pointer: m.start,
                indices: index,
                scale: 1,
            };
            (
                addresses,
                b.binary(And, within(index, count), aligned(index)),
            )
        } else if has_one_array {
            let origin = b.imm(Add, base, pattern.offset);
            let scale = m.unit() as u64;
            b.require(aligned(origin), otherwise, RARELY);
            // The first index whose address is in the range, and the first beyond it.
            let [low, high] = [b.constant(64, 0), m.count].map(|position| {
                let distance = b.binary(Sub, b.binary(Add, m.start, position), origin);
                let distance = b.apply("smax", &[distance, b.constant(64, 0)]);
                let index = b.imm(UDiv, b.imm(Add, distance, scale - 1), scale);
                b.apply("umin", &[index, b.constant(64, u32::MAX.into())])
            });
            let indices = b.binary(Sub, index, b.resize(low, 32, false));
            let pointer = b.binary(Add, origin, b.imm(Mul, low, scale));
            let addresses = Addresses {
                pointer,
                indices,
                scale: scale as u32,
            };
            (
                addresses,
                within(indices, b.apply("usub.sat", &[high, low])),
            )
        } else {
            let lowest = self.lowest(pattern, base, index);
            let positions = b.binary(Sub, lowest, m.start);
            let addresses = Addresses {
                pointer: m.start,
                indices: positions,
                scale: 1,
            };
            (
                addresses,
                b.binary(And, b.compare(ULT, positions, m.count), aligned(lowest)),
            )
        };
        self.require_each(is_valid, lanes, otherwise, RARELY);
        addresses
    }

    fn gather(&mut self, m: &Move<'_, 'c>, addresses: &Addresses<'c>, lanes: Value<'c>) {
        let b = &self.b;
        let element = m.elements[0];
        let pointers = b.pointers(
            b.at(addresses.pointer, element.offset.into()),
            addresses.indices,
            addresses.scale,
        );
        // A narrow element is read as a word. Memory that is at hand has room for the bytes after it.
        let bits = 8 * element.width;
        let values = b.gather(bits.max(32), pointers, b.predicate(lanes));
        let output = m.outline.outputs[0];
        let values = b.resize(
            b.resize(values, bits, false),
            output.ty.bits(),
            element.sign == Sign::Signed,
        );
        self.write_lanes(output, 0, values);
    }

    /// A scatter takes as long with no lane as with all, so each vector's worth is tested first.
    fn scatter(&mut self, m: &Move<'_, 'c>, addresses: &Addresses<'c>, lanes: Value<'c>) {
        let values = self.read_warp(m.outline.inputs[2]);
        let b = &self.b;
        let count = b.width.min(self.warp_lanes());
        for first in (0..self.warp_lanes()).step_by(count as usize) {
            let active = b.resize(b.imm(LShr, lanes, first.into()), count, false);
            let next = b.block();
            b.require(b.test(NE, active, 0), next, 4);
            let indices = b.slice(addresses.indices, first, count);
            let pointers = b.pointers(b.at(addresses.pointer, 0), indices, addresses.scale);
            b.scatter(b.slice(values, first, count), pointers, b.predicate(active));
            b.jump(next);
            b.enter(next);
        }
    }

    fn move_each_lane(&mut self, m: &Move<'_, 'c>, refused: BasicBlock<'c>) {
        self.spill(&m.outline.inputs);
        let turn = self.b.block();
        let moved = self.b.block();
        self.b.jump(turn);
        self.b.enter(turn);
        let lanes = self.b.get(m.mask.get_type(), m.left);
        self.move_lane(m, self.b.first_lane(lanes), refused);
        let rest = self.b.binary(And, lanes, self.b.imm(Sub, lanes, 1));
        self.b.set(m.left, rest);
        self.b
            .branch(self.b.test(NE, rest, 0), [(turn, 8), (moved, 1)]);
        self.b.enter(moved);
        self.reload_places(&m.outline.outputs);
    }

    fn move_lane(&mut self, m: &Move<'_, 'c>, lane: Value<'c>, refused: BasicBlock<'c>) {
        let [base, index] = [0, 1]
            .map(|input| m.outline.inputs[input])
            .map(|place| self.lane_value(place, lane));
        let b = &self.b;
        let in_row = b.imm(And, lane, (self.plan.geometry.row - 1).into());
        let index = b.binary(
            Add,
            b.imm(Add, index, m.pattern.bias.into()),
            b.imm(Mul, in_row, m.pattern.addressing.stride as u64),
        );
        let pointer = self.check(
            m,
            self.lowest(m.pattern, base, index),
            m.pattern.span,
            refused,
        );
        for (place, element) in m.places() {
            if m.is_store() {
                let value = self.lane_value(place, lane);
                let value = self.b.resize(value, 8 * element.width, false);
                self.b.store(
                    self.b.at(pointer, element.offset.into()),
                    value,
                    Memory::Device,
                );
            } else {
                let (address, memory) = self.lane_address(place, lane);
                self.b.store(
                    address,
                    self.b.load_lane(element, place.ty.bits(), pointer, 0),
                    memory,
                );
            }
        }
    }

    fn lane_address(&self, place: Place, lane: Value<'c>) -> (Value<'c>, Memory) {
        let ((first, memory), b) = (self.address((place, 0)), &self.b);
        let lane = b.imm(And, b.resize(lane, 64, false), place.lanes.into());
        (
            b.offset(first, b.imm(Mul, lane, place.ty.bytes().into())),
            memory,
        )
    }

    /// A lane's value at a place whose memory is up to date.
    fn lane_value(&mut self, place: Place, lane: Value<'c>) -> Value<'c> {
        if place.level == Level::Warp {
            return self.read((place, 0));
        }
        let (address, memory) = self.lane_address(place, lane);
        self.b
            .load(self.b.integer(place.ty.bits(), None), address, memory)
    }
}
