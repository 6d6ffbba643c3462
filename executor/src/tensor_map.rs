//! Descriptors for tiled tensor copies.

use warpstep_frontend::Type;

/// The most dimensions that a tensor has.
const MAX_RANK: usize = 5;

/// CUDA's tensor data types, by number.
const ELEMENTS: [Type; 13] = {
    use Type::*;
    [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32, Tf32, Tf32]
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
    pub(crate) fn element(&self) -> Option<Type> {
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
            && self.sizes[..rank].iter().all(|size| (1..=1 << 32).contains(size))
            && self.box_sizes[..rank].iter().all(|size| (1..=256).contains(size))
            && self.steps[..rank].iter().all(|step| (1..=8).contains(step))
            && match self.interleave {
                0 => row_bytes.is_multiple_of(16) && (self.swizzle == 0 || row_bytes <= 16 << self.swizzle),
                1 => rank >= 3,
                2 => rank >= 3 && self.swizzle == 1,
                _ => false,
            }
    }
}
