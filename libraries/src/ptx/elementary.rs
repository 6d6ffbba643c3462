//! Elementary functions of floats and doubles, by their series. PTX has none for doubles, and its logarithm of a float
//! loses all precision near 1.

use std::f64::consts::{LN_2, LOG2_E, PI};

use super::{Kind, Value};

impl Value<'_> {
    /// The natural logarithm of a number in the range of normal floats.
    pub fn ln(self) -> Self {
        let exponent = self.to(Kind::F32).apply("lg2.approx").to(Kind::S32);
        let mantissa = self * (-exponent).power_of_two(self.kind);
        // ln(m) = 2 atanh(z), with z = (m - 1) / (m + 1).
        let z = (mantissa - 1) / (mantissa + 1);
        let atanh = z * (z * z).series(|power| 1.0 / f64::from(2 * power + 1));
        exponent.to(self.kind) * LN_2 + atanh * 2
    }

    /// The exponential. A result that would be subnormal is zero.
    pub fn exp(self) -> Self {
        let bias = exponent_bias(self.kind);
        let bounded = self.combine("min", bias).combine("max", -bias);
        let exponent = (bounded * LOG2_E).to(Kind::S32);
        let remainder = bounded - exponent.to(self.kind) * LN_2;
        let mantissa = remainder.series(|power| 1.0 / factorial(power));
        let exponent = exponent.combine("min", bias + 1).combine("max", -bias);
        mantissa * exponent.power_of_two(self.kind)
    }

    /// The sine and the cosine of an angle from 0 to 1, in whole turns.
    pub fn sin_cos_of_turns(self) -> [Self; 2] {
        // Half a turn less is near enough to zero for the series, and changes both signs.
        let angle = (self - 0.5) * (2.0 * PI);
        let square = -(angle * angle);
        let sine = angle * square.series(|power| 1.0 / factorial(2 * power + 1));
        let cosine = square.series(|power| 1.0 / factorial(2 * power));
        [-sine, -cosine]
    }

    /// A power series by Horner's rule, with enough terms for each function here.
    fn series(self, coefficient: impl Fn(u32) -> f64) -> Self {
        let degree = if self.kind == Kind::F64 { 15 } else { 9 };
        let highest = self.ptx.variable(self.kind, coefficient(degree));
        (0..degree)
            .rev()
            .fold(highest, |sum, power| sum * self + coefficient(power))
    }

    /// Two to the power of an integer, as a float or a double.
    fn power_of_two(self, kind: Kind) -> Self {
        let biased = self + exponent_bias(kind);
        let bits = match kind {
            Kind::F64 => biased.wide() << (f64::MANTISSA_DIGITS - 1),
            _ => biased << (f32::MANTISSA_DIGITS - 1),
        };
        bits.bits_as(kind)
    }
}

fn exponent_bias(kind: Kind) -> i32 {
    match kind {
        Kind::F64 => f64::MAX_EXP - 1,
        _ => f32::MAX_EXP - 1,
    }
}

fn factorial(number: u32) -> f64 {
    (1..=number).map(f64::from).product()
}
