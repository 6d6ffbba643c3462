//! The special-function unit: roots, exponentials, logarithms and sines, within the manual's error bounds.
//!
//! They are plain arithmetic with no branch or table, so that they vectorise and give the same bits on every host.
//! The exponential, on which softmax and most activations rest, is warp IR, so that it needs no call.

use std::f64::consts::{FRAC_1_PI, LN_2, LOG2_E, PI};

use warpstep_frontend::Type;
use warpstep_ir::{Graph, Pure, Routine, Sign, Value};

use crate::float::{flush_if, less};
use crate::operands::width;
use crate::syntax::Syntax;
use crate::{Built, Family, Translator};

pub(crate) const FAMILY: Family = Family {
    takes: |ty| matches!(ty, Type::F32 | Type::F64),
    pure: true,
    instructions: &[
        ("rsqrt", reciprocal_root),
        ("ex2", |t, s| approximate(t, s, exp2)),
        ("lg2", |t, s| by_routine(t, s, Routine::unary(log2))),
        ("sin", |t, s| by_routine(t, s, Routine::unary(sine))),
        ("cos", |t, s| by_routine(t, s, Routine::unary(cosine))),
        ("tanh", |t, s| approximate(t, s, tanh)),
    ],
};

fn by_routine(t: &mut Translator, s: &Syntax, routine: Routine) -> Built {
    approximate(t, s, |g, operand| g.apply(routine, &[operand]))
}

fn approximate(
    t: &mut Translator,
    s: &Syntax,
    function: impl FnOnce(&mut Graph, Value) -> Value,
) -> Built {
    s.ignore(&["approx"]);
    let [operand] = t.sources(s)?;
    let operand = flush_if(&mut t.g, s.has("ftz") && s.opcode() != "ex2", operand);
    let value = function(&mut t.g, operand);
    let value = flush_if(&mut t.g, s.has("ftz") && s.opcode() == "ex2", value);
    t.result(s, value)
}

fn reciprocal_root(t: &mut Translator, s: &Syntax) -> Built {
    s.ignore(&["approx"]);
    let [operand] = t.sources(s)?;
    let operand = flush_if(&mut t.g, s.has("ftz"), operand);
    let operands = [
        t.g.real(width(s.ty()), 1.0),
        t.g.op(Pure::FSqrt, &[operand]),
    ];
    let value = t.g.op(Pure::FDiv, &operands);
    t.result(s, value)
}

/// A polynomial with the given coefficients, lowest first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[index]);
    }
    sum
}

/// The Taylor coefficients `sign^n scale^k / k!`, for `k = first + n step`.
const fn taylor<const N: usize>(scale: f64, sign: f64, first: usize, step: usize) -> [f32; N] {
    let (mut coefficients, mut term, mut k, mut n) = ([0.0; N], 1.0, 0, 0);
    while n < N {
        if k == first + n * step {
            coefficients[n] = term as f32;
            (term, n) = (term * sign, n + 1);
        }
        k += 1;
        term *= scale / k as f64;
    }
    coefficients
}

/// Adding this to a small number leaves its nearest integer in the low bits.
const INTEGER_SHIFT: f32 = 12_582_912.0;

fn single(g: &mut Graph, value: f32) -> Value {
    g.word(value.to_bits())
}

/// [`polynomial`] in warp IR.
fn series(g: &mut Graph, x: Value, coefficients: &[f32]) -> Value {
    let terms: Vec<Value> = coefficients.iter().map(|&term| single(g, term)).collect();
    let horner = |sum, term| g.op(Pure::Fma, &[sum, x, term]);
    terms.into_iter().rev().reduce(horner).expect("a term")
}

pub(crate) fn exp2(g: &mut Graph, x: Value) -> Value {
    let [least, most, shift] = [-160.0, 130.0, INTEGER_SHIFT].map(|value| single(g, value));
    let is_low = less(g, x, least);
    let x = g.select(is_low, least, x);
    let is_high = less(g, most, x);
    let x = g.select(is_high, most, x);

    let shifted = g.op(Pure::FAdd, &[x, shift]);
    let nearest = g.op(Pure::FSub, &[shifted, shift]);
    let fraction = g.op(Pure::FSub, &[x, nearest]);
    let mut value = series(g, fraction, &const { taylor::<8>(LN_2, 1.0, 0, 1) });

    // In two steps, since the whole power of two may be out of range when the result is not.
    let whole = g.op(Pure::Sub, &[shifted, shift]);
    let half = g.imm(Pure::Shr(Sign::Signed), whole, 1);
    let rest = g.op(Pure::Sub, &[whole, half]);
    for exponent in [half, rest] {
        let biased = g.imm(Pure::Add, exponent, 127);
        let power = g.imm(Pure::Shl, biased, 23);
        value = g.op(Pure::FMul, &[value, power]);
    }
    value
}

#[inline(always)]
fn log2(x: f32) -> f32 {
    let (scaled, bias) = if x < f32::MIN_POSITIVE {
        (x * 16_777_216.0, 24)
    } else {
        (x, 0)
    };
    let exponent = scaled
        .to_bits()
        .wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()) as i32
        >> 23;
    let near_one = f32::from_bits(scaled.to_bits().wrapping_sub((exponent as u32) << 23));
    let z = (near_one - 1.0) / (near_one + 1.0);
    let series = polynomial(
        z * z,
        [1.0, 3.0, 5.0, 7.0, 9.0].map(|odd: f64| (2.0 * LOG2_E / odd) as f32),
    );
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x > 0.0 {
        x
    } else {
        f32::NAN
    };
    if x > 0.0 && x < f32::INFINITY {
        z.mul_add(series, (exponent - bias) as f32)
    } else {
        special
    }
}

/// The sine of `half_turns * π`.
#[inline(always)]
fn sine_of_half_turns(half_turns: f64) -> f32 {
    let whole = half_turns.round_ties_even();
    let rest = if whole == 0.0 {
        half_turns
    } else {
        half_turns - whole
    } as f32;
    let value = rest * polynomial(rest * rest, const { taylor::<7>(PI, -1.0, 1, 2) });
    if (whole * 0.5).floor() * 2.0 == whole {
        value
    } else {
        -value
    }
}

#[inline(always)]
fn sine(x: f32) -> f32 {
    sine_of_half_turns(f64::from(x) * FRAC_1_PI)
}

#[inline(always)]
fn cosine(x: f32) -> f32 {
    if x == 0.0 {
        1.0
    } else {
        sine_of_half_turns(f64::from(x).mul_add(FRAC_1_PI, 0.5))
    }
}

pub(crate) fn tanh(g: &mut Graph, x: Value) -> Value {
    let [one, rate, limit] = [1.0, (-2.0 * LOG2_E) as f32, 0.2].map(|value| single(g, value));
    let magnitude = g.op(Pure::FAbs, &[x]);
    let exponent = g.op(Pure::FMul, &[magnitude, rate]);
    let decay = exp2(g, exponent);
    let numerator = g.op(Pure::FSub, &[one, decay]);
    let denominator = g.op(Pure::FAdd, &[one, decay]);
    let quotient = g.op(Pure::FDiv, &[numerator, denominator]);
    let sign = g.imm(Pure::And, x, 1 << 31);
    let large = g.op(Pure::Or, &[quotient, sign]);

    // Near zero that difference cancels, and the Taylor series is the more exact.
    let square = g.op(Pure::FMul, &[x, x]);
    let factor = series(g, square, &[1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0]);
    let small = g.op(Pure::FMul, &[x, factor]);
    let is_small = less(g, magnitude, limit);
    g.select(is_small, small, large)
}
