//! The machine code that ptxas would roughly make of a kernel, for the timing model to issue.
//!
//! `values` finds the instructions that cost nothing, `recipes` expands the others, `regions` groups them into
//! blocks, `schedule` orders each block and `allocate` gives out scoreboard entries. None of it changes a result.

mod allocate;
mod recipes;
mod regions;
mod schedule;
#[cfg(test)]
mod tests;
mod values;

use std::ops::Range;

use smallvec::SmallVec;
use warpstep_frontend::{Function, FunctionId, Module};
use warpstep_machine_code::{Class, Code};

use self::regions::Regions;
use self::values::Values;
use crate::reachable_functions;

/// The machine code of a kernel and its callees, and how their PTX maps to it.
///
/// Instructions are numbered through all the functions: see [`Listing::first_instruction`].
#[derive(Default)]
pub struct Listing {
    /// The code.
    pub code: Code,
    /// By function, and by instruction.
    first_instructions: Vec<u32>,
    instructions: Vec<Listed>,
}

/// What is known of one PTX instruction.
#[derive(Clone, Copy)]
pub struct Listed {
    /// The function that it is in.
    pub function: FunctionId,
    /// Its line.
    pub line: u32,
    /// The machine block that it is part of.
    pub block: u32,
    /// The class of its access, if it has one on hardware.
    pub access: Option<Class>,
    starts_block: bool,
}

/// A PTX register, or a value within the expansion of an instruction.
type Value = u32;

/// A micro-operation on values.
#[derive(Clone)]
struct Node {
    class: Class,
    target: Option<Value>,
    sources: SmallVec<[Value; 4]>,
    /// Its instruction's index in the function.
    index: u32,
    groups: u8,
}

impl Listing {
    /// Lists a kernel and each function that it may call.
    pub fn of(module: &Module, kernel: FunctionId) -> Self {
        let mut listing = Self { first_instructions: vec![0; module.functions.len()], ..Self::default() };
        for id in reachable_functions(module, kernel) {
            listing.first_instructions[id.0 as usize] = listing.instructions.len() as u32;
            listing.add(id, &module.functions[id.0 as usize]);
        }
        listing
    }

    /// The number of a function's first instruction.
    pub fn first_instruction(&self, function: FunctionId) -> u32 {
        self.first_instructions[function.0 as usize]
    }

    /// An instruction by its number.
    pub fn instruction(&self, number: u32) -> Listed {
        self.instructions[number as usize]
    }

    /// The machine blocks that start within some instructions, of which there must be at least one.
    pub fn blocks_in(&self, numbers: Range<u32>) -> Range<u32> {
        let first = self.instruction(numbers.start);
        first.block + u32::from(!first.starts_block)..self.instruction(numbers.end - 1).block + 1
    }

    fn add(&mut self, id: FunctionId, function: &Function) {
        let body = function.body.as_deref().unwrap_or_default();
        let mut values = Values::of(function, body);
        let mut expansions: Vec<_> = (0..body.len()).map(|index| values.expand(index)).collect();
        let regions = Regions::of(body, &mut expansions);
        let (first, mut blocks) = (self.instructions.len() as u32, Vec::new());
        for range in &regions.blocks {
            let block = (self.code.blocks.len() + blocks.len()) as u32;
            self.instructions.extend(range.clone().map(|index| Listed {
                function: id,
                line: body[index].line,
                block,
                access: expansions[index].iter().map(|node| node.class).find(|class| class.accesses_memory()),
                starts_block: index == range.start,
            }));
            let nodes = expansions[range.clone()].iter_mut().flat_map(std::mem::take).collect();
            blocks.push(schedule::order(nodes, body));
        }
        allocate::emit(&blocks, &regions.loops, &values, first, &mut self.code);
    }
}
