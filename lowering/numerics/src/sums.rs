//! A tile of 16 x 8 sums, between a warp's registers and the singles that a micro-kernel adds to.

use std::mem::transmute;

use crate::kernel::TileSums;
use crate::matrix::{Element, Product, Sum};
use crate::registers::Registers;
use crate::vector::{Cpu, Vector};
use crate::whole::Words;
use crate::widen::widen;
use crate::{WARP_SIZE, with_host_vectors};

/// The registers of a tile. Sums of `f16` have only the first two.
pub(crate) type TileRegisters = [Words; 4];

/// The tile in a routine's inputs from `first` on.
#[inline(always)]
pub(crate) fn read(registers: &Registers, first: usize, sum: Sum) -> TileRegisters {
    let mut tile = [[0; WARP_SIZE]; 4];
    for (index, words) in tile[..2 * sum.words()].iter_mut().enumerate() {
        *words = *registers.input(first + index);
    }
    tile
}

/// Puts a tile into a routine's outputs from `first` on.
#[inline(always)]
pub(crate) fn write(registers: &mut Registers, first: usize, sum: Sum, tile: &TileRegisters) {
    for (index, words) in tile[..2 * sum.words()].iter().enumerate() {
        *registers.output(first + index) = *words;
    }
}

/// The singles that one instruction's terms are added to, for a tile of C.
#[inline(always)]
pub(crate) fn start<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    product: &Product,
    tile: &TileRegisters,
) -> TileSums {
    let mut singles = [[0.0; WARP_SIZE]; 4];
    match product.c {
        Sum::Half => {
            for (index, plane) in singles.iter_mut().enumerate() {
                let vectors = plane.as_chunks_mut::<N>().0;
                for (vector, words) in vectors.iter_mut().zip(tile[index / 2].as_chunks().0) {
                    *vector = widen(cpu, words, Element::Half, index % 2).elements();
                }
            }
        }
        // The total of one instruction's integers is below 2^24, so a single holds it exactly. C is added later.
        Sum::Integer => {}
        // SAFETY: any bits are valid singles.
        _ => singles = unsafe { transmute::<TileRegisters, TileSums>(*tile) },
    }
    singles
}

/// Makes the tile of C into that of D, from the singles of [`start`] to which the terms have been added.
#[inline(always)]
pub(crate) fn finish<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    product: &Product,
    singles: &TileSums,
    tile: &mut TileRegisters,
) {
    match product.d {
        Sum::Half => {
            for (register, [low, high]) in tile.iter_mut().zip(singles.as_chunks().0) {
                for (vector, words) in register.as_chunks_mut().0.iter_mut().enumerate() {
                    let low = cpu.load(&low.as_chunks().0[vector]).narrow_to_halves();
                    let high = cpu.load(&high.as_chunks().0[vector]).narrow_to_halves();
                    *words = high.shift_left(16).or(low).words();
                }
            }
        }
        Sum::Integer => add_integers(*product, singles, tile),
        // Which NaN the host gives depends on how the compiler has ordered each operation's operands.
        _ => {
            let registers = tile.as_flattened_mut().as_chunks_mut().0;
            for (words, elements) in registers
                .iter_mut()
                .zip(singles.as_flattened().as_chunks().0)
            {
                *words = cpu.load(elements).unify_nans().words();
            }
        }
    }
}

/// Adds whole numbers to a tile of integers. The compiler vectorises this only while the arrays stay in memory.
#[inline(never)]
fn add_integers(product: Product, totals: &TileSums, tile: &mut TileRegisters) {
    with_host_vectors(
        #[inline(always)]
        move || {
            for (word, &total) in tile
                .as_flattened_mut()
                .iter_mut()
                .zip(totals.as_flattened())
            {
                // SAFETY: the total is a whole number, and far within the range.
                let total = unsafe { total.to_int_unchecked() };
                *word = product.add_integer(total, *word);
            }
        },
    );
}
