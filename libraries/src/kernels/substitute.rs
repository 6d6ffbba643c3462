//! Solves `L X = B` in place of B by forward substitution, for a small lower triangle. A thread has one column.

use derive_where::derive_where;

use crate::matrix::Matrix;
use crate::ptx::{Kernel, Number, Ptx, WARP};

pub const THREADS: u32 = 2 * WARP;

/// The grid has the columns in x and the batch in z.
#[derive(Clone, Copy)]
#[derive_where(Hash)]
pub struct Substitute {
    #[derive_where(skip)]
    pub rows: u32,
    #[derive_where(skip)]
    pub columns: u32,
    pub triangle: Matrix,
    /// Whether the diagonal is taken to be ones, and not read.
    pub has_unit_diagonal: bool,
    pub b: Matrix,
}

impl Kernel for Substitute {
    fn name(&self) -> String {
        format!("substitute_{}", self.b.ty)
    }

    fn block(&self) -> [u32; 2] {
        [WARP, THREADS / WARP]
    }

    fn write(&self, ptx: &Ptx) {
        let batch = ptx.special("ctaid.z");
        let triangle = self.triangle.open(batch);
        let b = self.b.open(batch);
        let column = ptx.special("ctaid.x") * THREADS + ptx.thread();
        ptx.when(column.below(ptx.argument(&self.columns)), || {
            ptx.repeat(0, ptx.argument(&self.rows), 1, |row| {
                let known = Number::zero(ptx, self.b.ty);
                ptx.repeat(0, row, 1, |earlier| {
                    known.add_product(triangle.element(row, earlier), b.element(earlier, column))
                });
                let mut solution = b.element(row, column) + known.map(|part| -part);
                if !self.has_unit_diagonal {
                    solution = solution / triangle.element(row, row);
                }
                b.at(row, column).store(&[solution]);
            });
        });
    }
}
