//! Loads of words that lie close together, in any order: broadcasts, butterflies, clamped edges and small strides.
//!
//! Each half of the warp reads a *window* of 32 words and permutes it, which takes a quarter of a gather's time. The
//! lower half's window starts near the first active lane's word, and the upper half's ends near the last one's.

use inkwell::IntPredicate::{EQ, ULE};
use inkwell::basic_block::BasicBlock;
use inkwell::values::InstructionOpcode::{Add, And, LShr, Sub, Xor};
use warpstep_ir::Level;
use warpstep_ir::abi::MAX_SPAN;

use super::Move;
use crate::builder::Memory;
use crate::emitter::{Emitter, RARELY};

const HALF_WARP: u32 = 16;
const WINDOW_WORDS: u32 = 32;

impl<'c> Emitter<'_, 'c> {
    pub(super) fn suits_window(&self, m: &Move) -> bool {
        let has_words = m.elements.iter().all(|element| element.width == 4) && m.pattern.align == 4;
        // Several elements of global memory are nearly always in line, or else far apart.
        let counts_words = m.is_shared() || m.unit() == 4 && m.elements.len() == 1;
        let has_one_check = m.pattern.span + 4 * u64::from(WINDOW_WORDS) <= MAX_SPAN;
        let has_one_array = m.outline.inputs[0].level == Level::Warp && m.varies()[1];
        let is_quick =
            self.b.has_masks() && self.has_whole_warps() && self.plan.geometry.row >= HALF_WARP;
        !m.is_store() && has_words && counts_words && has_one_check && has_one_array && is_quick
    }

    /// Loads the whole warp, or goes to `otherwise`.
    pub(super) fn load_from_windows(&mut self, m: &Move<'_, 'c>, otherwise: BasicBlock<'c>) {
        let base = self.read((m.outline.inputs[0], 0));
        let indices = self.read_warp(m.outline.inputs[1]);
        let b = &self.b;
        let indices = b.imm(Add, indices, m.pattern.bias.into());
        // An index of shared memory counts bytes.
        let per_word = 4 / m.unit() as u64;
        let half_window = u64::from(WINDOW_WORDS / 2) * per_word;

        let last_lane = b.imm(Xor, b.apply("ctlz", &[m.mask, b.constant(1, 1)]), 31);
        let aligned_index = |lane| b.imm(And, b.broadcast(indices, lane), !(half_window - 1));
        let origins = [
            aligned_index(b.first_lane(m.mask)),
            b.imm(Sub, aligned_index(last_lane), half_window),
        ];
        let distances = b.binary(Sub, indices, b.concatenate(&origins));
        let strays = b.imm(And, distances, !(u64::from(WINDOW_WORDS - 1) * per_word));
        self.require_each(b.test(EQ, strays, 0), m.mask, otherwise, 2);

        let pointers = origins.map(|origin| {
            let origin = b.lane(origin, b.constant(32, 0));
            if !m.is_shared() {
                // The index must not wrap within the window.
                b.require(
                    b.test(ULE, origin, u64::from(u32::MAX - WINDOW_WORDS)),
                    otherwise,
                    RARELY,
                );
            }
            let bytes = 4 * u64::from(WINDOW_WORDS - 1) + m.pattern.span;
            self.check(m, self.lowest(m.pattern, base, origin), bytes, otherwise)
        });
        let words = b.imm(LShr, distances, per_word.ilog2().into());
        let row = self.plan.geometry.row;
        for first in (0..2 * HALF_WARP).step_by(row as usize) {
            self.prefetch(
                m.site,
                first,
                m.pattern,
                pointers[(first / HALF_WARP) as usize],
                4,
                &m.offsets(),
            );
        }
        for (place, element) in m.places() {
            for (first, pointer) in [0, HALF_WARP].into_iter().zip(pointers) {
                let b = &self.b;
                let address = b.at(pointer, element.offset.into());
                let window = b.load(b.integer(32, Some(WINDOW_WORDS)), address, Memory::Device);
                let values = b.permute(window, b.slice(words, first, HALF_WARP));
                self.write_lanes(place, first, values);
            }
        }
    }
}
