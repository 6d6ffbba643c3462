//! Rounding in any direction to any float format, on a host that rounds to nearest.
//!
//! A result is first found in double precision and *rounded to odd*: if it is inexact, its last bit is set. Rounding
//! that once more, to a format at least two bits narrower, gives what one exact rounding would.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};
use warpstep_ptx_types::Type;

use crate::Rounding;

/// A float format of at most 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// Whether the top exponent means infinity or NaN. If not, only the largest magnitude is NaN.
    has_infinity: bool,
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    /// `f32`
    pub const SINGLE: Self = Self {
        exponent_bits: 8,
        fraction_bits: 23,
        has_infinity: true,
    };
    /// `f16`
    pub const HALF: Self = Self {
        exponent_bits: 5,
        fraction_bits: 10,
        has_infinity: true,
    };
    /// `bf16`
    pub const BRAIN: Self = Self {
        exponent_bits: 8,
        fraction_bits: 7,
        has_infinity: true,
    };

    /// The format of a type's elements. A `tf32` is held 13 bits further up.
    #[inline]
    pub fn of(ty: Type) -> Option<Self> {
        Some(match ty {
            Type::F32 => Self::SINGLE,
            Type::F16 | Type::F16x2 => Self::HALF,
            Type::Bf16 | Type::Bf16x2 => Self::BRAIN,
            Type::Tf32 => Self {
                exponent_bits: 8,
                fraction_bits: 10,
                has_infinity: true,
            },
            Type::E5m2x2 => Self {
                exponent_bits: 5,
                fraction_bits: 2,
                has_infinity: true,
            },
            Type::E4m3x2 => Self {
                exponent_bits: 4,
                fraction_bits: 3,
                has_infinity: false,
            },
            _ => return None,
        })
    }

    /// The width of one element.
    #[inline]
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    /// The sign bit.
    #[inline]
    pub fn sign(self) -> u32 {
        1 << (self.bits() - 1)
    }

    /// The bits of the smallest normal number.
    #[inline]
    pub fn smallest_normal(self) -> u32 {
        1 << self.fraction_bits
    }

    /// The bits of the largest finite number.
    #[inline]
    pub fn largest(self) -> u32 {
        self.sign()
            - 1
            - if self.has_infinity {
                self.smallest_normal()
            } else {
                1
            }
    }

    #[inline]
    pub(crate) fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    /// The value of an element's bits. Bits above it are ignored.
    #[inline(always)]
    pub fn decode(self, bits: u32) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let above_subnormal = (magnitude >> self.fraction_bits).saturating_sub(1);
        let significand = magnitude - (above_subnormal << self.fraction_bits);
        let unit =
            power_of_two(above_subnormal as i32 + self.min_exponent() - self.fraction_bits as i32);
        let special = if self.has_infinity && magnitude == self.largest() + 1 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        let value = if magnitude > self.largest() {
            special
        } else {
            f64::from(significand as i32) * unit
        };
        if bits & self.sign() == 0 {
            value
        } else {
            -value
        }
    }

    /// Like [`Self::decode`], but a subnormal is zero if `flush` is set.
    #[inline(always)]
    pub fn read(self, bits: u32, flush: bool) -> f64 {
        self.decode(
            if flush && bits & (self.sign() - 1) < self.smallest_normal() {
                bits & self.sign()
            } else {
                bits
            },
        )
    }

    /// The bits of a value, rounded.
    #[inline(always)]
    pub fn encode(self, value: f64, rounding: Rounding) -> u32 {
        let negative = value.is_sign_negative();
        let outwards = rounding
            == if negative {
                Rounding::Down
            } else {
                Rounding::Up
            };
        let nearest = rounding == Rounding::Nearest;
        // Anything from here on overflows, and the limit keeps the exponent small.
        let limit = power_of_two(3 - self.min_exponent());
        let magnitude = if value.abs() < limit {
            value.abs()
        } else {
            limit
        };
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(self.min_exponent());
        let units = magnitude * power_of_two(self.fraction_bits as i32 - exponent);
        let whole = if nearest {
            units.round_ties_even()
        } else if outwards {
            units.ceil()
        } else {
            units.floor()
        };
        let whole = whole.max(f64::from(u8::from(outwards && magnitude > 0.0)));
        let bits = (((exponent - self.min_exponent()) as u64) << self.fraction_bits)
            + (whole + power_of_two(52)).to_bits() % (1 << 32);
        let ceiling = self.largest() + u32::from(nearest || outwards || value.is_infinite());
        let sign = if negative { self.sign() } else { 0 };
        if value.is_nan() {
            self.sign() - 1
        } else {
            bits.min(ceiling.into()) as u32 | sign
        }
    }

    /// Like [`Self::encode`], but with `flush` a result is zero if it would be subnormal with an unbounded exponent.
    #[inline(always)]
    pub fn write(self, value: f64, rounding: Rounding, flush: bool) -> u32 {
        let bits = self.encode(value, rounding);
        let tiny = flush
            && self.encode(value * 2.0, rounding) & (self.sign() - 1) < 2 * self.smallest_normal();
        if tiny { bits & self.sign() } else { bits }
    }
}

/// Whether a number is far enough from overflow and underflow that twice its precision is to be had.
#[inline(always)]
fn is_moderate(number: f64) -> bool {
    (power_of_two(-900)..power_of_two(900)).contains(&number.abs())
}

/// A result rounded to nearest, and something with the sign of the exact result minus it.
#[derive(Clone, Copy)]
pub struct Inexact {
    nearest: f64,
    error: f64,
}

impl Inexact {
    /// `a + b`. The rounding decides only the sign of an exact zero.
    #[inline(always)]
    pub fn sum(a: f64, b: f64, rounding: Rounding) -> Self {
        // Negating twice only changes the sign of an exact zero.
        let nearest = if rounding == Rounding::Down {
            -(-a - b)
        } else {
            a + b
        };
        let (large, small) = if a.abs() >= b.abs() { (a, b) } else { (b, a) };
        Self {
            nearest,
            error: small - (nearest - large),
        }
    }

    /// `a * b`, unless it is too large or too small for its error to be exact.
    #[inline(always)]
    pub fn product(a: f64, b: f64) -> Option<Self> {
        let nearest = a * b;
        (is_moderate(nearest) || a == 0.0 || b == 0.0).then(|| Self {
            nearest,
            error: a.mul_add(b, -nearest),
        })
    }

    /// `a / b`, likewise.
    #[inline(always)]
    pub fn quotient(a: f64, b: f64) -> Option<Self> {
        let nearest = a / b;
        let residue = (-nearest).mul_add(b, a);
        (is_moderate(nearest) && is_moderate(a) || a == 0.0).then(|| Self {
            nearest,
            error: if b < 0.0 { -residue } else { residue },
        })
    }

    /// `a * b + c`, likewise. The error is that of Boldo and Muller.
    #[inline(always)]
    pub fn fused(a: f64, b: f64, c: f64) -> Option<Self> {
        let (nearest, product) = (a.mul_add(b, c), Self::product(a, b)?);
        let low = Self::sum(c, product.error, Rounding::Nearest);
        let high = Self::sum(product.nearest, low.nearest, Rounding::Nearest);
        let error = (high.nearest - nearest) + high.error + low.error;
        (is_moderate(nearest) && (is_moderate(c) || c == 0.0)).then_some(Self { nearest, error })
    }

    /// An integer as a double.
    #[inline]
    pub fn integer(value: i128) -> Self {
        let nearest = value as f64;
        Self {
            nearest,
            error: (value - nearest as i128) as f64,
        }
    }

    /// The square root.
    #[inline]
    pub fn root(value: f64) -> Self {
        // Scaled, so that the residue cannot underflow.
        let scale = if value < 1.0 { power_of_two(200) } else { 1.0 };
        let (nearest, scaled) = (value.sqrt(), value.sqrt() * scale);
        Self {
            nearest,
            error: scaled.mul_add(-scaled, value * scale * scale),
        }
    }

    /// The neighbour towards zero, and whether the exact result lies beyond it. An error of NaN means exact.
    #[inline(always)]
    fn truncated(self) -> (u64, bool) {
        let (above, below) = (self.error > 0.0, self.error < 0.0);
        let overshot = if self.nearest < 0.0 { above } else { below };
        (
            self.nearest.to_bits().wrapping_sub(overshot.into()),
            above || below,
        )
    }

    /// The result rounded to odd.
    #[inline(always)]
    pub fn to_odd(self) -> f64 {
        let (bits, inexact) = self.truncated();
        f64::from_bits(bits | u64::from(inexact))
    }

    /// The result rounded to a double in this direction.
    #[inline(always)]
    pub fn round(self, rounding: Rounding) -> f64 {
        let (bits, inexact) = self.truncated();
        let outwards = rounding
            == if self.nearest < 0.0 {
                Rounding::Down
            } else {
                Rounding::Up
            };
        let directed = f64::from_bits(bits.wrapping_add((inexact && outwards).into()));
        if rounding == Rounding::Nearest {
            self.nearest
        } else {
            directed
        }
    }
}

/// A quicker [`Format::encode`] for single precision and a directed rounding.
#[inline(always)]
pub fn to_single(value: f64, rounding: Rounding) -> u32 {
    let nearest = value as f32;
    let (rounded, outwards) = (
        f64::from(nearest).abs(),
        rounding
            == if value < 0.0 {
                Rounding::Down
            } else {
                Rounding::Up
            },
    );
    let (short, long) = (rounded < value.abs(), rounded > value.abs());
    nearest
        .to_bits()
        .wrapping_add((short & outwards).into())
        .wrapping_sub((long & !outwards).into())
}

/// How much larger the exponent's bias is in single precision than in half, in place.
const HALF_REBIAS: u32 = 112 << 23;
/// The smallest normal half, and a single whose last bit is worth the smallest subnormal one.
const HALF_NORMAL: f32 = 1.0 / 16384.0;
const HALF_UNITS: f32 = 0.5;

/// A quicker [`Format::decode`] for `f16`.
#[inline(always)]
pub fn half_to_single(bits: u32) -> u32 {
    let magnitude = bits & 0x7fff;
    let subnormal = (f32::from_bits(HALF_UNITS.to_bits() + magnitude) - HALF_UNITS).to_bits();
    let normal = (magnitude << 13)
        + if magnitude < 0x7c00 {
            HALF_REBIAS
        } else {
            2 * HALF_REBIAS
        };
    (bits & 0x8000) << 16 | if magnitude < 0x400 { subnormal } else { normal }
}

/// Drops the low bits of a number, rounding to nearest.
#[inline(always)]
fn shift_to_nearest(bits: u32, by: u32) -> u32 {
    bits.wrapping_add((1 << (by - 1)) - 1 + (bits >> by & 1)) >> by
}

/// A quicker [`Format::encode`] for `f16`, to nearest.
#[inline(always)]
pub fn single_to_half(value: f32) -> u32 {
    let subnormal = (value.abs() + HALF_UNITS)
        .to_bits()
        .wrapping_sub(HALF_UNITS.to_bits());
    let normal = shift_to_nearest(value.abs().to_bits().wrapping_sub(HALF_REBIAS), 13).min(0x7c00);
    let bits = value.to_bits() >> 16 & 0x8000
        | if value.abs() < HALF_NORMAL {
            subnormal
        } else {
            normal
        };
    if value.is_nan() { 0x7fff } else { bits }
}

/// A quicker [`Format::encode`] for `tf32`, to nearest. The result is in the top 19 bits, as in a register.
#[inline(always)]
pub fn single_to_tf32(value: f32) -> u32 {
    const UNUSED_BITS: u32 = 13;
    let rounded = shift_to_nearest(value.to_bits(), UNUSED_BITS);
    let nan = u32::MAX >> (UNUSED_BITS + 1);
    (if value.is_nan() { nan } else { rounded }) << UNUSED_BITS
}

/// Applies a software operation to doubles, where [`Inexact`] has no error term.
#[cold]
pub fn in_software<const N: usize>(
    operands: [f64; N],
    rounding: Rounding,
    operation: impl Fn([Double; N], Round) -> rustc_apfloat::StatusAnd<Double>,
) -> f64 {
    let round = match rounding {
        Rounding::Nearest => Round::NearestTiesToEven,
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    };
    let result = operation(
        operands.map(|operand| Double::from_bits(operand.to_bits().into())),
        round,
    );
    f64::from_bits(result.value.to_bits() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_terms_round_as_software_does() {
        // Few significant bits make results that are exact or nearly so, and near exponents make sums cancel.
        let mut state = 1_u64;
        let mut draw = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            let spread = [2, 60, 1023][(state >> 40) as usize % 3];
            let exponent = 1023 + (state >> 20) % (2 * spread) - spread;
            let kept = [u64::MAX, u64::MAX << 45, !(u64::MAX << 50) ^ (7 << 50), 1]
                [(state >> 61) as usize % 4];
            let fraction = state >> 7 & kept & u64::MAX >> 12;
            let number = f64::from_bits(state & 1 << 63 | exponent << 52 | fraction);
            if (state >> 30).is_multiple_of(50) {
                number * 0.0
            } else {
                number
            }
        };
        let mut compared = 0;
        for turn in 0..200_000 {
            let (a, b, rounding) = (
                draw(),
                draw(),
                [Rounding::Zero, Rounding::Down, Rounding::Up][turn % 3],
            );
            let c = if turn % 4 == 0 { -(a * b) } else { draw() };
            for (quick, slow) in [
                (
                    Inexact::product(a, b),
                    in_software([a, b], rounding, |[a, b], round| a.mul_r(b, round)),
                ),
                (
                    Inexact::quotient(a, b),
                    in_software([a, b], rounding, |[a, b], round| a.div_r(b, round)),
                ),
                (
                    Inexact::fused(a, b, c),
                    in_software([a, b, c], rounding, |[a, b, c], round| {
                        a.mul_add_r(b, c, round)
                    }),
                ),
            ] {
                let Some(quick) = quick
                    .map(|quick| quick.round(rounding))
                    .filter(|quick| !(quick.is_nan() && slow.is_nan()))
                else {
                    continue;
                };
                assert_eq!(
                    quick.to_bits(),
                    slow.to_bits(),
                    "{a:e} {b:e} {c:e} {rounding:?}"
                );
                compared += 1;
            }
        }
        assert!(compared > 400_000);
    }
}
