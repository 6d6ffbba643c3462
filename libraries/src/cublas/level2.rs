//! Operations on a matrix and vectors, as products and solves with one column.

use super::level3::solve_triangular;
use super::prelude::*;

export! {
    #[names(
        cublasSgemvStridedBatched(F32), cublasDgemvStridedBatched(F64), cublasCgemvStridedBatched(C32), cublasZgemvStridedBatched(C64),
    )]
    #[wide]
    fn gemv_batch(ty: Type; [
        handle: Blas, operation: i32, m: Int, n: Int, alpha: Pointer, a: Address, a_leading: Int, a_stride: i64,
        x: Address, x_increment: Int, x_stride: i64, beta: Pointer, y: Address, y_increment: Int, y_stride: i64, batches: Int,
    ]) {
        let context = handle.get()?;
        let stored = [extent(m)?, extent(n)?];
        let [columns, depth] = if operation == 0 { stored } else { [stored[1], stored[0]] };
        let a = general(ty, a, a_leading, operation, [columns, depth])?.batched(a_stride);
        require(x_increment != 0 && y_increment != 0)?;
        let x = vector(ty, x, x_increment, depth).batched(x_stride);
        let y = vector(ty, y, y_increment, columns).batched(y_stride);
        let product = Product {
            // With an empty matrix, BLAS does not even scale y.
            shape: Shape { rows: depth.min(1), columns, depth, batches: extent(batches)? },
            operands: [x, a].map(Operand::Matrix),
            precision: Precision::Pedantic,
            epilogue: Epilogue::blending(y, context.scale(ty, alpha)?, context.scale(ty, beta)?, y),
        };
        product.run(&mut context.queue()?)
    }

    #[names(cublasSgemv_v2(F32), cublasDgemv_v2(F64), cublasCgemv_v2(C32), cublasZgemv_v2(C64))]
    #[wide]
    fn gemv(ty: Type; [
        handle: Blas, operation: i32, m: Int, n: Int, alpha: Pointer, a: Address, a_leading: Int,
        x: Address, x_increment: Int, beta: Pointer, y: Address, y_increment: Int,
    ]) {
        gemv_batch(ty, handle, operation, m, n, alpha, a, a_leading, 0, x, x_increment, 0, beta, y, y_increment, 0, 1)
    }

    #[names(
        cublasSger_v2(F32, false), cublasDger_v2(F64, false),
        cublasCgeru_v2(C32, false), cublasCgerc_v2(C32, true), cublasZgeru_v2(C64, false), cublasZgerc_v2(C64, true),
    )]
    #[wide]
    fn rank_one_update(ty: Type; conjugates: bool; [
        handle: Blas, m: Int, n: Int, alpha: Pointer, x: Address, x_increment: Int, y: Address, y_increment: Int, a: Address, a_leading: Int,
    ]) {
        let context = handle.get()?;
        let shape = Shape { rows: extent(m)?, columns: extent(n)?, depth: 1, batches: 1 };
        let a = general(ty, a, a_leading, 0, [shape.rows, shape.columns])?;
        require(x_increment != 0 && y_increment != 0)?;
        let x = vector(ty, x, x_increment, shape.rows).transposed();
        let y = vector(ty, y, y_increment, shape.columns).transposed();
        let product = Product {
            shape,
            operands: [x, if conjugates { y.conjugated() } else { y }].map(Operand::Matrix),
            precision: Precision::Pedantic,
            epilogue: Epilogue::blending(a, context.scale(ty, alpha)?, Scale::One, a),
        };
        product.run(&mut context.queue()?)
    }

    #[names(cublasStrsv_v2(F32), cublasDtrsv_v2(F64), cublasCtrsv_v2(C32), cublasZtrsv_v2(C64))]
    #[wide]
    fn trsv(ty: Type; [handle: Blas, fill: i32, operation: i32, diagonal: i32, n: Int, a: Address, a_leading: Int, x: Address, increment: Int]) {
        let context = handle.get()?;
        let rows = extent(n)?;
        let triangle = general(ty, a, a_leading, operation, [rows; 2])?;
        require(increment != 0)?;
        let x = vector(ty, x, increment, rows).transposed();
        solve_triangular(&context, [0, fill, operation, diagonal], triangle, x, [rows, 1], Scale::One, 1)
    }
}
