//! The instructions whose machine code here is not what a GPU would spend its time on.

use warpstep_frontend::{Instruction, Module, Operand, Symbol};
use warpstep_machine_code::Unmodelled;

/// What an instruction uses that the timing model does not time.
pub(crate) fn used_by(
    instruction: &Instruction,
    module: &Module,
    has_unknown_hints: bool,
) -> Option<Unmodelled> {
    if instruction.opcode == "call" && calls_driver(instruction, module) {
        return Some(Unmodelled::DriverFunctions);
    }
    has_unknown_hints.then_some(Unmodelled::CacheHints)
}

/// The driver's functions are those that no module defines.
fn calls_driver(call: &Instruction, module: &Module) -> bool {
    call.operands.iter().any(|operand| match operand {
        Operand::Symbol(Symbol::Function(id), _) => module.functions[id.0 as usize].body.is_none(),
        _ => false,
    })
}
