//! A factor of a product. Its rows are A's rows or B's columns, and its columns are the depth.

use crate::error::{Error, Result};
use crate::kernels::batch_parts;
use crate::kernels::gemm::{Major, Shape};
use crate::kernels::pack::{Axis, Digit, Gather, Pack, SIDE};
use crate::kernels::patches::Patches;
use crate::matrix::{CHUNK_BYTES, Matrix};
use crate::ptx::Type;
use crate::queue::Queue;

#[allow(clippy::large_enum_variant, reason = "only a call's two exist at once")]
pub enum Operand {
    Matrix(Matrix),
    Gather(Gather),
    /// What lies under a filter, for `wgmma` alone.
    Patches {
        /// Its rows are the images' positions, and its columns their channels.
        images: Box<Operand>,
        patches: Patches,
        /// Whether the depth is the channels and the taps, rather than the pixels.
        major: Major,
    },
}

/// What a kernel needs of a matrix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// Aligned rows or, where tensor cores can transpose the type, aligned columns.
    AlignedLines,
    AlignedRows,
}

impl Need {
    fn allows_columns(self, ty: Type) -> bool {
        self == Self::Nothing || self == Self::AlignedLines && ty.bytes() == 2
    }

    fn is_met_by(self, matrix: &Matrix) -> bool {
        let lines = if matrix.is_row_major() {
            *matrix
        } else {
            matrix.transposed()
        };
        let goes_forward = lines.row_stride > 0 && lines.batch_stride >= 0;
        let is_aligned = goes_forward && lines.has_runs_of(CHUNK_BYTES / matrix.ty.bytes());
        self == Self::Nothing
            || is_aligned && (matrix.is_row_major() || self.allows_columns(matrix.ty))
    }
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
            Self::Patches { images, .. } => images.ty(),
        }
    }

    pub fn patches(&self) -> Option<Patches> {
        match self {
            Self::Patches { patches, .. } => Some(*patches),
            _ => None,
        }
    }

    /// Itself if a kernel can read it as it is, and otherwise a copy in scratch memory. It has so many rows.
    pub fn as_matrix(
        &self,
        queue: &mut Queue,
        rows: u32,
        shape: Shape,
        need: Need,
    ) -> Result<Matrix> {
        match self {
            Self::Matrix(matrix) if need.is_met_by(matrix) => Ok(*matrix),
            Self::Matrix(matrix) => {
                let axis = |extent, stride| Axis::from_iter([Digit::new(extent, stride)]);
                let gather = Gather {
                    origin: *matrix,
                    batches: axis(shape.batches, matrix.batch_stride),
                    rows: axis(rows, matrix.row_stride),
                    columns: axis(shape.depth, matrix.column_stride),
                    windows: Default::default(),
                };
                pack(queue, gather, rows, shape, need)
            }
            Self::Patches {
                images,
                patches,
                major,
            } => {
                let [rows, depth] = patches.image_extents();
                let images = images.as_matrix(
                    queue,
                    rows,
                    Shape {
                        depth,
                        batches: 1,
                        ..shape
                    },
                    Need::AlignedRows,
                )?;
                Ok(if *major == Major::Depth {
                    images
                } else {
                    images.transposed()
                })
            }
            Self::Gather(gather) => pack(queue, gather.clone(), rows, shape, need),
        }
    }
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
    need: Need,
) -> Result<Matrix> {
    let ty = gather.origin.ty;
    let lies_across = first_stride(&gather, &gather.rows) < first_stride(&gather, &gather.columns);
    let stays_across = lies_across && need.allows_columns(ty);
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
