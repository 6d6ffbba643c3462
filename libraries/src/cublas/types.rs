//! The enumerations, scalars and matrices of cuBLAS and cuBLASLt.

use crate::abi::Pointer;
use crate::driver::Address;
use crate::error::{Error, Result, require};
use crate::kernels::epilogue::Scale;
use crate::matrix::Matrix;
use crate::product::Precision;
use crate::ptx::Type::{self, *};

/// A `cudaDataType`.
pub fn data_type(code: i32) -> Result<Type> {
    Ok(match code {
        0 => F32,
        1 => F64,
        2 => F16,
        3 => S8,
        4 => C32,
        5 => C64,
        10 => S32,
        14 => Bf16,
        28 => E4m3,
        29 => E5m2,
        7 | 30..=33 => return Err(Error::not_built(format!("with the data type {code}"))),
        6 | 8 | 9 | 11..=13 | 15..=27 => return Err(Error::Declined),
        _ => return Err(Error::Invalid),
    })
}

/// A `cublasComputeType_t`.
#[derive(Clone, Copy)]
pub struct Compute {
    /// The real type of alpha and beta. Products of halves are summed in floats all the same.
    pub ty: Type,
    pub precision: Precision,
}

impl Compute {
    pub fn from_code(code: i32) -> Result<Self> {
        let (ty, precision) = match code {
            64 => (F16, Precision::Default),
            65 => (F16, Precision::Pedantic),
            68 | 78 => (F32, Precision::Default),
            69 => (F32, Precision::Pedantic),
            // TF32 has at least the range and the precision of the two types of 16 bits.
            74 | 75 | 77 => (F32, Precision::Fast),
            70 | 79 => (F64, Precision::Default),
            71 => (F64, Precision::Pedantic),
            72 => (S32, Precision::Default),
            73 => (S32, Precision::Pedantic),
            // Before CUDA 11 this was a data type, and cuBLAS still takes one.
            _ => (data_type(code)?.real(), Precision::Default),
        };
        Ok(Self { ty, precision })
    }

    /// The type of alpha and beta, for a product with this result.
    pub fn scale_type(self, result: Type) -> Type {
        if result.is_complex() { result } else { self.ty }
    }

    /// Fails unless the manual lists these types of A, B and the result for it.
    pub fn check(self, [a, b]: [Type; 2], result: Type) -> Result {
        let is_listed = match (self.ty, a, result) {
            (F32, E4m3 | E5m2, F32 | F16 | Bf16 | E4m3 | E5m2) => b.is_fp8() && [a, b] != [E5m2; 2],
            (F32, F16 | Bf16 | S8, F32) | (S32, S8, S32 | S8) => a == b,
            (F32, F16 | Bf16 | F32 | C32, _) | (F16, F16, _) | (F64, F64 | C64, _) => {
                a == b && a == result
            }
            _ => false,
        };
        if is_listed {
            Ok(())
        } else {
            Err(Error::Declined)
        }
    }
}

/// Applies a `cublasOperation_t` to a matrix. Gives whether that transposes it too.
pub fn operate(operation: i32, matrix: Matrix) -> Result<(Matrix, bool)> {
    match operation {
        0 => Ok((matrix, false)),
        1 => Ok((matrix.transposed(), true)),
        2 => Ok((matrix.transposed().conjugated(), true)),
        _ => Err(Error::Invalid),
    }
}

/// `op(M)`, which has these extents, for a matrix M with a leading dimension.
pub fn general(
    ty: Type,
    address: Address,
    leading: i64,
    operation: i32,
    [rows, columns]: [u32; 2],
) -> Result<Matrix> {
    let (matrix, is_transposed) = operate(operation, Matrix::new(ty, address, 1, leading))?;
    let stored_rows = if is_transposed { columns } else { rows };
    require(leading >= stored_rows.max(1).into())?;
    Ok(matrix)
}

/// A vector as one row. With a negative increment, its first element is the last in memory.
pub fn vector(ty: Type, address: Address, increment: i64, length: u32) -> Matrix {
    let forward = Matrix::new(ty, address, 0, increment.saturating_abs());
    let first = if increment < 0 {
        length.saturating_sub(1)
    } else {
        0
    };
    Matrix {
        column_stride: increment,
        ..forward.starting_at(0, first)
    }
}

/// A scalar in the host's memory.
pub fn host_scale(ty: Type, pointer: Pointer) -> Result<Scale> {
    Ok(Scale::Host(match ty {
        F16 => [pointer.cast::<half::f16>().read()?.into(), 0.0],
        F32 => [pointer.cast::<f32>().read()?.into(), 0.0],
        S32 => [pointer.cast::<i32>().read()?.into(), 0.0],
        F64 => [pointer.cast::<f64>().read()?, 0.0],
        C32 => pointer.cast::<[f32; 2]>().read()?.map(f64::from),
        C64 => pointer.cast::<[f64; 2]>().read()?,
        _ => return Err(Error::Declined),
    }))
}

/// One in the GPU's.
pub fn device_scalar(ty: Type, pointer: Pointer) -> Result<Matrix> {
    require(!pointer.is_null())?;
    Ok(Matrix::scalar(ty, pointer.address()))
}
