//! Arithmetic on `f16` and `bf16`, alone and in pairs.

use warpstep_frontend::{Operand, Type};
use warpstep_ir::step::Native;
use warpstep_ir::{FloatTest, Graph, Pure, Rounding, Routine, Sign, Ty, Value};
use warpstep_numerics::{Format, inlined, real};

use crate::approximate::{exp2, tanh};
use crate::float::{exactly, extreme, flush_if, fused_operands, is_number};
use crate::syntax::Syntax;
use crate::{Built, Family, NotBuilt, Translator};

pub(crate) const FAMILY: Family = Family {
    takes: is_half,
    pure: true,
    instructions: &[
        ("add", |t, s| arithmetic(t, s, Pure::FAdd)),
        ("sub", |t, s| arithmetic(t, s, Pure::FSub)),
        ("mul", |t, s| arithmetic(t, s, Pure::FMul)),
        ("fma", |t, s| arithmetic(t, s, Pure::Fma)),
        ("neg", |t, s| unary(t, s, |g, x| g.op(Pure::FNeg, &[x]))),
        ("abs", |t, s| unary(t, s, |g, x| g.op(Pure::FAbs, &[x]))),
        ("ex2", |t, s| unary(t, s, exp2)),
        ("tanh", |t, s| unary(t, s, tanh)),
        ("min", min_max),
        ("max", min_max),
    ],
};

pub(crate) fn is_half(ty: Type) -> bool {
    matches!(ty, Type::F16 | Type::F16x2 | Type::Bf16 | Type::Bf16x2)
}

/// The format of an instruction whose types are all the same.
fn format(s: &Syntax) -> Built<Format> {
    Format::of(s.ty())
        .filter(|_| s.ty() == s.source_ty())
        .ok_or_else(NotBuilt::default)
}

/// What `.sat` and `.relu` do to a result.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    saturate: bool,
    relu: bool,
}

impl Limits {
    pub fn of(s: &Syntax) -> Self {
        Self {
            saturate: s.has("sat"),
            relu: s.has("relu"),
        }
    }

    pub fn any(self) -> bool {
        self.saturate || self.relu
    }

    #[inline(always)]
    pub fn apply(self, value: f64) -> f64 {
        match value {
            ..=0.0 if self.any() => 0.0,
            1.0.. if self.saturate => 1.0,
            _ if self.saturate && value.is_nan() => 0.0,
            _ => value,
        }
    }
}

/// A routine that applies `function` to each element of up to three operands.
fn elementwise(
    s: &Syntax,
    function: impl Fn([f64; 3]) -> f64 + Copy + Send + Sync + 'static,
) -> Built<Routine> {
    let (format, ftz, limits) = (format(s)?, s.has("ftz"), Limits::of(s));
    let element = inlined(
        #[inline(always)]
        move |a: u32, b: u32, c: u32| {
            let value = function([
                format.read(a, ftz),
                format.read(b, ftz),
                format.read(c, ftz),
            ]);
            format.write(limits.apply(value), Rounding::Nearest, ftz)
        },
    );
    Ok(match s.ty().bits() {
        16 => Routine::ternary(element),
        _ => Routine::ternary(
            #[inline(always)]
            move |a, b, c| element(a, b, c) | element(a >> 16, b >> 16, c >> 16) << 16,
        ),
    })
}

fn arithmetic(t: &mut Translator, s: &Syntax, op: Pure) -> Built {
    s.ignore(&["rn"]);
    let (op, operands) = fused_operands(t, s, op, |g, value| g.imm(Pure::Xor, value, 0x8000_8000))?;
    let format = format(s)?;
    if s.has("ftz") || Limits::of(s).any() {
        let routine = elementwise(s, move |operands| exactly(op, operands, Rounding::Nearest))?;
        let value = t.g.apply(routine, &operands);
        return t.result(s, value);
    }
    // Single precision has over twice the bits, so that rounding twice is harmless for one operation.
    let mut results = Vec::new();
    for start in (0..s.ty().bits()).step_by(16) {
        let mut elements = Vec::new();
        for &operand in &operands {
            let element = t.g.imm(Pure::Shr(Sign::Unsigned), operand, start.into());
            elements.push(to_single(&mut t.g, element, format, false));
        }
        let single = match op {
            Pure::FAdd | Pure::FSub => t.g.op(op, &elements),
            Pure::FMul if format == Format::HALF => t.g.op(op, &elements),
            _ if format == Format::HALF => halves_fused_to_odd(&mut t.g, &elements),
            _ => brains_to_odd(&mut t.g, op, &elements),
        };
        results.push(from_single(&mut t.g, single, format));
    }
    let value = if let [only] = results[..] {
        only
    } else {
        t.g.pack(&results, 16, Ty::B32)
    };
    t.result(s, value)
}

/// The product of two halves is exact in single precision, and the error of a sum can be found exactly.
fn halves_fused_to_odd(g: &mut Graph, operands: &[Value]) -> Value {
    let (product, addend) = (g.op(Pure::FMul, &operands[..2]), operands[2]);
    let sum = g.op(Pure::FAdd, &[product, addend]);
    let kept_of_product = g.op(Pure::FSub, &[sum, addend]);
    let kept_of_addend = g.op(Pure::FSub, &[sum, kept_of_product]);
    let lost_of_product = g.op(Pure::FSub, &[product, kept_of_product]);
    let lost_of_addend = g.op(Pure::FSub, &[addend, kept_of_addend]);
    let (error, zero) = (
        g.op(Pure::FAdd, &[lost_of_product, lost_of_addend]),
        g.word(0),
    );
    let (inexact, signs) = (
        g.op(Pure::FCompare(FloatTest::Different), &[error, zero]),
        g.op(Pure::Xor, &[error, sum]),
    );
    let overshot = g.imm(Pure::Shr(Sign::Signed), signs, 31);
    let truncated = g.op(Pure::Add, &[sum, overshot]);
    let odd = g.imm(Pure::Or, truncated, 1);
    g.select(inexact, odd, sum)
}

/// A product of two `bf16`, with or without an addend, as a single that can be rounded again.
///
/// The product may be out of a single's range, so the error is found in double precision. It is exact wherever the single
/// lies half way between two `bf16`, and elsewhere the last bit does not matter.
fn brains_to_odd(g: &mut Graph, op: Pure, operands: &[Value]) -> Value {
    let nearest = g.op(op, operands);
    let [a, b, rounded] = [operands[0], operands[1], nearest].map(|x| g.op(Pure::FWiden, &[x]));
    let product = g.op(Pure::FMul, &[a, b]);
    let mut error = g.op(Pure::FSub, &[product, rounded]);
    if let Some(&addend) = operands.get(2) {
        let addend = g.op(Pure::FWiden, &[addend]);
        error = g.op(Pure::FAdd, &[error, addend]);
    }
    // This is positive if the exact result is further from zero.
    let outwards = g.op(Pure::FMul, &[error, rounded]);
    let zero = g.real(Ty::B64, 0.0);
    let inexact = g.op(Pure::FCompare(FloatTest::Different), &[outwards, zero]);
    let overshot = g.op(Pure::FCompare(FloatTest::Less), &[outwards, zero]);
    let smaller = g.imm(Pure::Sub, nearest, 1);
    let truncated = g.select(overshot, smaller, nearest);
    let odd = g.imm(Pure::Or, truncated, 1);
    g.select(inexact, odd, nearest)
}

fn unary(t: &mut Translator, s: &Syntax, function: fn(&mut Graph, Value) -> Value) -> Built {
    s.ignore(&["approx"]);
    let format = format(s)?;
    let ftz = s.has("ftz");
    let mut results = Vec::new();
    for element in read_singles(t, &s[1], s.ty(), ftz)? {
        let value = function(&mut t.g, element);
        // Only `bf16` can underflow under `.ftz`, and it has the exponents of a single.
        let value = flush_if(&mut t.g, ftz, value);
        results.push(from_single(&mut t.g, value, format));
    }
    let value = t.g.pack(&results, 16, Ty::B32);
    t.result(s, value)
}

/// The element in the low bits of a value, as a single-precision float.
pub(crate) fn to_single(g: &mut Graph, value: Value, format: Format, ftz: bool) -> Value {
    match format {
        Format::BRAIN if !ftz => g.imm(Pure::Shl, value, 16),
        Format::HALF if !ftz => g.apply(
            Routine::unary(real::half_to_single).or(Native::FromHalf),
            &[value],
        ),
        _ => g.apply(
            Routine::unary(move |bits| format.read(bits, ftz) as f32),
            &[value],
        ),
    }
}

/// A single-precision float, rounded to the nearest `f16` or `bf16`.
pub(crate) fn from_single(g: &mut Graph, value: Value, format: Format) -> Value {
    if format == Format::HALF {
        return g.apply(
            Routine::unary(real::single_to_half).or(Native::ToHalf),
            &[value],
        );
    }
    // Adding just under half of the last place rounds to nearest, and one more on an odd number breaks ties to even.
    let odd = g.extract(value, 16, 1, Sign::Unsigned);
    let bias = g.imm(Pure::Add, odd, 0x7fff);
    let rounded = g.op(Pure::Add, &[value, bias]);
    let (usable, bits, nan) = (
        is_number(g, value),
        g.imm(Pure::Shr(Sign::Unsigned), rounded, 16),
        g.word(0x7fff),
    );
    g.select(usable, bits, nan)
}

/// Each element of an operand as a single-precision float, lowest first.
pub(crate) fn read_singles(
    t: &mut Translator,
    operand: &Operand,
    ty: Type,
    ftz: bool,
) -> Built<Vec<Value>> {
    let (whole, format) = (
        t.read(operand, ty)?,
        Format::of(ty).ok_or_else(NotBuilt::default)?,
    );
    let elements = (0..ty.bits()).step_by(format.bits() as usize).map(|start| {
        let element = t.g.imm(Pure::Shr(Sign::Unsigned), whole, start.into());
        to_single(&mut t.g, element, format, ftz)
    });
    Ok(elements.collect())
}

fn min_max(t: &mut Translator, s: &Syntax) -> Built {
    let (format, ftz) = (format(s)?, s.has("ftz"));
    let mut results = Vec::new();
    for (a, b) in read_singles(t, &s[1], s.ty(), ftz)?
        .into_iter()
        .zip(read_singles(t, &s[2], s.ty(), ftz)?)
    {
        let value = extreme(&mut t.g, s, a, b);
        results.push(from_single(&mut t.g, value, format));
    }
    let value = t.g.pack(&results, 16, Ty::B32);
    t.result(s, value)
}
