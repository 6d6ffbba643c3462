//! The narrow sum of a `wgmma` on 8-bit floats, bit for bit as an H100 forms it.
//!
//! One instruction adds 32 products and the old sum in a single step:
//!
//! 1. A product's exponent is the sum of its factors' exponents, so its significand is below 4. A subnormal has the
//!    least normal exponent of its format, and a zero has none.
//! 2. Each of the 33 terms is cut, towards zero, 13 bits below the greatest of their exponents.
//! 3. They are added exactly. The total is cut to 13 bits of fraction for an `f32` sum, and rounded to nearest for
//!    an `f16` sum.
//!
//! No result is a negative zero. Terms are scaled so that the cut is at 1. Their total is then a whole number below
//! 2^21, which singles add exactly, and infinities and NaNs take their usual course.

use std::ops::Range;

use crate::kernel::{self, TermOfA, TermOfB, TileSums};
use crate::matrix::{Plane, Sum};
use crate::vector::{Cpu, Vector};
use crate::{Format, WARP_SIZE, with_host_vectors};

/// The bits of fraction that terms and totals keep.
const KEPT_BITS: i32 = 13;
/// The bits of a single's fraction that a total loses.
const LOST_BITS: u32 = (1 << (23 - KEPT_BITS)) - 1;
/// Stands for the exponent of a zero factor. A product with it lies below all others, and two still fit in a byte.
const NO_EXPONENT: i8 = -64;
/// The least exponent that a product of two factors other than zero can have: that of two subnormal `e5m2`.
const LEAST_PRODUCT: i32 = -28;
const LEAST_SINGLE: i32 = f32::MIN_EXP - 1;
const GREATEST_SINGLE: i32 = f32::MAX_EXP - 1;

/// The sums of a tile.
const CELLS: usize = 4 * WARP_SIZE;

/// The exponents of the elements of the two panels, in the same layout.
#[derive(Default)]
pub(crate) struct Exponents {
    a: Vec<[Plane<i8>; 2]>,
    b: Vec<[i8; 8]>,
}

impl Exponents {
    pub fn set_a(&mut self, terms: &[TermOfA], format: Format) {
        self.a.resize(terms.len(), [[0; WARP_SIZE]; 2]);
        let exponents = self.a.as_flattened_mut().as_flattened_mut();
        find_exponents(terms.as_flattened().as_flattened(), format, exponents);
    }

    pub fn set_b(&mut self, terms: &[TermOfB], format: Format) {
        self.b.resize(terms.len(), [0; 8]);
        find_exponents(terms.as_flattened(), format, self.b.as_flattened_mut());
    }

    /// The greatest exponent among the products of each sum.
    fn greatest(&self, terms: Range<usize>) -> [Plane<i8>; 4] {
        let (a, b) = (&self.a[terms.clone()], &self.b[terms]);
        #[cfg(target_arch = "x86_64")]
        if crate::host_vector_level() > 0 {
            // SAFETY: the level was just checked.
            return unsafe { crate::vector::avx2::greatest_sums(a, b) };
        }
        greatest_sums(a, b)
    }
}

/// For each sum of a tile, the greatest sum of one term's two exponents.
fn greatest_sums(a: &[[Plane<i8>; 2]], b: &[[i8; 8]]) -> [Plane<i8>; 4] {
    let mut greatest = [[i8::MIN; WARP_SIZE]; 4];
    for (a, b) in a.iter().zip(b) {
        for (plane, greatest) in greatest.iter_mut().enumerate() {
            for (lane, greatest) in greatest.iter_mut().enumerate() {
                let sum = a[plane / 2][lane] + b[plane % 2 * 4 + lane % 4];
                *greatest = sum.max(*greatest);
            }
        }
    }
    greatest
}

#[inline(always)]
fn exponent(value: f32) -> i32 {
    (value.to_bits() >> 23 & 0xff) as i32 - 127
}

/// For an exponent that a normal single has.
#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

fn find_exponents(factors: &[f32], format: Format, exponents: &mut [i8]) {
    let least = format.min_exponent();
    // Any exponent will do for an infinity or a NaN.
    let greatest = -LEAST_PRODUCT;
    with_host_vectors(
        #[inline(always)]
        move || {
            for (found, &factor) in exponents.iter_mut().zip(factors) {
                let own = exponent(factor).max(least).min(greatest);
                let own = if factor == 0.0 {
                    NO_EXPONENT.into()
                } else {
                    own
                };
                *found = own as i8;
            }
        },
    );
}

/// Adds one instruction's products to the sums, which have the type `sum` in their registers. `a` and `b` are these
/// `terms` of the panels.
#[inline(always)]
pub(crate) fn add_products<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    sums: &mut TileSums,
    sum: Sum,
    a: &[TermOfA],
    b: &[TermOfB],
    exponents: &Exponents,
    terms: Range<usize>,
) {
    let products = exponents.greatest(terms);
    let mut greatest = [0; CELLS];
    let mut scales = [[0.0; WARP_SIZE]; 4];
    align(
        sums.as_flattened_mut(),
        sum,
        products.as_flattened(),
        &mut greatest,
        scales.as_flattened_mut(),
    );
    kernel::add_cut_products(cpu, sums, a, b, &scales);
    normalise(sums.as_flattened_mut(), sum, &greatest);
}

/// Finds each sum's greatest exponent and the scale of its products, and scales and cuts the old sum.
#[inline(always)]
fn align(sums: &mut [f32], sum: Sum, products: &[i8], greatest: &mut [i32], scales: &mut [f32]) {
    let least = match sum {
        Sum::Half => Format::HALF.min_exponent(),
        _ => LEAST_SINGLE,
    };
    for cell in 0..CELLS {
        let old = sums[cell];
        let of_products = match i32::from(products[cell]) {
            ..LEAST_PRODUCT => LEAST_SINGLE,
            exponent => exponent,
        };
        let of_old = exponent(old).clamp(least, GREATEST_SINGLE);
        let top = if old == 0.0 {
            of_products
        } else {
            of_products.max(of_old)
        };
        // A tiny sum needs a scale that is too great for a single, and so gets it in two steps.
        sums[cell] = (old * power_of_two(1 - top) * power_of_two(KEPT_BITS - 1)).trunc();
        scales[cell] = power_of_two(KEPT_BITS - top.max(LEAST_PRODUCT));
        greatest[cell] = top;
    }
}

/// Cuts each total, and takes its scale away.
#[inline(always)]
fn normalise(totals: &mut [f32], sum: Sum, greatest: &[i32]) {
    // An `f16` sum is rounded from the whole total, when it is written.
    let (kept, rounds_to_zero) = match sum {
        Sum::Half => (u32::MAX, power_of_two(-25)),
        _ => (!LOST_BITS, 0.0),
    };
    for (total, &top) in totals.iter_mut().zip(greatest) {
        let cut = f32::from_bits(total.to_bits() & kept);
        let value = cut * power_of_two(-KEPT_BITS) * power_of_two(top);
        *total = if value.abs() <= rounds_to_zero {
            0.0
        } else {
            value
        };
    }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    #[test]
    fn the_hosts_vectors_find_the_exponents_that_portable_code_does() {
        let exponent = |seed: usize| (seed * seed % 79) as i8 + NO_EXPONENT;
        let a = (0..32)
            .map(|term| from_fn(|half| from_fn(|lane| exponent(term * 16 + half * 8 + lane / 4))));
        let b = (0..32).map(|term| from_fn(|slot| exponent(term * 9 + slot)));
        let exponents = Exponents {
            a: a.collect(),
            b: b.collect(),
        };
        assert_eq!(
            exponents.greatest(0..32),
            greatest_sums(&exponents.a, &exponents.b)
        );
    }
}
