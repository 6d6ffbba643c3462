//! Descriptors for tiled tensor copies.

use crate::Result;
use crate::error::require;

/// The most dimensions that a tensor has.
const MAX_RANK: usize = 5;

/// The size of each of CUDA's tensor data types, by its number.
const ELEMENT_BYTES: [u64; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];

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
    /// The box's elements along each dimension.
    pub box_sizes: [u32; MAX_RANK],
    /// The box takes every so many elements along each dimension.
    pub steps: [u32; MAX_RANK],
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
}

const _: () = assert!(size_of::<TensorMap>() == 128);

impl TensorMap {
    /// Checks what the hardware requires of a descriptor.
    pub fn check(&self) -> Result<()> {
        let rank = usize::from(self.rank);
        require((1..=MAX_RANK).contains(&rank) && usize::from(self.data_type) < ELEMENT_BYTES.len())?;
        require(self.interleave <= 2 && self.swizzle <= 3 && self.l2_promotion <= 3 && self.fill <= 1)?;
        let is_float = self.data_type >= 6;
        require(self.fill == 0 || is_float)?;

        let alignment = if self.interleave == 2 { 32 } else { 16 };
        require(self.address.is_multiple_of(alignment))?;
        require(
            self.strides[..rank - 1]
                .iter()
                .all(|&stride| stride.is_multiple_of(alignment) && stride < 1 << 40),
        )?;
        require(self.sizes[..rank].iter().all(|size| (1..=1 << 32).contains(size)))?;
        require(self.box_sizes[..rank].iter().all(|size| (1..=256).contains(size)))?;
        require(self.steps[..rank].iter().all(|step| (1..=8).contains(step)))?;

        let row_bytes = u64::from(self.box_sizes[0]) * ELEMENT_BYTES[usize::from(self.data_type)];
        match self.interleave {
            0 => require(
                row_bytes.is_multiple_of(16) && (self.swizzle == 0 || row_bytes <= 16 << self.swizzle),
            ),
            1 => require(rank >= 3),
            _ => require(rank >= 3 && self.swizzle == 1),
        }
    }
}
