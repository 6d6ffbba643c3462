//! Single- and double-precision arithmetic.

use rustc_apfloat::Float;
use warpstep_frontend::Type;
use warpstep_ir::service::Service;
use warpstep_ir::step::Native;
use warpstep_ir::{FloatTest, Graph, IntTest, Level, Op, Pure, Rounding, Routine, Sign, Ty, Value};
use warpstep_numerics::real::{Format, Inexact, in_software, to_single};

use crate::operands::width;
use crate::syntax::Syntax;
use crate::{Built, Family, NotBuilt, Translator, nan};

pub(crate) const FAMILY: Family = Family {
    takes: |ty| matches!(ty, Type::F32 | Type::F64),
    pure: true,
    instructions: &[
        ("add", |t, s| arithmetic(t, s, Pure::FAdd)),
        ("sub", |t, s| arithmetic(t, s, Pure::FSub)),
        ("mul", |t, s| arithmetic(t, s, Pure::FMul)),
        ("fma", |t, s| arithmetic(t, s, Pure::Fma)),
        ("mad", |t, s| arithmetic(t, s, Pure::Fma)),
        ("div", |t, s| arithmetic(t, s, Pure::FDiv)),
        ("rcp", |t, s| arithmetic(t, s, Pure::FDiv)),
        ("sqrt", |t, s| arithmetic(t, s, Pure::FSqrt)),
        ("abs", |t, s| change_sign(t, s, Pure::FAbs)),
        ("neg", |t, s| change_sign(t, s, Pure::FNeg)),
        ("min", min_max),
        ("max", min_max),
        ("copysign", copy_sign),
        ("testp", classify),
        ("f32x2", arithmetic_on_pairs),
    ],
};

/// The roles of the registers that keep a product's factors for the sums that it is fused into.
const FACTORS: [u8; 2] = [1, 2];

fn sign_bit(ty: Ty) -> u64 {
    1 << (ty.bits() - 1)
}

fn smallest_normal(ty: Ty) -> f64 {
    if ty == Ty::B64 {
        f64::MIN_POSITIVE
    } else {
        f32::MIN_POSITIVE.into()
    }
}

pub(crate) fn less(g: &mut Graph, a: Value, b: Value) -> Value {
    g.op(Pure::FCompare(FloatTest::Less), &[a, b])
}

pub(crate) fn is_number(g: &mut Graph, value: Value) -> Value {
    g.op(Pure::FCompare(FloatTest::Ordered), &[value, value])
}

/// Zero, with the sign of `value`, where `probe` is smaller in magnitude than `limit`.
fn zero_if_below(g: &mut Graph, value: Value, probe: Value, limit: f64) -> Value {
    let (magnitude, limit) = (g.op(Pure::FAbs, &[probe]), g.real(g[value].ty, limit));
    let tiny = less(g, magnitude, limit);
    let zero = g.imm(Pure::And, value, sign_bit(g[value].ty));
    g.select(tiny, zero, value)
}

/// Turns a subnormal into zero.
pub(crate) fn flush(g: &mut Graph, value: Value) -> Value {
    let ty = g[value].ty;
    let is_normal = |bits: u64| ty == Ty::B32 && !f32::from_bits(bits as u32).is_subnormal();
    if g.as_constant(value).is_some_and(is_normal) || g.flushed.contains(&value) {
        return value;
    }
    let flushed = zero_if_below(g, value, value, smallest_normal(ty));
    g.flushed.insert(flushed);
    flushed
}

pub(crate) fn flush_if(g: &mut Graph, wanted: bool, value: Value) -> Value {
    if wanted { flush(g, value) } else { value }
}

/// Limits a value to [0, 1]; NaN gives 0.
pub(crate) fn saturate(g: &mut Graph, value: Value) -> Value {
    let [zero, one] = [0.0, 1.0].map(|limit| g.real(g[value].ty, limit));
    let positive = less(g, zero, value);
    let value = g.select(positive, value, zero);
    let small = less(g, value, one);
    g.select(small, value, one)
}

/// The operands of an arithmetic instruction, and its operation: an FMA if a product is fused into it.
pub(crate) fn fused_operands(
    t: &mut Translator,
    s: &Syntax,
    op: Pure,
    negate: impl Fn(&mut Graph, Value) -> Value,
) -> Built<(Pure, Vec<Value>)> {
    let ty = width(s.ty());
    let mut operands = (1..s.operand_count())
        .map(|index| t.read(&s[index], s.ty()))
        .collect::<Built<Vec<_>>>()?;
    if t.fusion.products.contains(&t.index) {
        for (role, &factor) in FACTORS.into_iter().zip(&operands) {
            let kept = t.companion(t.index, role, ty);
            t.set(kept, factor);
        }
    }
    let Some(&used) = t.fusion.sums.get(&t.index) else {
        return Ok((op, operands));
    };
    let [a, b] = FACTORS.map(|role| {
        let kept = t.companion(used.product, role, ty);
        t.get(kept)
    });
    let (subtracts, other) = (op == Pure::FSub, operands.swap_remove(1 - used.term));
    let a = if used.negated != (subtracts && used.term == 1) {
        negate(&mut t.g, a)
    } else {
        a
    };
    let c = if subtracts && used.term == 0 {
        negate(&mut t.g, other)
    } else {
        other
    };
    Ok((Pure::Fma, vec![a, b, c]))
}

/// An operation on narrow floats that were read into doubles, rounded so that it can be rounded again.
#[inline(always)]
pub(crate) fn exactly(op: Pure, [a, b, c]: [f64; 3], rounding: Rounding) -> f64 {
    match op {
        Pure::FAdd => Inexact::sum(a, b, rounding).to_odd(),
        Pure::FSub => Inexact::sum(a, -b, rounding).to_odd(),
        Pure::Fma => Inexact::sum(a * b, c, rounding).to_odd(),
        Pure::FMul => a * b,
        // These two never come close enough to a narrow number to be mistaken for it.
        Pure::FDiv => a / b,
        _ => a.sqrt(),
    }
}

fn directed(op: Pure, ty: Ty, rounding: Rounding, ftz: bool) -> Routine {
    if ty == Ty::B64 {
        return match op {
            Pure::FAdd => Routine::binary(move |a, b| Inexact::sum(a, b, rounding).round(rounding)),
            Pure::FSub => {
                Routine::binary(move |a, b: f64| Inexact::sum(a, -b, rounding).round(rounding))
            }
            Pure::FMul => Routine::binary(
                #[inline(always)]
                move |a, b| match Inexact::product(a, b) {
                    Some(product) => product.round(rounding),
                    None => in_software([a, b], rounding, |[a, b], to| a.mul_r(b, to)),
                },
            ),
            Pure::FDiv => Routine::binary(
                #[inline(always)]
                move |a, b| match Inexact::quotient(a, b) {
                    Some(quotient) => quotient.round(rounding),
                    None => in_software([a, b], rounding, |[a, b], to| a.div_r(b, to)),
                },
            ),
            Pure::Fma => Routine::ternary(
                #[inline(always)]
                move |a, b, c| match Inexact::fused(a, b, c) {
                    Some(sum) => sum.round(rounding),
                    None => in_software([a, b, c], rounding, |[a, b, c], to| a.mul_add_r(b, c, to)),
                },
            ),
            _ => Routine::unary(move |a| Inexact::root(a).round(rounding)),
        };
    }
    match op {
        // The maths library's `expf` is built on this one.
        Pure::Fma if !ftz => Routine::ternary(
            #[inline(always)]
            move |a: f32, b: f32, c: f32| {
                to_single(
                    exactly(Pure::Fma, [a.into(), b.into(), c.into()], rounding),
                    rounding,
                )
            },
        )
        .or(Native::DirectedFma(rounding)),
        _ => Routine::ternary(
            #[inline(always)]
            move |a: f32, b: f32, c: f32| {
                Format::SINGLE.write(
                    exactly(op, [a.into(), b.into(), c.into()], rounding),
                    rounding,
                    ftz,
                )
            },
        ),
    }
}

fn arithmetic(t: &mut Translator, s: &Syntax, op: Pure) -> Built {
    let is_exact = !s.has("full") && !s.has("approx");
    let (op, operands) = fused_operands(t, s, op, |g, value| g.op(Pure::FNeg, &[value]))?;
    let value = compute(&mut t.g, s, op, operands);
    if matches!(op, Pure::FDiv | Pure::FSqrt) && is_exact && t.variant.is_traced() {
        trace_slow_path(t, value);
    }
    t.result(s, value)
}

/// `add`, `sub`, `mul` and `fma` on two singles in each 64-bit register.
fn arithmetic_on_pairs(t: &mut Translator, s: &Syntax) -> Built {
    s.ignore(&["f32x2"]);
    let op = match s.opcode() {
        "add" => Pure::FAdd,
        "sub" => Pure::FSub,
        "mul" => Pure::FMul,
        "fma" => Pure::Fma,
        _ => return Err(NotBuilt::default()),
    };
    let mut pairs = Vec::new();
    for index in 1..s.operand_count() {
        let pair = t.read(&s[index], Type::B64)?;
        pairs.push(t.g.words(pair));
    }
    let results = [0, 1].map(|half| {
        let operands = pairs.iter().map(|pair| pair[half]).collect();
        let result = compute(&mut t.g, s, op, operands);
        nan::mended(&mut t.g, result)
    });
    let pair = t.g.pack(&results, 32, Ty::B64);
    t.write(&s[0], pair, Type::B64)
}

/// An operation on singles or doubles, rounded, flushed and saturated as the instruction says.
fn compute(g: &mut Graph, s: &Syntax, op: Pure, operands: Vec<Value>) -> Value {
    let ty = width(s.ty());
    let ftz = s.has("ftz");
    let rounding = s.rounding();
    // A correctly rounded result is within the bounds of the approximate forms.
    let approximate = s.has("approx");
    let mut operands: Vec<Value> = operands
        .into_iter()
        .map(|operand| flush_if(g, ftz, operand))
        .collect();
    if s.opcode() == "rcp" {
        operands.insert(0, g.real(ty, 1.0));
    } else if op == Pure::FDiv && approximate {
        // It multiplies by a reciprocal, which is zero for the largest divisors.
        let (magnitude, limit) = (
            g.op(Pure::FAbs, &[operands[1]]),
            g.real(ty, 2_f64.powi(126)),
        );
        let (huge, infinity) = (less(g, limit, magnitude), g.real(ty, f64::INFINITY));
        let infinite = g.op(Pure::FMul, &[operands[1], infinity]);
        operands[1] = g.select(huge, infinite, operands[1]);
    }

    let mut value = match rounding {
        Rounding::Nearest => g.op(op, &operands),
        _ => g.apply(directed(op, ty, rounding, ftz), &operands),
    };
    if ftz && rounding == Rounding::Nearest {
        value = if matches!(op, Pure::FMul | Pure::Fma | Pure::FDiv) && !approximate {
            // What rounds up to the smallest normal only because subnormals are coarse is still flushed. Twice the
            // result is rounded finely enough to tell.
            for index in [0, 2]
                .into_iter()
                .filter(|&index| index == 0 || op == Pure::Fma)
            {
                operands[index] = g.op(Pure::FAdd, &[operands[index]; 2]);
            }
            let doubled = g.op(op, &operands);
            zero_if_below(g, value, doubled, 2.0 * smallest_normal(ty))
        } else {
            flush(g, value)
        };
        g.flushed.insert(value);
    }
    if s.has("sat") {
        saturate(g, value)
    } else {
        value
    }
}

/// Reports the lanes whose quotient or root is no normal number. For those, and for few others, ptxas calls a routine.
fn trace_slow_path(t: &mut Translator, result: Value) {
    let ty = t.g[result].ty;
    let (normal, infinity) = normal_magnitudes(ty);
    let magnitude = t.g.imm(Pure::And, result, sign_bit(ty) - 1);
    let above = t.g.imm(Pure::Sub, magnitude, normal);
    let is_normal = t.g.imm(
        Pure::Compare(IntTest::Less(Sign::Unsigned)),
        above,
        infinity - normal,
    );
    let mut is_slow = t.g.not(is_normal);
    if let Some(guard) = t.guard {
        is_slow = t.g.op(Pure::And, &[is_slow, guard]);
    }
    let lanes = t.g.push(Op::Ballot, Ty::B32, Level::Warp, &[is_slow]);
    t.call(Service::TraceSlowPath(t.index), &[lanes]);
}

/// The bits of the smallest normal number, and of infinity.
fn normal_magnitudes(ty: Ty) -> (u64, u64) {
    if ty == Ty::B64 {
        (1 << 52, 0x7ff << 52)
    } else {
        (1 << 23, 0xff << 23)
    }
}

fn change_sign(t: &mut Translator, s: &Syntax, op: Pure) -> Built {
    let [value] = t.sources(s)?;
    let value = flush_if(&mut t.g, s.has("ftz"), value);
    let value = t.g.op(op, &[value]);
    t.result(s, value)
}

/// `min` or `max`, as the instruction says, of two floats that need no flushing.
pub(crate) fn extreme(g: &mut Graph, s: &Syntax, mut a: Value, mut b: Value) -> Value {
    let (ty, minimum) = (g[a].ty, s.opcode() == "min");
    let signs = s.has("xorsign").then(|| g.op(Pure::Xor, &[a, b]));
    if s.has("abs") {
        [a, b] = [a, b].map(|value| g.op(Pure::FAbs, &[value]));
    }
    let a_wins = if minimum {
        less(g, a, b)
    } else {
        less(g, b, a)
    };
    let mut value = g.select(a_wins, a, b);
    let constant = g.as_constant(b).map(|bits| {
        if ty == Ty::B64 {
            f64::from_bits(bits)
        } else {
            f32::from_bits(bits as u32).into()
        }
    });
    // Of two zeros, the negative one is the smaller.
    if constant.is_none_or(|b| b == 0.0 && b.is_sign_positive() == minimum) {
        let equal = g.op(Pure::FCompare(FloatTest::Equal), &[a, b]);
        let zero = g.op(if minimum { Pure::Or } else { Pure::And }, &[a, b]);
        value = g.select(equal, zero, value);
    }
    if constant.is_none_or(f64::is_nan) {
        let usable = is_number(g, b);
        value = g.select(usable, value, a);
    }
    if let Some(signs) = signs {
        let sign = g.imm(Pure::And, signs, sign_bit(ty));
        value = g.op(Pure::Or, &[value, sign]);
    }
    if s.has("NaN") {
        let (both, nan) = (
            g.op(Pure::FCompare(FloatTest::Ordered), &[a, b]),
            g.constant(ty, sign_bit(ty) - 1),
        );
        value = g.select(both, value, nan);
    }
    value
}

fn min_max(t: &mut Translator, s: &Syntax) -> Built {
    let [first] = t.sources(s)?;
    let mut value = flush_if(&mut t.g, s.has("ftz"), first);
    for index in 2..s.operand_count() {
        let next = t.read(&s[index], s.ty())?;
        let next = flush_if(&mut t.g, s.has("ftz"), next);
        value = extreme(&mut t.g, s, value, next);
    }
    t.result(s, value)
}

fn copy_sign(t: &mut Translator, s: &Syntax) -> Built {
    let [sign, magnitude] = t.sources(s)?;
    let parts = [
        t.g.imm(Pure::And, sign, sign_bit(width(s.ty()))),
        t.g.op(Pure::FAbs, &[magnitude]),
    ];
    let value = t.g.op(Pure::Or, &parts);
    t.result(s, value)
}

fn classify(t: &mut Translator, s: &Syntax) -> Built {
    let ([value], ty) = (t.sources(s)?, width(s.ty()));
    let (normal, infinity) = normal_magnitudes(ty);
    // Each class is a range of magnitudes, as bits. Zero counts as normal.
    let (start, end): (u64, u64) = s.require(&[
        ("finite", (0, infinity)),
        ("infinite", (infinity, infinity + 1)),
        ("number", (0, infinity + 1)),
        ("notanumber", (infinity + 1, sign_bit(ty))),
        ("normal", (normal, infinity)),
        ("subnormal", (1, normal)),
    ])?;
    let magnitude = t.g.imm(Pure::And, value, sign_bit(ty) - 1);
    let above = t.g.imm(Pure::Sub, magnitude, start);
    let mut within = t.g.imm(
        Pure::Compare(IntTest::Less(Sign::Unsigned)),
        above,
        end - start,
    );
    if start == normal {
        let zero = t.g.imm(Pure::Compare(IntTest::Equal), magnitude, 0);
        within = t.g.op(Pure::Or, &[within, zero]);
    }
    t.write(&s[0], within, Type::Pred)
}
