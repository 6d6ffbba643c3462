//! Descriptors for tensor copies.

use std::ops::Range;

use warpstep_ptx_types::Type;

use crate::service::{AtomicOp, Bulk, Space};

/// The most dimensions that a tensor has.
const MAX_RANK: usize = 5;

/// CUDA's tensor data types, by number.
const ELEMENTS: [Type; 13] = {
    use Type::*;
    [
        U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32, Tf32, Tf32,
    ]
};

/// A tensor in global memory and the box that one copy moves. Programs treat its 128 bytes as opaque.
///
/// Arrays start at the innermost dimension; entries past `rank` are unused. Enumerations have CUDA's numbers.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct TensorMap {
    /// The first element.
    pub address: u64,
    /// Elements along each dimension.
    pub sizes: [u64; MAX_RANK],
    /// Bytes between neighbours along each dimension but the first.
    pub strides: [u64; MAX_RANK - 1],
    /// The box's elements along each dimension. With `im2col`: the channels of a pixel, and then the pixels.
    pub box_sizes: [u16; MAX_RANK],
    /// With `im2col`: how far the first and the last pixel of each image axis lie from the tensor's edges.
    pub corners: [[i16; MAX_RANK - 2]; 2],
    /// The box takes every so many elements along each dimension.
    pub steps: [u8; MAX_RANK],
    /// 1 if the box is a run of pixels that wraps around in the image, 0 if it is a tile.
    pub im2col: u8,
    /// Dimensions.
    pub rank: u8,
    /// The element type.
    pub data_type: u8,
    /// 0 for none, 1 for 16 bytes, 2 for 32 bytes.
    pub interleave: u8,
    /// 0 for none; 1, 2 and 3 for spans of 32, 64 and 128 bytes.
    pub swizzle: u8,
    /// The L2 promotion hint.
    pub l2_promotion: u8,
    /// 1 if elements outside the tensor read as NaN, 0 if as zero.
    pub fill: u8,
    /// Fills the 128 bytes.
    pub unused: [u8; 14],
}

const _: () = assert!(size_of::<TensorMap>() == 128);

/// The rows of a box.
pub struct Rows {
    /// How many there are.
    pub count: u64,
    /// The size of each.
    pub bytes: u64,
    /// The distance between them in shared memory.
    pub pitch: u64,
}

/// Rows of a box that follow each other at equal distances, and have the same bytes within the tensor.
pub struct RowRun {
    /// How many there are.
    pub count: u64,
    /// Where the first would start.
    pub address: u64,
    /// The distance between them in the tensor.
    pub stride: u64,
    /// Which of each one's bytes lie within the tensor.
    pub inside: Range<u64>,
}

impl RowRun {
    /// Where each row would start.
    #[inline]
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        (0..self.count).map(|row| self.address.wrapping_add(row * self.stride))
    }
}

fn can_reduce(operation: AtomicOp, element: Type) -> bool {
    use Type::*;
    match operation {
        AtomicOp::Add => !matches!(element, U8 | U16 | S64),
        AtomicOp::Min | AtomicOp::Max => matches!(element, U32 | S32 | U64 | S64 | F16 | Bf16),
        AtomicOp::Inc | AtomicOp::Dec => element == U32,
        _ => matches!(element, U32 | S32 | U64),
    }
}

impl TensorMap {
    /// The type of its elements.
    pub fn element(&self) -> Option<Type> {
        ELEMENTS.get(usize::from(self.data_type)).copied()
    }

    /// Whether it is one that hardware accepts.
    pub fn is_valid(&self) -> bool {
        let (rank @ 1..=MAX_RANK, Some(element)) = (usize::from(self.rank), self.element()) else {
            return false;
        };
        let alignment = if self.interleave == 2 { 32 } else { 16 };
        let row_bytes = u64::from(self.box_sizes[0]) * u64::from(element.bytes());
        self.swizzle <= 3
            && self.l2_promotion <= 3
            && self.fill <= element.is_float().into()
            && self.address.is_multiple_of(alignment)
            && self.strides[..rank - 1]
                .iter()
                .all(|&stride| stride.is_multiple_of(alignment) && stride < 1 << 40)
            && self.sizes[..rank]
                .iter()
                .all(|size| (1..=1 << 32).contains(size))
            && self.has_valid_box(rank)
            && self.steps[..rank].iter().all(|step| (1..=8).contains(step))
            && row_bytes.is_multiple_of(16)
            && match self.interleave {
                0 => self.swizzle == 0 || row_bytes <= 16 << self.swizzle,
                1 => rank >= 3,
                2 => rank >= 3 && self.swizzle == 1,
                _ => false,
            }
    }

    /// Why an H100 stops a copy of the box at `corner` as an illegal instruction, if it does.
    pub fn objection(&self, copy: Bulk, corner: [i64; MAX_RANK]) -> Option<&'static str> {
        let Some(element) = self.element().filter(|_| self.is_valid()) else {
            return Some("names no valid tensor map");
        };
        let rank = usize::from(self.rank);
        let is_im2col = self.im2col != 0;
        let stores = copy.to == Space::Global;
        let [lower, upper] = self.corners;
        let has_padding = lower.iter().any(|&edge| edge < 0) || upper.iter().any(|&edge| edge > 0);
        let is_in_image = |axis| self.image_axis(axis).contains(&corner[axis]);
        if copy.rank != self.rank {
            Some("has another number of dimensions than its map")
        } else if copy.is_im2col != is_im2col {
            Some("has another mode than its map: tile or im2col")
        } else if self.interleave == 0 && corner[0] * i64::from(element.bytes()) % 16 != 0 {
            Some("does not start at a multiple of 16 bytes in its row")
        } else if stores && corner.iter().any(|&coordinate| coordinate < 0) {
            Some("stores at a negative coordinate")
        } else if is_im2col && !(1..rank - 1).all(is_in_image) {
            Some("starts outside the bounding box of its im2col map")
        } else if is_im2col && stores && has_padding {
            Some("stores through an im2col map whose bounding box leaves the tensor")
        } else if copy
            .reduction
            .is_some_and(|(operation, _)| !can_reduce(operation, element))
        {
            Some("has a reduction that its map's type does not have")
        } else {
            None
        }
    }

    fn has_valid_box(&self, rank: usize) -> bool {
        if self.im2col == 0 {
            return self.box_sizes[..rank]
                .iter()
                .all(|size| (1..=256).contains(size));
        }
        let Some(&limit) = [32768, 128, 16].get(rank.wrapping_sub(3)) else {
            return false;
        };
        (1..=256).contains(&self.box_sizes[0])
            && (1..=1024).contains(&self.box_sizes[1])
            && self
                .corners
                .as_flattened()
                .iter()
                .all(|&corner| (-limit..limit).contains(&i32::from(corner)))
            && (1..rank - 1).all(|axis| !self.image_axis(axis).is_empty())
    }

    /// The positions that an `im2col` box runs through along one axis of the image.
    fn image_axis(&self, axis: usize) -> Range<i64> {
        let [lower, upper] = self.corners.map(|corner| i64::from(corner[axis - 1]));
        lower..self.sizes[axis] as i64 + upper
    }

    /// How a valid map's box falls into rows, which are runs of bytes in global memory.
    pub fn rows(&self) -> Rows {
        let width = self.element().map_or(1, |element| element.bytes().into());
        let count = match self.im2col {
            0 => self
                .row_axes()
                .map(|axis| self.extent(axis).div_ceil(self.steps[axis].into()))
                .product(),
            _ => self.box_sizes[1].into(),
        };
        match self.interleave {
            0 => {
                let bytes = u64::from(self.box_sizes[0]) * width;
                // A swizzle spreads each row over a whole span.
                Rows {
                    count,
                    bytes,
                    pitch: bytes.max(16 << self.swizzle),
                }
            }
            _ => Rows {
                count,
                bytes: self.stride(0),
                pitch: self.stride(0),
            },
        }
    }

    /// The axes along which rows follow each other. In an interleaved map, each position on the first is a row.
    fn row_axes(&self) -> Range<usize> {
        usize::from(self.interleave == 0)..self.rank.into()
    }

    fn stride(&self, axis: usize) -> u64 {
        axis.checked_sub(1)
            .map_or(8 << self.interleave, |before| self.strides[before])
    }

    /// A tile has one slice of an interleaved tensor's channels, whatever its size says.
    fn extent(&self, axis: usize) -> u64 {
        let is_slices = self.interleave != 0 && axis + 2 == self.rank.into();
        if is_slices {
            1
        } else {
            self.box_sizes[axis].into()
        }
    }

    /// The positions that the box at `corner` runs through along one of its row axes.
    fn box_axis(&self, axis: usize, corner: [i64; MAX_RANK]) -> Range<i64> {
        match self.im2col {
            0 => corner[axis]..corner[axis] + self.extent(axis) as i64,
            _ if axis + 1 == self.rank.into() => 0..i64::MAX,
            _ => self.image_axis(axis),
        }
    }

    /// The rows of the box at `corner`, in order. `offsets` move each pixel of an `im2col` box.
    pub fn locate_rows(
        &self,
        corner: [i64; MAX_RANK],
        offsets: [i64; MAX_RANK - 2],
    ) -> impl Iterator<Item = RowRun> {
        let Rows { count, bytes, .. } = self.rows();
        let width = self.element().map_or(1, |element| element.bytes().into());
        let edge = |index: i64| ((index - corner[0]) * width).clamp(0, bytes as i64) as u64;
        let (start, within) = match self.interleave {
            0 => (
                self.address.wrapping_add_signed(corner[0] * width),
                edge(0)..edge(self.sizes[0] as i64),
            ),
            _ => (self.address, 0..bytes),
        };
        let offset = move |axis: usize| *offsets.get(axis.wrapping_sub(1)).unwrap_or(&0);
        let mut position = corner;
        let mut rows_left = count;
        std::iter::from_fn(move || {
            if rows_left == 0 {
                return None;
            }
            let address = self.row_axes().try_fold(start, |address, axis| {
                let index = u64::try_from(position[axis] + offset(axis))
                    .ok()
                    .filter(|&index| index < self.sizes[axis])?;
                Some(address.wrapping_add(index.wrapping_mul(self.stride(axis))))
            });
            let mut run = RowRun {
                count: 1,
                address: address.unwrap_or(0),
                stride: 0,
                inside: address.map_or(0..0, |_| within.clone()),
            };
            // A run goes along the first row axis, up to the next edge of the tensor or of the box.
            if let Some(axis) = self.row_axes().next() {
                let step = u64::from(self.steps[axis]);
                let tensor_edges = [0, self.sizes[axis] as i64].map(|index| index - offset(axis));
                let edges_ahead = tensor_edges
                    .into_iter()
                    .filter(|&edge| edge > position[axis]);
                let end = edges_ahead.fold(self.box_axis(axis, corner).end, i64::min);
                run.count = end.abs_diff(position[axis]).div_ceil(step).min(rows_left);
                run.stride = step * self.stride(axis);
                position[axis] += ((run.count - 1) * step) as i64;
            }
            for axis in self.row_axes() {
                let range = self.box_axis(axis, corner);
                position[axis] += i64::from(self.steps[axis]);
                if position[axis] < range.end {
                    break;
                }
                position[axis] = range.start;
            }
            rows_left -= run.count;
            Some(run)
        })
    }
}
