//! The machine code that ptxas would roughly make of a kernel, for the timing model to issue.
//!
//! `analysis` finds what is uniform or aligned, `vectors` the accesses that are joined, and `folding` the instructions
//! that cost nothing. `values` expands the others by their `recipes` or by `aggregation`, `regions` groups them into blocks, `unroll`
//! repeats short loops, `schedule` orders each block within its register `pressure`, `spills` keeps on the stack
//! what does not fit, and `allocate` gives out scoreboard entries. `hints` reads what accesses ask of the caches. `own_classes` finds
//! what a configuration replaces, and `flops` counts arithmetic. None of it changes a result.

#![forbid(unsafe_code)]

mod aggregation;
mod allocate;
mod analysis;
mod asynchronous;
mod flops;
mod folding;
mod hints;
mod own_classes;
mod pressure;
mod recipes;
mod regions;
mod schedule;
mod spills;
mod tensor;
#[cfg(test)]
mod tests;
mod unmodelled;
mod unroll;
mod values;
mod vectors;

use std::ops::Range;

use smallvec::SmallVec;
use warpstep_frontend::{Function, FunctionId, Instruction, Module};
use warpstep_machine_code::{
    Class, Code, Factors, Hints, Product, Queue, Spill, Subclass, Unmodelled,
};

pub use self::aggregation::Aggregation;
pub use self::asynchronous::queue;
pub use self::flops::FlopTable;
pub use self::own_classes::{ClassRule, OwnClasses};
pub use self::recipes::{is_fixed, space};
pub use self::regions::ends_block;
pub use self::tensor::{FP64_STEP_WORK, STEP_WORK};
use warpstep_translate::{KernelLayout, reachable_functions};

use self::analysis::Analysis;
use self::regions::Regions;
use self::values::Values;

/// How many turns of a loop an unrolled block has.
pub const UNROLLED_TURNS: usize = 4;

/// What the code is for.
#[derive(Clone, Copy)]
pub struct Target {
    /// The GPU's compute capability, as in 90.
    pub capability: u32,
    /// How many registers each thread has.
    pub registers: u32,
    /// How many more it would need, whose values the kernel keeps on its stack.
    pub spilled_registers: u32,
}

/// A block that does the work of [`UNROLLED_TURNS`] turns of another.
#[derive(Clone, Copy)]
pub struct Unrolled {
    /// Its number.
    pub block: u32,
    /// From the number of an instruction of the loop to that of its copy in the first turn, and on to the next.
    distance: u32,
    length: u32,
}

impl Unrolled {
    /// The number that an instruction has in one of the turns.
    pub fn instruction(&self, turn: u32, original: u32) -> u32 {
        original + self.distance + turn * self.length
    }
}

/// The machine code of a kernel and its callees, and how their PTX maps to it.
///
/// Instructions are numbered through all the functions: see [`Listing::first_instruction`].
#[derive(Default)]
pub struct Listing {
    /// The code.
    pub code: Code,
    /// The instructions that use something which the model does not time, by ascending number.
    pub unmodelled: Vec<(u32, Unmodelled)>,
    /// By number.
    pub instructions: Vec<Listed>,
    /// By function.
    first_instructions: Vec<u32>,
    /// By block.
    unrolled: Vec<Option<Unrolled>>,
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
    /// The aligned bytes that this takes for each lane, if it stands for its neighbours' accesses too.
    pub joined_bytes: Option<u8>,
    /// Which of its lanes make the access, if it is an atomic that they need not all make.
    pub aggregation: Option<Aggregation>,
    /// What its access asks of the caches.
    pub hints: Hints,
    /// Whether it is the first of its block.
    pub starts_block: bool,
}

impl Listed {
    fn new(
        function: FunctionId,
        body: &[Instruction],
        index: usize,
        analysis: &Analysis,
        capability: u32,
    ) -> Self {
        let aggregation = aggregation::find(body, index, analysis, capability);
        Self {
            function,
            line: body[index].line,
            block: 0,
            access: None,
            joined_bytes: None,
            aggregation: aggregation.map(|(aggregation, _)| aggregation),
            hints: hints::of(&body[index], body, analysis).unwrap_or_default(),
            starts_block: false,
        }
    }
}

/// A PTX register, or a value within the expansion of an instruction.
type Value = u32;

/// A micro-operation on values.
#[derive(Clone)]
struct Node {
    class: Class,
    subclass: Option<Subclass>,
    own_class: Option<u8>,
    target: Option<Value>,
    sources: SmallVec<[Value; 4]>,
    guard: Option<Value>,
    /// Its instruction's index in the function, and which turn of an unrolled loop it is in.
    index: u32,
    turn: u8,
    groups: u8,
    queue: Queue,
    product: Product,
    factors: Factors,
    words: u8,
    adds_floats: bool,
    invalidates_l1: bool,
    spill: Option<Spill>,
    /// Whether the multiplier can do it as well as the integer pipe.
    is_flexible: bool,
}

impl Node {
    /// One that waits for nothing and gives nothing.
    fn new(class: Class, index: usize) -> Self {
        Self {
            class,
            subclass: None,
            own_class: None,
            target: None,
            sources: SmallVec::new(),
            guard: None,
            index: index as u32,
            turn: 0,
            groups: 0,
            queue: Queue::default(),
            product: Product::default(),
            factors: Factors::default(),
            words: 1,
            adds_floats: false,
            invalidates_l1: false,
            spill: None,
            is_flexible: false,
        }
    }
}

impl Listing {
    /// Lists a kernel and each function that it may call.
    pub fn of(module: &Module, kernel: FunctionId, layout: &KernelLayout, target: Target) -> Self {
        Self::with_own_classes(module, kernel, layout, target, &OwnClasses::default())
    }

    /// The same, with one operation in place of each of some instructions and functions.
    pub fn with_own_classes(
        module: &Module,
        kernel: FunctionId,
        layout: &KernelLayout,
        target: Target,
        own: &OwnClasses,
    ) -> Self {
        let mut listing =
            Self::by_function(module, kernel, layout, |listing, id, function, analysis| {
                listing.add(id, function, analysis, target, own);
            });
        listing.give_hints();
        listing
    }

    /// The same with no code, no blocks and no accesses, which real machine code is to give it.
    pub fn outline(
        module: &Module,
        kernel: FunctionId,
        layout: &KernelLayout,
        capability: u32,
    ) -> Self {
        Self::by_function(module, kernel, layout, |listing, id, function, analysis| {
            let body = function.body.as_deref().unwrap_or_default();
            let listed = |index| Listed::new(id, body, index, analysis, capability);
            listing.instructions.extend((0..body.len()).map(listed));
        })
    }

    fn by_function(
        module: &Module,
        kernel: FunctionId,
        layout: &KernelLayout,
        add: impl Fn(&mut Self, FunctionId, &Function, &Analysis),
    ) -> Self {
        let mut listing = Self {
            first_instructions: vec![0; module.functions.len()],
            ..Self::default()
        };
        for id in reachable_functions(module, kernel) {
            let function = &module.functions[id.0 as usize];
            let body = function.body.as_deref().unwrap_or_default();
            let analysis = Analysis::of(function, body, layout);
            let first = listing.instructions.len() as u32;
            listing.first_instructions[id.0 as usize] = first;
            add(&mut listing, id, function, &analysis);
            for (number, instruction) in (first..).zip(body) {
                let has_unknown_hints = hints::of(instruction, body, &analysis).is_none();
                let used = unmodelled::used_by(instruction, module, has_unknown_hints);
                listing.unmodelled.extend(used.map(|used| (number, used)));
            }
        }
        listing
    }

    /// Gives each micro-operation the cache hints of its instruction.
    pub fn give_hints(&mut self) {
        for op in self.code.ops.iter_mut().filter(|op| op.spill.is_none()) {
            op.hints = self.instructions[op.instruction as usize].hints;
        }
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

    /// What can take the place of several turns of a block.
    pub fn unrolled(&self, block: u32) -> Option<Unrolled> {
        *self.unrolled.get(block as usize)?
    }

    fn add(
        &mut self,
        id: FunctionId,
        function: &Function,
        analysis: &Analysis,
        target: Target,
        own: &OwnClasses,
    ) {
        let body = function.body.as_deref().unwrap_or_default();
        let parts = vectors::find(body, analysis);
        let mut values = Values::of(function, body, (analysis, &parts), target);
        let expand = |index| match own.of_instruction(id, index) {
            Some(class) => values.replace(index, class),
            None => values.expand(index),
        };
        let mut expansions: Vec<_> = (0..body.len()).map(expand).collect();
        let regions = Regions::of(body, &mut expansions, analysis);
        let function_class = own.of_function(id);
        if let Some(class) = function_class {
            own_classes::replace_body(body, &mut expansions, class, &mut values);
        }
        for (index, (nodes, instruction)) in expansions.iter_mut().zip(body).enumerate() {
            for node in nodes {
                if node.class.accesses_memory() {
                    node.words = vectors::words(instruction, parts.get(&index));
                } else if matches!(node.class, Class::Tensor | Class::Wgmma) {
                    node.factors = tensor::factors(instruction, target.capability);
                }
            }
        }
        // A kernel first sets up its stack, and since Ampere a descriptor of global memory.
        let prologue = if function.is_kernel {
            1 + usize::from(target.capability >= 80)
        } else {
            0
        };
        if let Some(nodes) = expansions.first_mut() {
            nodes.splice(..0, vec![Node::new(Class::Uniform, 0); prologue]);
        }

        let (first, first_block) = (self.instructions.len() as u32, self.code.blocks.len());
        let (mut blocks, mut loops) = (Vec::new(), Vec::new());
        for range in &regions.blocks {
            let block = first_block + blocks.len();
            self.instructions.extend(range.clone().map(|index| {
                Listed {
                    block: block as u32,
                    access: expansions[index]
                        .iter()
                        .map(|node| node.class)
                        .find(|class| class.accesses_memory()),
                    joined_bytes: parts.get(&index).map(|part| part.bytes),
                    starts_block: index == range.start,
                    ..Listed::new(id, body, index, analysis, target.capability)
                }
            }));
            let nodes: Vec<_> = expansions[range.clone()]
                .iter_mut()
                .flat_map(std::mem::take)
                .collect();
            let unrolled = unroll::unroll(function, body, range.clone(), &nodes, &mut values);
            let unrolled = unrolled.filter(|_| function_class.is_none());
            loops.extend(unrolled.map(|nodes| (block, range, nodes)));
            blocks.push(schedule::order(nodes, body, &values, target.registers));
        }
        self.unrolled
            .resize(first_block + blocks.len() + loops.len(), None);
        for (original, range, nodes) in loops {
            let numbers = first as usize + range.start..first as usize + range.end;
            let (distance, length) = (
                (self.instructions.len() - numbers.start) as u32,
                range.len() as u32,
            );
            let unrolled = Unrolled {
                block: (first_block + blocks.len()) as u32,
                distance,
                length,
            };
            (0..UNROLLED_TURNS).for_each(|_| self.instructions.extend_from_within(numbers.clone()));
            let mut nodes = schedule::order(nodes, body, &values, target.registers);
            nodes
                .iter_mut()
                .for_each(|node| node.index = unrolled.instruction(node.turn.into(), node.index));
            self.unrolled[original] = Some(unrolled);
            blocks.push(nodes);
        }
        if function.is_kernel {
            spills::insert(
                &mut blocks,
                &regions.loops,
                &values,
                target.spilled_registers,
            );
        }
        allocate::emit(&blocks, &regions.loops, &values, first, &mut self.code);
        if function_class.is_some() {
            let own_blocks = self.code.blocks[first_block..].iter_mut();
            own_blocks
                .filter(|ops| Range::is_empty(ops))
                .for_each(|ops| *ops = Code::SKIPPED);
        }
    }
}
