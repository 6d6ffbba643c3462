//! Stores and gathers without a call. Each way falls back on the next, and a site has only those that can suit it.
//!
//! | way | for |
//! |---|---|
//! | `line.rs` | rows whose lanes are evenly spaced |
//! | `window.rs` | loads of words that lie close together, in any order |
//! | `scattered.rs` | any addresses that are at hand: with the host's gathers and scatters, or else lane by lane |
//! | `local.rs` | local memory, in place of those three |
//! | the site | the rest, and faults |

mod line;
mod local;
mod scattered;
mod window;

use std::mem::offset_of;

use inkwell::IntPredicate::{EQ, ULT};
use inkwell::basic_block::BasicBlock;
use inkwell::values::InstructionOpcode::{Add, And, BitCast, Mul, Sub};
use warpstep_ir::abi::{Context, KnownRange, Region};
use warpstep_ir::service::Space;
use warpstep_ir::step::{Area, HostLoad, Outline, Place};
use warpstep_ir::{Level, Pattern, Ty};

use crate::builder::{Value, lanes_of};
use crate::calls::fallback_frequency;
use crate::emitter::{Emitter, RARELY};
use crate::places::MASK;

/// One site, and the memory that it has at hand.
struct Move<'a, 'c> {
    site: u32,
    outline: &'a Outline,
    pattern: &'a Pattern,
    elements: &'a [HostLoad],
    /// The first address, and how many follow it: bytes in shared or local memory, or starts of
    /// [`warpstep_ir::abi::MAX_SPAN`] bytes.
    start: Value<'c>,
    count: Value<'c>,
    /// The running lanes, and a variable with those that have yet to move. A load has its outputs only once all have,
    /// so each way starts afresh.
    mask: Value<'c>,
    left: Value<'c>,
}

impl Move<'_, '_> {
    fn is_store(&self) -> bool {
        self.outline.inputs.len() > 2
    }

    fn is_shared(&self) -> bool {
        self.pattern.addressing.space == Space::Shared
    }

    /// Whether the base and the index differ from lane to lane.
    fn varies(&self) -> [bool; 2] {
        [0, 1].map(|input| self.outline.inputs[input].level == Level::Lane)
    }

    /// Whether all lanes are known to have one address.
    fn is_uniform(&self) -> bool {
        let address = &self.outline.inputs[..2];
        address.iter().all(|place| place.level == Level::Warp)
            && self.pattern.addressing.step() == 0
    }

    /// By how many bytes an address grows with its index.
    fn unit(&self) -> i64 {
        if self.is_shared() {
            1
        } else {
            self.pattern.addressing.scale
        }
    }

    fn offsets(&self) -> Vec<i32> {
        self.elements.iter().map(|element| element.offset).collect()
    }

    /// The values that it stores, or the outputs that it loads.
    fn places(&self) -> impl Iterator<Item = (Place, HostLoad)> {
        let places = if self.is_store() {
            &self.outline.inputs[2..]
        } else {
            &self.outline.outputs
        };
        places.iter().copied().zip(self.elements.iter().copied())
    }
}

impl<'c> Emitter<'_, 'c> {
    /// Does the work of a site whose shortcut is a move.
    pub fn transfer(&mut self, site: u32, pattern: &Pattern, known: usize, elements: &[HostLoad]) {
        let outline = &self.plan.calls[site as usize];
        let known = offset_of!(Context, known) + known * size_of::<KnownRange>();
        let region = |start| {
            [offset_of!(Region, base), offset_of!(Region, limit)].map(|field| start + field)
        };
        let fields = match pattern.addressing.space {
            Space::Shared => region(offset_of!(Context, shared)),
            Space::Local => region(offset_of!(Context, local)),
            _ => [offset_of!(KnownRange, start), offset_of!(KnownRange, count)]
                .map(|field| known + field),
        };
        let [start, count] =
            fields.map(|field| self.read((Place::scalar(Area::Context, field, Ty::B64), 0)));
        let mask = self.read((MASK, 0));
        let left = self.b.variable(mask.get_type());
        self.b.set(left, mask);
        let m = Move {
            site,
            outline,
            pattern,
            elements,
            start,
            count,
            mask,
            left,
        };

        let done = self.b.block();
        match pattern.addressing.space {
            Space::Local => self.attempt_local(&m, done),
            _ => self.attempt_flat(&m, done),
        }

        self.spill(&outline.inputs);
        self.store_piece((MASK, 0), self.b.get(mask.get_type(), left));
        self.call(site, &[self.frame], fallback_frequency(pattern));
        self.store_piece((MASK, 0), mask);
        self.reload_places(&outline.outputs);
        self.b.jump(done);
        self.b.enter(done);
    }

    /// Emits the ways that suit a site of global or shared memory. Each ends at `done`.
    fn attempt_flat(&mut self, m: &Move<'_, 'c>, done: BasicBlock<'c>) {
        let has_window = self.suits_window(m);
        // A window also holds a line of words, and is as quick for a single element.
        if let Some(line) = self
            .likely_line(m)
            .filter(|_| !has_window || m.elements.len() > 1)
        {
            self.attempt(done, |emitter, otherwise| {
                emitter.move_lines(m, line, otherwise)
            });
            // A known line of global memory fails only at the end of a range, which is not worth LLVM's time.
            if m.varies() == [false; 2] && !m.is_shared() && self.b.has_masks() {
                return;
            }
        }
        if has_window {
            self.attempt(done, |emitter, otherwise| {
                emitter.load_from_windows(m, otherwise)
            });
        }
        self.attempt(done, |emitter, otherwise| {
            emitter.move_scattered(m, otherwise)
        });
    }

    /// Emits one way, which ends at `done`, and goes on where that gives up.
    fn attempt(&mut self, done: BasicBlock<'c>, way: impl FnOnce(&mut Self, BasicBlock<'c>)) {
        let otherwise = self.b.block();
        way(self, otherwise);
        self.b.jump(done);
        self.b.enter(otherwise);
    }

    /// [`Pattern::index`], for each lane of the warp.
    fn indices(&mut self, m: &Move<'_, 'c>) -> Value<'c> {
        let index = self.read_warp(m.outline.inputs[1]);
        let row = self.plan.geometry.row;
        let added =
            (0..self.warp_lanes()).map(|lane| m.pattern.index(0, (lane % row) as usize).into());
        self.b.binary(Add, self.b.constants(32, added), index)
    }

    /// [`Pattern::address`], for an index that has its bias.
    fn lowest(&self, pattern: &Pattern, base: Value<'c>, index: Value<'c>) -> Value<'c> {
        let b = &self.b;
        if pattern.addressing.space.is_narrow() {
            return b.resize(index, 64, false);
        }
        let distance = b.imm(
            Mul,
            b.resize(index, 64, false),
            pattern.addressing.scale as u64,
        );
        let origin = b.imm(Add, base, pattern.offset);
        b.binary(Add, b.spread(origin, lanes_of(distance)), distance)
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
            true => (
                address,
                b.apply("usub.sat", &[m.count, b.constant(64, bytes - 1)]),
            ),
            false => (b.binary(Sub, address, m.start), m.count),
        };
        b.require(b.compare(ULT, position, limit), otherwise, RARELY);
        b.require(
            b.test(EQ, b.imm(And, address, (m.pattern.align - 1).into()), 0),
            otherwise,
            RARELY,
        );
        if m.is_shared() {
            b.offset(m.start, address)
        } else {
            b.at(address, 0)
        }
    }

    /// Goes on if a predicate holds for each active lane.
    fn require_each(
        &self,
        holds: Value<'c>,
        active: Value<'c>,
        otherwise: BasicBlock<'c>,
        odds: u32,
    ) {
        let b = &self.b;
        b.require(
            b.compare(
                EQ,
                b.binary(And, b.cast(BitCast, holds, active.get_type()), active),
                active,
            ),
            otherwise,
            odds,
        );
    }
}
