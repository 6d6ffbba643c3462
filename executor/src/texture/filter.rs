//! Which texels a coordinate selects, and with what weights. Hardware has eight bits for a fraction.
//!
//! Every rounding in here is the one that an H100 was measured to make.

use super::Sampler;

/// The weight of a whole texel.
pub(super) const WHOLE: i64 = 256;

/// A normalised coordinate is cut down to this many steps. From `FAR` on, it has no fraction.
const COORDINATE_STEPS: f64 = (1 << 21) as f64;
const FAR: f64 = (1_u64 << 30) as f64;

/// How many bits beyond its own a float keeps when it is aligned with the largest that it is filtered with.
const GUARD_BITS: i32 = 4;

const WRAP: u32 = 0;
const MIRROR: u32 = 2;
const BORDER: u32 = 3;

/// Two neighbours along an axis, where `None` is the border, and the weight of the second.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub texels: [Option<u64>; 2],
    pub weight: i64,
}

impl Sampler {
    /// The texel that an index stands for, along an axis of `size` texels.
    #[inline(always)]
    pub(super) fn texel(&self, axis: usize, index: i64, size: i64) -> Option<u64> {
        let inside = match self.address_modes[axis] {
            _ if (0..size).contains(&index) => index,
            BORDER => return None,
            WRAP if self.normalised != 0 => index.rem_euclid(size),
            MIRROR if self.normalised != 0 => {
                index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size))
            }
            _ => index.clamp(0, size - 1),
        };
        Some(inside as u64)
    }

    /// Where a coordinate falls, moved by `offset` texels. Without filtering, that is one texel.
    #[inline(always)]
    pub(super) fn span(&self, axis: usize, coordinate: f32, offset: i32, size: i64, filters: bool) -> Span {
        let coordinate =
            if coordinate.is_nan() || coordinate.is_subnormal() { 0.0 } else { f64::from(coordinate) };
        let repeats = matches!(self.address_modes[axis], WRAP | MIRROR);
        let texels = match self.normalised {
            0 => coordinate.clamp(-FAR, FAR),
            _ if repeats && coordinate.abs() > FAR => 0.0,
            _ => (coordinate.clamp(-FAR, FAR) * COORDINATE_STEPS).floor() / COORDINATE_STEPS * size as f64,
        };
        let (index, weight) = if filters {
            let fixed = (texels * WHOLE as f64 + 0.5).floor() as i64 - WHOLE / 2;
            (fixed.div_euclid(WHOLE), fixed.rem_euclid(WHOLE))
        } else {
            (texels.floor() as i64, 0)
        };
        let index = index + i64::from(offset);
        let texels = [self.texel(axis, index, size), self.texel(axis, index + 1, size)];
        let is_clamped = texels[0].is_some() && texels[0] == texels[1] && !(repeats && self.normalised != 0);
        Span { texels, weight: if is_clamped { 0 } else { weight } }
    }
}

/// The weights of the eight corners of a box, x first, which add up to `total`.
#[inline(always)]
pub(super) fn corner_weights(total: i64, [x, y, z]: [i64; 3]) -> [i64; 8] {
    let share = |whole: i64, fraction: i64| (whole * fraction + WHOLE / 2) / WHOLE;
    let mut weights = [0; 8];
    for (slice, total) in
        weights.as_chunks_mut::<4>().0.iter_mut().zip([total - share(total, z), share(total, z)])
    {
        let (left, right) = (total - share(total, x), share(total, x));
        let (first, last) = (share(left, WHOLE - y), share(right, y));
        *slice = [first, right - last, left - first, last];
    }
    weights
}

/// The value of the last bit of a number with `bits` significant bits.
#[inline(always)]
fn last_bit(number: f64, bits: i32) -> f64 {
    let exponent = (number.to_bits() >> 52 & 0x7ff) as i32;
    f64::from_bits(((exponent + 1 - bits).clamp(1, 0x7fe) as u64) << 52)
}

/// The weighted sum of four floats with `bits` significant bits.
#[inline(always)]
pub(super) fn float_sum(values: [f64; 4], weights: [i64; 4], bits: i32) -> f64 {
    let terms = || values.into_iter().zip(weights).filter(|&(_, weight)| weight != 0);
    let unit =
        last_bit(terms().fold(0.0, |largest: f64, (value, _)| largest.max(value.abs())), bits + GUARD_BITS);
    terms().fold(-0.0, |sum, (value, weight)| sum + (value / unit).trunc() * unit * weight as f64)
}

/// A sum of [`float_sum`]s as a float with `bits` significant bits, in a format with this smallest number.
#[inline(always)]
pub(super) fn rounded_float(sum: f64, bits: i32, smallest: f64) -> f32 {
    let mean = sum / WHOLE as f64;
    let unit = last_bit(mean, bits).max(smallest);
    ((mean / unit).round() * unit) as f32
}
