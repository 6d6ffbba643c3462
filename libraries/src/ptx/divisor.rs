//! Division by a number that the host knows, as a multiplication and a shift (Granlund and Montgomery, 1994).

use super::{Ptx, Value};

#[derive(Clone, Copy, Default)]
pub struct Divisor {
    divisor: u32,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// The divisor is from 1 to 2^31.
    pub fn new(divisor: u32) -> Self {
        let shift = divisor.next_power_of_two().ilog2();
        let excess = (1_u64 << shift) - u64::from(divisor);
        Self {
            divisor,
            multiplier: ((excess << 32) / u64::from(divisor) + 1) as u32,
            shift,
        }
    }

    /// The divisor, which is a field of the kernel.
    pub fn value<'k>(&self, ptx: &'k Ptx) -> Value<'k> {
        ptx.argument(&self.divisor)
    }

    /// The quotient and the remainder of a number below 2^31.
    pub fn divide<'k>(&self, number: Value<'k>) -> (Value<'k>, Value<'k>) {
        let ptx = number.ptx;
        let high = number.binary("mul.hi.u32", ptx.argument(&self.multiplier));
        let quotient = (high + number) >> ptx.argument(&self.shift);
        (quotient, number - quotient * self.value(ptx))
    }
}
