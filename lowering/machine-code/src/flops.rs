//! Counts of floating-point operations.

use serde::Serialize;

/// Operations by the kind of unit that does them. A multiply-add is two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Flops {
    /// On 16-bit floats.
    pub fp16: u64,
    /// On 32-bit floats.
    pub fp32: u64,
    /// On 64-bit floats.
    pub fp64: u64,
    /// In matrix products of floats of any width.
    pub tensor: u64,
}

impl Flops {
    /// Adds others, so many times.
    #[inline]
    pub fn add(&mut self, other: Self, times: u64) {
        self.fp16 += other.fp16 * times;
        self.fp32 += other.fp32 * times;
        self.fp64 += other.fp64 * times;
        self.tensor += other.tensor * times;
    }

    /// What these have beyond an earlier count.
    #[inline]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            fp16: self.fp16 - earlier.fp16,
            fp32: self.fp32 - earlier.fp32,
            fp64: self.fp64 - earlier.fp64,
            tensor: self.tensor - earlier.tensor,
        }
    }
}
