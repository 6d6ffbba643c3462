//! A factor of a product. Its rows are A's rows or B's columns, and its columns are the depth.

use crate::error::{Error, Result};
use crate::kernels::batch_parts;
use crate::kernels::gemm::Shape;
use crate::kernels::pack::{Axis, Digit, Gather, Pack, SIDE};
use crate::matrix::{CHUNK_BYTES, Matrix};
use crate::ptx::Type;
use crate::queue::Queue;

#[allow(clippy::large_enum_variant, reason = "only a call's two exist at once")]
pub enum Operand {
    Matrix(Matrix),
    Gather(Gather),
}

impl From<Gather> for Operand {
    /// It is a matrix if each of its axes comes to one stride.
    fn from(gather: Gather) -> Self {
        let [batches, rows, columns] = [&gather.batches, &gather.rows, &gather.columns].map(merged);
        match [&batches, &rows, &columns].map(single_stride) {
            [Some(batch_stride), Some(row_stride), Some(column_stride)]
                if gather.windows.is_empty() =>
            {
                Self::Matrix(Matrix {
                    batch_stride,
                    row_stride,
                    column_stride,
                    ..gather.origin
                })
            }
            _ => Self::Gather(Gather {
                batches,
                rows,
                columns,
                ..gather
            }),
        }
    }
}

/// An axis without digits that never change, and with one digit for any that go on where the one before ends.
pub fn merged(axis: &Axis) -> Axis {
    let mut merged = Axis::new();
    for &digit in axis.iter().filter(|digit| digit.extent != 1) {
        match merged.last_mut() {
            Some(last)
                if last.window.or(digit.window).is_none()
                    && digit.stride == last.stride * i64::from(last.extent) =>
            {
                last.extent *= digit.extent;
            }
            _ => merged.push(digit),
        }
    }
    merged
}

/// The stride of a merged axis, if it has only one.
pub fn single_stride(axis: &Axis) -> Option<i64> {
    match axis[..] {
        [] => Some(0),
        [digit] => Some(digit.stride),
        _ => None,
    }
}

impl Operand {
    pub fn ty(&self) -> Type {
        match self {
            Self::Matrix(matrix) => matrix.ty,
            Self::Gather(gather) => gather.origin.ty,
        }
    }

    /// Itself if a kernel can read it as it is, and otherwise a copy in scratch memory. It has so many rows.
    pub fn as_matrix(
        &self,
        queue: &mut Queue,
        rows: u32,
        shape: Shape,
        is_for_tensor_cores: bool,
    ) -> Result<Matrix> {
        match self {
            Self::Matrix(matrix) if !is_for_tensor_cores || suits_tensor_cores(matrix) => {
                Ok(*matrix)
            }
            Self::Matrix(matrix) => {
                let axis = |extent, stride| Axis::from_iter([Digit::new(extent, stride)]);
                let gather = Gather {
                    origin: *matrix,
                    batches: axis(shape.batches, matrix.batch_stride),
                    rows: axis(rows, matrix.row_stride),
                    columns: axis(shape.depth, matrix.column_stride),
                    windows: Default::default(),
                };
                pack(queue, gather, rows, shape, is_for_tensor_cores)
            }
            Self::Gather(gather) => pack(queue, gather.clone(), rows, shape, is_for_tensor_cores),
        }
    }
}

/// Tensor cores can transpose only types of 16 bits.
fn can_lie_across(ty: Type) -> bool {
    ty.bytes() == 2
}

fn suits_tensor_cores(matrix: &Matrix) -> bool {
    let chunk = CHUNK_BYTES / matrix.ty.bytes();
    let lines = if matrix.is_row_major() {
        *matrix
    } else {
        matrix.transposed()
    };
    let goes_forward = lines.row_stride > 0 && lines.batch_stride >= 0;
    goes_forward && lines.has_runs_of(chunk) && (matrix.is_row_major() || can_lie_across(matrix.ty))
}

/// The elements from one of an axis's numbers to the next.
fn first_stride(gather: &Gather, axis: &Axis) -> u64 {
    let stride = |digit: &Digit| match digit.window {
        Some(window) => digit.stride * gather.windows[usize::from(window)].stride,
        None => digit.stride,
    };
    // A few neighbours, such as those under a filter, are not worth giving a warp's lanes to.
    let is_long = |digit: &&Digit| digit.extent >= SIDE / 4;
    axis.iter()
        .find(is_long)
        .map_or(u64::MAX, |digit| stride(digit).unsigned_abs())
}

fn pack(
    queue: &mut Queue,
    mut gather: Gather,
    rows: u32,
    shape: Shape,
    is_for_tensor_cores: bool,
) -> Result<Matrix> {
    let ty = gather.origin.ty;
    let lies_across = first_stride(&gather, &gather.rows) < first_stride(&gather, &gather.columns);
    let stays_across = lies_across && (!is_for_tensor_cores || can_lie_across(ty));
    let mut extents = [rows, shape.depth];
    if stays_across {
        std::mem::swap(&mut gather.rows, &mut gather.columns);
        extents.reverse();
    }
    let is_shared =
        !gather.origin.is_listed && gather.batches.iter().all(|digit| digit.stride == 0);
    let batches = if is_shared { 1 } else { shape.batches };

    let pitch = u64::from(extents[1].next_multiple_of(CHUNK_BYTES / ty.bytes()));
    let elements = pitch * u64::from(extents[0]);
    let bytes = elements.checked_mul(u64::from(batches) * u64::from(ty.bytes()));
    let address = queue.scratch(bytes.ok_or(Error::OutOfMemory)?)?;
    let target = Matrix {
        is_conjugated: gather.origin.is_conjugated,
        batch_stride: if is_shared { 0 } else { elements.cast_signed() },
        ..Matrix::new(ty, address, pitch.cast_signed(), 1)
    };

    let squares = extents
        .iter()
        .map(|&extent| u64::from(extent.div_ceil(SIDE)))
        .product();
    let mut kernel = Pack::new(gather, extents, lies_across && !stays_across, target);
    for (first, count) in batch_parts(batches) {
        kernel.first_batch = first;
        queue.launch(&kernel, squares, [1, count])?;
    }
    Ok(if stays_across {
        target.transposed()
    } else {
        target
    })
}
