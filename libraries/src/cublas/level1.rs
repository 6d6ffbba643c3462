//! Operations on vectors. A length that is not positive leaves nothing to do.

use super::prelude::*;
use crate::error::Result;
use crate::kernels::summary::Measure::{self, *};
use crate::kernels::summary::Summary;
use crate::matrix::Matrix;
use crate::queue::Queue;

/// Takes a vector of so many elements through an epilogue.
fn transform(queue: &mut Queue, length: u32, x: Matrix, epilogue: Epilogue) -> Result {
    add_up(
        queue,
        Shape {
            rows: 1,
            columns: length,
            depth: 1,
            batches: 1,
        },
        x,
        epilogue,
    )
}

/// The type of a function whose name ends in `Ex`, whose vectors must have the same.
fn common_type(x_type: i32, y_type: i32) -> Result<Type> {
    match data_type(x_type)? {
        ty @ (F16 | Bf16 | F32 | F64 | C32 | C64) if x_type == y_type => Ok(ty),
        _ => Err(Error::Declined),
    }
}

export! {
    #[names(
        cublasSdot_v2(F32, false), cublasDdot_v2(F64, false),
        cublasCdotu_v2(C32, false), cublasCdotc_v2(C32, true), cublasZdotu_v2(C64, false), cublasZdotc_v2(C64, true),
    )]
    #[wide]
    fn dot(ty: Type; conjugates: bool; [handle: Blas, length: Int, x: Address, x_increment: Int, y: Address, y_increment: Int, result: Pointer]) {
        let length = extent(length.max(0))?;
        let x = vector(ty, x, x_increment, length);
        let operands = [if conjugates { x.conjugated() } else { x }, vector(ty, y, y_increment, length)];
        handle.get()?.deliver(ty, result, |queue, result| {
            let product = Product {
                shape: Shape { rows: 1, columns: 1, depth: length, batches: 1 },
                operands: operands.map(Operand::Matrix),
                precision: Precision::Pedantic,
                epilogue: Epilogue::storing(result),
            };
            product.run(queue)
        })
    }

    #[names(cublasDotEx(false), cublasDotcEx(true))]
    #[wide]
    fn typed_dot(conjugates: bool; [
        handle: Blas, length: Int, x: Address, x_type: i32, x_increment: Int, y: Address, y_type: i32, y_increment: Int,
        result: Pointer, result_type: i32, _arithmetic: i32,
    ]) {
        common_type(x_type, result_type)?;
        dot(common_type(x_type, y_type)?, conjugates, handle, length, x, x_increment, y, y_increment, result)
    }

    #[names(cublasSaxpy_v2(F32), cublasDaxpy_v2(F64), cublasCaxpy_v2(C32), cublasZaxpy_v2(C64))]
    #[wide]
    fn axpy(ty: Type; [handle: Blas, length: Int, alpha: Pointer, x: Address, x_increment: Int, y: Address, y_increment: Int]) {
        let context = handle.get()?;
        let length = extent(length.max(0))?;
        let alpha = context.scale(ty.widened(), alpha)?;
        if alpha.is_known_zero() {
            return Ok(());
        }
        let y = vector(ty, y, y_increment, length);
        transform(&mut context.queue()?, length, vector(ty, x, x_increment, length), Epilogue::blending(y, alpha, Scale::One, y))
    }

    #[names(cublasAxpyEx)]
    #[wide]
    fn typed_axpy([
        handle: Blas, length: Int, alpha: Pointer, alpha_type: i32, x: Address, x_type: i32, x_increment: Int,
        y: Address, y_type: i32, y_increment: Int, _arithmetic: i32,
    ]) {
        let ty = common_type(x_type, y_type)?;
        if data_type(alpha_type)? != ty.widened() {
            return Err(Error::Declined);
        }
        axpy(ty, handle, length, alpha, x, x_increment, y, y_increment)
    }

    #[names(
        cublasSscal_v2(F32, F32), cublasDscal_v2(F64, F64), cublasCscal_v2(C32, C32), cublasZscal_v2(C64, C64),
        cublasCsscal_v2(C32, F32), cublasZdscal_v2(C64, F64),
    )]
    #[wide]
    fn scale(ty: Type; alpha_type: Type; [handle: Blas, length: Int, alpha: Pointer, x: Address, increment: Int]) {
        let context = handle.get()?;
        let length = if increment > 0 { extent(length.max(0))? } else { 0 };
        let x = vector(ty, x, increment, length);
        let epilogue = Epilogue::blending(x, context.scale(alpha_type, alpha)?, Scale::real(0.0), x);
        transform(&mut context.queue()?, length, x, epilogue)
    }

    #[names(cublasScalEx)]
    #[wide]
    fn typed_scale([handle: Blas, length: Int, alpha: Pointer, alpha_type: i32, x: Address, x_type: i32, increment: Int, _arithmetic: i32]) {
        let ty = common_type(x_type, x_type)?;
        let alpha_type = data_type(alpha_type)?;
        if ![ty.widened(), ty.widened().real()].contains(&alpha_type) {
            return Err(Error::Declined);
        }
        scale(ty, alpha_type, handle, length, alpha, x, increment)
    }

    #[names(cublasScopy_v2(F32), cublasDcopy_v2(F64), cublasCcopy_v2(C32), cublasZcopy_v2(C64))]
    #[wide]
    fn copy(ty: Type; [handle: Blas, length: Int, x: Address, x_increment: Int, y: Address, y_increment: Int]) {
        let length = extent(length.max(0))?;
        let y = vector(ty, y, y_increment, length);
        transform(&mut handle.get()?.queue()?, length, vector(ty, x, x_increment, length), Epilogue::storing(y))
    }

    #[names(cublasSswap_v2(F32), cublasDswap_v2(F64), cublasCswap_v2(C32), cublasZswap_v2(C64))]
    #[wide]
    fn swap(ty: Type; [handle: Blas, length: Int, x: Address, x_increment: Int, y: Address, y_increment: Int]) {
        let mut queue = handle.get()?.queue()?;
        let length = extent(length.max(0))?;
        let x = vector(ty, x, x_increment, length);
        let y = vector(ty, y, y_increment, length);
        let spare = vector(ty, queue.scratch(u64::from(length) * u64::from(ty.bytes()))?, 1, length);
        for (from, to) in [(x, spare), (y, x), (spare, y)] {
            transform(&mut queue, length, from, Epilogue::storing(to))?;
        }
        Ok(())
    }

    #[names(
        cublasSnrm2_v2(F32, Norm), cublasDnrm2_v2(F64, Norm), cublasScnrm2_v2(C32, Norm), cublasDznrm2_v2(C64, Norm),
        cublasSasum_v2(F32, SumOfMagnitudes), cublasDasum_v2(F64, SumOfMagnitudes),
        cublasScasum_v2(C32, SumOfMagnitudes), cublasDzasum_v2(C64, SumOfMagnitudes),
        cublasIsamax_v2(F32, Largest), cublasIdamax_v2(F64, Largest), cublasIcamax_v2(C32, Largest), cublasIzamax_v2(C64, Largest),
        cublasIsamin_v2(F32, Smallest), cublasIdamin_v2(F64, Smallest), cublasIcamin_v2(C32, Smallest), cublasIzamin_v2(C64, Smallest),
    )]
    fn summarize(ty: Type; measure: Measure; [handle: Blas, length: Int, x: Address, increment: Int, result: Pointer]) {
        let result_type = if matches!(measure, Largest | Smallest) { S32 } else { ty.real() };
        let length = if increment > 0 { extent(length.max(0))? } else { 0 };
        handle.get()?.deliver(result_type, result, |queue, result| {
            if length == 0 {
                return add_up(queue, Shape { rows: 1, columns: 1, depth: 0, batches: 1 }, result, Epilogue::storing(result));
            }
            let vector = vector(ty, x, increment, length).transposed();
            queue.launch(&Summary { measure, vector, length, result }, 1, [1, 1])
        })
    }

    #[names(cublasNrm2Ex)]
    fn typed_norm([handle: Blas, length: Int, x: Address, x_type: i32, increment: Int, result: Pointer, result_type: i32, _arithmetic: i32]) {
        let ty = common_type(x_type, x_type)?;
        if data_type(result_type)? != ty.real() {
            return Err(Error::Declined);
        }
        summarize(ty, Norm, handle, length, x, increment, result)
    }
}
