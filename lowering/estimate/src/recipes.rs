//! The micro-operations that each PTX instruction becomes. Where ptxas has a fast path and calls a routine for
//! unusual operands, this is the fast path.

use warpstep_frontend::{Instruction, Operand, Space, Type};
use warpstep_machine_code::Class::*;
use warpstep_machine_code::Class::{self};
use warpstep_machine_code::Subclass;
use warpstep_translate::depends_on_order;

use crate::{asynchronous, tensor};

/// A micro-operation of a recipe. It names the steps that it needs by how many places they are before it.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub class: Class,
    /// 0 for the instruction's own operands.
    pub input: usize,
    /// 0 for the instruction's own guard.
    pub guard: usize,
}

/// The last step that is no branch gives the result.
pub(crate) type Recipe = &'static [Step];

/// A recipe, each step written `Class INPUT if GUARD`. Without those it needs the step before, and has no guard.
macro_rules! steps {
    ($($class:ident $($input:literal)? $(if $guard:literal)?),*) => {
        &[$($crate::recipes::Step { class: $class, input: [$($input,)? 1][0], guard: [$($guard,)? 0][0] }),*]
    };
}

pub(crate) use steps;

/// A sum that has taken in a product.
pub(crate) fn multiply_add(product: &Instruction) -> Recipe {
    if is_wide(product) {
        steps![WideMultiply]
    } else {
        steps![IntMultiply]
    }
}

const DIVIDE_F32: Recipe =
    steps![Sfu, Converge, Sfu 0, Fp32 3, Fp32, Fp32, Fp32, Fp32, Skip if 6, Reconverge];
const RECIPROCAL_F32: Recipe =
    steps![Int, Int, Converge, Int 2, Skip if 1, Sfu 0, Fp32, Fp32, Fp32, Reconverge];
const ROOT_F32: Recipe =
    steps![Int, Sfu 0, Converge, Int 3, Skip if 1, Fp32 4, Fp32 5, Fp32, Fp32, Reconverge];
const DIVIDE_F64: Recipe = steps![Int, Int 0, Converge, Sfu 0, Fp64, Fp64, Fp64, Fp64, Fp64, Fp64, Fp64, Fp64, Fp32, Int, Skip if 1, Reconverge];
const ROOT_F64: Recipe = steps![
    Int, Int, Int 0, Int 0, Converge, Sfu 0, Fp64, Fp64, Fp64, Fp64 2, Fp64, Int, Int 2, Fp64 3, Fp64, Fp64, Skip if 15, Reconverge
];
/// A floating-point reciprocal, refined and corrected in integers. So is a 64-bit division of small numbers.
const DIVIDE_UNSIGNED: Recipe = steps![
    Int, Sfu 0, Sfu, Int, Sfu, Int 0, IntMultiply 2, Int, WideMultiply, WideMultiply, Int, IntMultiply,
    Int, Int 2 if 1, Int, Int 2 if 1, Int 0, Int 2
];
const DIVIDE_SIGNED: Recipe = steps![
    Int, Int 0, Int 0, Int 0, Int 0, Sfu, Sfu, Int, Sfu, Int 0, IntMultiply 2, Int, WideMultiply, WideMultiply, Int,
    IntMultiply, Int, Int 2 if 1, Int, Int 2 if 1, Int, Int 0, Int 2
];
/// The same, less what ptxas works out from a constant divisor.
const DIVIDE_BY_CONSTANT: Recipe = steps![Sfu, Sfu, Int, Sfu, IntMultiply, WideMultiply, WideMultiply, IntMultiply, Int, Int 2 if 1, Int, Int 2 if 1, Int];

/// The state space that an instruction names.
pub fn space(instruction: &Instruction) -> Option<Space> {
    instruction
        .modifiers
        .iter()
        .find_map(|modifier| Space::from_name(modifier))
}

/// The special register that an instruction reads.
pub(crate) fn special(instruction: &Instruction) -> Option<&'static str> {
    instruction
        .operands
        .iter()
        .find_map(|operand| match operand {
            Operand::Special(name) => Some(*name),
            _ => None,
        })
}

/// Whether a special register is in the constant bank, like a parameter.
pub(crate) fn is_launch_constant(name: &str) -> bool {
    name.starts_with("ntid") || name.starts_with("nctaid")
}

pub(crate) fn recipe(
    instruction: &Instruction,
    capability: u32,
    ends_with_constant: bool,
) -> Recipe {
    let has = |name: &str| instruction.modifiers.contains(&name);
    if let Some(recipe) = asynchronous::recipe(instruction) {
        return recipe;
    }
    if instruction
        .operands
        .iter()
        .any(|operand| matches!(operand, Operand::Address(..) | Operand::Tuple(_)))
    {
        return access(instruction);
    }
    match (instruction.opcode, instruction.types.last()) {
        ("bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt", _) => steps![Branch],
        ("bar", _) if has("warp") => steps![Int],
        ("bar" | "barrier", _) => steps![Barrier],
        ("shfl" | "match" | "redux", _) => steps![Shuffle],
        ("mma" | "wmma", Some(_)) => tensor::recipe(instruction, capability),
        _ if special(instruction).is_some_and(|name| !is_launch_constant(name)) => steps![Special],
        _ if has("f32x2") => steps![Fp32, Fp32 0],
        ("cvt", _) => conversion(instruction, capability),
        ("mov" | "selp" | "slct" | "copysign", Some(ty)) if ty.bits() == 64 => steps![Int, Int 0],
        ("mov" | "selp" | "slct" | "copysign", _) | (_, None) => steps![Int],
        (_, Some(&ty)) if ty.is_float() => float(instruction, ty),
        (_, Some(&ty)) => integer(instruction, ty, ends_with_constant),
    }
}

/// The subclass of the first step of an instruction that has taken in no product.
pub(crate) fn subclass(instruction: &Instruction) -> Option<Subclass> {
    if matches!(instruction.opcode, "membar" | "fence") {
        return instruction
            .modifiers
            .contains(&"sys")
            .then_some(Subclass::SystemFence);
    }
    match (instruction.opcode, *instruction.types.last()?) {
        ("tex" | "tld4", Type::F32) => Some(Subclass::TextureSample),
        ("add" | "sub", Type::F32) => Some(Subclass::Fp32Sum),
        ("add" | "sub", Type::F64) => Some(Subclass::Fp64Sum),
        ("mul", Type::F32) => Some(Subclass::Fp32Product),
        ("mul", Type::F64) => Some(Subclass::Fp64Product),
        ("min" | "max", Type::F32) => Some(Subclass::Fp32MinMax),
        ("min" | "max", Type::F64) => Some(Subclass::Fp64MinMax),
        (_, ty) if ty.is_float() => None,
        ("mul", _) => Some(Subclass::IntProduct),
        ("min" | "max", _) => Some(Subclass::IntMinMax),
        _ => None,
    }
}

fn access(instruction: &Instruction) -> Recipe {
    match instruction.opcode {
        "prefetch" | "prefetchu" => return steps![Prefetch],
        "applypriority" | "discard" => return steps![Converge],
        "tex" | "tld4" | "suld" => return steps![Texture],
        _ => {}
    }
    let is_atomic = matches!(instruction.opcode, "atom" | "red");
    let is_store = matches!(
        instruction.operands.first(),
        Some(Operand::Address(..) | Operand::Tuple(_))
    );
    match space(instruction) {
        Some(Space::Shared) if is_atomic => steps![SharedAtomic],
        Some(Space::Shared) => steps![Shared],
        _ if is_atomic => steps![Atomic],
        // The arguments and results of calls are in registers.
        Some(Space::Param) if is_store || is_fixed(instruction) => steps![Int],
        Some(Space::Param | Space::Const) => steps![Constant],
        _ if is_store => steps![Store],
        _ if depends_on_order(instruction)
            || instruction
                .modifiers
                .iter()
                .any(|&m| matches!(m, "cg" | "cv")) =>
        {
            steps![StrongLoad]
        }
        _ => steps![Load],
    }
}

/// Whether a load's address is a symbol and a constant.
pub fn is_fixed(load: &Instruction) -> bool {
    matches!(load.operands.get(1), Some(Operand::Address(base, _)) if matches!(**base, Operand::Symbol(..)))
}

fn conversion(instruction: &Instruction, capability: u32) -> Recipe {
    match instruction.types[..] {
        [to, from] if !to.is_float() && !from.is_float() => steps![Int],
        [Type::F32, Type::F16 | Type::Bf16] | [Type::F16x2 | Type::Bf16x2, Type::F32] => {
            steps![Fp16]
        }
        [Type::F32, Type::S32 | Type::U32] if capability >= 86 => steps![Int],
        [Type::F32, Type::F32]
            if !instruction
                .modifiers
                .iter()
                .any(|modifier| modifier.ends_with('i')) =>
        {
            steps![Fp32]
        }
        _ => steps![Sfu],
    }
}

fn float(instruction: &Instruction, ty: Type) -> Recipe {
    let is_rough = instruction
        .modifiers
        .iter()
        .any(|&modifier| matches!(modifier, "approx" | "full"));
    match (instruction.opcode, ty) {
        ("div", Type::F64) => DIVIDE_F64,
        ("rcp" | "sqrt" | "rsqrt", Type::F64) if !instruction.modifiers.contains(&"ftz") => {
            ROOT_F64
        }
        ("div", _) if is_rough && instruction.modifiers.contains(&"ftz") => steps![Sfu, Fp32],
        ("div", _) if is_rough => steps![Int, Fp32 0 if 1, Fp32 0 if 2, Sfu 2, Fp32],
        ("div", _) => DIVIDE_F32,
        ("rcp", _) if !is_rough => RECIPROCAL_F32,
        ("sqrt", _) if !is_rough => ROOT_F32,
        ("sin" | "cos", _) => steps![Fp32, Sfu],
        // The unit knows no subnormal numbers, so they are scaled before and after.
        ("rcp" | "sqrt" | "rsqrt" | "ex2" | "lg2", Type::F32)
            if !instruction.modifiers.contains(&"ftz") =>
        {
            steps![Int, Fp32 0 if 1, Sfu, Fp32]
        }
        ("rcp" | "sqrt" | "rsqrt" | "ex2" | "lg2" | "tanh", _) => steps![Sfu],
        ("min" | "max", Type::F64) => steps![Fp64, Int, Int],
        (_, Type::F64) => steps![Fp64],
        ("min" | "max" | "set" | "setp" | "testp", Type::F32) => steps![Int],
        (_, Type::F32) => steps![Fp32],
        _ => steps![Fp16],
    }
}

/// Whether a product needs all 64 bits.
pub(crate) fn is_wide(product: &Instruction) -> bool {
    product.types.iter().all(|ty| ty.bits() == 32)
        && product
            .modifiers
            .iter()
            .any(|&modifier| matches!(modifier, "wide" | "hi"))
}

fn integer(instruction: &Instruction, ty: Type, divisor_is_constant: bool) -> Recipe {
    match (instruction.opcode, ty.bits() == 64) {
        ("div" | "rem", _) if divisor_is_constant => DIVIDE_BY_CONSTANT,
        ("div" | "rem", _) if matches!(ty, Type::S16 | Type::S32 | Type::S64) => DIVIDE_SIGNED,
        ("div" | "rem", _) => DIVIDE_UNSIGNED,
        ("mul" | "mad" | "madc", true) => steps![IntMultiply, IntMultiply, WideMultiply 0, Int],
        ("mul" | "mad" | "madc", _) if is_wide(instruction) => steps![WideMultiply],
        ("mul" | "mad" | "madc" | "mul24" | "mad24" | "dp2a" | "dp4a", _) => steps![IntMultiply],
        ("popc" | "brev" | "bfind", false) => steps![Sfu],
        ("clz", false) => steps![Sfu, Int],
        ("popc" | "brev" | "bfind" | "clz", true) => steps![Sfu, Sfu, Int],
        ("min" | "max" | "abs", true) => steps![Int, Int, Int, Int],
        ("bfe" | "bfi", _) | (_, true) => steps![Int, Int],
        _ => steps![Int],
    }
}
