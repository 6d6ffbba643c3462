//! Joins accesses to neighbouring words of shared memory into one of 8 or 16 bytes, as ptxas does if it can prove
//! that they are aligned. Loads take the place of the first, and stores that of the last.

use rustc_hash::FxHashMap;
use warpstep_frontend::{Instruction, Operand, Space};
use warpstep_translate::{depends_on_order, visit_registers};

use crate::analysis::Analysis;
use crate::recipes::space;
use crate::regions::{branch_targets, ends_block};

/// The most accesses among which neighbours are looked for.
const REACH: usize = 128;

/// An access that is part of a wider one.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    /// The index of the instruction that makes the whole access, and its size.
    pub leader: usize,
    pub bytes: u8,
}

#[derive(Clone, Copy)]
struct Access<'a> {
    index: usize,
    base: &'a Operand,
    offset: i64,
    bytes: i64,
}

fn candidate<'a>(
    index: usize,
    instruction: &'a Instruction,
    analysis: &Analysis,
) -> Option<Access<'a>> {
    let (("ld", [Operand::Register(_), Operand::Address(base, offset)])
    | ("st", [Operand::Address(base, offset), _])) =
        (instruction.opcode, &instruction.operands[..])
    else {
        return None;
    };
    let mut is_plain = instruction.modifiers[..] == ["shared"] && instruction.guard.is_none();
    visit_registers(instruction, |register, written| {
        is_plain &= !written || analysis.registers[register.0 as usize].writes == 1;
    });
    let bytes = i64::from(instruction.types.first()?.bytes());
    (is_plain && matches!(bytes, 4 | 8)).then_some(Access {
        index,
        base,
        offset: *offset,
        bytes,
    })
}

/// How many registers of each lane an instruction's access moves, which may be `part` of a wider one.
pub(crate) fn words(instruction: &Instruction, part: Option<&Part>) -> u8 {
    const WIDEST_BYTES: usize = 16;
    let elements = instruction.operands.iter().map(|operand| match operand {
        Operand::Vector(elements) => elements.len(),
        _ => 1,
    });
    let element_bytes = match (instruction.opcode, instruction.types.first()) {
        ("ld" | "st", Some(ty)) => ty.bytes() as usize,
        _ => 4,
    };
    let own_bytes = elements.max().unwrap_or(1) * element_bytes;
    let bytes = part.map_or(own_bytes, |part| part.bytes.into());
    bytes.min(WIDEST_BYTES).div_ceil(4) as u8
}

/// By the index of each instruction that is joined with others.
pub(crate) fn find(body: &[Instruction], analysis: &Analysis) -> FxHashMap<usize, Part> {
    let is_label = branch_targets(body);
    // Only loads, or only stores, which may change places.
    let (mut run, mut stores, mut parts) = (Vec::<Access>::new(), false, FxHashMap::default());
    for (index, instruction) in body.iter().enumerate() {
        let is_shared = space(instruction) == Some(Space::Shared);
        let turns = is_shared && (instruction.opcode != "ld") != stores;
        if is_label[index]
            || turns
            || run.len() == REACH
            || ends_block(instruction)
            || depends_on_order(instruction)
        {
            join(&mut run, stores, analysis, &mut parts);
        }
        stores ^= turns;
        run.extend(candidate(index, instruction, analysis));
        let mut moves_base = false;
        visit_registers(instruction, |register, written| {
            moves_base |= written
                && run
                    .iter()
                    .any(|access| *access.base == Operand::Register(register));
        });
        if moves_base {
            join(&mut run, stores, analysis, &mut parts);
        }
    }
    parts
}

fn join(
    run: &mut Vec<Access>,
    stores: bool,
    analysis: &Analysis,
    parts: &mut FxHashMap<usize, Part>,
) {
    for width in [16, 8] {
        for &Access {
            index,
            base,
            offset,
            bytes,
        } in run.iter()
        {
            let is_aligned = offset % width == 0 && 1 << analysis.zeros(base) >= width;
            let at = |distance: i64| {
                let is_there = |other: &&Access| {
                    (other.base, other.offset, other.bytes)
                        == (base, offset.wrapping_add(distance), bytes)
                };
                run.iter()
                    .filter(is_there)
                    .map(|other| other.index)
                    .find(|other| !parts.contains_key(other))
            };
            if bytes == width || !is_aligned || parts.contains_key(&index) {
                continue;
            }
            let Some(members) = (0..width)
                .step_by(bytes as usize)
                .map(at)
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let leader = members
                .iter()
                .copied()
                .reduce(if stores { usize::max } else { usize::min })
                .unwrap_or(index);
            parts.extend(members.into_iter().map(|member| {
                (
                    member,
                    Part {
                        leader,
                        bytes: width as u8,
                    },
                )
            }));
        }
    }
    run.clear();
}
