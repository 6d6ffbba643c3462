//! The host's vectors, for the inner loops that the compiler does not vectorise well by itself.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

use std::marker::PhantomData;

use crate::tiles::{Order, Row};
use crate::whole::Words;
use crate::{Sign, host_vector_level};

/// A host vector of `N` singles.
///
/// # Safety
/// The functions that take no vector need a CPU with its instructions. Having a vector is proof of that.
pub(crate) trait Vector<const N: usize>: Copy {
    unsafe fn load(elements: &[f32; N]) -> Self;
    unsafe fn repeat(elements: &[f32; 4]) -> Self;
    unsafe fn join_rows(rows: [&Row; 8]) -> Words;
    unsafe fn reorder(tile: Words, order: Order) -> Words;

    fn elements(self) -> [f32; N];
    #[inline(always)]
    fn words(self) -> [u32; N] {
        // SAFETY: words have the layout of singles, and any bits are valid for them.
        unsafe { std::mem::transmute_copy(&self.elements()) }
    }
    fn add(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn trunc(self) -> Self;
    /// Makes each NaN the [one that tensor cores give](crate::matrix::HARDWARE_NAN).
    fn unify_nans(self) -> Self;
    /// Fills each quad of elements with the one at this position in it.
    fn spread(self, position: usize) -> Self;

    // These take each element as a word of 32 bits.
    fn shift_left(self, count: u32) -> Self;
    fn shift_right(self, count: u32, sign: Sign) -> Self;
    fn mask(self, kept: u32) -> Self;
    fn or(self, other: Self) -> Self;
    fn add_to_words(self, addend: u32) -> Self;
    /// The value of the signed integer in each element.
    fn widen_integers(self) -> Self;
    /// The value of the `f16` in the low bits of each element.
    fn widen_low_halves(self) -> Self;
    /// The word with each element as an `f16`, rounded as by [`crate::real::single_to_half`].
    fn narrow_to_halves(self) -> Self;
}

/// Proof that the CPU has the instructions of `V`, with which safe code makes vectors.
#[derive(Clone, Copy)]
pub(crate) struct Cpu<const N: usize, V>(PhantomData<V>);

impl<const N: usize, V: Vector<N>> Cpu<N, V> {
    #[inline(always)]
    pub fn load(self, elements: &[f32; N]) -> V {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { V::load(elements) }
    }

    /// The four elements, as often as they fit.
    #[inline(always)]
    pub fn repeat(self, elements: &[f32; 4]) -> V {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { V::repeat(elements) }
    }

    /// A vector with the bits of these words.
    #[inline(always)]
    pub fn load_words(self, words: &[u32; N]) -> V {
        // SAFETY: singles have the layout of words, and any bits are valid for them.
        self.load(unsafe { &*std::ptr::from_ref(words).cast() })
    }

    /// The tile with these rows.
    #[inline(always)]
    pub fn join_rows(self, rows: [&Row; 8]) -> Words {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { V::join_rows(rows) }
    }

    /// The tile with its elements in another order.
    #[inline(always)]
    pub fn reorder(self, tile: Words, order: Order) -> Words {
        // SAFETY: `self` proves that the CPU has the instructions.
        unsafe { V::reorder(tile, order) }
    }
}

/// A loop that is written once for all vectors. All that it calls with a vector must be `#[inline(always)]`.
pub(crate) trait VectorLoop: Sized {
    type Output;

    fn run_with<const N: usize, V: Vector<N>>(self, cpu: Cpu<N, V>) -> Self::Output;

    /// Runs it with the widest vectors of this CPU.
    #[inline(always)]
    fn run(self) -> Self::Output {
        self.run_at_most(u8::MAX)
    }

    /// Runs it as on a CPU whose [`host_vector_level`] is no higher than this.
    #[inline(always)]
    fn run_at_most(self, level: u8) -> Self::Output {
        match host_vector_level().min(level) {
            // SAFETY: the level is only this high if the CPU has each feature that the function enables.
            #[cfg(target_arch = "x86_64")]
            2 => unsafe { avx512::run(self) },
            // SAFETY: likewise.
            #[cfg(target_arch = "x86_64")]
            1 => unsafe { avx2::run(self) },
            _ => portable::run(self),
        }
    }
}
