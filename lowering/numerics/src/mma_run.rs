//! A run of `mma` instructions that share their operands, as one small GEMM: each A and each B is packed only once.
//!
//! The results are those of [`crate::mma`], bit for bit.

use crate::matrix::Product;
use crate::panels::{MOST_REGISTERS, MOST_TERMS};
use crate::vector::{Cpu, Vector, VectorLoop};
use crate::whole::InPlace;
use crate::{kernel, mma, sums};

/// The inputs of its routine are each A, each B, and then the C of each instruction, in the order of `partners`.
#[derive(Clone, Debug)]
pub struct MmaRun {
    /// What each instruction computes, which [`Self::takes`] must allow.
    pub product: Product,
    /// How many different B there are.
    pub b_count: usize,
    /// For each A, the number of each B that it is multiplied by.
    pub partners: Vec<Vec<usize>>,
}

impl MmaRun {
    /// Whether instructions with this product can form a run.
    pub fn takes(product: &Product) -> bool {
        product.tiles[..2] == [2, 1] && product.is_of_singles() && product.c == product.d
    }

    /// The most different A, and the most different B, that a run of this product has room for.
    pub fn limits(product: &Product) -> [usize; 2] {
        [
            MOST_REGISTERS / product.words()[0],
            MOST_TERMS / product.terms(),
        ]
    }

    /// Computes the D of each instruction.
    pub fn run(&self, warp: &mut InPlace) {
        Run { run: self, warp }.run();
    }

    #[inline(always)]
    fn run_with<const N: usize, V: Vector<N>>(
        &self,
        cpu: Cpu<N, V>,
        product: &Product,
        warp: &mut InPlace,
    ) {
        let registers = &mut warp.registers;
        let panels = warp.workspace.panels();
        let [a_words, b_words] = product.words();
        let first_of_b = self.partners.len() * a_words;
        let first_of_c = first_of_b + self.b_count * b_words;

        // A result may take the place of an A. Packing them all now would crowd the host's first cache.
        let every_a = &mut panels.registers[..first_of_b];
        for (input, copy) in every_a.iter_mut().enumerate() {
            *copy = *registers.input(input);
        }
        let every_b = mma::pack_b(
            cpu,
            product,
            registers,
            first_of_b..first_of_c,
            &mut panels.b,
        );

        let a = &mut panels.a[..product.terms()];
        let mut instruction = 0;
        for (words, partners) in every_a.chunks_exact(a_words).zip(&self.partners) {
            let pairs = words.as_chunks().0.iter();
            for ([upper, lower], terms) in pairs.zip(a.chunks_exact_mut(product.terms_of_tile())) {
                kernel::pack_a(cpu, [upper, lower], product.a, 1.0, terms);
            }
            for &partner in partners {
                let b = &every_b[partner * a.len()..][..a.len()];
                let first = instruction * 2 * product.d.words();
                let mut tile = sums::read(registers, first_of_c + first, product.c);
                let mut singles = sums::start(cpu, product, &tile);
                kernel::add_products(cpu, &mut singles, a, b);
                sums::finish(cpu, product, &singles, &mut tile);
                sums::write(registers, first, product.d, &tile);
                instruction += 1;
            }
        }
    }
}

/// [`MmaRun::run`] as a loop for any vectors.
pub(crate) struct Run<'a, 'w> {
    pub run: &'a MmaRun,
    pub warp: &'a mut InPlace<'w>,
}

impl VectorLoop for Run<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run_with<const N: usize, V: Vector<N>>(self, cpu: Cpu<N, V>) {
        self.run.product.specialise(
            #[inline(always)]
            |product| self.run.run_with(cpu, &product, self.warp),
        );
    }
}
