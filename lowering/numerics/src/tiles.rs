//! Tiles of eight rows of 16 bytes, between shared memory and a warp's registers. Each quad of lanes holds a row.

use crate::inlined;
use crate::vector::{Cpu, Vector, VectorLoop};
use crate::whole::{InPlace, Refusal, Words};

/// The size of a tile's row, and what it is aligned to.
const ROW_BYTES: usize = 16;

/// One row of a tile.
pub(crate) type Row = [u8; ROW_BYTES];

/// The shared addresses of a tile's rows.
pub(crate) type TileRows = [u32; 8];

/// A new order for the 16-bit elements of a tile.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// Rows become columns.
    Transposed,
    /// The order in which a micro-kernel reads a tile of B, whose rows are B's columns: word `8 K + 4 j + t` is word
    /// `K` of row `2 t + j`.
    Sorted,
    /// The first, and then the second.
    TransposedAndSorted,
}

impl Order {
    /// The old position of the element that gets this one.
    const fn source(self, position: usize) -> usize {
        match self {
            Order::Transposed => position % 8 * 8 + position / 8,
            Order::Sorted => {
                let word = position / 2;
                let row = word % 4 * 2 + word / 4 % 2;
                8 * row + word / 8 * 2 + position % 2
            }
            Order::TransposedAndSorted => Order::Transposed.source(Order::Sorted.source(position)),
        }
    }

    /// The old position of each element.
    #[inline(always)]
    pub(crate) fn sources(self) -> [u16; 64] {
        const fn table(order: Order) -> [u16; 64] {
            let mut sources = [0; 64];
            let mut position = 0;
            while position < sources.len() {
                sources[position] = order.source(position) as u16;
                position += 1;
            }
            sources
        }
        match self {
            Order::Transposed => const { table(Order::Transposed) },
            Order::Sorted => const { table(Order::Sorted) },
            Order::TransposedAndSorted => const { table(Order::TransposedAndSorted) },
        }
    }

    /// The tile in this order.
    #[inline]
    pub fn apply(self, tile: &Words) -> Words {
        let element =
            |position: u16| tile[usize::from(position / 2)] >> (position % 2 * 16) & 0xffff;
        let sources = self.sources();
        std::array::from_fn(|word| {
            element(sources[2 * word]) | element(sources[2 * word + 1]) << 16
        })
    }
}

/// Which row of shared memory an address is. A misaligned one is beyond them all, so one comparison finds both faults.
#[inline(always)]
fn row_number(address: u32) -> usize {
    address.rotate_right(ROW_BYTES.ilog2()) as usize
}

/// The row at a shared address that a lane has given.
#[inline(always)]
fn row(shared: &[u8], address: u32, lane: usize) -> Result<&Row, Refusal> {
    let row = shared.as_chunks().0.get(row_number(address));
    row.ok_or(Refusal { lane, address })
}

/// Reads a tile from the rows at `address(0..8)`, which lanes from `first_lane` on are to blame for.
pub fn read(
    shared: &[u8],
    address: impl Fn(usize) -> u32,
    first_lane: usize,
    transpose: bool,
) -> Result<Words, Refusal> {
    let tile = read_with(Cpu::ANY, shared, &std::array::from_fn(address), first_lane)?;
    Ok(if transpose {
        Order::Transposed.apply(&tile)
    } else {
        tile
    })
}

/// [`read`] within a loop on the host's vectors.
#[inline(always)]
pub(crate) fn read_with<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    shared: &[u8],
    addresses: &TileRows,
    first_lane: usize,
) -> Result<Words, Refusal> {
    let mut rows = [&[0; ROW_BYTES]; 8];
    for (index, &address) in addresses.iter().enumerate() {
        rows[index] = row(shared, address, first_lane + index)?;
    }
    Ok(cpu.join_rows(rows))
}

/// Reads a tile into each of the first `count` outputs of a routine, from the rows that `locate` finds.
struct ReadTiles<'a, 'w, Locate> {
    warp: &'a mut InPlace<'w>,
    locate: Locate,
    count: usize,
    transposed: bool,
}

impl<Locate: FnOnce(&InPlace) -> Words> VectorLoop for ReadTiles<'_, '_, Locate> {
    type Output = Result<(), Refusal>;

    #[inline(always)]
    fn run_with<const N: usize, V: Vector<N>>(self, cpu: Cpu<N, V>) -> Self::Output {
        // This is a copy, since an output may be the register that has the addresses.
        let addresses = (self.locate)(self.warp);
        for (index, addresses) in addresses.as_chunks().0[..self.count].iter().enumerate() {
            let mut tile = read_with(cpu, self.warp.shared, addresses, 8 * index)?;
            if self.transposed {
                tile = cpu.reorder(tile, Order::Transposed);
            }
            *self.warp.registers.output(index) = tile;
        }
        Ok(())
    }
}

/// `ldmatrix`: reads `count` tiles from the rows whose addresses the lanes have in the routine's input.
pub fn load(warp: &mut InPlace, count: usize, transposed: bool) -> Result<(), Refusal> {
    let locate = inlined(
        #[inline(always)]
        |warp: &InPlace| *warp.registers.input(0),
    );
    ReadTiles {
        warp,
        locate,
        count,
        transposed,
    }
    .run()
}

/// Writes a tile to the rows at `addresses`, which lanes from `first_lane` on are to blame for.
#[inline]
pub fn write(
    shared: &mut [u8],
    tile: &Words,
    addresses: &[u32],
    first_lane: usize,
    transpose: bool,
) -> Result<(), Refusal> {
    let tile = if transpose {
        &Order::Transposed.apply(tile)
    } else {
        tile
    };
    for (index, (quad, &address)) in tile.as_chunks::<4>().0.iter().zip(addresses).enumerate() {
        let lane = first_lane + index;
        let row = shared
            .as_chunks_mut::<ROW_BYTES>()
            .0
            .get_mut(row_number(address));
        let row = row.ok_or(Refusal { lane, address })?;
        row.copy_from_slice(quad.map(u32::to_le_bytes).as_flattened());
    }
    Ok(())
}

/// A shared address with the 16-byte pieces of each `span` bytes permuted, as tensor copies and `wgmma` have them.
/// A span of 16 changes nothing.
#[inline(always)]
pub fn swizzled(address: u32, span: u32) -> u32 {
    address ^ (address >> 7 & (span / 16 - 1)) << 4
}

/// Where `wgmma` finds a matrix in shared memory.
#[derive(Clone, Copy)]
pub struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    span: u32,
    /// Where, within 1,024 bytes, the swizzle's pattern starts.
    origin: u32,
    /// Whether rows in memory run along m or n, and not along k.
    transposed: bool,
}

impl Descriptor {
    /// Decodes the two words of a matrix descriptor.
    #[inline]
    pub fn new(low: u32, high: u32, transposed: bool) -> Self {
        let (field, span) = (
            |bits: u32| (bits & 0x3fff) << 4,
            [16, 128, 64, 32][high as usize >> 30],
        );
        let origin = (high >> 17 & 7) << 7;
        Self {
            start: field(low),
            leading: field(low >> 16),
            stride: field(high),
            span,
            origin,
            transposed,
        }
    }

    /// The words with which the matrix starts in shared memory, or zeros for those that do not exist.
    pub fn first_words(self, shared: &[u8]) -> Words {
        let bytes = shared.get(self.start as usize..).unwrap_or_default();
        let mut words: Words = [0; _];
        for (word, bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
            *word = u32::from_le_bytes(*bytes);
        }
        words
    }

    /// Reads into a routine's outputs the four tiles of an A, whose rows start at the tile with this position along m.
    pub fn read_a(self, warp: &mut InPlace, first: usize) -> Result<(), Refusal> {
        let locate = inlined(
            #[inline(always)]
            |_: &InPlace| {
                let mut addresses: Words = [0; _];
                for (tile, rows) in addresses.as_chunks_mut().0.iter_mut().enumerate() {
                    let offset = self.offset_of_line(first + tile % 2);
                    *rows = self.addresses(&self.unswizzled_rows(tile / 2), offset);
                }
                addresses
            },
        );
        let reading = ReadTiles {
            warp,
            locate,
            count: 4,
            transposed: self.transposed,
        };
        reading.run().map_err(Refusal::of_whole_warp)
    }

    /// Tiles lie side by side within a span, whose size is a power of two.
    #[inline(always)]
    fn offset_along_rows(&self, tile: u32) -> u32 {
        let per_span = self.span / 16;
        (tile >> per_span.trailing_zeros()) * self.leading + (tile & (per_span - 1)) * 16
    }

    /// How far the tiles at a position along m or n lie from the first ones.
    #[inline(always)]
    pub(crate) fn offset_of_line(&self, line: usize) -> u32 {
        if self.transposed && self.span > 16 {
            self.offset_along_rows(line as u32)
        } else {
            line as u32 * self.stride
        }
    }

    /// Where the first tile at a position along k would be with no swizzle, from the origin of the pattern.
    #[inline(always)]
    pub(crate) fn unswizzled_rows(&self, k: usize) -> TileRows {
        let offset = if self.transposed && self.span > 16 {
            k as u32 * self.stride
        } else {
            self.offset_along_rows(k as u32)
        };
        let first = (self.start + offset).wrapping_sub(self.origin);
        std::array::from_fn(|row| first.wrapping_add(row as u32 * self.span))
    }

    /// Where a tile is, from its [`Self::unswizzled_rows`] and its [`Self::offset_of_line`].
    #[inline(always)]
    pub(crate) fn addresses(&self, unswizzled: &TileRows, offset: u32) -> TileRows {
        let mut addresses = *unswizzled;
        for address in &mut addresses {
            *address = swizzled(address.wrapping_add(offset), self.span).wrapping_add(self.origin);
        }
        addresses
    }
}
