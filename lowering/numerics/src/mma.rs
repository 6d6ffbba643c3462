//! One `mma` of 16 rows and 8 columns, as a single pass of a micro-kernel over the registers where they are.

use std::ops::Range;

use crate::kernel::{self, TermOfB};
use crate::matrix::Product;
use crate::registers::Registers;
use crate::sums;
use crate::tiles::Order;
use crate::vector::{Cpu, Vector, VectorLoop};
use crate::whole::InPlace;

/// Computes D from the inputs A, B and C. The product must have two tiles along m and one along n, and
/// [be of singles](Product::is_of_singles).
#[inline]
pub fn multiply(product: &Product, warp: &mut InPlace) {
    Mma { product, warp }.run();
}

/// [`multiply`] as a loop for any vectors.
pub(crate) struct Mma<'a, 'w> {
    pub product: &'a Product,
    pub warp: &'a mut InPlace<'w>,
}

impl VectorLoop for Mma<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run_with<const N: usize, V: Vector<N>>(self, cpu: Cpu<N, V>) {
        self.product.specialise(
            #[inline(always)]
            |product| multiply_with(cpu, &product, self.warp),
        );
    }
}

#[inline(always)]
fn multiply_with<const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    product: &Product,
    warp: &mut InPlace,
) {
    let registers = &mut warp.registers;
    let depth = product.tiles[2];
    let first_of_b = 2 * depth;
    let first_of_c = first_of_b + depth;

    let b = pack_b(
        cpu,
        product,
        registers,
        first_of_b..first_of_c,
        &mut warp.workspace.panels().b,
    );

    let mut tile = sums::read(registers, first_of_c, product.c);
    let mut singles = sums::start(cpu, product, &tile);
    let a = |k: usize| [registers.input(2 * k), registers.input(2 * k + 1)];
    kernel::add_products_of_tiles(cpu, &mut singles, a, product.a, b);
    sums::finish(cpu, product, &singles, &mut tile);
    sums::write(registers, 0, product.d, &tile);
}

/// Packs the tiles of B that are these inputs, and gives the part of the panel that they fill.
#[inline(always)]
pub(crate) fn pack_b<'a, const N: usize, V: Vector<N>>(
    cpu: Cpu<N, V>,
    product: &Product,
    registers: &Registers,
    inputs: Range<usize>,
    panel: &'a mut [TermOfB],
) -> &'a [TermOfB] {
    let panel = &mut panel[..inputs.len() * product.terms_of_tile()];
    for (input, terms) in inputs.zip(panel.chunks_exact_mut(product.terms_of_tile())) {
        let tile = cpu.reorder(*registers.input(input), Order::Sorted);
        kernel::pack_b(cpu, &tile, product.b, terms);
    }
    panel
}
