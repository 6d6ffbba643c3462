//! What ptxas can prove of each register: that all lanes agree on it, and how many of its low bits are 0.
//!
//! Both start from the best case and only get worse, so each instruction is looked at a bounded number of times.

use std::ops::Range;

use smallvec::SmallVec;
use warpstep_frontend::{Function, Instruction, Operand, Space, Symbol};
use warpstep_translate::{KernelLayout, visit_registers};

use crate::recipes::{is_launch_constant, space, special};
use crate::regions::{FARTHEST_MEETING, parted};

/// No access is wider than 16 bytes.
const MOST_ZEROS: u32 = 4;

#[derive(Clone)]
pub(crate) struct Known {
    /// How many instructions write it, and which read it.
    pub writes: u32,
    pub readers: SmallVec<[u32; 2]>,
    /// The last of the instructions that write it.
    writer: u32,
    /// Whether the uniform datapath can work it out.
    pub is_uniform: bool,
    /// Whether all lanes agree on it, as they also do on what they load from one address.
    is_agreed: bool,
    pub zeros: u32,
}

/// What an instruction gives its results.
#[derive(Clone, Copy)]
struct Given {
    is_uniform: bool,
    is_agreed: bool,
    zeros: u32,
}

pub(crate) struct Analysis<'a> {
    pub registers: Vec<Known>,
    layout: &'a KernelLayout,
    is_kernel: bool,
}

fn zeros(number: i64) -> u32 {
    number.trailing_zeros().min(MOST_ZEROS)
}

impl<'a> Analysis<'a> {
    pub fn of(function: &Function, body: &[Instruction], layout: &'a KernelLayout) -> Self {
        let best = Known {
            writes: 0,
            readers: SmallVec::new(),
            writer: 0,
            is_uniform: true,
            is_agreed: true,
            zeros: MOST_ZEROS,
        };
        let mut this = Self {
            registers: vec![best; function.registers.len()],
            layout,
            is_kernel: function.is_kernel,
        };
        for (index, instruction) in (0..).zip(body) {
            visit_registers(instruction, |register, written| {
                match &mut this.registers[register.0 as usize] {
                    known if written => {
                        known.writes += 1;
                        known.writer = index;
                    }
                    known => known.readers.push(index),
                }
            });
        }
        // Those are the function's parameters.
        for known in this.registers.iter_mut().filter(|known| known.writes == 0) {
            known.is_uniform = false;
            known.is_agreed = false;
            known.zeros = 0;
        }
        let mut work: Vec<u32> = (0..body.len() as u32).rev().collect();
        while let Some(index) = work.pop() {
            let instruction = &body[index as usize];
            let given = Given {
                is_uniform: this.gives_uniform(instruction),
                is_agreed: this.gives_agreed(instruction),
                zeros: this.gives_zeros(instruction),
            };
            this.lower(instruction, given, 1, &mut work);
            // What only some lanes set again is no longer the same for all.
            let apart: Range<usize> = if this.diverges(instruction) {
                parted(body, index as usize)
            } else {
                0..0
            };
            let is_agreed = instruction
                .guard
                .is_none_or(|(guard, _)| this.registers[guard.0 as usize].is_agreed);
            let given = Given {
                is_uniform: false,
                is_agreed,
                zeros: MOST_ZEROS,
            };
            for inner in body[apart].iter().take(FARTHEST_MEETING) {
                this.lower(inner, given, 2, &mut work);
            }
        }
        this
    }

    /// Whether an instruction is a branch on which lanes may disagree.
    pub fn diverges(&self, instruction: &Instruction) -> bool {
        let varies = |(guard, _): (warpstep_frontend::RegisterId, bool)| {
            !self.registers[guard.0 as usize].is_uniform
        };
        instruction.opcode == "bra" && instruction.guard.is_some_and(varies)
    }

    /// Whether all lanes agree on an operand.
    pub fn is_agreed(&self, operand: &Operand) -> bool {
        self.known(operand).is_none_or(|known| known.is_agreed)
    }

    /// Whether any instruction reads an operand that one writes.
    pub fn is_read(&self, operand: &Operand) -> bool {
        self.known(operand)
            .is_some_and(|known| !known.readers.is_empty())
    }

    /// The instruction that writes an operand, if only one does.
    pub fn writer<'b>(
        &self,
        body: &'b [Instruction],
        operand: &Operand,
    ) -> Option<&'b Instruction> {
        let known = self.known(operand).filter(|known| known.writes == 1)?;
        Some(&body[known.writer as usize])
    }

    /// The integer that an operand is, or that is moved into it.
    pub fn constant(&self, body: &[Instruction], operand: &Operand) -> Option<i64> {
        match self.unmoved(body, operand) {
            Operand::Integer(number) => Some(*number),
            _ => None,
        }
    }

    /// The same for a floating-point number.
    pub fn float_constant(&self, body: &[Instruction], operand: &Operand) -> Option<f64> {
        match *self.unmoved(body, operand) {
            Operand::Single(bits) => Some(f32::from_bits(bits).into()),
            Operand::Double(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// What an operand has been moved from, or else itself.
    fn unmoved<'b>(&self, body: &'b [Instruction], operand: &'b Operand) -> &'b Operand {
        let moved = self
            .writer(body, operand)
            .filter(|writer| writer.opcode == "mov");
        moved.map_or(operand, |writer| &writer.operands[1])
    }

    fn known(&self, operand: &Operand) -> Option<&Known> {
        match operand {
            Operand::Register(register) => Some(&self.registers[register.0 as usize]),
            _ => None,
        }
    }

    /// The low bits of an operand that are 0.
    pub fn zeros(&self, operand: &Operand) -> u32 {
        match *operand {
            Operand::Register(register) => self.registers[register.0 as usize].zeros,
            Operand::Integer(number) => zeros(number),
            Operand::Symbol(Symbol::Variable(id), offset) => self
                .layout
                .shared
                .get(&id)
                .map_or(0, |&start| zeros(offset.wrapping_add(start.into()))),
            _ => 0,
        }
    }

    /// Takes in what an instruction gives those of its results that have at least so many `writes`.
    fn lower(&mut self, instruction: &Instruction, given: Given, writes: u32, work: &mut Vec<u32>) {
        visit_registers(instruction, |register, written| {
            let known = &mut self.registers[register.0 as usize];
            let is_worse = known.is_uniform && !given.is_uniform
                || known.is_agreed && !given.is_agreed
                || given.zeros < known.zeros;
            if written && known.writes >= writes && is_worse {
                known.is_uniform &= given.is_uniform;
                known.is_agreed &= given.is_agreed;
                known.zeros = known.zeros.min(given.zeros);
                work.extend(&known.readers);
            }
        });
    }

    fn gives_agreed(&self, instruction: &Instruction) -> bool {
        if instruction.opcode == "shfl" && instruction.modifiers.contains(&"idx") {
            // All lanes read one lane, if they agree on which.
            return instruction.operands[2..]
                .iter()
                .all(|operand| self.is_agreed(operand));
        }
        let is_common_load = matches!(instruction.opcode, "ld" | "ldu")
            && matches!(space(instruction), Some(Space::Global | Space::Shared));
        let mut is_agreed = is_common_load || self.can_be_uniform(instruction);
        visit_registers(instruction, |register, written| {
            is_agreed &= written || self.registers[register.0 as usize].is_agreed;
        });
        is_agreed
    }

    /// Whether an instruction's result is uniform if its operands are.
    fn can_be_uniform(&self, instruction: &Instruction) -> bool {
        match (space(instruction), special(instruction)) {
            (_, Some(name)) => is_launch_constant(name) || name.starts_with("ctaid"),
            (Some(Space::Param), _) => self.is_kernel,
            (Some(Space::Const), _) => true,
            _ => {
                let is_access = |operand: &Operand| {
                    matches!(
                        operand,
                        Operand::Address(..) | Operand::Tuple(_) | Operand::List(_)
                    )
                };
                !instruction.operands.iter().any(is_access)
            }
        }
    }

    fn gives_uniform(&self, instruction: &Instruction) -> bool {
        // ptxas takes a warp's lanes to pass an `mbarrier` together, and to agree on what they read from a fixed lane.
        let has = |name: &str| instruction.modifiers.contains(&name);
        let reads_one_lane = instruction.opcode == "shfl"
            && has("idx")
            && instruction.operands[2..]
                .iter()
                .all(|operand| self.known(operand).is_none_or(|known| known.is_uniform));
        if reads_one_lane
            || instruction.opcode == "mbarrier" && (has("try_wait") || has("test_wait"))
        {
            return true;
        }
        let mut is_uniform = self.can_be_uniform(instruction);
        visit_registers(instruction, |register, written| {
            is_uniform &= written || self.registers[register.0 as usize].is_uniform;
        });
        is_uniform
    }

    fn gives_zeros(&self, instruction: &Instruction) -> u32 {
        let of = |position: usize| {
            instruction
                .operands
                .get(position)
                .map_or(0, |operand| self.zeros(operand))
        };
        let zeros = match (instruction.opcode, instruction.operands.get(2)) {
            _ if instruction.modifiers.contains(&"hi") => 0,
            ("mov" | "cvt" | "neg", _) => of(1),
            ("add" | "sub" | "or" | "xor" | "selp" | "min" | "max", _) => of(1).min(of(2)),
            ("and", _) => of(1).max(of(2)),
            ("mul", _) => of(1) + of(2),
            ("mad", _) => (of(1) + of(2)).min(of(3)),
            ("shl", Some(&Operand::Integer(by))) => of(1) + by.clamp(0, 4) as u32,
            ("shl", _) => of(1),
            _ => 0,
        };
        zeros.min(MOST_ZEROS)
    }
}
