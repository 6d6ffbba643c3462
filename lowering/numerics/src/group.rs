//! One warp's part of a run of `wgmma` instructions that add to the same sums: 16 rows, and all columns.
//!
//! As in a BLAS library, A and B are first packed into *panels* of singles, in the order in which a micro-kernel reads
//! them. A is packed once. B is packed for eight columns at a time, whose sums then take the terms of all the
//! instructions. The sums keep the layout that they have in registers, and the panels are shaped to fit it.

use crate::columns::Columns;
use crate::kernel::{self, TermOfA, TermOfB};
use crate::matrix::{Element, Product, Sum};
use crate::panels::TERMS_OF_RUN;
use crate::sums::{self, TileRegisters};
use crate::tiles::Descriptor;
use crate::vector::{Cpu, Vector, VectorLoop};
use crate::whole::{InPlace, Refusal};
use crate::{WARP_SIZE, fp8};

/// The operands of an instruction that come before A: whether it adds to the sums, and the two words of B's descriptor.
const LEADING_OPERANDS: usize = 3;

/// What the instructions of a run have in common.
#[derive(Clone, Copy, Debug)]
pub struct GroupProduct {
    /// The warp's part of one instruction.
    pub product: Product,
    /// Whether the rows of B in memory run along n, and not along k.
    pub b_transposed: bool,
    /// Whether `A * B` is subtracted.
    pub negated: bool,
}

impl GroupProduct {
    /// The most instructions that [`Self::run`] takes.
    pub fn longest_run(&self) -> usize {
        (TERMS_OF_RUN / self.product.terms()).max(1)
    }

    /// The inputs that each instruction gives to [`Self::run`]: whether it adds to the sums, B's descriptor, and A.
    #[inline(always)]
    pub fn operand_count(&self) -> usize {
        LEADING_OPERANDS + self.product.words()[0]
    }

    /// Adds the product of each instruction to the warp's accumulators, which are the last inputs.
    pub fn run(&self, warp: &mut InPlace) -> Result<(), Refusal> {
        Run { group: self, warp }.run()
    }

    #[inline(always)]
    fn run_with<const N: usize, V: Vector<N>>(
        &self,
        cpu: Cpu<N, V>,
        warp: &mut InPlace,
    ) -> Result<(), Refusal> {
        let product = self.product;
        let registers = &mut warp.registers;
        let panels = warp.workspace.panels();
        let first_sum = registers.input_count() - product.sum_words(product.d);

        // An instruction that does not add to the sums discards what came before it.
        let every_start = (0..first_sum).step_by(self.operand_count());
        let restart = every_start
            .rev()
            .find(|&start| registers.input(start)[0] == 0);
        let starts = (restart.unwrap_or(0)..first_sum).step_by(self.operand_count());
        let terms = starts.len() * product.terms();

        let a = &mut panels.a[..terms];
        let sign = if self.negated { -1.0 } else { 1.0 };
        for (start, panel) in starts.clone().zip(a.chunks_exact_mut(product.terms())) {
            for (k, panel) in panel.chunks_exact_mut(product.terms_of_tile()).enumerate() {
                let upper = start + LEADING_OPERANDS + 2 * k;
                let tiles = [registers.input(upper), registers.input(upper + 1)];
                kernel::pack_a(cpu, tiles, product.a, sign, panel);
            }
        }
        if let Element::Eight(format) = product.a {
            panels.exponents.set_a(a, format);
        }

        let descriptors = starts.map(|start| {
            let low = registers.input(start + 1)[0];
            let high = registers.input(start + 2)[0];
            Descriptor::new(low, high, self.b_transposed)
        });
        let [_, lines, depth] = product.tiles;
        let columns = Columns::locate(descriptors, [lines, depth], &mut panels.tiles);

        let b = &mut panels.b[..terms];
        for line in 0..lines {
            columns.pack(cpu, warp.shared, line, self.b_transposed, product.b, b)?;
            if let Element::Eight(format) = product.b {
                panels.exponents.set_b(b, format);
            }
            let first = line * 2 * product.d.words();
            let mut tile = match restart {
                None => sums::read(registers, first_sum + first, product.d),
                Some(_) => [[0; WARP_SIZE]; 4],
            };
            self.add_to_tile(cpu, &mut tile, a, b, &panels.exponents);
            sums::write(registers, first, product.d, &tile);
        }
        Ok(())
    }

    /// Adds the run's products to the registers of 16 rows and 8 columns.
    #[inline(always)]
    fn add_to_tile<const N: usize, V: Vector<N>>(
        &self,
        cpu: Cpu<N, V>,
        tile: &mut TileRegisters,
        a: &[TermOfA],
        b: &[TermOfB],
        exponents: &fp8::Exponents,
    ) {
        let product = &self.product;
        let is_fp8 = matches!(product.a, Element::Eight(_));
        if product.d == Sum::Single && !is_fp8 {
            // Nothing is rounded between one instruction and the next.
            let mut singles = sums::start(cpu, product, tile);
            kernel::add_products(cpu, &mut singles, a, b);
            return sums::finish(cpu, product, &singles, tile);
        }
        for first in (0..a.len()).step_by(product.terms()) {
            let terms = first..first + product.terms();
            let a = &a[terms.clone()];
            let b = &b[terms.clone()];
            let mut singles = sums::start(cpu, product, tile);
            if is_fp8 {
                fp8::add_products(cpu, &mut singles, product.d, a, b, exponents, terms);
            } else {
                kernel::add_products(cpu, &mut singles, a, b);
            }
            sums::finish(cpu, product, &singles, tile);
        }
    }
}

/// [`GroupProduct::run`] as a loop for any vectors.
pub(crate) struct Run<'a, 'w> {
    pub group: &'a GroupProduct,
    pub warp: &'a mut InPlace<'w>,
}

impl VectorLoop for Run<'_, '_> {
    type Output = Result<(), Refusal>;

    #[inline(always)]
    fn run_with<const N: usize, V: Vector<N>>(self, cpu: Cpu<N, V>) -> Self::Output {
        self.group.product.specialise(
            #[inline(always)]
            |product| {
                GroupProduct {
                    product,
                    ..*self.group
                }
                .run_with(cpu, self.warp)
            },
        )
    }
}
