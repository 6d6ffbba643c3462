//! A tensor in the GPU's memory.

use crate::driver::Address;
use crate::error::{Result, extent, require};
use crate::ptx::Type;

/// Its second dimension is its channels. It has at least three, and none is empty.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    pub ty: Type,
    pub address: Address,
    pub extents: Vec<u32>,
    /// In elements.
    pub strides: Vec<i64>,
}

impl Tensor {
    /// One that has no address yet.
    pub fn new(ty: Type, extents: &[i64], strides: &[i64]) -> Result<Self> {
        require(extents.len() >= 3 && extents.len() == strides.len())?;
        require(
            extents.iter().all(|&extent| extent > 0) && strides.iter().all(|&stride| stride >= 0),
        )?;
        let extents = extents
            .iter()
            .map(|&size| extent(size))
            .collect::<Result<_>>()?;
        Ok(Self {
            ty,
            address: 0,
            extents,
            strides: strides.into(),
        })
    }

    /// One with no gaps, whose channels are innermost or else in their place.
    pub fn packed(ty: Type, extents: &[i64], has_channels_innermost: bool) -> Result<Self> {
        let mut tensor = Self::new(ty, extents, extents)?;
        tensor.strides = tensor.packed_strides(has_channels_innermost);
        Ok(tensor)
    }

    fn packed_strides(&self, has_channels_innermost: bool) -> Vec<i64> {
        let mut order = Vec::from_iter((0..self.extents.len()).rev());
        if has_channels_innermost {
            order.retain(|&dimension| dimension != 1);
            order.insert(0, 1);
        }
        let mut strides = vec![0; order.len()];
        let mut elements = 1_i64;
        for dimension in order {
            strides[dimension] = elements;
            elements = elements.saturating_mul(self.extents[dimension].into());
        }
        strides
    }

    /// Whether its elements are where they would be in [`Self::packed`].
    pub fn is_packed(&self, has_channels_innermost: bool) -> bool {
        let packed = self.packed_strides(has_channels_innermost);
        (0..packed.len()).all(|dimension| {
            self.extents[dimension] == 1 || self.strides[dimension] == packed[dimension]
        })
    }

    pub fn has_channels_innermost(&self) -> bool {
        self.strides[1] == 1
    }

    pub fn at(&self, address: Address) -> Self {
        Self {
            address,
            ..self.clone()
        }
    }
}
