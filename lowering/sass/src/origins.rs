//! The PTX instruction that each machine instruction comes from.
//!
//! nvdisasm's lines are mostly right. An instruction for which ptxas has noted none has that of the one before it.

use warpstep_estimate::space;
use warpstep_frontend::Space;
use warpstep_machine_code::{Class, Spill};

use crate::listing::{Disassembly, Instruction};
use crate::opcodes::{self, Role};
use crate::ptx::Ptx;

/// How many PTX instructions are searched, each way, for the one that an access with a wrong line is from.
const FARTHEST_ORIGIN: u32 = 512;

#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub class: Class,
    /// The number of the PTX instruction that its cycles count for, and whether it is really from that.
    pub nearest: u32,
    pub is_exact: bool,
    /// What both of them do.
    pub role: Option<Role>,
    pub spill: Option<Spill>,
}

/// By machine instruction.
pub(crate) fn find(disassembly: &Disassembly, ptx: &Ptx) -> Result<Vec<Origin>, String> {
    if ptx.instructions.is_empty() {
        return Err("it has no instruction".into());
    }
    let mut origins = Vec::new();
    let mut misplaced = Vec::new();
    let mut is_claimed = vec![false; ptx.instructions.len()];
    for instruction in &disassembly.instructions {
        let class = opcodes::class(instruction);
        let class = class.ok_or_else(|| format!("the opcode {} is not known", instruction.name))?;
        let (nearest, is_exact) = ptx.find(instruction.place);
        let mut origin = Origin {
            class,
            nearest,
            is_exact,
            role: None,
            spill: None,
        };
        match opcodes::role(instruction, class) {
            Some(role) if is_exact && suits(instruction, role, ptx, nearest) => {
                origin.role = Some(role);
                is_claimed[nearest as usize] = true;
            }
            Some(_) if matches!(instruction.name, "LDL" | "STL") => {
                origin.spill = Some(spill(instruction))
            }
            Some(role) if must_have_origin(instruction, role, ptx.role(nearest)) => {
                misplaced.push((origins.len(), role));
            }
            _ => {}
        }
        origins.push(origin);
    }

    for (position, role) in misplaced {
        let origin = &mut origins[position];
        let instruction = &disassembly.instructions[position];
        let is_free = |number: &u32| is_claimed.get(*number as usize) == Some(&false);
        let around = |distance| {
            [
                origin.nearest + distance,
                origin.nearest.wrapping_sub(distance),
            ]
        };
        let mut near = (0..FARTHEST_ORIGIN).flat_map(around).filter(is_free);
        if let Some(number) = near.find(|&number| suits(instruction, role, ptx, number)) {
            is_claimed[number as usize] = true;
            origin.nearest = number;
            origin.is_exact = true;
            origin.role = Some(role);
        }
    }
    for (origin, instruction) in origins.iter_mut().zip(&disassembly.instructions) {
        origin.class = match (origin.class, origin.role) {
            (Class::Parameter, Some(_)) => Class::Constant,
            (Class::AwaitCopies, None) if instruction.name == "DEPBAR" => Class::Converge,
            (class, _) => class,
        };
    }
    Ok(origins)
}

/// Whether a machine instruction with a role can be from a PTX instruction.
fn suits(instruction: &Instruction, role: Role, ptx: &Ptx, number: u32) -> bool {
    if ptx.role(number) != Some(role) {
        return false;
    }
    let original = ptx.instruction(number);
    // ptxas can find out which space a generic address is in.
    match (instruction.name, space(original)) {
        ("LDC" | "LDCU", space) => matches!(space, Some(Space::Const | Space::Param)),
        ("LDL" | "STL", Some(space)) => matches!(space, Space::Local | Space::Param),
        ("LDS" | "STS" | "ATOMS", Some(space)) => space == Space::Shared,
        ("LDG" | "STG" | "ATOMG" | "REDG", Some(space)) => space == Space::Global,
        ("WARPGROUP", _) => original.opcode == "wgmma",
        ("DEPBAR", _) => original.opcode == "cp",
        _ => true,
    }
}

/// Whether a machine instruction can only be from a PTX instruction with the same role. `listed` is the role of the one
/// on its line.
fn must_have_origin(instruction: &Instruction, role: Role, listed: Option<Role>) -> bool {
    // Some atomics, barriers and fences become several accesses.
    let is_part = matches!(
        listed,
        Some(Role::Atomic | Role::Mbarrier | Role::ClusterBarrier)
    );
    let is_from_constants = matches!(instruction.name, "LDC" | "LDCU");
    match role {
        Role::Load | Role::Store | Role::Atomic | Role::Barrier => !is_part && !is_from_constants,
        Role::AsyncCopy | Role::BulkCopy | Role::Mbarrier => true,
        Role::Await => instruction.has("LE"),
        _ => false,
    }
}

/// Where in its frame an `LDL` or `STL` goes, as in `[R1+0x10]`.
fn spill(instruction: &Instruction) -> Spill {
    let address = instruction.operands().find(|operand| operand.contains('['));
    let offset = address.and_then(|address| address.trim_end_matches(']').rsplit_once('+'));
    const WORD: u8 = 4;
    let offset = offset.map_or(0, |(_, offset)| opcodes::hexadecimal(offset));
    Spill {
        first_word: (offset / u32::from(WORD)) as u16,
        words: opcodes::access_bytes(instruction).div_ceil(WORD),
    }
}
