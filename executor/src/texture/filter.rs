//! Which texels a coordinate selects, and with what weights. Hardware has eight bits for a fraction.

use super::Sampler;

/// The weight of a whole texel.
pub(super) const WHOLE: i64 = 256;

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
        let texels =
            if self.normalised != 0 { coordinate * size as f64 } else { coordinate }.clamp(-1e15, 1e15);
        let (index, weight) = if filters {
            let fixed = (texels * WHOLE as f64 + 0.5).floor() as i64 - WHOLE / 2;
            (fixed.div_euclid(WHOLE), fixed.rem_euclid(WHOLE))
        } else {
            (texels.floor() as i64, 0)
        };
        let index = index + i64::from(offset);
        Span { texels: [self.texel(axis, index, size), self.texel(axis, index + 1, size)], weight }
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
        let (right, up) = (share(total, x), share(total, y));
        let both = share(right, y);
        *slice = [total - right - up + both, right - both, up - both, both];
    }
    weights
}
