//! Integer arithmetic.

use warpstep_frontend::Type;
use warpstep_ir::{Graph, IntTest, Pure, Rounding, Routine, Sign, Ty, Value};

use crate::operands::{sign, width};
use crate::syntax::Syntax;
use crate::{Built, Family, Translator};

pub(crate) const FAMILY: Family = Family {
    takes: |ty| !ty.is_float(),
    pure: true,
    instructions: &[
        ("add", |t, s| add(t, s, Pure::Add)),
        ("addc", |t, s| add(t, s, Pure::Add)),
        ("sub", |t, s| add(t, s, Pure::Sub)),
        ("subc", |t, s| add(t, s, Pure::Sub)),
        ("mul", multiply),
        ("mul24", multiply),
        ("mad", multiply),
        ("madc", multiply),
        ("mad24", multiply),
        ("sad", absolute_difference),
        ("div", divide),
        ("rem", divide),
        ("abs", absolute),
        ("neg", negate),
        ("min", |t, s| extreme(t, s, Pure::Min(sign(s.ty())))),
        ("max", |t, s| extreme(t, s, Pure::Max(sign(s.ty())))),
        ("dp4a", dot_product),
        ("dp2a", dot_product),
    ],
};

/// Applies an operation to two operands, or to each half of two packed ones.
fn on_halves(
    t: &mut Translator,
    s: &Syntax,
    op: impl Fn(&mut Translator, Value, Value) -> Value,
) -> Built {
    let [a, b] = t.numbers(s)?;
    let value = if matches!(s.ty(), Type::U16x2 | Type::S16x2) {
        let halves = [0, 16].map(|start| {
            let [a, b] = [a, b].map(|whole| t.g.extract(whole, start, 16, sign(s.ty())));
            op(t, a, b)
        });
        t.g.pack(&halves, 16, Ty::B32)
    } else {
        op(t, a, b)
    };
    t.result(s, value)
}

fn add(t: &mut Translator, s: &Syntax, op: Pure) -> Built {
    if matches!(s.ty(), Type::U16x2 | Type::S16x2) {
        return on_halves(t, s, |t, a, b| t.g.op(op, &[a, b]));
    }
    let [a, b] = t.sources(s)?;
    accumulate(t, s, op, a, b)
}

/// Writes `a + b` or `a - b`, with the saturation and carries that the instruction asks for.
fn accumulate(t: &mut Translator, s: &Syntax, op: Pure, a: Value, b: Value) -> Built {
    if s.has("sat") {
        let saturate = if op == Pure::Add {
            Routine::binary(i32::saturating_add)
        } else {
            Routine::binary(i32::saturating_sub)
        };
        let value = t.g.apply(saturate, &[a, b]);
        return t.result(s, value);
    }
    let overflowed = |t: &mut Translator, before: Value, after: Value| {
        t.g.op(
            Pure::Compare(IntTest::Less(Sign::Unsigned)),
            &if op == Pure::Add {
                [after, before]
            } else {
                [before, after]
            },
        )
    };
    let mut value = t.g.op(op, &[a, b]);
    let mut carry = s.has("cc").then(|| overflowed(t, a, value));
    if s.opcode().ends_with('c') {
        let (partial, flag) = (value, t.get(t.carry));
        // As in hardware, the flag means "no borrow" to a subtraction.
        let flag = if op == Pure::Sub { t.g.not(flag) } else { flag };
        let one = t.g.flag(flag, t.g[a].ty, 1);
        value = t.g.op(op, &[partial, one]);
        carry = carry.map(|first| {
            let second = overflowed(t, partial, value);
            t.g.op(Pure::Or, &[first, second])
        });
    }
    if let Some(carry) = carry {
        let flag = if op == Pure::Sub {
            t.g.not(carry)
        } else {
            carry
        };
        t.set(t.carry, flag);
    }
    t.result(s, value)
}

fn multiply(t: &mut Translator, s: &Syntax) -> Built {
    let (ty, sign) = (s.ty(), sign(s.ty()));
    let (high, wide, short) = (s.has("hi"), s.has("wide"), s.opcode().ends_with("24"));
    s.ignore(&["lo"]);
    let mut factors: [Value; 2] = if high || wide {
        t.numbers(s)?
    } else {
        t.sources(s)?
    };
    if short {
        factors = factors.map(|factor| t.g.extract(factor, 0, 24, sign));
    }
    if wide && ty.bits() == 32 || high && short {
        factors = factors.map(|factor| t.g.op(Pure::Extend(sign), &[factor]));
    }
    let product = if high && !short && ty.bits() > 16 {
        t.g.op(Pure::MulHigh(sign), &factors)
    } else {
        let whole = t.g.op(Pure::Mul, &factors);
        let part = t.g.imm(Pure::Shr(sign), whole, if high { 16 } else { 0 });
        if short {
            t.g.resize(part, Ty::B32, sign)
        } else {
            part
        }
    };
    if s.opcode().starts_with("mul") {
        return t.result(s, product);
    }
    let addend = t.read(
        &s[3],
        if t.g[product].ty == Ty::B64 {
            Type::B64
        } else {
            Type::B32
        },
    )?;
    accumulate(t, s, Pure::Add, product, addend)
}

fn absolute_difference(t: &mut Translator, s: &Syntax) -> Built {
    let [a, b, c] = t.numbers(s)?;
    let ends = [Pure::Max(sign(s.ty())), Pure::Min(sign(s.ty()))].map(|op| t.g.op(op, &[a, b]));
    let difference = t.g.op(Pure::Sub, &ends);
    accumulate(t, s, Pure::Add, difference, c)
}

/// The quotient of two 32-bit numbers is exact in double precision, where it can be found for many lanes at once.
fn quotient_of_words(g: &mut Graph, operands: [Value; 2], sign: Sign) -> Value {
    let doubles = operands.map(|word| g.typed(Pure::IntToFloat(sign), Ty::B64, &[word]));
    let quotient = g.op(Pure::FDiv, &doubles);
    let whole = g.op(Pure::FRound(Rounding::Zero), &[quotient]);
    // Adding this leaves the integer in the low bits.
    let shift = g.real(Ty::B64, 1.5 * (1_u64 << 52) as f64);
    let shifted = g.op(Pure::FAdd, &[whole, shift]);
    g.op(Pure::Truncate, &[shifted])
}

fn long_division(sign: Sign) -> Routine {
    match sign {
        Sign::Signed => {
            Routine::binary(|a: i64, b: i64| if b == 0 { 0 } else { a.wrapping_div(b) })
        }
        Sign::Unsigned => Routine::binary(|a: u64, b| a.checked_div(b).unwrap_or(0)),
    }
}

/// Division by zero gives all ones, as it does in hardware.
fn divide(t: &mut Translator, s: &Syntax) -> Built {
    let [a, b] = t.numbers(s)?;
    let mut value = match width(s.ty()) {
        Ty::B64 => t.g.apply(long_division(sign(s.ty())), &[a, b]),
        _ => quotient_of_words(&mut t.g, [a, b], sign(s.ty())),
    };
    if s.opcode() == "rem" {
        let multiple = t.g.op(Pure::Mul, &[value, b]);
        value = t.g.op(Pure::Sub, &[a, multiple]);
    }
    let (defined, ones) = (t.g.nonzero(b), t.g.constant(width(s.ty()), u64::MAX));
    let value = t.g.select(defined, value, ones);
    t.result(s, value)
}

fn absolute(t: &mut Translator, s: &Syntax) -> Built {
    let [a] = t.numbers(s)?;
    let negated = t.g.negate(a);
    let value = t.g.op(Pure::Max(Sign::Signed), &[a, negated]);
    t.result(s, value)
}

fn negate(t: &mut Translator, s: &Syntax) -> Built {
    let [a] = t.sources(s)?;
    let value = t.g.negate(a);
    t.result(s, value)
}

fn extreme(t: &mut Translator, s: &Syntax, op: Pure) -> Built {
    let relu = s.has("relu");
    on_halves(t, s, |t, a, b| {
        let value = t.g.op(op, &[a, b]);
        if relu {
            t.g.imm(Pure::Max(Sign::Signed), value, 0)
        } else {
            value
        }
    })
}

fn dot_product(t: &mut Translator, s: &Syntax) -> Built {
    let [a, b, mut sum] = t.sources(s)?;
    let terms = if s.opcode() == "dp4a" { 4 } else { 2 };
    let first_byte = s.choose(&[("lo", 0), ("hi", 2)]).unwrap_or(0);
    for term in 0..terms {
        let a = t.g.extract(a, term * 32 / terms, 32 / terms, sign(s.ty()));
        let b =
            t.g.extract(b, (first_byte + term) * 8, 8, sign(s.source_ty()));
        let product = t.g.op(Pure::Mul, &[a, b]);
        sum = t.g.op(Pure::Add, &[sum, product]);
    }
    t.result(s, sum)
}
