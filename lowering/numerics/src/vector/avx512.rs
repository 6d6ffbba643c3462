//! Vectors of 16 singles, for x86-64-v4.

#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "the trait's rule vouches for the CPU, an array's type for its length, and any bits are a valid vector"
)]

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::mem::transmute;

use super::{Cpu, Vector, VectorLoop};
use crate::Sign;
use crate::matrix::HARDWARE_NAN;
use crate::tiles::{Order, Row};
use crate::whole::Words;

#[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,bmi1,bmi2")]
pub(super) fn run<Work: VectorLoop>(work: Work) -> Work::Output {
    work.run_with::<16, __m512>(Cpu(PhantomData))
}

impl Vector<16> for __m512 {
    #[inline(always)]
    unsafe fn load(elements: &[f32; 16]) -> Self {
        unsafe { _mm512_loadu_ps(elements.as_ptr()) }
    }

    #[inline(always)]
    unsafe fn repeat(elements: &[f32; 4]) -> Self {
        unsafe { _mm512_broadcast_f32x4(_mm_loadu_ps(elements.as_ptr())) }
    }

    #[inline(always)]
    unsafe fn join_rows(rows: [&Row; 8]) -> Words {
        unsafe {
            let mut tile = [_mm512_setzero_si512(); 2];
            for (vector, rows) in tile.iter_mut().zip(rows.as_chunks::<4>().0) {
                *vector = _mm512_castsi128_si512(transmute::<Row, __m128i>(*rows[0]));
                *vector = _mm512_inserti32x4::<1>(*vector, transmute::<Row, __m128i>(*rows[1]));
                *vector = _mm512_inserti32x4::<2>(*vector, transmute::<Row, __m128i>(*rows[2]));
                *vector = _mm512_inserti32x4::<3>(*vector, transmute::<Row, __m128i>(*rows[3]));
            }
            transmute::<[__m512i; 2], Words>(tile)
        }
    }

    #[inline(always)]
    unsafe fn reorder(tile: Words, order: Order) -> Words {
        unsafe {
            let [low, high] = transmute::<Words, [__m512i; 2]>(tile);
            let sources = transmute::<[u16; 64], [__m512i; 2]>(order.sources());
            transmute::<[__m512i; 2], Words>([
                _mm512_permutex2var_epi16(low, sources[0], high),
                _mm512_permutex2var_epi16(low, sources[1], high),
            ])
        }
    }

    #[inline(always)]
    fn elements(self) -> [f32; 16] {
        unsafe { transmute::<Self, [f32; 16]>(self) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        unsafe { _mm512_add_ps(self, other) }
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        unsafe { _mm512_mul_ps(self, other) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        unsafe { _mm512_fmadd_ps(self, factor, addend) }
    }

    #[inline(always)]
    fn trunc(self) -> Self {
        unsafe { _mm512_roundscale_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self) }
    }

    #[inline(always)]
    fn unify_nans(self) -> Self {
        unsafe {
            let is_nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self, self);
            _mm512_mask_blend_ps(is_nan, self, _mm512_set1_ps(HARDWARE_NAN))
        }
    }

    #[inline(always)]
    fn spread(self, position: usize) -> Self {
        unsafe { _mm512_permutevar_ps(self, _mm512_set1_epi32(position as i32)) }
    }

    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        unsafe {
            let count = _mm_cvtsi32_si128(count as i32);
            _mm512_castsi512_ps(_mm512_sll_epi32(_mm512_castps_si512(self), count))
        }
    }

    #[inline(always)]
    fn shift_right(self, count: u32, sign: Sign) -> Self {
        unsafe {
            let words = _mm512_castps_si512(self);
            let count = _mm_cvtsi32_si128(count as i32);
            _mm512_castsi512_ps(match sign {
                Sign::Signed => _mm512_sra_epi32(words, count),
                Sign::Unsigned => _mm512_srl_epi32(words, count),
            })
        }
    }

    #[inline(always)]
    fn mask(self, kept: u32) -> Self {
        unsafe { _mm512_and_ps(self, _mm512_set1_ps(f32::from_bits(kept))) }
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        unsafe { _mm512_or_ps(self, other) }
    }

    #[inline(always)]
    fn add_to_words(self, addend: u32) -> Self {
        unsafe {
            let addends = _mm512_set1_epi32(addend as i32);
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(self), addends))
        }
    }

    #[inline(always)]
    fn widen_integers(self) -> Self {
        unsafe { _mm512_cvtepi32_ps(_mm512_castps_si512(self)) }
    }

    #[inline(always)]
    fn narrow_to_halves(self) -> Self {
        unsafe {
            let singles = self.unify_nans();
            let halves =
                _mm512_cvtps_ph::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(singles);
            _mm512_castsi512_ps(_mm512_cvtepu16_epi32(halves))
        }
    }

    #[inline(always)]
    fn widen_low_halves(self) -> Self {
        unsafe { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(_mm512_castps_si512(self))) }
    }
}
