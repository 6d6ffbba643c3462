//! Rows whose lanes are evenly spaced. One check covers such a row, and it moves in whole vectors.

use inkwell::IntPredicate::{EQ, ULE};
use inkwell::basic_block::BasicBlock;
use inkwell::values::InstructionOpcode::{Add, And, Sub};
use warpstep_ir::abi::MAX_SPAN;
use warpstep_ir::step::HostLoad;

use super::Move;
use crate::builder::{Memory, Value, bits_of};
use crate::emitter::{Emitter, RARELY};

/// A row is stored in vectors if each lane's part of it has room for at most so many of its values.
const MOST_SLOTS: i64 = 8;
/// Code for more elements than this would be long, and so many are seldom in line.
const MOST_ELEMENTS: usize = 16;

/// By how much the index and the address grow from lane to lane.
#[derive(Clone, Copy)]
pub(super) struct Line {
    stride: i64,
    step: i64,
}

impl<'c> Emitter<'_, 'c> {
    /// The line that a site's rows are known to form, or are most likely to, if it can move at once.
    pub(super) fn likely_line(&self, m: &Move) -> Option<Line> {
        let addressing = m.pattern.addressing;
        let span = m.pattern.span as i64;
        let width = i64::from(m.elements.first()?.width);
        // Each lane has a structure of its own if it moves all the bytes of one. Otherwise its elements are of
        // several rows, as in an unrolled loop.
        let is_structure = width * m.elements.len() as i64 == span && span.count_ones() == 1;
        let likely_step = if is_structure {
            span
        } else {
            m.pattern.align.into()
        };
        let line = match m.varies() {
            [false, false] => Line {
                stride: addressing.stride.into(),
                step: addressing.step(),
            },
            [true, false] if addressing.stride == 0 => Line {
                stride: 0,
                step: likely_step,
            },
            [false, true] if m.unit() > 0 => {
                let stride = (likely_step / m.unit()).max(1);
                Line {
                    stride,
                    step: stride * m.unit(),
                }
            }
            _ => return None,
        };
        // One check covers a row whose lanes go upwards and are all aligned alike.
        let steps = 1..=(MAX_SPAN as i64 - span) / i64::from(self.plan.geometry.row);
        let has_one_check = line.stride >= 0
            && steps.contains(&line.step)
            && line.step % i64::from(m.pattern.align) == 0;
        let is_in_vectors = match m.is_store() {
            true => line.step == span || self.b.has_masks() && line.step <= MOST_SLOTS * width,
            false => m.elements.len() <= MOST_ELEMENTS,
        };
        (has_one_check && is_in_vectors).then_some(line)
    }

    /// Moves one row after another, and goes to `otherwise` at the first that is not in line.
    pub(super) fn move_lines(&mut self, m: &Move<'_, 'c>, line: Line, otherwise: BasicBlock<'c>) {
        self.each_row(m.mask, |emitter, first, active| {
            if m.is_store() {
                emitter
                    .b
                    .set(m.left, emitter.b.imm(And, m.mask, u64::MAX << first));
            }
            let pointer = emitter.find_line(m, line, first, active, otherwise);
            emitter.prefetch(m.site, first, m.pattern, pointer, line.step, &m.offsets());
            if m.is_store() {
                emitter.store_line(m, line, first, (pointer, active), otherwise);
                return;
            }
            for (place, element) in m.places() {
                let load = HostLoad {
                    step: line.step as i32,
                    ..element
                };
                let lanes = 0..emitter.plan.geometry.row;
                let values = emitter.b.load_field(
                    load,
                    &(0..m.pattern.span as i32),
                    place.ty.bits(),
                    pointer,
                    lanes,
                );
                emitter.write_lanes(place, first, values);
            }
        });
    }

    /// Goes on with the host's address for a row's first lane, if the row is in line and at hand.
    fn find_line(
        &mut self,
        m: &Move<'_, 'c>,
        line: Line,
        first: u32,
        active: Value<'c>,
        otherwise: BasicBlock<'c>,
    ) -> Value<'c> {
        let mut base = self.read_row(m.outline.inputs[0], first);
        let mut index = self.read_row(m.outline.inputs[1], first);
        match m.varies() {
            [true, _] => base = self.origin(base, line.step, active, otherwise),
            [_, true] => index = self.origin(index, line.stride, active, otherwise),
            _ => {}
        }
        let b = &self.b;
        let index = b.imm(Add, index, m.pattern.bias.into());
        let reach = u64::from(self.plan.geometry.row - 1);
        if !m.is_shared() {
            // The index must not wrap within the row.
            let most = u64::from(u32::MAX) - line.stride as u64 * reach;
            b.require(b.test(ULE, index, most), otherwise, RARELY);
        }
        let bytes = line.step as u64 * reach + m.pattern.span;
        self.check(m, self.lowest(m.pattern, base, index), bytes, otherwise)
    }

    /// Goes on with what the first lane would have, if each active lane has `step` more than the one before.
    fn origin(
        &self,
        values: Value<'c>,
        step: i64,
        active: Value<'c>,
        otherwise: BasicBlock<'c>,
    ) -> Value<'c> {
        let b = &self.b;
        let distances = (0..self.plan.geometry.row).map(|lane| u64::from(lane) * step as u64);
        let origins = b.binary(Sub, values, b.constants(bits_of(values), distances));
        let origin = b.pick(origins, b.first_lane(active));
        self.require_each(b.compare(EQ, origins, origin), active, otherwise, 2);
        origin
    }

    /// Stores a row. Other host threads may own the bytes between its lanes, and those of inactive ones.
    fn store_line(
        &mut self,
        m: &Move<'_, 'c>,
        line: Line,
        first: u32,
        (pointer, active): (Value<'c>, Value<'c>),
        otherwise: BasicBlock<'c>,
    ) {
        let row = self.plan.geometry.row;
        let width = m.elements[0].width;
        let count = m.elements.len() as u32;
        let slots = line.step as u32 / width;
        let parts: Vec<_> = m
            .places()
            .map(|(place, _)| self.read_row(place, first))
            .collect();
        let b = &self.b;
        let parts = b.resize(b.concatenate(&parts), 8 * width, false);
        let interleaved = (0..row * slots).map(|at| (at % slots).min(count - 1) * row + at / slots);
        let values = b.shuffle([parts; 2], interleaved);

        if b.has_masks() && !m.is_shared() || slots > count {
            let lanes = b.predicate(active);
            let none = b.like(lanes, 0);
            let written =
                (0..row * slots).map(|at| if at % slots < count { at / slots } else { row });
            b.store_masked(pointer, values, b.shuffle([lanes, none], written));
            return;
        }
        if m.is_shared() {
            // A later load takes its bytes straight from an ordinary store, but waits for a masked one.
            let lanes = b.shuffle(
                [b.predicate(active); 2],
                (0..row * slots).map(|at| at / slots),
            );
            let partial = b.block();
            let done = b.block();
            b.require(b.test(EQ, active, u64::MAX), partial, 3);
            b.store(pointer, values, Memory::Device);
            b.jump(done);
            b.enter(partial);
            let old = b.load(values.get_type(), pointer, Memory::Device);
            b.store(pointer, b.select(lanes, values, old), Memory::Device);
            b.jump(done);
            b.enter(done);
            return;
        }
        // AVX2 masks only whole words, and slowly.
        let is_maskable = count == 1 && width >= 4;
        let partial = if is_maskable { b.block() } else { otherwise };
        let done = b.block();
        b.require(b.test(EQ, active, u64::MAX), partial, 3);
        b.store(pointer, values, Memory::Device);
        b.jump(done);
        if is_maskable {
            b.enter(partial);
            b.store_masked(pointer, values, b.predicate(active));
            b.jump(done);
        }
        b.enter(done);
    }
}
