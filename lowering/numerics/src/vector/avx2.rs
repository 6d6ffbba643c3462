//! Vectors of 8 singles, for x86-64-v3.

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

#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2")]
pub(super) fn run<Work: VectorLoop>(work: Work) -> Work::Output {
    work.run_with::<8, __m256>(Cpu(PhantomData))
}

impl Vector<8> for __m256 {
    #[inline(always)]
    unsafe fn load(elements: &[f32; 8]) -> Self {
        unsafe { _mm256_loadu_ps(elements.as_ptr()) }
    }

    #[inline(always)]
    unsafe fn repeat(elements: &[f32; 4]) -> Self {
        unsafe { _mm256_loadu2_m128(elements.as_ptr(), elements.as_ptr()) }
    }

    #[inline(always)]
    unsafe fn join_rows(rows: [&Row; 8]) -> Words {
        unsafe {
            let mut tile = [_mm256_setzero_si256(); 4];
            for (vector, [low, high]) in tile.iter_mut().zip(rows.as_chunks().0) {
                *vector = _mm256_loadu2_m128i(high.as_ptr().cast(), low.as_ptr().cast());
            }
            transmute::<Tile, Words>(tile)
        }
    }

    #[inline(always)]
    unsafe fn reorder(tile: Words, order: Order) -> Words {
        unsafe {
            let tile = transmute::<Words, Tile>(tile);
            transmute::<Tile, Words>(match order {
                // Sorting a second time undoes the first.
                Order::Transposed => sort(sort_transposed(tile)),
                Order::Sorted => sort(tile),
                Order::TransposedAndSorted => sort_transposed(tile),
            })
        }
    }

    #[inline(always)]
    fn elements(self) -> [f32; 8] {
        unsafe { transmute::<Self, [f32; 8]>(self) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        unsafe { _mm256_add_ps(self, other) }
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        unsafe { _mm256_mul_ps(self, other) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        unsafe { _mm256_fmadd_ps(self, factor, addend) }
    }

    #[inline(always)]
    fn trunc(self) -> Self {
        unsafe { _mm256_round_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self) }
    }

    #[inline(always)]
    fn unify_nans(self) -> Self {
        unsafe {
            let is_nan = _mm256_cmp_ps::<_CMP_UNORD_Q>(self, self);
            _mm256_blendv_ps(self, _mm256_set1_ps(HARDWARE_NAN), is_nan)
        }
    }

    #[inline(always)]
    fn spread(self, position: usize) -> Self {
        unsafe { _mm256_permutevar_ps(self, _mm256_set1_epi32(position as i32)) }
    }

    #[inline(always)]
    fn shift_left(self, count: u32) -> Self {
        unsafe {
            let count = _mm_cvtsi32_si128(count as i32);
            _mm256_castsi256_ps(_mm256_sll_epi32(_mm256_castps_si256(self), count))
        }
    }

    #[inline(always)]
    fn shift_right(self, count: u32, sign: Sign) -> Self {
        unsafe {
            let words = _mm256_castps_si256(self);
            let count = _mm_cvtsi32_si128(count as i32);
            _mm256_castsi256_ps(match sign {
                Sign::Signed => _mm256_sra_epi32(words, count),
                Sign::Unsigned => _mm256_srl_epi32(words, count),
            })
        }
    }

    #[inline(always)]
    fn mask(self, kept: u32) -> Self {
        unsafe { _mm256_and_ps(self, _mm256_set1_ps(f32::from_bits(kept))) }
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        unsafe { _mm256_or_ps(self, other) }
    }

    #[inline(always)]
    fn add_to_words(self, addend: u32) -> Self {
        unsafe {
            let addends = _mm256_set1_epi32(addend as i32);
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self), addends))
        }
    }

    #[inline(always)]
    fn widen_integers(self) -> Self {
        unsafe { _mm256_cvtepi32_ps(_mm256_castps_si256(self)) }
    }

    #[inline(always)]
    fn narrow_to_halves(self) -> Self {
        unsafe {
            let singles = self.unify_nans();
            let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(singles);
            _mm256_castsi256_ps(_mm256_cvtepu16_epi32(halves))
        }
    }

    #[inline(always)]
    fn widen_low_halves(self) -> Self {
        unsafe {
            let halves = _mm256_and_si256(_mm256_castps_si256(self), _mm256_set1_epi32(0xffff));
            let upper = _mm256_extracti128_si256::<1>(halves);
            _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(halves), upper))
        }
    }
}

/// A tile, with two rows in each vector.
type Tile = [__m256i; 4];

/// [`Order::Sorted`], which is two transpositions of 4 x 4.
#[inline(always)]
unsafe fn sort([a, b, c, d]: Tile) -> Tile {
    unsafe {
        let low = [_mm256_unpacklo_epi32(a, c), _mm256_unpacklo_epi32(b, d)];
        let high = [_mm256_unpackhi_epi32(a, c), _mm256_unpackhi_epi32(b, d)];
        [
            _mm256_unpacklo_epi32(low[0], low[1]),
            _mm256_unpackhi_epi32(low[0], low[1]),
            _mm256_unpacklo_epi32(high[0], high[1]),
            _mm256_unpackhi_epi32(high[0], high[1]),
        ]
    }
}

/// [`Order::TransposedAndSorted`]. The two cancel but for the interleaving of each two rows.
#[inline(always)]
unsafe fn sort_transposed(mut tile: Tile) -> Tile {
    for rows in &mut tile {
        unsafe {
            let swapped = _mm256_permute2x128_si256::<1>(*rows, *rows);
            let even = _mm256_blend_epi16::<0xaa>(*rows, _mm256_slli_epi32::<16>(swapped));
            let odd = _mm256_blend_epi16::<0xaa>(_mm256_srli_epi32::<16>(swapped), *rows);
            *rows = _mm256_blend_epi32::<0xf0>(even, odd);
        }
    }
    tile
}

/// `greatest_sums` of [`crate::fp8`].
#[target_feature(enable = "avx2")]
pub(crate) fn greatest_sums(a: &[[[i8; 32]; 2]], b: &[[i8; 8]]) -> [[i8; 32]; 4] {
    unsafe {
        let mut greatest = [_mm256_set1_epi8(i8::MIN); 4];
        for (&a, &b) in a.iter().zip(b) {
            let rows = transmute::<[[i8; 32]; 2], [__m256i; 2]>(a);
            let columns = transmute::<[i8; 8], [i32; 2]>(b);
            for (plane, greatest) in greatest.iter_mut().enumerate() {
                let sums = _mm256_add_epi8(rows[plane / 2], _mm256_set1_epi32(columns[plane % 2]));
                *greatest = _mm256_max_epi8(*greatest, sums);
            }
        }
        transmute::<[__m256i; 4], [[i8; 32]; 4]>(greatest)
    }
}
