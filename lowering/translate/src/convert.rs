//! `cvt`: between integers and floats of every width.

use warpstep_frontend::Type;
use warpstep_ir::{Graph, Pure, Rounding, Routine, Sign, Ty, Value};
use warpstep_numerics::real::Inexact;
use warpstep_numerics::{Format, inlined};

use crate::float::{flush_if, is_number, saturate};
use crate::half::{Limits, from_single, read_singles};
use crate::operands::{sign, width};
use crate::syntax::Syntax;
use crate::{Built, Family, NotBuilt, Translator, microscaling};

pub(crate) const FAMILY: Family = Family {
    takes: |_| true,
    pure: true,
    instructions: &[("cvt", convert)],
};

const TO_WHOLE: &[(&str, Rounding)] = &[
    ("rni", Rounding::Nearest),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

fn convert(t: &mut Translator, s: &Syntax) -> Built {
    let value = match (s.ty().is_float(), s.source_ty().is_float()) {
        _ if s.has("pack") => pack(t, s)?,
        // The other narrow formats are modifiers, which leaves one type or none.
        _ if s.instruction.types.len() != 2 => microscaling::convert(t, s)?,
        (false, false) => between_integers(t, s)?,
        (true, false) => from_integer(t, s)?,
        (false, true) => to_integer(t, s)?,
        (true, true) => between_floats(t, s)?,
    };
    t.result(s, value)
}

/// Limits an integer of the given sign to the range of `bits` bits of another.
pub(crate) fn clamp(g: &mut Graph, mut value: Value, from: Sign, bits: u32, to: Sign) -> Value {
    let range = |bits: u32, sign| match sign {
        Sign::Signed => (-1_i128 << (bits - 1), (1_i128 << (bits - 1)) - 1),
        Sign::Unsigned => (0, (1_i128 << bits) - 1),
    };
    let (own, wanted) = (range(g[value].ty.bits(), from), range(bits, to));
    if wanted.0 > own.0 {
        value = g.imm(Pure::Max(from), value, wanted.0 as u64);
    }
    if wanted.1 < own.1 {
        g.imm(Pure::Min(from), value, wanted.1 as u64)
    } else {
        value
    }
}

fn between_integers(t: &mut Translator, s: &Syntax) -> Built<Value> {
    let (to, from) = (s.ty(), s.source_ty());
    let [mut value] = t.numbers(s)?;
    if s.has("sat") {
        value = clamp(&mut t.g, value, sign(from), to.bits(), sign(to));
    }
    let value = t.g.resize(value, width(to), sign(from));
    Ok(t.extended(value, to))
}

fn pack(t: &mut Translator, s: &Syntax) -> Built<Value> {
    use Sign::*;
    s.ignore(&["sat"]);
    let narrow = s.choose(&[
        ("u4", (4, Unsigned)),
        ("s4", (4, Signed)),
        ("u2", (2, Unsigned)),
        ("s2", (2, Signed)),
    ]);
    let (bits, to) = narrow.unwrap_or((s.ty().bits(), sign(s.ty())));
    let fields = [t.read(&s[2], Type::S32)?, t.read(&s[1], Type::S32)?]
        .map(|field| clamp(&mut t.g, field, Signed, bits, to));
    let value = t.g.pack(&fields, bits, Ty::B32);
    if bits == 16 {
        return Ok(value);
    }
    let rest = t.read(&s[3], Type::B32)?;
    let rest = t.g.imm(Pure::Shl, rest, (2 * bits).into());
    Ok(t.g.op(Pure::Or, &[value, rest]))
}

fn from_integer(t: &mut Translator, s: &Syntax) -> Built<Value> {
    let (to, from, rounding) = (s.ty(), s.source_ty(), s.rounding());
    let ([value], g) = (t.numbers(s)?, &mut t.g);
    s.ignore(&["ftz"]);
    let single = to == Type::F32 && rounding == Rounding::Nearest;
    let real = match (width(from), sign(from)) {
        (Ty::B32, sign) if single => g.typed(Pure::IntToFloat(sign), Ty::B32, &[value]),
        (Ty::B32, sign) => g.typed(Pure::IntToFloat(sign), Ty::B64, &[value]),
        (_, sign) if single || to == Type::F64 && rounding == Rounding::Nearest => {
            let routine = match (sign, single) {
                (Sign::Signed, true) => Routine::unary(|a: i64| a as f32),
                (Sign::Unsigned, true) => Routine::unary(|a: u64| a as f32),
                (Sign::Signed, false) => Routine::unary(|a: i64| a as f64),
                (Sign::Unsigned, false) => Routine::unary(|a: u64| a as f64),
            };
            g.apply(routine, &[value])
        }
        (_, sign) => {
            let convert = move |bits: u64| {
                let exact = Inexact::integer(if sign == Sign::Signed {
                    (bits as i64).into()
                } else {
                    bits.into()
                });
                if to == Type::F64 {
                    exact.round(rounding)
                } else {
                    exact.to_odd()
                }
            };
            g.apply(Routine::unary(convert), &[value])
        }
    };
    narrow(g, s, real, false)
}

/// The source's elements in single or double precision, lowest first, and rounded to whole numbers if asked.
fn read_floats(t: &mut Translator, s: &Syntax, flush: bool) -> Built<Vec<Value>> {
    let from = s.source_ty();
    let mut values = Vec::new();
    for index in (1..s.operand_count()).rev() {
        if matches!(from, Type::F32 | Type::F64) {
            let value = t.read(&s[index], from)?;
            values.push(flush_if(&mut t.g, flush && from == Type::F32, value));
        } else {
            values.extend(read_singles(t, &s[index], from, false)?);
        }
    }
    if let Some(rounding) = s
        .choose(TO_WHOLE)
        .filter(|&rounding| s.ty().is_float() || rounding != Rounding::Zero)
    {
        values
            .iter_mut()
            .for_each(|value| *value = t.g.op(Pure::FRound(rounding), &[*value]));
    }
    Ok(values)
}

fn to_integer(t: &mut Translator, s: &Syntax) -> Built<Value> {
    let (to, from) = (s.ty(), s.source_ty());
    s.ignore(&["sat"]);
    let (&[value], g) = (&read_floats(t, s, s.has("ftz"))?[..], &mut t.g) else {
        return Err(NotBuilt::default());
    };
    let whole = if to.bits() == 64 {
        let double = if from == Type::F64 {
            value
        } else {
            g.op(Pure::FWiden, &[value])
        };
        let routine = if to.is_signed() {
            Routine::unary(|a: f64| a as i64)
        } else {
            Routine::unary(|a: f64| a as u64)
        };
        g.apply(routine, &[double])
    } else {
        let whole = g.op(Pure::FloatToInt(sign(to)), &[value]);
        clamp(g, whole, sign(to), to.bits(), sign(to))
    };
    if from != Type::F64 && to.bits() < 64 {
        return Ok(whole);
    }
    // Here NaN gives the top bit alone.
    let (usable, top) = (
        is_number(g, value),
        g.constant(width(to), 1 << (to.bits() - 1)),
    );
    let top = t.extended(top, to);
    Ok(t.g.select(usable, whole, top))
}

fn between_floats(t: &mut Translator, s: &Syntax) -> Built<Value> {
    let (to, ftz) = (s.ty(), s.has("ftz"));
    // Hardware does not flush on the way to `f16` when it rounds up or down.
    let keeps_subnormals = to == Type::F16 && matches!(s.rounding(), Rounding::Down | Rounding::Up);
    let mut results = Vec::new();
    for value in read_floats(t, s, ftz && !keeps_subnormals)? {
        results.push(narrow(&mut t.g, s, value, ftz && to == Type::F32)?);
    }
    Ok(if let [single] = results[..] {
        single
    } else {
        t.g.pack(&results, to.bits() / 2, Ty::B32)
    })
}

/// Rounds a single or a double to one element of the instruction's result type.
fn narrow(g: &mut Graph, s: &Syntax, value: Value, ftz: bool) -> Built<Value> {
    let (to, rounding, is_double) = (s.ty(), s.rounding(), g[value].ty == Ty::B64);
    let native = match (to, is_double) {
        (Type::F64, true) => Some(value),
        (Type::F32, false) => Some(flush_if(g, ftz, value)),
        (Type::F64, false) => Some(g.op(Pure::FWiden, &[value])),
        (Type::F32, true) if rounding == Rounding::Nearest && !ftz => {
            Some(g.op(Pure::FNarrow, &[value]))
        }
        _ => None,
    };
    if let Some(value) = native {
        return Ok(if s.has("sat") {
            saturate(g, value)
        } else {
            value
        });
    }
    let format = Format::of(to).ok_or_else(NotBuilt::default)?;
    let (limits, finite, ties_away) = (Limits::of(s), s.has("satfinite"), s.has("rna"));
    if matches!(format, Format::HALF | Format::BRAIN)
        && rounding == Rounding::Nearest
        && !(is_double || ftz || finite || limits.any())
    {
        return Ok(from_single(g, value, format));
    }
    let largest = if finite {
        format.decode(format.largest())
    } else {
        f64::INFINITY
    };
    let position = if to == Type::Tf32 { 13 } else { 0 };
    let encode = inlined(
        #[inline(always)]
        move |value: f64| {
            // A single has bits to spare as a double, and setting the last one breaks a tie outwards.
            let value = if ties_away && value.is_finite() {
                f64::from_bits(value.to_bits() | 1)
            } else {
                value
            };
            let limited = limits.apply(if value.abs() > largest {
                largest.copysign(value)
            } else {
                value
            });
            format.write(limited, rounding, ftz) << position
        },
    );
    let routine = if is_double {
        Routine::unary(encode)
    } else {
        Routine::unary(
            #[inline(always)]
            move |value: f32| encode(value.into()),
        )
    };
    Ok(g.apply(routine, &[value]))
}
