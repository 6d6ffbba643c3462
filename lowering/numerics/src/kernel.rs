//! The micro-kernels of `mma` and `wgmma`, which add products to 16 rows and 8 columns of sums that stay in host registers.
//!
//! Lane `4 g + t` of a register of sums holds row `g`, and column `2 t` or `2 t + 1`. So a vector of lanes needs
//! elements of A that are each repeated four times, and four elements of B that are repeated as a whole. The second
//! is done by a load. For `wgmma` the first is done when A is packed, which leaves no shuffle in the loop.

use crate::WARP_SIZE;
use crate::matrix::{Element, Plane};
use crate::vector::{Cpu, Vector};
use crate::whole::Words;
use crate::widen::widen;

/// One term's elements of A: for the upper and the lower eight rows, that of each lane's row.
pub(crate) type TermOfA = [Plane<f32>; 2];
/// One term's elements of B: those of the even columns, and then those of the odd ones.
pub(crate) type TermOfB = [f32; 8];
/// The upper rows' even and odd columns, and then those of the lower rows.
pub(crate) type TileSums = [Plane<f32>; 4];

/// Eight sums keep two FMA units with a latency of four cycles busy. They take this many vectors of A.
const ROWS_OF_PASS: usize = 4;

/// Packs the terms of an upper and a lower tile of A, multiplied by `sign`, which is 1 or -1.
#[inline(always)]
pub(crate) fn pack_a<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    tiles: [&Words; 2],
    element: Element,
    sign: f32,
    panel: &mut [TermOfA],
) {
    let sign = cpu.repeat(&[sign; 4]);
    let parts = &mut panel.as_chunks_mut::<4>().0[..element.per_word()];
    for (part, terms) in parts.iter_mut().enumerate() {
        for (half, tile) in tiles.into_iter().enumerate() {
            for (vector, words) in tile.as_chunks().0.iter().enumerate() {
                let elements = widen(cpu, words, element, part).mul(sign);
                for (position, term) in terms.iter_mut().enumerate() {
                    term[half].as_chunks_mut().0[vector] = elements.spread(position).elements();
                }
            }
        }
    }
}

/// Packs the terms of a tile of B that is [sorted](crate::tiles::Order::Sorted).
#[inline(always)]
pub(crate) fn pack_b<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    tile: &Words,
    element: Element,
    panel: &mut [TermOfB],
) {
    let parts = &mut panel.as_chunks_mut::<4>().0[..element.per_word()];
    for (part, terms) in parts.iter_mut().enumerate() {
        let vectors = terms.as_flattened_mut().as_chunks_mut().0;
        for (vector, words) in vectors.iter_mut().zip(tile.as_chunks().0) {
            *vector = widen(cpu, words, element, part).elements();
        }
    }
}

/// The part of a tile's sums that is in host registers during one pass through the terms: those of `ROWS` vectors of
/// A from `first` on, for the even and the odd columns.
struct Pass<V, const ROWS: usize> {
    first: usize,
    totals: [[V; 2]; ROWS],
}

impl<V: Copy, const ROWS: usize> Pass<V, ROWS> {
    /// The plane of a tile's sums that a total is in, and which of its vectors of `N` it is.
    #[inline(always)]
    fn place<const N: usize>(&self, row: usize, parity: usize) -> (usize, usize) {
        let per_plane = WARP_SIZE / N;
        let vector = self.first + row;
        (vector / per_plane * 2 + parity, vector % per_plane)
    }

    #[inline(always)]
    fn load<const N: usize>(cpu: Cpu<N, V>, sums: &TileSums, first: usize) -> Self
    where
        V: Vector<N>,
    {
        let totals = [[cpu.load(&[0.0; N]); 2]; ROWS];
        let mut pass = Self { first, totals };
        for row in 0..ROWS {
            for parity in 0..2 {
                let (plane, vector) = pass.place::<N>(row, parity);
                pass.totals[row][parity] = cpu.load(&sums[plane].as_chunks().0[vector]);
            }
        }
        pass
    }

    #[inline(always)]
    fn store<const N: usize>(self, sums: &mut TileSums)
    where
        V: Vector<N>,
    {
        for row in 0..ROWS {
            for parity in 0..2 {
                let (plane, vector) = self.place::<N>(row, parity);
                sums[plane].as_chunks_mut().0[vector] = self.totals[row][parity].elements();
            }
        }
    }
}

/// The first vector of A in each pass that takes `rows` of them.
#[inline(always)]
fn passes<const N: usize>(rows: usize) -> impl Iterator<Item = usize> {
    (0..2 * WARP_SIZE / N / rows).map(move |pass| pass * rows)
}

/// A term's elements for the even columns and for the odd ones.
#[inline(always)]
fn repeat_columns<const N: usize, V: Vector<N>>(cpu: Cpu<N, V>, term: &TermOfB) -> [V; 2] {
    let parities = term.as_chunks().0;
    [cpu.repeat(&parities[0]), cpu.repeat(&parities[1])]
}

/// Adds the product of each term to the sums, in order.
#[inline(always)]
pub(crate) fn add_products<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    sums: &mut TileSums,
    a: &[TermOfA],
    b: &[TermOfB],
) {
    for first in passes::<N>(ROWS_OF_PASS) {
        let mut pass = Pass::<V, ROWS_OF_PASS>::load(cpu, sums, first);
        for (a, b) in a.iter().zip(b) {
            let b = repeat_columns(cpu, b);
            for (row, [even, odd]) in pass.totals.iter_mut().enumerate() {
                let a = cpu.load(&a.as_flattened().as_chunks().0[first + row]);
                *even = a.mul_add(b[0], *even);
                *odd = a.mul_add(b[1], *odd);
            }
        }
        pass.store(sums);
    }
}

/// Like [`add_products`], but each product is first multiplied by its sum's scale, and cut to a whole number.
#[inline(always)]
pub(crate) fn add_cut_products<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    sums: &mut TileSums,
    a: &[TermOfA],
    b: &[TermOfB],
    scales: &TileSums,
) {
    // Four sums leave registers for their scales.
    const ROWS: usize = ROWS_OF_PASS / 2;
    for first in passes::<N>(ROWS) {
        let mut pass = Pass::<V, ROWS>::load(cpu, sums, first);
        let scales = Pass::<V, ROWS>::load(cpu, scales, first).totals;
        for (a, b) in a.iter().zip(b) {
            let b = repeat_columns(cpu, b);
            for (row, totals) in pass.totals.iter_mut().enumerate() {
                let a = cpu.load(&a.as_flattened().as_chunks().0[first + row]);
                for (parity, total) in totals.iter_mut().enumerate() {
                    let scaled = a.mul(b[parity]).mul(scales[row][parity]);
                    *total = scaled.trunc().add(*total);
                }
            }
        }
        pass.store(sums);
    }
}

/// Like [`add_products`], for an A that is used only once and so is not worth packing. `tiles` gives the upper and the
/// lower tile at a position along k.
#[inline(always)]
pub(crate) fn add_products_of_tiles<'a, const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    sums: &mut TileSums,
    tiles: impl Fn(usize) -> [&'a Words; 2],
    element: Element,
    b: &[TermOfB],
) {
    let per_tile = WARP_SIZE / N;
    for first in passes::<N>(ROWS_OF_PASS) {
        let mut pass = Pass::<V, ROWS_OF_PASS>::load(cpu, sums, first);
        for (k, parts) in b
            .as_chunks::<4>()
            .0
            .chunks_exact(element.per_word())
            .enumerate()
        {
            let tiles = tiles(k);
            for (part, terms) in parts[..element.per_word()].iter().enumerate() {
                let mut rows = [cpu.load(&[0.0; N]); ROWS_OF_PASS];
                for (row, elements) in rows.iter_mut().enumerate() {
                    let vector = first + row;
                    let words = &tiles[vector / per_tile].as_chunks().0[vector % per_tile];
                    *elements = widen(cpu, words, element, part);
                }
                for (position, b) in terms.iter().enumerate() {
                    let b = repeat_columns(cpu, b);
                    for (row, [even, odd]) in pass.totals.iter_mut().enumerate() {
                        let a = rows[row].spread(position);
                        *even = a.mul_add(b[0], *even);
                        *odd = a.mul_add(b[1], *odd);
                    }
                }
            }
        }
        pass.store(sums);
    }
}
