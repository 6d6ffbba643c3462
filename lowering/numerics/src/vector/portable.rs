//! Arrays as vectors, for any CPU. They also spell out what the other vectors do.

use std::array::from_fn;
use std::marker::PhantomData;

use super::{Cpu, Vector, VectorLoop};
use crate::Sign;
use crate::matrix::HARDWARE_NAN;
use crate::real::{half_to_single, single_to_half};
use crate::tiles::{Order, Row};
use crate::whole::Words;

impl Cpu<4, [f32; 4]> {
    /// Arrays need no special instructions.
    pub const ANY: Self = Self(PhantomData);
}

#[inline(never)]
pub(super) fn run<Work: VectorLoop>(work: Work) -> Work::Output {
    work.run_with(Cpu::ANY)
}

#[inline(always)]
fn map_words(vector: [f32; 4], function: impl Fn(u32) -> u32) -> [f32; 4] {
    vector.map(|element| f32::from_bits(function(element.to_bits())))
}

impl Vector<4> for [f32; 4] {
    #[inline(always)]
    unsafe fn load(elements: &[f32; 4]) -> Self {
        *elements
    }

    #[inline(always)]
    unsafe fn repeat(elements: &[f32; 4]) -> Self {
        *elements
    }

    #[inline]
    unsafe fn join_rows(rows: [&Row; 8]) -> Words {
        from_fn(|lane| u32::from_le_bytes(rows[lane / 4].as_chunks().0[lane % 4]))
    }

    #[inline]
    unsafe fn reorder(tile: Words, order: Order) -> Words {
        order.apply(&tile)
    }

    #[inline(always)]
    fn elements(self) -> [f32; 4] {
        self
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        from_fn(|index| self[index] + other[index])
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        from_fn(|index| self[index] * other[index])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        from_fn(|index| self[index].mul_add(factor[index], addend[index]))
    }

    #[inline(always)]
    fn trunc(self) -> Self {
        self.map(f32::trunc)
    }

    #[inline(always)]
    fn unify_nans(self) -> Self {
        self.map(|element| {
            if element.is_nan() {
                HARDWARE_NAN
            } else {
                element
            }
        })
    }

    #[inline(always)]
    fn spread(self, position: usize) -> Self {
        [self[position]; 4]
    }

    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        map_words(self, |word| word << count)
    }

    #[inline(always)]
    fn shift_right(self, count: u32, sign: Sign) -> Self {
        match sign {
            Sign::Signed => map_words(self, |word| (word as i32 >> count) as u32),
            Sign::Unsigned => map_words(self, |word| word >> count),
        }
    }

    #[inline(always)]
    fn mask(self, kept: u32) -> Self {
        map_words(self, |word| word & kept)
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        from_fn(|index| f32::from_bits(self[index].to_bits() | other[index].to_bits()))
    }

    #[inline(always)]
    fn add_to_words(self, addend: u32) -> Self {
        map_words(self, |word| word.wrapping_add(addend))
    }

    #[inline(always)]
    fn widen_integers(self) -> Self {
        self.map(|element| element.to_bits() as i32 as f32)
    }

    #[inline(always)]
    fn narrow_to_halves(self) -> Self {
        self.map(|element| f32::from_bits(single_to_half(element)))
    }

    #[inline(always)]
    fn widen_low_halves(self) -> Self {
        map_words(self, half_to_single)
    }
}
