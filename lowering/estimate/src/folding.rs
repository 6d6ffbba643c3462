//! Which instructions cost nothing, because ptxas makes them an operand or a part of the ones that use them.

use warpstep_frontend::{Instruction, Operand, RegisterId, Space, Type};

use crate::Value;
use crate::recipes::{is_fixed, is_launch_constant, space, special};

/// From this capability on, ptxas loads what it needs of the constant bank into registers, addresses shared memory
/// within a cluster, and has instructions for a minimum of three values or of a sum.
pub(crate) const HOPPER: u32 = 90;

/// Whether it is one of these opcodes, with no floating-point type. A pair of singles is written like a modifier.
pub(crate) fn is_integer(instruction: &Instruction, opcodes: &[&str]) -> bool {
    opcodes.contains(&instruction.opcode)
        && instruction.types.iter().all(|ty| !ty.is_float())
        && !instruction.modifiers.contains(&"f32x2")
}

/// Whether it only renames its operand, or gives one that an instruction can take from the constant bank.
pub(crate) fn is_copy(instruction: &Instruction) -> bool {
    match (instruction.opcode, &instruction.types[..]) {
        ("mov", _) => special(instruction).is_none_or(is_launch_constant),
        ("cvta", _) => space(instruction) == Some(Space::Global),
        ("ld", _) => {
            matches!(space(instruction), Some(Space::Param | Space::Const)) && is_fixed(instruction)
        }
        ("cvt", &[to, from]) => {
            is_integer(instruction, &["cvt"]) && to.bits().min(from.bits()) >= 32
        }
        ("neg" | "abs", &[ty]) => ty.is_float(),
        ("not", &[Type::Pred]) => true,
        _ => false,
    }
}

/// Whether one machine instruction does the work of both.
pub(crate) fn absorbs(reader: &Instruction, writer: &Instruction, capability: u32) -> bool {
    let is_narrow = || writer.types.iter().all(|ty| ty.bits() <= 32);
    let is_sum = is_integer(reader, &["add", "sub"]) && reader.modifiers.is_empty();
    let is_extreme = capability >= HOPPER && is_narrow() && is_integer(reader, &["min", "max"]);
    let is_by_constant = matches!(writer.operands.last(), Some(Operand::Integer(_)));
    let tests_zero =
        is_integer(reader, &["setp"]) && reader.operands.last() == Some(&Operand::Integer(0));
    match writer.opcode {
        "mul" => {
            is_sum
                && is_narrow()
                && is_integer(writer, &["mul"])
                && !writer.modifiers.contains(&"hi")
        }
        "shl" => is_sum && is_by_constant,
        "shr" => is_sum && is_by_constant && is_narrow(),
        "add" | "sub" => {
            (is_sum || is_extreme) && is_narrow() && is_integer(writer, &[writer.opcode])
        }
        "neg" => is_sum && is_narrow() && is_integer(writer, &["neg"]),
        "min" | "max" => is_extreme && reader.opcode == writer.opcode,
        "and" | "or" | "xor" | "not" => {
            is_integer(reader, &["and", "or", "xor", "not"]) || tests_zero && is_narrow()
        }
        "setp" => is_integer(reader, &["and", "or", "xor"]) && !writer.types.contains(&Type::F64),
        _ => false,
    }
}

/// How many of an instruction's constants are 64-bit ones that do not fit in it.
pub(crate) fn long_constants(instruction: &Instruction) -> usize {
    let is_long =
        |operand: &&Operand| matches!(operand, Operand::Double(bits) if *bits as u32 != 0);
    if instruction.types.contains(&Type::F64) {
        instruction.operands.iter().filter(is_long).count()
    } else {
        0
    }
}

/// Whether an instruction reads a register as its address, and as nothing else.
pub(crate) fn only_addresses(reader: &Instruction, value: Value) -> bool {
    let register = Operand::Register(RegisterId(value));
    let is_base =
        |operand: &Operand| matches!(operand, Operand::Address(base, _) if **base == register);
    reader.operands.iter().any(is_base) && !reader.operands.contains(&register)
}
