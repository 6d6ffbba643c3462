//! Operations on matrices.

use super::context::Context;
use super::prelude::*;
use super::types::Compute;
use crate::error::Result;
use crate::kernels::substitute::Substitute;
use crate::matrix::Matrix;
use crate::product::triangular;

/// A matrix as a call gives it: its address, its type and its leading dimension.
type Given = (Address, Type, i64);

/// Where the members of a batch of A, B and C are.
#[derive(Clone, Copy)]
enum Batch {
    Strided([i64; 3]),
    Listed,
}

/// What every kind of GEMM has.
struct Call {
    operations: [i32; 2],
    /// m, n, k and the size of the batch.
    sizes: [i64; 4],
    scales: [Pointer; 2],
    /// A, B and C.
    matrices: [Given; 3],
    batch: Batch,
    compute: Compute,
}

impl Call {
    fn run(self, handle: Blas) -> Result {
        let context = handle.get()?;
        let [rows, columns, depth, batches] = self.sizes.map(extent);
        let shape = Shape {
            rows: rows?,
            columns: columns?,
            depth: depth?,
            batches: batches?,
        };
        let matrix = |number: usize, operation, extents| {
            let (address, ty, leading) = self.matrices[number];
            let matrix = general(ty, address, leading, operation, extents)?;
            Result::Ok(match self.batch {
                Batch::Strided(_) if shape.batches == 1 => matrix,
                Batch::Strided(strides) => matrix.batched(strides[number]),
                Batch::Listed => matrix.listed(),
            })
        };
        let a = matrix(0, self.operations[0], [shape.rows, shape.depth])?;
        let b = matrix(1, self.operations[1], [shape.depth, shape.columns])?;
        let c = matrix(2, 0, [shape.rows, shape.columns])?;
        self.compute.check([a.ty, b.ty], c.ty)?;
        if a.ty.is_fp8() || c.ty == S8 {
            return Err(Error::Declined);
        }
        let [alpha, beta] = self
            .scales
            .map(|pointer| context.scale(self.compute.scale_type(c.ty), pointer));
        let product = Product {
            shape,
            operands: [a, b.transposed()].map(Operand::Matrix),
            precision: context.precision(self.compute.precision),
            epilogue: Epilogue::blending(c, alpha?, beta?, c),
        };
        product.run(&mut context.queue()?)
    }
}

/// That of a function whose name has its type.
fn compute_in(ty: Type) -> Compute {
    Compute {
        ty: ty.real(),
        precision: Precision::Default,
    }
}

/// Solves with `op(A)` on one side of X, in place of B. `modes` are the side, the fill, the operation and the diagonal.
pub fn solve_triangular(
    context: &Context,
    modes: [i32; 4],
    triangle: Matrix,
    b: Matrix,
    [rows, columns]: [u32; 2],
    alpha: Scale,
    batches: u32,
) -> Result {
    let [side, fill, operation, diagonal] = modes;
    require(
        [side, fill, diagonal]
            .iter()
            .all(|mode| matches!(mode, 0 | 1)),
    )?;
    let mut system = Substitute {
        rows,
        columns,
        triangle,
        has_unit_diagonal: diagonal == 1,
        b,
    };
    let mut is_upper = (fill == 1) == (operation == 0);
    if side == 1 {
        // `X T = B` is `T' X' = B'`.
        system = Substitute {
            rows: columns,
            columns: rows,
            triangle: triangle.transposed(),
            b: b.transposed(),
            ..system
        };
        is_upper = !is_upper;
    }
    triangular::solve(&mut context.queue()?, system, is_upper, alpha, batches)
}

export! {
    #[names(
        cublasSgemmStridedBatched(F32), cublasDgemmStridedBatched(F64), cublasHgemmStridedBatched(F16),
        cublasCgemmStridedBatched(C32), cublasZgemmStridedBatched(C64), cublasCgemm3mStridedBatched(C32),
    )]
    #[wide]
    fn gemm_strided(ty: Type; [
        handle: Blas, a_operation: i32, b_operation: i32, m: Int, n: Int, k: Int, alpha: Pointer,
        a: Address, a_leading: Int, a_stride: i64, b: Address, b_leading: Int, b_stride: i64,
        beta: Pointer, c: Address, c_leading: Int, c_stride: i64, batches: Int,
    ]) {
        let call = Call {
            operations: [a_operation, b_operation],
            sizes: [m, n, k, batches],
            scales: [alpha, beta],
            matrices: [(a, ty, a_leading), (b, ty, b_leading), (c, ty, c_leading)],
            batch: Batch::Strided([a_stride, b_stride, c_stride]),
            compute: compute_in(ty),
        };
        call.run(handle)
    }

    #[names(
        cublasSgemm_v2(F32), cublasDgemm_v2(F64), cublasHgemm(F16), cublasCgemm_v2(C32), cublasZgemm_v2(C64),
        cublasCgemm3m(C32), cublasZgemm3m(C64),
    )]
    #[wide]
    fn gemm(ty: Type; [
        handle: Blas, a_operation: i32, b_operation: i32, m: Int, n: Int, k: Int, alpha: Pointer,
        a: Address, a_leading: Int, b: Address, b_leading: Int, beta: Pointer, c: Address, c_leading: Int,
    ]) {
        gemm_strided(ty, handle, a_operation, b_operation, m, n, k, alpha, a, a_leading, 0, b, b_leading, 0, beta, c, c_leading, 0, 1)
    }

    #[names(
        cublasSgemmBatched(F32), cublasDgemmBatched(F64), cublasHgemmBatched(F16), cublasCgemmBatched(C32), cublasZgemmBatched(C64),
        cublasCgemm3mBatched(C32),
    )]
    #[wide]
    fn gemm_listed(ty: Type; [
        handle: Blas, a_operation: i32, b_operation: i32, m: Int, n: Int, k: Int, alpha: Pointer,
        a: Address, a_leading: Int, b: Address, b_leading: Int, beta: Pointer, c: Address, c_leading: Int, batches: Int,
    ]) {
        let call = Call {
            operations: [a_operation, b_operation],
            sizes: [m, n, k, batches],
            scales: [alpha, beta],
            matrices: [(a, ty, a_leading), (b, ty, b_leading), (c, ty, c_leading)],
            batch: Batch::Listed,
            compute: compute_in(ty),
        };
        call.run(handle)
    }

    #[names(cublasGemmStridedBatchedEx)]
    #[wide]
    fn typed_gemm_strided([
        handle: Blas, a_operation: i32, b_operation: i32, m: Int, n: Int, k: Int, alpha: Pointer,
        a: Address, a_type: i32, a_leading: Int, a_stride: i64, b: Address, b_type: i32, b_leading: Int, b_stride: i64,
        beta: Pointer, c: Address, c_type: i32, c_leading: Int, c_stride: i64, batches: Int, compute: i32,
    ]) {
        let call = Call {
            operations: [a_operation, b_operation],
            sizes: [m, n, k, batches],
            scales: [alpha, beta],
            matrices: [(a, data_type(a_type)?, a_leading), (b, data_type(b_type)?, b_leading), (c, data_type(c_type)?, c_leading)],
            batch: Batch::Strided([a_stride, b_stride, c_stride]),
            compute: Compute::from_code(compute)?,
        };
        call.run(handle)
    }

    /// Like its kin, it has an algorithm as a last argument, which changes nothing.
    #[names(cublasGemmEx)]
    #[wide]
    fn typed_gemm([
        handle: Blas, a_operation: i32, b_operation: i32, m: Int, n: Int, k: Int, alpha: Pointer,
        a: Address, a_type: i32, a_leading: Int, b: Address, b_type: i32, b_leading: Int,
        beta: Pointer, c: Address, c_type: i32, c_leading: Int, compute: i32,
    ]) {
        typed_gemm_strided(
            handle, a_operation, b_operation, m, n, k, alpha, a, a_type, a_leading, 0, b, b_type, b_leading, 0,
            beta, c, c_type, c_leading, 0, 1, compute,
        )
    }

    #[names(cublasSgemmEx, cublasCgemmEx)]
    #[wide]
    fn typed_gemm_in_floats([
        handle: Blas, a_operation: i32, b_operation: i32, m: Int, n: Int, k: Int, alpha: Pointer,
        a: Address, a_type: i32, a_leading: Int, b: Address, b_type: i32, b_leading: Int,
        beta: Pointer, c: Address, c_type: i32, c_leading: Int,
    ]) {
        const COMPUTE_32F: i32 = 68;
        typed_gemm(
            handle, a_operation, b_operation, m, n, k, alpha, a, a_type, a_leading, b, b_type, b_leading,
            beta, c, c_type, c_leading, COMPUTE_32F,
        )
    }

    #[names(cublasGemmBatchedEx)]
    #[wide]
    fn typed_gemm_listed([
        handle: Blas, a_operation: i32, b_operation: i32, m: Int, n: Int, k: Int, alpha: Pointer,
        a: Address, a_type: i32, a_leading: Int, b: Address, b_type: i32, b_leading: Int,
        beta: Pointer, c: Address, c_type: i32, c_leading: Int, batches: Int, compute: i32,
    ]) {
        let call = Call {
            operations: [a_operation, b_operation],
            sizes: [m, n, k, batches],
            scales: [alpha, beta],
            matrices: [(a, data_type(a_type)?, a_leading), (b, data_type(b_type)?, b_leading), (c, data_type(c_type)?, c_leading)],
            batch: Batch::Listed,
            compute: Compute::from_code(compute)?,
        };
        call.run(handle)
    }

    #[names(cublasSgeam(F32), cublasDgeam(F64), cublasCgeam(C32), cublasZgeam(C64))]
    #[wide]
    fn add_matrices(ty: Type; [
        handle: Blas, a_operation: i32, b_operation: i32, m: Int, n: Int, alpha: Pointer, a: Address, a_leading: Int,
        beta: Pointer, b: Address, b_leading: Int, c: Address, c_leading: Int,
    ]) {
        let context = handle.get()?;
        let extents = [extent(m)?, extent(n)?];
        let a = general(ty, a, a_leading, a_operation, extents)?;
        let b = general(ty, b, b_leading, b_operation, extents)?;
        let c = general(ty, c, c_leading, 0, extents)?;
        let is_safe = |term: Matrix| term.address != c.address || [term.row_stride, term.column_stride] == [1, c_leading];
        require(is_safe(a) && is_safe(b))?;
        let alpha = context.scale(ty, alpha)?;
        let shape = Shape { rows: extents[0], columns: extents[1], depth: u32::from(!alpha.is_known_zero()), batches: 1 };
        add_up(&mut context.queue()?, shape, a, Epilogue::blending(c, alpha, context.scale(ty, beta)?, b))
    }

    #[names(cublasStrsmBatched(F32), cublasDtrsmBatched(F64), cublasCtrsmBatched(C32), cublasZtrsmBatched(C64))]
    #[wide]
    fn trsm_listed(ty: Type; [
        handle: Blas, side: i32, fill: i32, operation: i32, diagonal: i32, m: Int, n: Int, alpha: Pointer,
        a: Address, a_leading: Int, b: Address, b_leading: Int, batches: Int,
    ]) {
        let modes = [side, fill, operation, diagonal];
        solve_given(handle, modes, [m, n], alpha, [(a, ty, a_leading), (b, ty, b_leading)], Some(batches))
    }

    #[names(cublasStrsm_v2(F32), cublasDtrsm_v2(F64), cublasCtrsm_v2(C32), cublasZtrsm_v2(C64))]
    #[wide]
    fn trsm(ty: Type; [
        handle: Blas, side: i32, fill: i32, operation: i32, diagonal: i32, m: Int, n: Int, alpha: Pointer,
        a: Address, a_leading: Int, b: Address, b_leading: Int,
    ]) {
        let modes = [side, fill, operation, diagonal];
        solve_given(handle, modes, [m, n], alpha, [(a, ty, a_leading), (b, ty, b_leading)], None)
    }
}

/// `listed` is the size of the batch, if there is one.
fn solve_given(
    handle: Blas,
    modes: [i32; 4],
    [m, n]: [i64; 2],
    alpha: Pointer,
    matrices: [Given; 2],
    listed: Option<i64>,
) -> Result {
    let context = handle.get()?;
    let [side, _, operation, _] = modes;
    let [(a, ty, a_leading), (b, _, b_leading)] = matrices;
    let extents = [extent(m)?, extent(n)?];
    let mut triangle = general(
        ty,
        a,
        a_leading,
        operation,
        [extents[usize::from(side == 1)]; 2],
    )?;
    let mut b = general(ty, b, b_leading, 0, extents)?;
    if listed.is_some() {
        triangle = triangle.listed();
        b = b.listed();
    }
    solve_triangular(
        &context,
        modes,
        triangle,
        b,
        extents,
        context.scale(ty, alpha)?,
        extent(listed.unwrap_or(1))?,
    )
}
