//! A register, and arithmetic on it.

use std::fmt::{self, Display};

use strum::{EnumCount, EnumIter};

use super::{Ptx, WARP};

/// A register's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, EnumCount, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Pred,
    B16,
    S32,
    S64,
    F32,
    F64,
}

impl Kind {
    pub(super) fn prefix(self) -> &'static str {
        ["%p", "%h", "%r", "%l", "%f", "%d"][self as usize]
    }

    fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The type that logic has for it.
    fn untyped(self) -> &'static str {
        ["pred", "b16", "b32", "b64", "b32", "b64"][self as usize]
    }
}

/// A register or a constant.
pub trait Operand: Copy {
    /// How it is written in an instruction of some type.
    fn text(self, kind: Kind) -> String;
}

impl Operand for Value<'_> {
    fn text(self, _: Kind) -> String {
        self.to_string()
    }
}

impl Operand for f64 {
    fn text(self, kind: Kind) -> String {
        match kind {
            Kind::F32 => format!("0f{:08x}", (self as f32).to_bits()),
            Kind::F64 => format!("0d{:016x}", self.to_bits()),
            _ => self.to_string(),
        }
    }
}

impl Operand for u32 {
    fn text(self, kind: Kind) -> String {
        f64::from(self).text(kind)
    }
}

impl Operand for i32 {
    fn text(self, kind: Kind) -> String {
        f64::from(self).text(kind)
    }
}

#[derive(Clone, Copy)]
pub struct Value<'k> {
    pub ptx: &'k Ptx,
    pub kind: Kind,
    number: u32,
}

impl Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.kind.prefix(), self.number)
    }
}

impl<'k> Value<'k> {
    pub(super) fn new(ptx: &'k Ptx, kind: Kind, number: u32) -> Self {
        Self { ptx, kind, number }
    }

    /// Changes the register.
    pub fn set(self, value: impl Operand) {
        let kind = self.kind;
        self.ptx
            .emit(format_args!("mov.{kind} {self}, {}", value.text(kind)));
    }

    /// Adds a product to the register.
    pub fn add_product(self, a: Self, b: Self) {
        let kind = self.kind;
        let opcode = if kind.is_float() { "fma.rn" } else { "mad.lo" };
        self.ptx
            .emit(format_args!("{opcode}.{kind} {self}, {a}, {b}, {self}"));
    }

    /// The result of an instruction of its own type, such as `abs` or `sqrt.rn`.
    pub fn apply(self, opcode: &str) -> Self {
        self.ptx
            .compute(self.kind, format_args!("{opcode}.{}", self.kind), self)
    }

    /// The same with a second operand.
    pub fn combine(self, opcode: &str, other: impl Operand) -> Self {
        self.binary(format_args!("{opcode}.{}", self.kind), other)
    }

    /// The result of an instruction whose opcode has its type.
    pub fn binary(self, opcode: impl Display, other: impl Operand) -> Self {
        let operands = format_args!("{self}, {}", other.text(self.kind));
        self.ptx.compute(self.kind, opcode, operands)
    }

    /// A predicate, by a comparison with its type, such as `lt.u32`.
    pub fn compare(self, how: impl Display, other: impl Operand) -> Self {
        let operands = format_args!("{self}, {}", other.text(self.kind));
        self.ptx
            .compute(Kind::Pred, format_args!("setp.{how}"), operands)
    }

    pub fn below(self, other: impl Operand) -> Self {
        self.compare(format_args!("lt.{}", self.kind), other)
    }

    pub fn above(self, other: impl Operand) -> Self {
        self.compare(format_args!("gt.{}", self.kind), other)
    }

    pub fn equals(self, other: impl Operand) -> Self {
        self.compare(format_args!("eq.{}", self.kind), other)
    }

    /// Itself where a condition holds, and elsewhere another.
    pub fn or_unless(self, condition: Self, other: impl Operand) -> Self {
        let kind = self.kind;
        let operands = format_args!("{self}, {}, {condition}", other.text(kind));
        self.ptx
            .compute(kind, format_args!("selp.{kind}"), operands)
    }

    /// Its value in another type, rounded to the nearest.
    pub fn to(self, kind: Kind) -> Self {
        let rounding = match (self.kind, kind) {
            (from, to) if from == to => return self,
            (Kind::F32, Kind::F64) => "",
            (_, to) if to.is_float() => ".rn",
            (from, _) if from.is_float() => ".rni",
            _ => "",
        };
        self.ptx.compute(
            kind,
            format_args!("cvt{rounding}.{kind}.{}", self.kind),
            self,
        )
    }

    /// The same in 64 bits.
    pub fn wide(self) -> Self {
        self.to(Kind::S64)
    }

    /// Its bits, as a type of the same size.
    pub fn bits_as(self, kind: Kind) -> Self {
        self.ptx
            .compute(kind, format_args!("mov.{}", kind.untyped()), self)
    }

    /// Combines the values of a warp's lanes by an instruction such as `add`. All of them get the result.
    pub fn over_warp(self, opcode: &str) -> Self {
        let distances = (0..WARP.ilog2()).map(|power| 1 << power);
        distances.fold(self, |value, distance| {
            value.combine(opcode, value.exchange(distance))
        })
    }

    /// The value of the lane whose number differs by these bits.
    fn exchange(self, bits: u32) -> Self {
        let ptx = self.ptx;
        let shuffle = |word: Self| {
            ptx.compute(
                word.kind,
                "shfl.sync.bfly.b32",
                format_args!("{word}, {bits}, 31, -1"),
            )
        };
        if self.kind != Kind::F64 {
            return shuffle(self);
        }
        let halves = [(); 2].map(|()| ptx.register(Kind::S32));
        ptx.emit(format_args!("mov.b64 {}, {self}", super::vector(&halves)));
        ptx.compute(self.kind, "mov.b64", super::vector(&halves.map(shuffle)))
    }
}

/// Gives values an operator, whose opcode depends on their kind.
macro_rules! operator {
    ($trait:ident $method:ident, $opcode:expr) => {
        impl<O: Operand> std::ops::$trait<O> for Value<'_> {
            type Output = Self;

            fn $method(self, other: O) -> Self {
                let opcode: fn(Kind) -> String = $opcode;
                self.binary(opcode(self.kind), other)
            }
        }
    };
}

operator!(Add add, |kind| format!("add.{kind}"));
operator!(Sub sub, |kind| format!("sub.{kind}"));
operator!(BitAnd bitand, |kind| format!("and.{}", kind.untyped()));
operator!(BitOr bitor, |kind| format!("or.{}", kind.untyped()));
operator!(BitXor bitxor, |kind| format!("xor.{}", kind.untyped()));
operator!(Shl shl, |kind| format!("shl.{}", kind.untyped()));
operator!(Shr shr, |kind| format!("shr.{}", kind.untyped()));
operator!(Mul mul, |kind| match kind.is_float() {
    true => format!("mul.{kind}"),
    false => format!("mul.lo.{kind}"),
});
// Integers that are divided are never negative.
operator!(Div div, |kind| match kind {
    Kind::S32 => "div.u32".into(),
    _ => format!("div.rn.{kind}"),
});
operator!(Rem rem, |_| "rem.u32".into());

impl std::ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply("neg")
    }
}

impl std::ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.ptx
            .compute(self.kind, format_args!("not.{}", self.kind.untyped()), self)
    }
}

impl Value<'_> {
    /// Its quotient and remainder by a power of two.
    pub fn split(self, power_of_two: u32) -> (Self, Self) {
        assert!(power_of_two.is_power_of_two());
        (self >> power_of_two.ilog2(), self & (power_of_two - 1))
    }
}
