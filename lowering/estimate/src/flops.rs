//! The floating-point operations of PTX instructions, as a roofline counts them: a multiply-add is two.

use std::ops::Range;

use warpstep_frontend::{Instruction, Module, Type};
use warpstep_machine_code::Flops;

use crate::{Listing, tensor};

const WARP_THREADS: usize = 32;
const WARPGROUP_THREADS: usize = 128;

/// What a thread does in any run of a listing's instructions.
pub struct FlopTable {
    /// By number, and for the end: the sum of the instructions before it.
    before: Vec<Flops>,
}

impl FlopTable {
    /// That of a listing of this module.
    pub fn new(module: &Module, listing: &Listing) -> Self {
        let mut before = vec![Flops::default()];
        for (number, listed) in (0..).zip(&listing.instructions) {
            let body = module.functions[listed.function.0 as usize].body.as_deref();
            let index = number - listing.first_instruction(listed.function);
            // The copies of unrolled instructions lie beyond the body, and are never said to be executed.
            let instruction = body.unwrap_or_default().get(index as usize);
            let mut sum = before[number as usize];
            sum.add(instruction.map(flops_of).unwrap_or_default(), 1);
            before.push(sum);
        }
        Self { before }
    }

    /// The sum of the instructions with these numbers.
    #[inline]
    pub fn of(&self, numbers: Range<u32>) -> Flops {
        self.before[numbers.end as usize].since(self.before[numbers.start as usize])
    }
}

fn flops_of(instruction: &Instruction) -> Flops {
    let mut flops = Flops::default();
    let operations = match instruction.opcode {
        "add" | "sub" | "mul" | "div" => 1,
        "fma" | "mad" => 2,
        _ => {
            flops.tensor = share_of_product(instruction) as u64;
            return flops;
        }
    };
    match instruction.types.last() {
        Some(Type::F64) => flops.fp64 = operations,
        Some(Type::F32) => flops.fp32 = operations,
        Some(Type::F16 | Type::Bf16) => flops.fp16 = operations,
        Some(Type::F16x2 | Type::Bf16x2) => flops.fp16 = 2 * operations,
        None if instruction.modifiers.contains(&"f32x2") => flops.fp32 = 2 * operations,
        _ => {}
    }
    flops
}

/// One thread's share of a matrix product of floats; 0 for any other instruction.
fn share_of_product(instruction: &Instruction) -> usize {
    let threads = match instruction.opcode {
        _ if instruction.types.contains(&Type::S32) => return 0,
        _ if tensor::is_wgmma(instruction) => WARPGROUP_THREADS,
        "mma" => WARP_THREADS,
        "wmma" if instruction.modifiers.contains(&"mma") => WARP_THREADS,
        _ => return 0,
    };
    2 * tensor::multiply_adds(instruction) / threads
}
