//! Reads one kernel's part of a module's disassembly.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warpstep_machine_code::{Control, DEPENDENCY_BARRIERS};

use crate::text::Place;

/// What the names of ptxas's own routines have, such as that for the slow path of a division.
const ROUTINE: &str = "__cuda_";

/// A machine instruction, as in `@!P0 LDG.E.64 R2, desc[UR4][R2.64]`.
#[derive(Clone, Copy)]
pub(crate) struct Instruction<'a> {
    pub text: &'a str,
    /// Without its `@`; empty if it has none.
    pub guard: &'a str,
    /// Its opcode, up to the first dot, and the rest of that.
    pub name: &'a str,
    modifiers: &'a str,
    operands: &'a str,
    /// The PTX that nvdisasm says it is from.
    pub place: Place,
    pub control: Control,
}

impl<'a> Instruction<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let mut fields = line.splitn(4, ' ');
        let mut number = || fields.next()?.parse::<u32>().ok();
        let place = Place {
            line: number()?,
            ordinal: number()?,
        };
        let control = decode_control(number()?);
        let text = fields.next()?;
        let (guard, rest) = match text.strip_prefix('@') {
            Some(guarded) => guarded.split_once(' ')?,
            None => ("", text),
        };
        let (opcode, operands) = rest.split_once(' ').unwrap_or((rest, ""));
        let (name, modifiers) = opcode.split_once('.').unwrap_or((opcode, ""));
        Some(Self {
            text,
            guard,
            name,
            modifiers,
            operands,
            place,
            control,
        })
    }

    pub fn modifiers(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.modifiers.split('.')
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    pub fn operands(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.operands.split(',').map(str::trim)
    }

    /// Whether the text of its operands has this in it.
    pub fn mentions(&self, text: &str) -> bool {
        self.operands.contains(text)
    }

    /// The labels and functions that it names.
    pub fn labels(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let named = self.operands.split_once("`(");
        let listed = || self.operands.split_once("BRANCH_TARGETS ");
        let (_, names) = named.or_else(listed).unwrap_or_default();
        let names = names.trim_end_matches(['"', '*', ')']);
        names.split(',').filter(|name| !name.is_empty())
    }
}

/// From the lowest bit: the stall count, a bit that is clear for a yield, the write and read barriers, and the wait mask.
fn decode_control(bits: u32) -> Control {
    let field = |start: u32, width: u32| (bits >> start & ((1 << width) - 1)) as u8;
    let barrier = |number: u8| (usize::from(number) < DEPENDENCY_BARRIERS).then_some(number);
    Control {
        stall: field(0, 4),
        yields: field(4, 1) == 0,
        write_barrier: barrier(field(5, 3)),
        read_barrier: barrier(field(8, 3)),
        wait_mask: field(11, 6),
    }
}

/// A kernel or something that it calls.
pub(crate) struct Function {
    pub instructions: Range<u32>,
    /// Whether it is one of ptxas's own.
    pub is_routine: bool,
}

/// A kernel, followed by what it may call.
#[derive(Default)]
pub(crate) struct Disassembly<'a> {
    pub instructions: Vec<Instruction<'a>>,
    /// The position of each label and function.
    pub labels: FxHashMap<&'a str, u32>,
    /// By position.
    pub functions: Vec<Function>,
}

impl<'a> Disassembly<'a> {
    /// `names` are the kernel's, and then those of its callees. ptxas puts most callees in the kernel's own section.
    pub fn read(short: &'a str, names: &[&str]) -> Result<Self, String> {
        let sections = short.trim_start_matches('@').split("\n@");
        let sections: Vec<_> = sections.filter_map(|text| text.split_once('\n')).collect();
        let kernel = sections.iter().find(|(name, _)| *name == names[0]);
        let kernel = kernel.ok_or("nvdisasm lists no code for it")?;
        let is_callee = |name: &str| names[1..].contains(&name) || name.starts_with(ROUTINE);
        let callees = sections.iter().filter(|(name, _)| is_callee(name));

        let mut disassembly = Self::default();
        for &(name, text) in std::iter::once(kernel).chain(callees) {
            disassembly.add_section(name, text)?;
        }
        if disassembly.instructions.is_empty() {
            return Err("nvdisasm lists no instruction that can be read".into());
        }
        Ok(disassembly)
    }

    fn add_section(&mut self, name: &'a str, text: &'a str) -> Result<(), String> {
        self.start_function(name);
        let mut labels = Vec::new();
        for line in text.lines() {
            if let Some(label) = line.strip_prefix(':') {
                labels.push(label);
                continue;
            }
            if !line.starts_with(|first: char| first.is_ascii_digit()) {
                break;
            }
            // Labels that no instruction follows are dropped: one is the name of the next section.
            for label in labels.drain(..) {
                if label.starts_with(".L") {
                    self.labels.insert(label, self.instructions.len() as u32);
                } else {
                    self.start_function(label);
                }
            }
            let instruction = Instruction::read(line);
            let instruction = instruction.ok_or_else(|| format!("cannot read `{line}`"))?;
            self.instructions.push(instruction);
            let function = self.functions.last_mut().expect("a section starts one");
            function.instructions.end += 1;
        }
        Ok(())
    }

    fn start_function(&mut self, name: &'a str) {
        let start = self.instructions.len() as u32;
        self.labels.insert(name, start);
        // A kernel's own copy of a callee has both names, as in `$kernel$callee`.
        let own_name = name.rsplit('$').next().unwrap_or(name);
        self.functions.push(Function {
            instructions: start..start,
            is_routine: own_name.starts_with(ROUTINE) && start > 0,
        });
    }

    pub fn at(&self, position: u32) -> &Instruction<'a> {
        &self.instructions[position as usize]
    }

    /// The position of the function that has an instruction, among all functions.
    pub fn function_of(&self, position: u32) -> usize {
        (self.functions).partition_point(|function| function.instructions.end <= position)
    }
}
