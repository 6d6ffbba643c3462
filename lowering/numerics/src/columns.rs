//! Fetches the B of a run of `wgmma` instructions from shared memory, eight columns at a time.

use crate::kernel::{self, TermOfB};
use crate::matrix::Element;
use crate::tiles::{self, Descriptor, Order, TileRows};
use crate::vector::{Cpu, Vector};
use crate::whole::Refusal;

/// Where the tiles of B are.
pub(crate) struct Columns<'a> {
    /// For each eight columns, the tiles along k of each instruction.
    tiles: &'a [TileRows],
    /// How many tiles each eight columns have.
    tiles_of_line: usize,
}

impl<'a> Columns<'a> {
    /// Finds the tiles of matrices that have `lines` of them along n, and `depth` along k.
    #[inline(always)]
    pub fn locate(
        descriptors: impl ExactSizeIterator<Item = Descriptor>,
        [lines, depth]: [usize; 2],
        room: &'a mut [TileRows],
    ) -> Self {
        let tiles_of_line = descriptors.len() * depth;
        let tiles = &mut room[..lines * tiles_of_line];
        for (index, descriptor) in descriptors.enumerate() {
            for k in 0..depth {
                let unswizzled = descriptor.unswizzled_rows(k);
                for line in 0..lines {
                    let rows = descriptor.addresses(&unswizzled, descriptor.offset_of_line(line));
                    tiles[line * tiles_of_line + index * depth + k] = rows;
                }
            }
        }
        Self {
            tiles,
            tiles_of_line,
        }
    }

    /// Packs the eight columns at `line`.
    #[inline(always)]
    pub fn pack<const N: usize, V: Vector<N>>(
        &self,
        cpu: Cpu<N, V>,
        shared: &[u8],
        line: usize,
        transposed: bool,
        element: Element,
        panel: &mut [TermOfB],
    ) -> Result<(), Refusal> {
        let tiles = &self.tiles[line * self.tiles_of_line..][..self.tiles_of_line];
        for (addresses, panel) in tiles
            .iter()
            .zip(panel.chunks_exact_mut(4 * element.per_word()))
        {
            let tile =
                tiles::read_with(cpu, shared, addresses, 0).map_err(Refusal::of_whole_warp)?;
            let tile = if transposed {
                cpu.reorder(tile, Order::TransposedAndSorted)
            } else {
                cpu.reorder(tile, Order::Sorted)
            };
            kernel::pack_b(cpu, &tile, element, panel);
        }
        Ok(())
    }
}
