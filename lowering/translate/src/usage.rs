//! Which registers an instruction uses, and how many a function would take on a GPU.

use warpstep_frontend::{Function, Instruction, Operand, Parameter, RegisterId, Type};

/// What ptxas uses beyond the live values, and the least that it gives any kernel.
const OVERHEAD: u32 = 4;
const FEWEST: u32 = 16;
const MOST: u32 = 255;

fn registers(operand: &Operand, visit: &mut impl FnMut(RegisterId)) {
    match operand {
        Operand::Register(register) | Operand::Selected(register, _) => visit(*register),
        Operand::Negated(inner) | Operand::Address(inner, _) => registers(inner, visit),
        Operand::Pair(first, second) => [first, second]
            .into_iter()
            .for_each(|part| registers(part, visit)),
        Operand::Vector(parts) | Operand::List(parts) | Operand::Tuple(parts) => {
            parts.iter().for_each(|part| registers(part, visit));
        }
        _ => {}
    }
}

/// Visits the registers that an instruction reads, then those that it writes (with `true`).
pub fn visit_registers(instruction: &Instruction, mut visit: impl FnMut(RegisterId, bool)) {
    let writes = match instruction.operands.first() {
        None | Some(Operand::Address(..) | Operand::Tuple(_)) => false,
        _ if matches!(instruction.opcode, "bar" | "barrier") => {
            instruction.modifiers.contains(&"red")
        }
        _ => !matches!(instruction.opcode, "brx" | "nanosleep" | "stackrestore"),
    };
    let (written, read) = instruction.operands.split_at(writes.into());
    instruction
        .guard
        .iter()
        .for_each(|&(guard, _)| visit(guard, false));
    // Where its guard fails, an instruction passes the old value on.
    let passed_on = written.iter().filter(|_| instruction.guard.is_some());
    read.iter()
        .chain(passed_on)
        .for_each(|operand| registers(operand, &mut |register| visit(register, false)));
    written
        .iter()
        .for_each(|operand| registers(operand, &mut |register| visit(register, true)));
}

/// By register: whether any instruction reads it, or the function's caller does.
pub(crate) fn ever_read(function: &Function) -> Vec<bool> {
    let mut read = vec![false; function.registers.len()];
    for result in &function.results {
        if let Parameter::Register(register) = result {
            read[register.0 as usize] = true;
        }
    }
    for instruction in function.body.iter().flatten() {
        visit_registers(instruction, |register, written| {
            read[register.0 as usize] |= !written
        });
    }
    read
}

/// Whether a kernel with these functions has a loop, and looks at global memory in a way that others can change.
pub fn may_poll_memory<'a>(functions: impl Iterator<Item = &'a Function>) -> bool {
    let (mut loops, mut looks) = (false, false);
    for function in functions {
        let body = function.body.as_deref().unwrap_or_default();
        let is_read = ever_read(function);
        for (index, instruction) in body.iter().enumerate() {
            loops |= super::labels(std::slice::from_ref(instruction))
                .any(|label| label as usize <= index);
            looks |= matches!(instruction.opcode, "membar" | "fence");
            let is_global = !instruction
                .modifiers
                .iter()
                .any(|modifier| modifier.starts_with("shared"));
            if matches!(instruction.opcode, "ld" | "atom")
                && is_global
                && super::depends_on_order(instruction)
            {
                visit_registers(instruction, |register, written| {
                    looks |= written && is_read[register.0 as usize]
                });
            }
        }
    }
    loops && looks
}

/// Whether a thread that runs a function could tell in which order the stores of other SMs reach memory, or could load
/// from or store to another block's shared memory.
pub fn needs_order(function: &Function) -> bool {
    let body = function.body.as_deref().unwrap_or_default();
    let is_read = ever_read(function);
    // Without a result, an atomic only has to be carried out at some time.
    let reads_result = |instruction: &Instruction| {
        let mut has_result = false;
        if instruction.opcode == "atom" && !names_own_memory(instruction) {
            visit_registers(instruction, |register, is_written| {
                has_result |= is_written && is_read[register.0 as usize];
            });
        }
        has_result
    };
    synchronises(function) || body.iter().any(reads_result)
}

/// Whether an instruction names memory that only its block can reach.
fn names_own_memory(instruction: &Instruction) -> bool {
    let spaces = ["shared", "shared::cta", "local"];
    spaces
        .iter()
        .any(|space| instruction.modifiers.contains(space))
}

/// Like [`needs_order`], apart from what the results of relaxed atomics can tell.
pub fn synchronises(function: &Function) -> bool {
    function.body.iter().flatten().any(|instruction| {
        let has = |modifier| instruction.modifiers.contains(&modifier);
        let is_own = names_own_memory(instruction);
        match instruction.opcode {
            // What these do to another block lands in a later epoch.
            "mbarrier" | "barrier" | "getctarank" | "isspacep" => false,
            "cp" => has("reduce"),
            // Without a space it gives a generic address, which any access may then use.
            "mapa" => !has("shared::cluster"),
            "membar" | "fence" => {
                let is_of_proxies = instruction
                    .modifiers
                    .iter()
                    .any(|name| name.starts_with("proxy"));
                !has("cta") && !has("mbarrier_init") && !is_own && !is_of_proxies
            }
            _ if has("shared::cluster") || has("cluster") => true,
            "multimem" | "griddepcontrol" | "suld" | "sust" | "sured" => true,
            _ if is_own => false,
            "ld" | "st" => super::depends_on_order(instruction) || has("b128"),
            "atom" | "red" => {
                let is_ordered = has("release") || has("acquire") || has("acq_rel");
                // The host's own atomics must not come between a system-wide one's read and its write.
                is_ordered || has("sys") || has("b128")
            }
            _ => false,
        }
    })
}

/// The most words that are between their first and last mention at any one instruction, within a GPU's limits.
pub fn estimate_registers(function: &Function) -> u32 {
    let body = function.body.as_deref().unwrap_or_default();
    let mut extents = vec![None; function.registers.len()];
    for (index, instruction) in body.iter().enumerate() {
        visit_registers(instruction, |register, _| {
            extents[register.0 as usize].get_or_insert((index, index)).1 = index
        });
    }
    let mut changes = vec![0_i64; body.len()];
    for (extent, &ty) in extents.into_iter().zip(&function.registers) {
        if let Some((first, last)) = extent.filter(|_| ty != Type::Pred) {
            let words = i64::from(ty.bits().div_ceil(32));
            changes[first] += words;
            changes[last] -= words;
        }
    }
    let live = changes.into_iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    let peak = u32::try_from(live.max().unwrap_or(0)).unwrap_or(MOST);
    peak.saturating_add(OVERHEAD)
        .clamp(FEWEST, MOST)
        .min(function.bounds.max_registers.unwrap_or(MOST).max(FEWEST))
}
