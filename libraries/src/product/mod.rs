//! Matrix products, and what is made of them: from a description to launches.
//!
//! | file | job |
//! |---|---|
//! | `operand.rs` | a factor that is a matrix already, or must be gathered into one |
//! | `choice.rs` | the kernel, tile and split for a shape |
//! | `triangular.rs`, `convolution.rs` | solves and convolutions as products |

mod choice;
pub mod convolution;
mod operand;
pub mod triangular;

use self::choice::{Choice, Family};
pub use self::operand::Operand;
use crate::error::{Error, Result, extent};
use crate::kernels::batch_parts;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::finish::{self, Finish};
use crate::kernels::gemm::{Gemm, Major, Raster, Shape};
use crate::kernels::mma::Mma;
use crate::kernels::patches::Patches;
use crate::kernels::simt::Simt;
use crate::kernels::skinny::Skinny;
use crate::kernels::wgmma::Wgmma;
use crate::matrix::Matrix;
use crate::ptx::{Divisor, Type};
use crate::queue::Queue;

/// How far a product may trade precision for speed. Each allows what those before it do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Ordinary multiply-adds only.
    Pedantic,
    /// Tensor cores, for types that they take as they are.
    Default,
    /// Floats may be rounded to TF32, and sums of 8-bit floats may stay in the tensor core.
    Fast,
}

/// `sums[row, column]` is the sum over the depth of `A[row, k] * B[column, k]`.
pub struct Product {
    pub shape: Shape,
    /// A and B.
    pub operands: [Operand; 2],
    pub precision: Precision,
    pub epilogue: Epilogue,
}

impl Product {
    pub fn run(mut self, queue: &mut Queue) -> Result {
        let operand_types = self.operands.each_ref().map(Operand::ty);
        let mut types = self
            .epilogue
            .matrices()
            .map(|matrix| matrix.ty)
            .chain(operand_types);
        if types.any(|ty| ty.least_capability() > queue.gpu.capability) {
            return Err(Error::ArchMismatch);
        }
        drop(types);
        let shape = self.shape;
        if shape.rows == 0 || shape.columns == 0 || shape.batches == 0 {
            return Ok(());
        }
        // The operands are then not read, so they need not be finite.
        if shape.depth == 0
            || self
                .epilogue
                .factors
                .iter()
                .any(|factor| factor.is_known_zero())
        {
            let nothing = Matrix::scalar(operand_types[0].widened(), 0);
            return add_up(queue, Shape { depth: 0, ..shape }, nothing, self.epilogue);
        }
        self.oriented().launch(queue)
    }

    /// The same product or its transpose. Kernels want few rows if either extent is small, and else D's rows contiguous.
    fn oriented(self) -> Self {
        let Shape { rows, columns, .. } = self.shape;
        let stays = match rows.min(columns) <= choice::MOST_SKINNY_ROWS {
            true => rows <= columns,
            false => self.epilogue.d.is_row_major(),
        };
        if stays {
            return self;
        }
        let [a, b] = self.operands;
        Self {
            shape: Shape {
                rows: columns,
                columns: rows,
                ..self.shape
            },
            operands: [b, a],
            precision: self.precision,
            epilogue: self.epilogue.transposed(),
        }
    }

    fn launch(self, queue: &mut Queue) -> Result {
        let shape = self.shape;
        let family = Family::of(&self, queue.gpu);
        let [a, b] = &self.operands;
        let operands = [
            a.as_matrix(queue, shape.rows, shape, family.need())?,
            b.as_matrix(queue, shape.columns, shape, family.need())?,
        ];
        let patches = self.operands.each_ref().map(Operand::patches);
        let choice = Choice::new(family, shape, &operands, self.precision, queue.gpu);
        let slices = shape.depth.div_ceil(choice.slice_depth);
        if slices == 1 {
            return multiply(queue, shape, operands, patches, &choice, self.epilogue);
        }

        let sum = operands[0].ty.widened();
        let elements = u64::from(shape.rows) * u64::from(shape.columns);
        let bytes = elements * u64::from(shape.batches * slices * sum.bytes());
        let partials = Matrix::new(sum, queue.scratch(bytes)?, shape.columns.into(), 1)
            .batched(elements.cast_signed());
        multiply(
            queue,
            shape,
            operands,
            patches,
            &choice,
            Epilogue::storing(partials),
        )?;
        add_up(
            queue,
            Shape {
                depth: slices,
                ..shape
            },
            partials,
            self.epilogue,
        )
    }
}

/// Launches a product's kernel. D's batch has a member for each slice.
fn multiply(
    queue: &mut Queue,
    shape: Shape,
    operands: [Matrix; 2],
    patches: [Option<Patches>; 2],
    choice: &Choice,
    epilogue: Epilogue,
) -> Result {
    let slices = shape.depth.div_ceil(choice.slice_depth);
    let blocks = choice.tile.count(shape);
    for (first, batches) in batch_parts(shape.batches) {
        let gemm = Gemm {
            shape: Shape { batches, ..shape },
            slice_depth: choice.slice_depth,
            raster: Raster::new(shape, choice.tile),
            has_bias_by_column: epilogue.bias.is_some_and(|bias| bias.row_stride == 0),
            operands: operands.map(|operand| operand.skipping(first)),
            majors: operands.each_ref().map(Major::of),
            sum: operands[0].ty.widened(),
            tile: choice.tile,
            width: epilogue.width(shape.columns),
            epilogue: epilogue.clone().skipping(first * slices),
        };
        let grid = [slices, batches];
        match choice.kernel {
            choice::Kernel::Skinny { run } => queue.launch(&Skinny { gemm, run }, blocks, grid),
            choice::Kernel::Simt { thread_tile, step } => queue.launch(
                &Simt {
                    gemm,
                    thread_tile,
                    step,
                },
                blocks,
                grid,
            ),
            choice::Kernel::Mma { warp_tile } => {
                queue.launch(&Mma { gemm, warp_tile }, blocks, grid)
            }
            choice::Kernel::Wgmma { stages, promotes } => {
                let mut kernel = Wgmma::new(gemm, patches, stages, promotes);
                if !queue.is_rehearsal() {
                    kernel.encode_maps()?;
                }
                queue.launch(&kernel, blocks, grid)
            }
        }?;
    }
    Ok(())
}

/// Takes sums of matrices through an epilogue. Each sum is of as many members of the terms' batch as the shape is deep.
pub fn add_up(queue: &mut Queue, shape: Shape, terms: Matrix, epilogue: Epilogue) -> Result {
    if shape.rows == 0 || shape.columns == 0 {
        return Ok(());
    }
    if !epilogue.d.is_row_major() && !terms.is_row_major() {
        let transposed = Shape {
            rows: shape.columns,
            columns: shape.rows,
            ..shape
        };
        return add_up(queue, transposed, terms.transposed(), epilogue.transposed());
    }
    let widest = epilogue.width(shape.columns);
    let width = if terms.has_runs_of(widest) { widest } else { 1 };
    let threads_across = shape.columns / width;
    let threads = extent(i64::from(shape.rows) * i64::from(threads_across))?;
    for (first, batches) in batch_parts(shape.batches) {
        let kernel = Finish {
            shape,
            threads_across: Divisor::new(threads_across),
            terms: terms.skipping(first * shape.depth),
            epilogue: epilogue.clone().skipping(first),
            width,
        };
        queue.launch(
            &kernel,
            threads.div_ceil(finish::THREADS).into(),
            [1, batches],
        )?;
    }
    Ok(())
}

/// A matrix of ones, for summing another's rows as a product.
pub fn ones(queue: &mut Queue, ty: Type) -> Result<Matrix> {
    let words = match ty.real() {
        Type::F64 => [0, 0x3ff0_0000],
        Type::F32 => [0x3f80_0000, 0],
        Type::F16 => [0x3c00, 0],
        Type::Bf16 => [0x3f80, 0],
        Type::E4m3 => [0x38, 0],
        Type::E5m2 => [0x3c, 0],
        _ => [1, 0],
    };
    let address = queue.scratch(8)?;
    for word in 0..ty.real().bytes().div_ceil(4) {
        queue.set(address + 4 * u64::from(word), words[word as usize])?;
    }
    Ok(Matrix::scalar(ty.real(), address))
}
