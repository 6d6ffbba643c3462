//! The little that code is specialised on about a block's shape.

use serde::{Deserialize, Serialize};

use crate::Level;
use crate::abi::WARP_SIZE;

/// How a block's threads fall into warps. Many block shapes share one geometry, and so one compilation.
///
/// A *row* is a run of lanes along which `%tid.x` counts up while `%tid.y` and `%tid.z` stay the same. A warp of
/// a 16x16 block has two rows of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Geometry {
    /// Lanes in a row: a power of two from 4 to 32.
    pub row: u32,
    /// Rows in a warp that can hold threads.
    pub rows: u32,
    /// Whether `%tid` really behaves so. If not, there is one row, and no pattern is assumed.
    #[serde(skip)]
    pub(crate) regular: bool,
    /// Whether `%tid` is always 0 along each axis. That is never assumed of the first.
    #[serde(skip)]
    pub(crate) flat: [bool; 3],
    /// Low bits known to be zero in `%ntid.x`.
    #[serde(skip)]
    pub(crate) width_zeros: u8,
}

impl Geometry {
    /// The geometry of blocks of this size.
    pub fn of(block: [u32; 3]) -> Self {
        let lanes = block
            .iter()
            .product::<u32>()
            .clamp(4, WARP_SIZE as u32)
            .next_power_of_two();
        let flat = [false, block[1] == 1, block[2] == 1];
        let width_zeros = block[0].trailing_zeros().min(5);
        let linear = flat[1] && flat[2];
        let regular = linear || width_zeros >= 2;
        let row = if linear || !regular {
            lanes
        } else {
            1 << width_zeros
        };
        Self {
            row,
            rows: lanes / row,
            regular,
            flat,
            width_zeros: width_zeros as u8,
        }
    }

    /// Whether blocks have one dimension, and room for whole warps.
    pub fn is_linear(self) -> bool {
        self.flat[1] && self.flat[2] && self.row * self.rows == WARP_SIZE as u32
    }

    /// A geometry that [`Self::is_linear`], with rows of another length.
    pub fn with_row(self, row: u32) -> Self {
        Self {
            row,
            rows: WARP_SIZE as u32 / row,
            ..self
        }
    }

    /// The level of a value that is the same along each row.
    pub(crate) fn row_level(self) -> Level {
        if self.rows == 1 {
            Level::Warp
        } else {
            Level::Row
        }
    }

    /// The mask of the first row's lanes.
    #[inline]
    pub fn row_mask(self) -> u32 {
        u32::MAX >> (32 - self.row)
    }

    /// The mask of each row's first lane.
    #[inline]
    pub fn row_leaders(self) -> u32 {
        (u32::MAX >> (32 - self.row * self.rows)) / self.row_mask()
    }
}
