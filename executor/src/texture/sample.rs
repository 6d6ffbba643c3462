//! A texture fetch for one thread.

use warpstep_lowering::texture::{Detail, Shape};

use super::filter::{Span, WHOLE, corner_weights, float_sum, rounded_float};
use super::{Texels, Texture};
use crate::FaultKind;

/// What a thread asks for.
pub(crate) struct Lookup {
    pub shape: Shape,
    pub detail: Detail,
    pub gathers: Option<usize>,
    pub is_indexed: bool,
    pub layer: u32,
    /// The bits of the coordinates, of the level or first gradient, of the second gradient, and of the offsets.
    pub operands: [[u32; 3]; 4],
}

/// Gives access to device memory.
pub(crate) trait Reader {
    /// The bytes of a texel.
    fn read(&mut self, address: u64, size: u64) -> Result<&[u8], FaultKind>;
}

/// The face of a cube that a direction points at, and the place on it, from 0 to 1.
fn cube_face([x, y, z]: [f32; 3]) -> (u32, [f32; 3]) {
    let (face, major, s, t) = if z.abs() >= x.abs() && z.abs() >= y.abs() {
        if z < 0.0 { (5, -z, -x, -y) } else { (4, z, x, -y) }
    } else if y.abs() >= x.abs() {
        if y < 0.0 { (3, -y, x, -z) } else { (2, y, x, z) }
    } else if x < 0.0 {
        (1, -x, z, -y)
    } else {
        (0, x, -z, -y)
    };
    (face, [s, t, 0.0].map(|across| (across / major).mul_add(0.5, 0.5)))
}

impl Texture {
    /// A texel's channels in 32 bits each. `None` for an axis is the border.
    #[inline(always)]
    fn texel(
        &self,
        texels: &Texels,
        at: [Option<u64>; 3],
        memory: &mut impl Reader,
    ) -> Result<[u32; 4], FaultKind> {
        let (format, [Some(x), Some(y), Some(z)]) = (texels.format, at) else { return Ok(self.border()) };
        let address = texels.address.wrapping_add(texels.row(y, z)).wrapping_add(x * format.bytes());
        Ok(format.unpack(memory.read(address, format.bytes())?))
    }

    fn reads_fractions(&self) -> bool {
        self.sampler.reads_fractions != 0 && !self.texels.format.is_float() && self.texels.format.bits < 32
    }

    fn border(&self) -> [u32; 4] {
        let format = self.texels.format;
        std::array::from_fn(|channel| match self.sampler.border[channel] {
            _ if channel as u32 >= format.channels || self.is_buffer != 0 => 0,
            bits if self.reads_fractions() => {
                let lowest = if format.is_signed() { -1.0 } else { 0.0 };
                (f64::from(f32::from_bits(bits)).clamp(lowest, 1.0) * format.one()) as i32 as u32
            }
            bits => format.narrowed(bits),
        })
    }

    /// The number that a channel stands for, where fetches give floats.
    #[inline(always)]
    fn value(&self, channel: usize, bits: u32) -> f64 {
        if !self.reads_fractions() {
            let value = f32::from_bits(bits);
            return if value.is_subnormal() { value * 0.0 } else { value }.into();
        }
        let fraction = f64::from(bits as i32) / self.texels.format.one();
        match fraction {
            _ if self.sampler.srgb == 0 || channel == 3 => fraction,
            ..=0.04045 => fraction / 12.92,
            _ => ((fraction + 0.055) / 1.055).powf(2.4),
        }
    }

    /// A channel as a fetch gives it.
    #[inline(always)]
    fn result(&self, channel: usize, bits: u32) -> u32 {
        if self.reads_fractions() { (self.value(channel, bits).max(-1.0) as f32).to_bits() } else { bits }
    }

    /// The finer of the levels to read, and the weight of the next.
    fn levels(&self, lookup: &Lookup) -> (u32, i64) {
        let (sampler, last) = (&self.sampler, self.texels.levels - 1);
        let length = |gradient: [u32; 3]| {
            let texels = [0, 1, 2].map(|axis| f32::from_bits(gradient[axis]) * self.texels.size[axis] as f32);
            texels.iter().map(|along| along * along).sum::<f32>().sqrt()
        };
        let detail = match lookup.detail {
            _ if last == 0 => return (0, 0),
            Detail::Base => 0.0,
            Detail::Level if lookup.is_indexed => lookup.operands[1][0] as i32 as f32,
            Detail::Level => f32::from_bits(lookup.operands[1][0]),
            Detail::Gradients => length(lookup.operands[1]).max(length(lookup.operands[2])).log2(),
        };
        let [detail, bias, least, most] =
            [detail, sampler.level_bias, sampler.level_range[0], sampler.level_range[1]]
                .map(|level| i64::from((level * WHOLE as f32) as i32));
        let fixed = (detail + bias).max(least).min(most).clamp(0, i64::from(last) * WHOLE);
        if sampler.linear_levels != 0 {
            ((fixed / WHOLE) as u32, fixed % WHOLE)
        } else {
            (((fixed + WHOLE / 2) / WHOLE) as u32, 0)
        }
    }

    /// The neighbours along each axis of a level.
    #[inline(always)]
    fn spans(&self, texels: &Texels, lookup: &Lookup, filters: bool) -> [Span; 3] {
        let (Lookup { shape, operands: [coordinates, _, _, offsets], .. }, extent) =
            (lookup, texels.extent());
        let faces = if shape.cube { 6 } else { 1 };
        let (face, position) = if shape.cube {
            cube_face(coordinates.map(f32::from_bits))
        } else {
            (0, coordinates.map(f32::from_bits))
        };
        let sampler =
            if shape.cube { &super::Sampler { normalised: 1, ..self.sampler } } else { &self.sampler };
        let only = |texel| Span { texels: [texel; 2], weight: 0 };
        let along = |axis: usize| match extent[axis] as i64 {
            // A fetch with too few coordinates is made with zeros for the rest.
            _ if axis >= shape.axes && (lookup.is_indexed || axis == 2) => only(Some(0)),
            size if lookup.is_indexed => {
                let index = i64::from(coordinates[axis] as i32) + i64::from(offsets[axis] as i32);
                only(Some(index as u64).filter(|_| (0..size).contains(&index)))
            }
            size => sampler.span(axis, position[axis], offsets[axis] as i32, size, filters),
        };
        let layer = u64::from(lookup.layer & 0xffff).min((extent[2] / faces).saturating_sub(1)) * faces
            + u64::from(face);
        [
            along(0),
            along(1),
            if shape.layered || shape.cube { only(Some(layer.min(extent[2] - 1))) } else { along(2) },
        ]
    }
}

/// The four results of a fetch.
#[inline(always)]
pub(crate) fn fetch(
    texture: &Texture,
    lookup: &Lookup,
    memory: &mut impl Reader,
) -> Result<[u32; 4], FaultKind> {
    let (sampler, (level, next_weight)) = (&texture.sampler, texture.levels(lookup));
    let filters = sampler.linear != 0 && !lookup.is_indexed;
    let unsupported = |what| Err(FaultKind::Unsupported(format!("{what} is not supported")));
    if lookup.shape.cube && filters && sampler.seamless != 0 {
        return unsupported("seamless filtering of a cube");
    } else if lookup.detail == Detail::Gradients && (lookup.shape.cube || sampler.anisotropy > 1) {
        return unsupported("a fetch with gradients from a cube or an anisotropic texture");
    }
    let corner =
        |spans: &[Span; 3], corner: usize| [0, 1, 2].map(|axis| spans[axis].texels[corner >> axis & 1]);
    let mut results = [0; 4];
    if let Some(channel) = lookup.gathers {
        let spans = texture.spans(&texture.texels, lookup, true);
        for (result, which) in results.iter_mut().zip([2, 3, 1, 0]) {
            *result = texture
                .result(channel, texture.texel(&texture.texels, corner(&spans, which), memory)?[channel]);
        }
        return Ok(results);
    }
    if !filters && next_weight == 0 {
        let texels = if level == 0 { &texture.texels } else { &texture.texels.level(level) };
        let texel = texture.texel(texels, corner(&texture.spans(texels, lookup, false), 0), memory)?;
        return Ok(std::array::from_fn(|channel| texture.result(channel, texel[channel])));
    }

    let (format, mut sums) = (texture.texels.format, [-0.0; 4]);
    let (bits, smallest) = if format.bits == 16 { (11, 1.0 / f64::from(1 << 24)) } else { (24, 0.0) };
    for (level, total) in
        [(level, WHOLE - next_weight), (level + 1, next_weight)].into_iter().filter(|&(_, total)| total > 0)
    {
        let texels = if level == 0 { &texture.texels } else { &texture.texels.level(level) };
        let spans = texture.spans(texels, lookup, filters);
        let weights = corner_weights(total, spans.map(|span| span.weight));
        for (&weights, first) in
            weights.as_chunks::<4>().0.iter().zip([0, 4]).filter(|(weights, _)| **weights != [0; 4])
        {
            let mut quad = [[0; 4]; 4];
            for which in (0..4).filter(|&which| weights[which] != 0) {
                quad[which] = texture.texel(texels, corner(&spans, first + which), memory)?;
            }
            for channel in 0..format.channels as usize {
                let values = quad.map(|texel| texture.value(channel, texel[channel]));
                sums[channel] += float_sum(values, weights, if format.is_float() { bits } else { 48 });
            }
        }
    }
    // Fractions are filtered in 16 bits.
    let one = if format.is_signed() { 32767.0 } else { 65535.0 };
    for (result, sum) in results.iter_mut().zip(sums).take(format.channels as usize) {
        let value = match format.is_float() {
            true => rounded_float(sum, bits, smallest),
            false => ((sum / WHOLE as f64 * one + 0.5001).floor() / one).max(-1.0) as f32,
        };
        *result = if value.is_subnormal() { value * 0.0 } else { value }.to_bits();
    }
    Ok(results)
}
