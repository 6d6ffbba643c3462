//! What can be said about an integer operation without running it.

use crate::{Graph, IntTest, Op, Pure, Sign, Ty, Value};

impl Graph {
    /// A simpler value with the same result, if there is one. Constants move to the right.
    pub(crate) fn fold(&mut self, op: Pure, ty: Ty, args: &[Value]) -> Option<Value> {
        use Pure::*;
        let left = args[0];
        let (a, b) = (
            self.as_constant(left),
            args.get(1).and_then(|&arg| self.as_constant(arg)),
        );
        if op == Select {
            return a
                .map(|holds| args[2 - holds as usize])
                .or((args[1] == args[2]).then_some(args[1]));
        }
        if let Some(a) = a.filter(|_| b.is_some() || args.len() == 1) {
            return evaluate(op, self[left].ty, a, b.unwrap_or(0))
                .map(|bits| self.constant(ty, bits));
        }
        let inner = (self[left].op, self[left].args.first().copied());
        let inner_constant = self[left]
            .args
            .get(1)
            .and_then(|&arg| self.as_constant(arg));
        match (op, b, inner) {
            (Add | Mul | And | Or | Xor, None, _) if a.is_some() => {
                Some(self.typed(op, ty, &[args[1], left]))
            }
            (Add | Sub | Or | Xor | Shl | Shr(_), Some(0), _) => Some(left),
            (Mul | And, Some(0), _) => Some(args[1]),
            (And, Some(b), _) if b == ty.ones() => Some(left),
            (Mul, Some(b), _) if b.is_power_of_two() => Some(self.imm(Shl, left, b.ilog2().into())),
            (Truncate, _, (Op::Pure(Extend(_)), narrow)) | (Not, _, (Op::Pure(Not), narrow)) => {
                narrow
            }
            // The next two are how compilers spell the extension of a 32-bit index.
            (And, Some(0xffff_ffff), _) => {
                let low = self.op(Truncate, &[left]);
                Some(self.op(Extend(Sign::Unsigned), &[low]))
            }
            // This is how compilers spell `x / 16 * 8`. With the mask first, the lanes of a row are seen to agree.
            (And, Some(mask), (Op::Pure(Shr(Sign::Unsigned)), Some(whole)))
                if mask % 2 == 0
                    && let Some(by @ 1..32) = inner_constant =>
            {
                let kept = self.imm(And, whole, mask << by);
                Some(self.imm(Shr(Sign::Unsigned), kept, by))
            }
            (Shr(sign), Some(by @ ..=32), (Op::Pure(Shl), Some(wide)))
                if ty == Ty::B64 && inner_constant == Some(32) =>
            {
                let low = self.op(Truncate, &[wide]);
                let extended = self.op(Extend(sign), &[low]);
                Some(self.imm(Shl, extended, 32 - by))
            }
            _ => None,
        }
    }

    /// How many low bits of an instruction's result must be zero.
    pub(crate) fn known_zeros(&self, op: Op, args: &[Value]) -> u8 {
        use Pure::*;
        let zeros = |index: usize| self[args[index]].zeros;
        let shift = || {
            self.as_constant(args[1])
                .map(|by| (by % u64::from(self[args[0]].ty.bits())) as u8)
        };
        match op {
            Op::Const(bits) => bits.trailing_zeros() as u8,
            Op::Pure(Add | Sub | Or | Xor | Min(_) | Max(_)) => zeros(0).min(zeros(1)),
            Op::Pure(Mul) => zeros(0) + zeros(1),
            Op::Pure(And) => zeros(0).max(zeros(1)),
            Op::Pure(Shl) => zeros(0) + shift().unwrap_or(0),
            Op::Pure(Shr(_)) => shift().map_or(0, |by| zeros(0).saturating_sub(by)),
            Op::Pure(Extend(_) | Truncate) | Op::Raise => zeros(0),
            Op::Pure(Select) => zeros(1).min(zeros(2)),
            _ => 0,
        }
    }
}

/// The result of an integer operation on constants of type `ty`.
fn evaluate(op: Pure, ty: Ty, a: u64, b: u64) -> Option<u64> {
    let number = |bits: u64, sign| {
        if sign == Sign::Signed {
            ty.signed(bits).into()
        } else {
            i128::from(bits)
        }
    };
    let shift = b % u64::from(ty.bits());
    Some(match op {
        Pure::Add => a.wrapping_add(b),
        Pure::Sub => a.wrapping_sub(b),
        Pure::Mul => a.wrapping_mul(b),
        Pure::Min(sign) => number(a, sign).min(number(b, sign)) as u64,
        Pure::Max(sign) => number(a, sign).max(number(b, sign)) as u64,
        Pure::And => a & b,
        Pure::Or => a | b,
        Pure::Xor => a ^ b,
        Pure::Not => !a,
        Pure::Shl => a << shift,
        Pure::Shr(sign) => (number(a, sign) >> shift) as u64,
        Pure::Extend(sign) => number(a, sign) as u64,
        Pure::Truncate => a,
        Pure::Compare(IntTest::Equal) => (a == b).into(),
        Pure::Compare(IntTest::NotEqual) => (a != b).into(),
        Pure::Compare(IntTest::Less(sign)) => (number(a, sign) < number(b, sign)).into(),
        Pure::Compare(IntTest::LessOrEqual(sign)) => (number(a, sign) <= number(b, sign)).into(),
        Pure::FNeg => a ^ 1 << (ty.bits() - 1),
        Pure::FAbs => a & ty.ones() >> 1,
        _ => return None,
    })
}
