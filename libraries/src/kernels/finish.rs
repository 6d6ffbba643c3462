//! An epilogue alone, on a sum of matrices: the slices of a split product, or one matrix that is scaled or copied.

use derive_where::derive_where;

use super::epilogue::{Element, Epilogue};
use super::gemm::Shape;
use crate::matrix::Matrix;
use crate::ptx::{Divisor, Kernel, Number, Ptx, WARP};

pub const THREADS: u32 = 128;

/// The grid has the elements in x and the batch in z.
#[derive_where(Hash)]
pub struct Finish {
    /// Its depth is how many members of the terms' batch each sum has.
    #[derive_where(skip)]
    pub shape: Shape,
    /// How many threads a row has.
    #[derive_where(skip)]
    pub threads_across: Divisor,
    pub terms: Matrix,
    pub epilogue: Epilogue,
    /// See [`Epilogue::width`]. It holds for the terms too.
    pub width: u32,
}

impl Kernel for Finish {
    fn name(&self) -> String {
        format!("finish_{}_{}", self.terms.ty, self.epilogue.suffix())
    }

    fn block(&self) -> [u32; 2] {
        [WARP, THREADS / WARP]
    }

    fn write(&self, ptx: &Ptx) {
        let (row, group) = self
            .threads_across
            .divide(ptx.special("ctaid.x") * THREADS + ptx.thread());
        let column = group * self.width;
        let batch = ptx.special("ctaid.z");
        let count = ptx.argument(&self.shape.depth);
        ptx.when(row.below(ptx.argument(&self.shape.rows)), || {
            let sums = Vec::from_iter((0..self.width).map(|_| Number::zero(ptx, self.terms.ty)));
            // Added to a negative zero, any number keeps even its sign.
            sums.iter()
                .flat_map(|sum| sum.parts())
                .for_each(|part| part.set(part.or_unless(count.equals(0), -part)));
            ptx.repeat(0, count, 1, |term| {
                let view = self.terms.open(batch * count + term);
                for (&sum, term) in sums.iter().zip(view.read(view.at(row, column), self.width)) {
                    sum.set(sum + term);
                }
            });
            self.epilogue.write(Element { batch, row, column }, &sums);
        });
    }
}
