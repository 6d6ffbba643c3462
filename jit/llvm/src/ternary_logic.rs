//! Avoids a fault of LLVM 19's code generator for AVX-512.
//!
//! It makes one `vpternlog` of an `or` that picks bits from two values, as `copysign` does. If it also folds a load and a
//! following `select` into that, it can give the instruction the wrong truth table. A fence keeps the `select` apart. This runs
//! after LLVM's passes, since those make an `or` of some sums too.

use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::Module;
use inkwell::values::InstructionOpcode::{BitCast, Call, Or, Select};
use inkwell::values::{BasicValue, BasicValueEnum, InstructionValue, VectorValue};

/// Puts a fence between each `select` of vectors and any operand that may become a `vpternlog`.
pub(crate) fn fence_from_selects<'c>(context: &'c Context, module: &Module<'c>) {
    let builder = context.create_builder();
    let blocks = module
        .get_functions()
        .flat_map(|function| function.get_basic_blocks());
    let instructions = blocks.flat_map(|block| block.get_instructions());
    let selects: Vec<_> = instructions
        .filter(|instruction| instruction.get_opcode() == Select)
        .collect();
    for select in selects {
        for position in [1, 2] {
            if let Some(value @ BasicValueEnum::VectorValue(vector)) = operand(select, position)
                && picks_bits(value)
            {
                builder.position_before(&select);
                if let Some(fenced) = fence(context, module, &builder, vector) {
                    select.set_operand(position, fenced);
                }
            }
        }
    }
}

fn operand(instruction: InstructionValue<'_>, position: u32) -> Option<BasicValueEnum<'_>> {
    instruction.get_operand(position)?.value()
}

fn picks_bits(value: BasicValueEnum) -> bool {
    let Some(instruction) = value.as_instruction_value() else {
        return false;
    };
    match instruction.get_opcode() {
        Or => true,
        BitCast => operand(instruction, 0).is_some_and(picks_bits),
        // A call's last operand is its function.
        Call => operand(instruction, instruction.get_num_operands() - 1)
            .is_some_and(|callee| callee.get_name().to_bytes().starts_with(b"llvm.copysign")),
        _ => false,
    }
}

/// The same vector, behind a fence. `None` for elements of a size that `vpternlog` has no mask for.
fn fence<'c>(
    context: &'c Context,
    module: &Module<'c>,
    builder: &Builder<'c>,
    vector: VectorValue<'c>,
) -> Option<BasicValueEnum<'c>> {
    let ty = vector.get_type();
    let floats = match ty.get_element_type() {
        element if element.is_float_type() => ty,
        element if element == context.i32_type().into() => {
            context.f32_type().vec_type(ty.get_size())
        }
        element if element == context.i64_type().into() => {
            context.f64_type().vec_type(ty.get_size())
        }
        _ => return None,
    };
    let intrinsic = Intrinsic::find("llvm.arithmetic.fence").expect("LLVM has it");
    let function = intrinsic
        .get_declaration(module, &[floats.into()])
        .expect("it takes vectors of floats");
    let built = || {
        let floats = builder.build_bit_cast(vector, floats, "")?;
        let fenced = builder.build_call(function, &[floats.into()], "")?;
        builder.build_bit_cast(fenced.try_as_basic_value().unwrap_basic(), ty, "")
    };
    Some(built().expect("the builder has a position"))
}
