//! Arithmetic on `f16` and `bf16`, alone and in pairs.

use warpstep_frontend::{Operand, Type};

use super::approximate::{exp2, tanh};
use super::float::{exactly, extreme, fused_operands};
use super::syntax::Syntax;
use super::{Built, Family, NotBuilt, Translator};
use crate::ir::{Graph, Pure, Rounding, Sign, Ty, Value};
use crate::routine::inlined;
use crate::{Format, Routine};

pub(super) const FAMILY: Family = Family {
    takes: is_half,
    pure: true,
    instructions: &[
        ("add", |t, s| arithmetic(t, s, Pure::FAdd)),
        ("sub", |t, s| arithmetic(t, s, Pure::FSub)),
        ("mul", |t, s| arithmetic(t, s, Pure::FMul)),
        ("fma", |t, s| arithmetic(t, s, Pure::Fma)),
        ("neg", |t, s| unary(t, s, |x| -x)),
        ("abs", |t, s| unary(t, s, f32::abs)),
        ("ex2", |t, s| unary(t, s, exp2)),
        ("tanh", |t, s| unary(t, s, tanh)),
        ("min", min_max),
        ("max", min_max),
    ],
};

pub(super) fn is_half(ty: Type) -> bool {
    matches!(ty, Type::F16 | Type::F16x2 | Type::Bf16 | Type::Bf16x2)
}

/// The format of an instruction whose types are all the same.
fn format(s: &Syntax) -> Built<Format> {
    Format::of(s.ty()).filter(|_| s.ty() == s.source_ty()).ok_or_else(NotBuilt::default)
}

/// What `.sat` and `.relu` do to a result.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    saturate: bool,
    relu: bool,
}

impl Limits {
    pub fn of(s: &Syntax) -> Self {
        Self { saturate: s.has("sat"), relu: s.has("relu") }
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
            let value = function([format.read(a, ftz), format.read(b, ftz), format.read(c, ftz)]);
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
    let value =
        t.g.apply(elementwise(s, move |operands| exactly(op, operands, Rounding::Nearest))?, &operands);
    t.result(s, value)
}

fn unary(t: &mut Translator, s: &Syntax, function: fn(f32) -> f32) -> Built {
    s.ignore(&["approx"]);
    let operands: [Value; 1] = t.sources(s)?;
    let value = t.g.apply(elementwise(s, move |[x, ..]| function(x as f32).into())?, &operands);
    t.result(s, value)
}

/// The element in the low bits of a value, as a single-precision float.
pub(super) fn to_single(g: &mut Graph, value: Value, format: Format, ftz: bool) -> Value {
    if format == Format::BRAIN && !ftz {
        return g.imm(Pure::Shl, value, 16);
    }
    g.apply(Routine::unary(move |bits| format.read(bits, ftz) as f32), &[value])
}

/// Each element of an operand as a single-precision float, lowest first.
pub(super) fn read_singles(t: &mut Translator, operand: &Operand, ty: Type, ftz: bool) -> Built<Vec<Value>> {
    let (whole, format) = (t.read(operand, ty)?, Format::of(ty).ok_or_else(NotBuilt::default)?);
    let elements = (0..ty.bits()).step_by(format.bits() as usize).map(|start| {
        let element = t.g.imm(Pure::Shr(Sign::Unsigned), whole, start.into());
        to_single(&mut t.g, element, format, ftz)
    });
    Ok(elements.collect())
}

fn min_max(t: &mut Translator, s: &Syntax) -> Built {
    let (format, ftz) = (format(s)?, s.has("ftz"));
    let mut results = Vec::new();
    for (a, b) in read_singles(t, &s[1], s.ty(), ftz)?.into_iter().zip(read_singles(t, &s[2], s.ty(), ftz)?) {
        let value = extreme(&mut t.g, s, a, b);
        results.push(
            t.g.apply(Routine::unary(move |x: f32| format.encode(x.into(), Rounding::Nearest)), &[value]),
        );
    }
    let value = t.g.pack(&results, 16, Ty::B32);
    t.result(s, value)
}
