//! Chooses the values by which traced code shows how much a kernel's data toggles.
//!
//! A block reports a few of its values in one call at its end. Each stands for a run of values of its kind.

use warpstep_frontend::{Instruction, Operand, Type};
use warpstep_ir::service::{Data, Service, Space, Specimen};
use warpstep_ir::{Reg, Value};

use crate::Translator;

/// The fewest values that one specimen stands for, if its block has so many.
const SHORTEST_RUN: usize = 4;
/// The most specimens of one kind that a block has.
const MOST_RUNS: usize = 3;
/// A block with fewer integers than this and nothing else, such as a loop's header, is not worth a call.
const FEWEST_VALUES: usize = 2;

/// A value of the current block.
pub(crate) struct Candidate {
    data: Data,
    bits: u8,
    value: Value,
}

/// The kind of an arithmetic instruction's result.
fn kind_of_result(instruction: &Instruction, register: Type) -> Option<Data> {
    // Moves mostly become no instruction. A 64-bit integer is mostly an address, whose bits differ from run to run.
    if instruction.opcode == "mov" || register == Type::Pred {
        return None;
    }
    match instruction.types.first()? {
        Type::F64 => Some(Data::Fp64),
        Type::F32 => Some(Data::Fp32),
        ty if ty.is_float() => Some(Data::Fp16),
        _ => (register.bits() <= 32).then_some(Data::Int),
    }
}

impl Translator<'_> {
    /// Notes so many bits of a value.
    pub fn offer(&mut self, data: Data, value: Value, bits: u32) {
        if self.variant.is_traced() {
            let bits = bits.min(u64::BITS) as u8;
            self.candidates.push(Candidate { data, bits, value });
        }
    }

    /// Notes the result of the current instruction, which only writes registers.
    pub fn offer_result(&mut self, instruction: &Instruction) {
        let Some(&Operand::Register(register)) = instruction.operands.first() else {
            return;
        };
        let ty = self.ptx.registers[register.0 as usize];
        // Where a guard fails, the register may hold nothing yet.
        if self.variant.is_traced()
            && instruction.guard.is_none()
            && self.is_computed(register.0)
            && let Some(data) = kind_of_result(instruction, ty)
        {
            let value = self.get(Reg(register.0));
            self.offer(data, value, ty.bits());
        }
    }

    /// Notes a value that is stored, or that has been loaded. The model itself looks at the lines of global loads.
    pub fn offer_moved(&mut self, space: Space, is_store: bool, value: Value, bits: u32) {
        // Of a wider value, the low word is the same in every run even if it is an address.
        let bits = bits.min(u32::BITS);
        match space {
            Space::Shared => self.offer(Data::Shared, value, bits),
            Space::Global | Space::Generic if is_store => self.offer(Data::Global, value, bits),
            _ => {}
        }
    }

    /// Reports one of each run of the block's values.
    pub fn report_specimens(&mut self) {
        let mut candidates = std::mem::take(&mut self.candidates);
        if candidates.len() < FEWEST_VALUES && candidates.iter().all(|one| one.data == Data::Int) {
            return;
        }
        candidates.sort_by_key(|candidate| candidate.data as u8);
        let kinds = candidates.chunk_by(|a, b| a.data == b.data);
        let mut specimens = Vec::new();
        let mut values = Vec::new();
        for kind in kinds {
            let run_length = kind.len().div_ceil(MOST_RUNS).max(SHORTEST_RUN);
            for (number, run) in kind.chunks(run_length).enumerate() {
                // Unrolled code repeats itself, so each run has its specimen in another place.
                let Candidate { data, bits, value } = run[(run.len() / 2 + number) % run.len()];
                let weight = run.len() as u32;
                specimens.push(Specimen { data, bits, weight });
                values.push(value);
            }
        }
        self.call(Service::TraceData(specimens), &values);
    }
}
