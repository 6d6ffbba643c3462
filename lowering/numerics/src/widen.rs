//! Turns the elements of A and B into singles, which hold each of them exactly.

use crate::matrix::Element;
use crate::vector::{Cpu, Vector};
use crate::{Format, Sign};

/// The bits of a single that a `tf32` ignores.
const IGNORED_BY_TF32: u32 = 0x1fff;

/// The element at position `part` of each word, counted from the lowest.
#[inline(always)]
pub(crate) fn widen<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    words: &[u32; N],
    element: Element,
    part: usize,
) -> V {
    let words = cpu.load_words(words);
    let start = part as u32 * element.bits();
    let at_bottom = words.shift_right(start, Sign::Unsigned);
    match element {
        Element::Half => at_bottom.widen_low_halves(),
        Element::Brain => at_bottom.shift_left(16),
        Element::Tensor | Element::Double => words.mask(!IGNORED_BY_TF32),
        // An `e5m2` is the upper byte of an `f16`.
        Element::Eight(format) if format.min_exponent() == Format::HALF.min_exponent() => {
            at_bottom.shift_left(8).widen_low_halves()
        }
        // An `e4m3` whose exponent gets a fifth bit is an `f16` that is 256 times too small.
        Element::Eight(_) => {
            let sign = at_bottom.mask(0x80).shift_left(8);
            let magnitude = at_bottom.mask(0x7f);
            // Only the NaN, whose bits are all set, carries into the fifth bit.
            let fifth_bit = magnitude.add_to_words(1).mask(0x80);
            let halves = magnitude.or(fifth_bit).shift_left(7).or(sign);
            halves.widen_low_halves().mul(cpu.repeat(&[256.0; 4]))
        }
        Element::Integer(bits, sign) => {
            let unused = 32 - bits;
            let at_top = at_bottom.shift_left(unused);
            at_top.shift_right(unused, sign).widen_integers()
        }
    }
}
