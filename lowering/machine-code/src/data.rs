//! The kinds of data that a kernel works on, as far as they decide its energy.

use enum_map::Enum;
use serde::Serialize;

/// Values that pass through the same wires, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Data {
    /// The results of integer and logical instructions.
    Int,
    /// Those on 16-bit floats.
    Fp16,
    /// Those on 32-bit floats.
    Fp32,
    /// Those on 64-bit floats.
    Fp64,
    /// The left factors of matrix products.
    MatrixA,
    /// Their right factors.
    MatrixB,
    /// What is loaded from shared memory or stored there.
    Shared,
    /// The same for global and local memory.
    Global,
}

/// The type of a matrix product's factors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Factors {
    /// `f16`
    #[default]
    Fp16,
    /// `bf16`
    Bf16,
    /// `tf32`
    Tf32,
    /// Floats of 8 bits or fewer.
    Fp8,
    /// Integers of 8 bits or fewer.
    Int8,
    /// `f64`
    Fp64,
}
