//! An operand that `wgmma` kernels read straight from images, by tensor copies in im2col mode.

use crate::driver::{PatchedTensor, TensorMap};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::ptx::{Divisor, Kind, Value, vector};

/// The furthest that a copy's bounding box can be from the image's edges, and the longest stride that it can take.
const FURTHEST_CORNER: i32 = 127;
const LONGEST_STRIDE: u32 = 8;

/// How a filter goes along the width or the height.
#[derive(Clone, Copy)]
pub struct Travel {
    /// The image's extent, and how many positions and taps the filter has.
    pub extent: u32,
    pub positions: u32,
    pub taps: u32,
    /// Where in the image the first tap is at the first position, and how far each further position and tap moves it.
    pub start: i32,
    pub stride: u32,
    pub tap_step: i32,
}

impl Travel {
    /// The leftmost place of any tap at the first position, and how far that at the last is from the image's last pixel.
    fn corners(self) -> [i64; 2] {
        let lower =
            i64::from(self.start) + i64::from(self.taps - 1) * i64::from(self.tap_step.min(0));
        let last = lower + i64::from(self.positions - 1) * i64::from(self.stride);
        [lower, last + 1 - i64::from(self.extent)]
    }

    /// Whether a tensor map can describe it.
    pub fn fits_a_map(self) -> bool {
        let reach = i64::from(self.taps - 1) * i64::from(self.tap_step);
        let [lower, upper] = self.corners();
        self.stride <= LONGEST_STRIDE
            && [lower, upper, reach]
                .iter()
                .all(|distance| distance.abs() <= FURTHEST_CORNER.into())
    }
}

/// The images have their channels innermost. A *pixel* is a position of the filter on one of them, and a *tap* is one of
/// the filter's own positions.
#[derive(Clone, Copy)]
pub struct Patches {
    /// Along the width, and along the height.
    travels: [Travel; 2],
    lower_corner: [i32; 2],
    positions: [Divisor; 2],
    taps_across: Divisor,
    channel_count: u32,
    pub channels: Divisor,
    images: u32,
    /// How many pixels further each member of the product's batch starts.
    pub batch_pixels: u32,
}

impl Patches {
    pub fn new(travels: [Travel; 2], channels: u32, images: u32, batch_pixels: u32) -> Self {
        Self {
            travels,
            lower_corner: travels.map(|travel| travel.corners()[0] as i32),
            positions: travels.map(|travel| Divisor::new(travel.positions)),
            taps_across: Divisor::new(travels[0].taps),
            channel_count: channels,
            channels: Divisor::new(channels),
            images,
            batch_pixels,
        }
    }

    /// The images' positions in all, and their channels.
    pub fn image_extents(&self) -> [u32; 2] {
        [
            self.images * self.travels[0].extent * self.travels[1].extent,
            self.channel_count,
        ]
    }

    /// The map for images that are a matrix with those extents. A copy takes so many channels of so many pixels.
    pub fn encode(
        &self,
        images: &Matrix,
        data_type: i32,
        box_extents: [u32; 2],
    ) -> Result<TensorMap> {
        let [width, height] = self.travels.map(|travel| u64::from(travel.extent));
        let position_bytes = images.row_stride.cast_unsigned() * u64::from(images.ty.bytes());
        let tensor = PatchedTensor {
            data_type,
            address: images.address,
            extents: [self.channel_count.into(), width, height, self.images.into()],
            byte_strides: [1, width, width * height].map(|positions| positions * position_bytes),
            corners: [0, 1].map(|side| self.travels.map(|travel| travel.corners()[side] as i32)),
            steps: [1, self.travels[0].stride, self.travels[1].stride, 1],
            box_extents,
        };
        tensor.encode()
    }

    /// A copy's coordinates and its offsets, as operands. It starts at a channel of a pixel's tap.
    pub fn locate<'k>(
        &self,
        pixel: Value<'k>,
        tap: Value<'k>,
        channel: Value<'k>,
    ) -> (String, String) {
        let ptx = pixel.ptx;
        let (line, x) = self.positions[0].divide(pixel);
        let (image, y) = self.positions[1].divide(line);
        let (tap_y, tap_x) = self.taps_across.divide(tap);
        let mut coordinates = vec![channel];
        let mut offsets = Vec::new();
        for (axis, (position, tap)) in [(x, tap_x), (y, tap_y)].into_iter().enumerate() {
            let travel = &self.travels[axis];
            let lower = ptx.argument(&self.lower_corner[axis]);
            coordinates.push(lower + position * ptx.argument(&travel.stride));
            let offset = ptx.argument(&travel.start) - lower + tap * ptx.argument(&travel.tap_step);
            offsets.push(ptx.compute(Kind::B16, "cvt.u16.u32", offset));
        }
        coordinates.push(image);
        (vector(&coordinates), vector(&offsets))
    }
}
