//! The micro-operations that each PTX instruction becomes. Where ptxas has a fast path and calls a routine for
//! unusual operands, this is the fast path.

use warpstep_frontend::{Instruction, Operand, Space, Type};
use warpstep_machine_code::Class::{self, *};

use crate::translate::{depends_on_order, parse_shape};

/// Micro-operations, each of which needs the result of the one before. Those of a matrix product do not.
type Recipe = &'static [Class];

const DIVIDE_F32: Recipe = &[Sfu, Fp32, Fp32, Fp32, Fp32, Fp32, Int, Int];
const ROOT_F32: Recipe = &[Int, Int, Sfu, Fp32, Fp32, Fp32, Fp32];
const DIVIDE_F64: Recipe = &[Int, Sfu, Fp64, Fp64, Fp64, Fp64, Fp64, Fp64, Fp64, Fp64, Fp32, Int, Int];
const ROOT_F64: Recipe = &[Int, Sfu, Fp64, Fp64, Fp64, Fp64, Fp64, Fp64, Int, Int];
/// A floating-point reciprocal, refined and corrected in integers. So is a 64-bit division of small numbers.
const DIVIDE_INT: Recipe =
    &[Sfu, Sfu, Int, Sfu, IntMultiply, IntMultiply, IntMultiply, Int, IntMultiply, Int, Int, Int, Int, Int];

/// The state space that an instruction names.
pub(super) fn space(instruction: &Instruction) -> Option<Space> {
    instruction.modifiers.iter().find_map(|modifier| Space::from_name(modifier))
}

/// The special register that an instruction reads.
pub(super) fn special(instruction: &Instruction) -> Option<&'static str> {
    instruction.operands.iter().find_map(|operand| match operand {
        Operand::Special(name) => Some(*name),
        _ => None,
    })
}

/// Whether a special register is in the constant bank, like a parameter.
pub(super) fn is_launch_constant(name: &str) -> bool {
    name.starts_with("ntid") || name.starts_with("nctaid") || name == "warpsize"
}

pub(super) fn recipe(instruction: &Instruction) -> Recipe {
    let has = |name: &str| instruction.modifiers.contains(&name);
    if instruction.operands.iter().any(|operand| matches!(operand, Operand::Address(..) | Operand::Tuple(_)))
    {
        return access(instruction);
    }
    match (instruction.opcode, instruction.types.last()) {
        ("bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt", _) => &[Branch],
        ("bar", _) if has("warp") => &[Int],
        ("bar" | "barrier" | "nanosleep", _) => &[Barrier],
        ("membar" | "fence", _) if has("cta") => &[Barrier],
        ("membar" | "fence", _) => &[Fence],
        ("shfl" | "match" | "redux", _) => &[Shuffle],
        ("mma" | "wmma" | "wgmma", Some(_)) => matrix_product(instruction),
        ("cp", _) if has("bulk") => &[Int],
        ("cp", _) if has("commit_group") => &[CommitCopies],
        ("cp", _) if has("wait_group") => &[AwaitCopies],
        ("cp", _) => &[CommitCopies, AwaitCopies],
        _ if special(instruction).is_some_and(|name| !is_launch_constant(name)) => &[Special],
        ("cvt", _) => conversion(instruction),
        ("mov" | "selp" | "slct" | "copysign", Some(ty)) if ty.bits() == 64 => &[Int, Int],
        ("mov" | "selp" | "slct" | "copysign", _) | (_, None) => &[Int],
        (_, Some(&ty)) if ty.is_float() => float(instruction, ty),
        (_, Some(&ty)) => integer(instruction, ty),
    }
}

fn access(instruction: &Instruction) -> Recipe {
    let is_atomic = matches!(instruction.opcode, "atom" | "red");
    let is_store = matches!(instruction.operands.first(), Some(Operand::Address(..) | Operand::Tuple(_)));
    match space(instruction) {
        _ if instruction.opcode == "cp"
            && instruction.modifiers.iter().any(|&m| matches!(m, "ca" | "cg")) =>
        {
            &[AsyncCopy]
        }
        Some(Space::Shared) if is_atomic => &[SharedAtomic],
        Some(Space::Shared) => &[Shared],
        _ if is_atomic => &[Atomic],
        // The arguments and results of calls are in registers.
        Some(Space::Param) if is_store || is_fixed(instruction) => &[Int],
        Some(Space::Param | Space::Const) => &[Constant],
        _ if is_store => &[Store],
        _ if depends_on_order(instruction) || instruction.modifiers.contains(&"cg") => &[StrongLoad],
        _ => &[Load],
    }
}

/// Whether a load's address is a symbol and a constant.
pub(super) fn is_fixed(load: &Instruction) -> bool {
    matches!(load.operands.get(1), Some(Operand::Address(base, _)) if matches!(**base, Operand::Symbol(..)))
}

/// One step does the work of `m16n8k16` on 16-bit elements. Four warps share a `wgmma`.
fn matrix_product(instruction: &Instruction) -> Recipe {
    const STEPS: Recipe = &[Tensor; 64];
    let shape = instruction.modifiers.iter().find_map(|modifier| parse_shape(modifier)).unwrap_or_default();
    let narrow = instruction.modifiers.iter().find_map(|&modifier| match modifier {
        "b1" => Some(1),
        "s4" | "u4" => Some(4),
        "e4m3" | "e5m2" => Some(8),
        _ => None,
    });
    let inputs = instruction.types.iter().filter(|ty| !matches!(ty, Type::F32 | Type::S32));
    let bits = narrow.or(inputs.map(|ty| ty.bits() as usize).min()).unwrap_or(16);
    let sharers = if instruction.opcode == "wgmma" { 4 } else { 1 };
    &STEPS[..(shape.iter().product::<usize>() * bits / sharers / (16 * 8 * 16 * 16)).clamp(1, STEPS.len())]
}

/// How many groups of copies an instruction lets be incomplete.
pub(super) fn groups_left(instruction: &Instruction) -> u8 {
    match (instruction.opcode, &instruction.operands[..]) {
        ("cp", &[Operand::Integer(groups)]) => groups.try_into().unwrap_or(u8::MAX),
        _ => 0,
    }
}

fn conversion(instruction: &Instruction) -> Recipe {
    match instruction.types[..] {
        [to, from] if !to.is_float() && !from.is_float() => &[Int],
        [Type::F32, Type::F16 | Type::Bf16] | [Type::F16x2 | Type::Bf16x2, Type::F32] => &[Fp16],
        [Type::F32, Type::F32] if !instruction.modifiers.iter().any(|modifier| modifier.ends_with('i')) => {
            &[Fp32]
        }
        _ => &[Sfu],
    }
}

fn float(instruction: &Instruction, ty: Type) -> Recipe {
    let is_rough = instruction.modifiers.iter().any(|&modifier| matches!(modifier, "approx" | "full"));
    match (instruction.opcode, ty) {
        ("div", Type::F64) => DIVIDE_F64,
        ("rcp" | "sqrt" | "rsqrt", Type::F64) if !instruction.modifiers.contains(&"ftz") => ROOT_F64,
        ("div", _) if is_rough => &[Sfu, Fp32],
        ("div", _) => DIVIDE_F32,
        ("rcp" | "sqrt", _) if !is_rough => ROOT_F32,
        ("sin" | "cos", _) => &[Fp32, Sfu],
        ("rcp" | "sqrt" | "rsqrt" | "ex2" | "lg2" | "tanh", _) => &[Sfu],
        ("min" | "max", Type::F64) => &[Fp64, Int, Int],
        (_, Type::F64) => &[Fp64],
        ("min" | "max" | "set" | "setp" | "testp", Type::F32) => &[Int],
        (_, Type::F32) => &[Fp32],
        _ => &[Fp16],
    }
}

fn integer(instruction: &Instruction, ty: Type) -> Recipe {
    match (instruction.opcode, ty.bits() == 64) {
        ("div" | "rem", _) => DIVIDE_INT,
        ("mul" | "mad" | "madc", true) => &[IntMultiply, IntMultiply, IntMultiply, Int],
        ("mul" | "mad" | "madc" | "mul24" | "mad24" | "dp2a" | "dp4a", _) => &[IntMultiply],
        ("popc" | "brev" | "bfind", false) => &[Sfu],
        ("clz", false) => &[Sfu, Int],
        ("popc" | "brev" | "bfind" | "clz", true) => &[Sfu, Sfu, Int],
        ("min" | "max" | "abs", true) => &[Int, Int, Int, Int],
        ("bfe" | "bfi", _) | (_, true) => &[Int, Int],
        _ => &[Int],
    }
}
