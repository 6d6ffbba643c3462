//! The work of matrix products: the steps of an `mma`, and the size of a `wgmma`.

use warpstep_frontend::{Instruction, Operand, Type};
use warpstep_machine_code::Class::*;
use warpstep_machine_code::{Factors, Product, Subclass};
use warpstep_translate::parse_shape;

use crate::folding::HOPPER;
use crate::recipes::{Recipe, Step, steps};

/// What one step multiplies, `m16n8k16` on 16-bit elements: m times n times the bits along k.
pub const STEP_WORK: usize = 16 * 8 * 16 * 16;
/// The same for 64-bit elements: `m8n8k4`.
pub const FP64_STEP_WORK: usize = 8 * 8 * 4 * 64;

/// Hopper has no `mma` for 8-bit floats. It widens them, multiplies twice, and adds that to the sums.
const WIDENED_PRODUCT: Recipe = steps![
    Fp16, Fp16 0, Fp16 0, Fp16 0, Fp16 0, Fp16 0, Fp16 0, Fp16 0, Fp16 0, Fp16 0, Fp16 0, Fp16 0, Tensor, Tensor, Fp32, Fp32 2, Fp32 3, Fp32 4
];

fn shape(instruction: &Instruction) -> [usize; 3] {
    let mut shapes = instruction
        .modifiers
        .iter()
        .filter_map(|modifier| parse_shape(modifier));
    shapes.next().unwrap_or_default()
}

/// The bits of the narrowest of an `mma`'s factors.
fn factor_bits(instruction: &Instruction) -> usize {
    let narrow = instruction
        .modifiers
        .iter()
        .find_map(|&modifier| match modifier {
            "b1" => Some(1),
            "s4" | "u4" => Some(4),
            // Each element of this kind has a byte, however narrow it is.
            "e4m3" | "e5m2" | "kind::f8f6f4" => Some(8),
            _ => None,
        });
    let factors = instruction
        .types
        .iter()
        .filter(|ty| !matches!(ty, Type::F32 | Type::S32));
    narrow
        .or(factors.map(|ty| ty.bits() as usize).min())
        .unwrap_or(16)
}

/// What a product multiplies on a GPU of some capability.
pub(crate) fn factors(instruction: &Instruction, capability: u32) -> Factors {
    let has = |ty| instruction.types.contains(&ty);
    match factor_bits(instruction) {
        _ if has(Type::S32) => Factors::Int8,
        64 => Factors::Fp64,
        32 => Factors::Tf32,
        16 if has(Type::Bf16) => Factors::Bf16,
        16 => Factors::Fp16,
        // See `WIDENED_PRODUCT`.
        _ if capability == HOPPER && !is_wgmma(instruction) => Factors::Fp16,
        _ => Factors::Fp8,
    }
}

fn is_sparse(instruction: &Instruction) -> bool {
    instruction
        .modifiers
        .iter()
        .any(|modifier| modifier.split("::").next() == Some("sp"))
}

/// m times n times k, of which a sparse product skips half.
pub(crate) fn multiply_adds(instruction: &Instruction) -> usize {
    shape(instruction).iter().product::<usize>() >> usize::from(is_sparse(instruction))
}

/// The same, with the bits along k.
fn work(instruction: &Instruction) -> usize {
    multiply_adds(instruction) * factor_bits(instruction)
}

/// The steps of an `mma` or a `wmma.mma`.
pub(crate) fn recipe(instruction: &Instruction, capability: u32) -> Recipe {
    const STEPS: Recipe = &[Step {
        class: Tensor,
        input: 0,
        guard: 0,
    }; 64];
    let is_fp8 = instruction
        .modifiers
        .iter()
        .any(|&modifier| matches!(modifier, "e4m3" | "e5m2"));
    if is_fp8 && capability == HOPPER {
        return WIDENED_PRODUCT;
    }
    let step_work = match subclass(instruction) {
        Some(Subclass::TensorFp64) => FP64_STEP_WORK,
        _ => STEP_WORK,
    };
    &STEPS[..(work(instruction) / step_work).clamp(1, STEPS.len())]
}

/// The subclass of each of those steps.
pub(crate) fn subclass(instruction: &Instruction) -> Option<Subclass> {
    if instruction.types.contains(&Type::F64) {
        Some(Subclass::TensorFp64)
    } else {
        (work(instruction) < STEP_WORK).then_some(Subclass::TensorHalf)
    }
}

/// Whether it is a `wgmma` that multiplies.
pub(crate) fn is_wgmma(instruction: &Instruction) -> bool {
    instruction.opcode == "wgmma" && instruction.modifiers.contains(&"mma_async")
}

/// The size of a `wgmma`.
pub(crate) fn wgmma_size(instruction: &Instruction) -> Product {
    let [_, columns, _] = shape(instruction);
    let registers = |operand: usize| match instruction.operands.get(operand) {
        Some(Operand::Vector(registers)) => registers.len(),
        _ => 0,
    };
    Product::new(columns, is_sparse(instruction), registers(0), registers(1))
}
