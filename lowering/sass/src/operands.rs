//! The registers that a machine instruction writes and reads, as entries of a scoreboard.

use warpstep_machine_code::{Class, MicroOp, Register, SOURCES};

use crate::listing::Instruction;

/// The entries that ordinary registers share. The number is even, so that each keeps its bank.
const ORDINARY: u8 = 224;
const PREDICATES: u8 = 8;
const UNIFORM: u8 = 15;

/// The register that a word such as `R4`, `P0`, `UR6` or `UP1` names. Those that are constant, `RZ` and `PT`, are none.
fn register(word: &str) -> Option<Register> {
    let (file, number) = word.split_at(word.find(|digit: char| digit.is_ascii_digit())?);
    let number: u8 = number.parse().ok()?;
    let entry = match file {
        "R" => number % ORDINARY,
        "P" => ORDINARY + number % PREDICATES,
        "UP" => ORDINARY + PREDICATES + number % PREDICATES,
        "UR" => ORDINARY + 2 * PREDICATES + number % UNIFORM,
        _ => return None,
    };
    Some(Register(1 + entry))
}

fn registers(operand: &str) -> impl Iterator<Item = Register> {
    let words = operand.split(|character: char| !character.is_ascii_alphanumeric());
    words.filter_map(register)
}

/// Sets the operands of a micro-operation that has its class. `previous` is the instruction before it in memory.
pub(crate) fn describe(
    instruction: &Instruction,
    previous: Option<&Instruction>,
    op: &mut MicroOp,
) {
    op.guard = registers(instruction.guard).next().unwrap_or_default();
    // A predicate that is not wanted can come before the result, as in `SHFL PT, R4`.
    let mut operands = instruction
        .operands()
        .skip_while(|&operand| operand == "PT")
        .peekable();
    if !op.class.holds_warp()
        && let Some(result) = operands.next_if(|operand| !operand.contains('['))
    {
        op.target = registers(result).next().unwrap_or_default();
    }

    // The reuse cache has what the instruction before has marked. Accesses and matrix products read over time.
    let reused = previous.into_iter().flat_map(Instruction::operands);
    let reused = reused.filter(|operand| operand.contains(".reuse"));
    let reused: Vec<Register> = reused.flat_map(registers).collect();
    let reads_banks =
        !op.class.accesses_memory() && !matches!(op.class, Class::Wgmma | Class::Tensor);
    let mut count = 0;
    for (position, source) in operands
        .enumerate()
        .flat_map(|(position, operand)| registers(operand).map(move |source| (position, source)))
    {
        if count == SOURCES || op.sources.contains(&source) {
            continue;
        }
        if reads_banks && source.0 <= ORDINARY {
            let is_reused = reused.contains(&source);
            let is_pair =
                op.class == Class::Fp64 || op.class == Class::WideMultiply && position >= 2;
            op.banked |= u8::from(!is_reused) << count;
            op.reused |= u8::from(is_reused) << count;
            op.paired |= u8::from(is_pair) << count;
        }
        op.sources[count] = source;
        count += 1;
    }
}
