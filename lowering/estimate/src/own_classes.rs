//! The instructions and functions that a configuration makes one operation of a class of its own.

use rustc_hash::FxHashMap;
use warpstep_frontend::{FunctionId, Instruction, Module, demangle};
use warpstep_machine_code::{Class, SOURCES};
use warpstep_translate::reachable_functions;

use crate::Node;
use crate::recipes::recipe;
use crate::values::Values;

/// What a configuration says of one such class.
pub struct ClassRule<'a> {
    /// Its name, by which `.pragma "warpstep NAME"` marks the next instruction.
    pub name: &'a str,
    /// The starts of mnemonics, as in `popc` or `div.rn.f32`.
    pub instructions: &'a [String],
    /// The names of device functions, mangled or without their parameters.
    pub functions: &'a [String],
}

/// Those of one kernel, each with the position of its class's rule.
#[derive(Default)]
pub struct OwnClasses {
    /// By function and index.
    instructions: FxHashMap<(FunctionId, usize), u8>,
    functions: FxHashMap<FunctionId, u8>,
}

impl ClassRule<'_> {
    fn takes_instruction(&self, instruction: &Instruction) -> bool {
        let mnemonic = instruction.mnemonic() + ".";
        self.instructions
            .iter()
            .any(|start| mnemonic.starts_with(&format!("{start}.")))
    }

    fn takes_function(&self, mangled: &str) -> bool {
        let demangled = demangle(mangled);
        let plain = demangled.split('(').next().unwrap_or_default();
        let template = template_name(plain);
        self.functions
            .iter()
            .any(|name| name == mangled || name == plain || Some(name.as_str()) == template)
    }
}

/// `fetch` for `float fetch<1>`. `None` if the function is no instance of a template.
fn template_name(function: &str) -> Option<&str> {
    if !function.ends_with('>') {
        return None;
    }
    let mut depth = 0;
    let (arguments, _) = function.char_indices().rev().find(|&(_, character)| {
        depth += i32::from(character == '>') - i32::from(character == '<');
        depth == 0
    })?;
    // Its return type is in front.
    function[..arguments].rsplit(' ').next()
}

impl OwnClasses {
    /// Finds them in a kernel and its callees. An error names an instruction that cannot be replaced.
    pub fn find(
        module: &Module,
        kernel: FunctionId,
        rules: &[ClassRule],
        capability: u32,
    ) -> Result<Self, String> {
        let mut found = Self::default();
        if rules.is_empty() {
            return Ok(found);
        }
        for id in reachable_functions(module, kernel) {
            let function = &module.functions[id.0 as usize];
            let position = rules
                .iter()
                .position(|rule| rule.takes_function(&function.name));
            if let Some(position) = position.filter(|_| !function.is_kernel) {
                found.functions.insert(id, position as u8);
                continue;
            }
            let marks = function
                .marks
                .iter()
                .map(|(index, name)| (*index as usize, name.as_str()));
            let marks = FxHashMap::from_iter(marks);
            for (index, instruction) in function.body.iter().flatten().enumerate() {
                let marked = rules
                    .iter()
                    .position(|rule| marks.get(&index) == Some(&rule.name));
                let listed = || {
                    rules
                        .iter()
                        .position(|rule| rule.takes_instruction(instruction))
                };
                let Some(position) = marked.or_else(listed) else {
                    continue;
                };
                if !recipe(instruction, capability, false)
                    .iter()
                    .all(|step| only_computes(step.class))
                {
                    return Err(format!(
                        "the class `{}` cannot take `{}` at PTX line {}, which does more than to compute a result",
                        rules[position].name,
                        instruction.mnemonic(),
                        instruction.line
                    ));
                }
                found.instructions.insert((id, index), position as u8);
            }
        }
        Ok(found)
    }

    /// Whether the kernel has none.
    pub fn is_empty(&self) -> bool {
        self.instructions.is_empty() && self.functions.is_empty()
    }

    pub(crate) fn of_instruction(&self, function: FunctionId, index: usize) -> Option<u8> {
        self.instructions.get(&(function, index)).copied()
    }

    pub(crate) fn of_function(&self, function: FunctionId) -> Option<u8> {
        self.functions.get(&function).copied()
    }
}

/// Whether a micro-operation of a class can be part of arithmetic. The branches within a division are.
fn only_computes(class: Class) -> bool {
    use Class::*;
    matches!(
        class,
        Int | IntMultiply
            | WideMultiply
            | Uniform
            | Fp16
            | Fp32
            | Fp64
            | Sfu
            | Tensor
            | Special
            | Parameter
            | Skip
            | Converge
            | Reconverge
    )
}

/// Leaves of a function's micro-operations, by instruction, only its accesses and its waits. Each return then waits for one
/// operation of the function's class, which waits for what the last accesses before it give.
pub(crate) fn replace_body(
    body: &[Instruction],
    expansions: &mut [Vec<Node>],
    class: u8,
    values: &mut Values,
) {
    let mut operands = Vec::new();
    for (index, (instruction, nodes)) in body.iter().zip(expansions).enumerate() {
        if instruction.opcode != "ret" {
            nodes.retain(|node| !only_computes(node.class) && node.class != Class::Branch);
            operands.extend(nodes.iter().filter_map(|node| node.target));
            continue;
        }
        let result = values.temporary();
        let operation = Node {
            own_class: Some(class),
            target: Some(result),
            sources: operands[operands.len().saturating_sub(SOURCES)..].into(),
            ..Node::new(Class::Own, index)
        };
        let leave = Node {
            sources: [result].as_slice().into(),
            ..Node::new(Class::Branch, index)
        };
        *nodes = vec![operation, leave];
    }
}
