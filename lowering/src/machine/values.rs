//! Which instructions cost nothing, because ptxas makes them an operand or a part of the ones that use them.

use smallvec::{SmallVec, smallvec};
use warpstep_frontend::{Function, Instruction, Operand, RegisterId, Space, Type};
use warpstep_machine_code::Class;

use super::recipes::{groups_left, is_fixed, is_launch_constant, recipe, space, special};
use super::{Node, Value};
use crate::translate::{Fusion, labels, visit_registers};

/// The most sums that one product or shift is repeated in.
const MOST_REPEATS: usize = 4;

type Sources = SmallVec<[Value; 4]>;

#[derive(Clone, Default)]
struct Facts {
    /// How many instructions write it, and which read it.
    writes: u32,
    readers: SmallVec<[u32; 2]>,
    /// The value that shares its register.
    merged: Option<Value>,
    /// What its readers wait for, if not for itself.
    stands_for: Option<Sources>,
    is_uniform: bool,
    is_predicate: bool,
}

pub(super) struct Values<'a> {
    body: &'a [Instruction],
    facts: Vec<Facts>,
    fusion: Fusion,
    /// By instruction: whether it is a move within one register, and the opcode that has become part of it.
    vanishes: Vec<bool>,
    absorbed: Vec<Option<&'static str>>,
}

fn is_integer(instruction: &Instruction, opcodes: &[&str]) -> bool {
    opcodes.contains(&instruction.opcode) && instruction.types.iter().all(|ty| !ty.is_float())
}

/// Whether it only renames its operand, or gives one that an instruction can take from the constant bank.
fn is_copy(instruction: &Instruction) -> bool {
    match (instruction.opcode, &instruction.types[..]) {
        ("mov", _) => special(instruction).is_none_or(is_launch_constant),
        ("cvta", _) => space(instruction) == Some(Space::Global),
        ("ld", _) => matches!(space(instruction), Some(Space::Param | Space::Const)) && is_fixed(instruction),
        ("cvt", &[to, from]) => is_integer(instruction, &["cvt"]) && to.bits().min(from.bits()) >= 32,
        ("neg" | "abs", &[ty]) => ty.is_float(),
        ("not", &[Type::Pred]) => true,
        _ => false,
    }
}

/// Whether one machine instruction does the work of both.
fn absorbs(reader: &Instruction, writer: &Instruction) -> bool {
    let is_narrow = || writer.types.iter().all(|ty| ty.bits() <= 32);
    let is_sum = is_integer(reader, &["add", "sub"]) && reader.modifiers.is_empty();
    match writer.opcode {
        "mul" => is_sum && is_narrow() && is_integer(writer, &["mul"]) && !writer.modifiers.contains(&"hi"),
        "shl" => is_sum && matches!(writer.operands.last(), Some(Operand::Integer(_))),
        "add" | "sub" | "neg" => is_sum && is_narrow() && is_integer(writer, &[writer.opcode]),
        "and" | "or" | "xor" | "not" => is_integer(reader, &["and", "or", "xor", "not"]),
        "setp" => is_integer(reader, &["and", "or"]) && !writer.types.contains(&Type::F64),
        _ => false,
    }
}

/// Whether an instruction reads a register as its address, and as nothing else.
fn only_addresses(reader: &Instruction, value: Value) -> bool {
    let register = Operand::Register(RegisterId(value));
    let is_base = |operand: &Operand| matches!(operand, Operand::Address(base, _) if **base == register);
    reader.operands.iter().any(is_base) && !reader.operands.contains(&register)
}

impl<'a> Values<'a> {
    pub fn of(function: &Function, body: &'a [Instruction]) -> Self {
        let of_type = |&ty| Facts { is_predicate: ty == Type::Pred, ..Facts::default() };
        let mut facts: Vec<Facts> = function.registers.iter().map(of_type).collect();
        for (index, instruction) in (0..).zip(body) {
            visit_registers(instruction, |register, written| match &mut facts[register.0 as usize] {
                facts if written => facts.writes += 1,
                facts => facts.readers.push(index),
            });
        }
        let (fusion, length) = (Fusion::find(body, facts.len()), body.len());
        let mut values =
            Self { body, facts, fusion, vanishes: vec![false; length], absorbed: vec![None; length] };
        values.merge_registers();
        values
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.facts.len()
    }

    /// Whether a value is in the banks of the register file.
    pub fn is_banked(&self, value: Value) -> bool {
        let facts = &self.facts[value as usize];
        !facts.is_uniform && !facts.is_predicate
    }

    /// Gives one register to all the results of an instruction, and to both sides of a move that carries a
    /// result round a loop or out of a branch.
    fn merge_registers(&mut self) {
        let mut is_label = vec![false; self.body.len() + 1];
        labels(self.body).for_each(|label| is_label[label as usize] = true);
        // By register: where it was last mentioned, and last computed.
        let (mut mentioned, mut computed) = (vec![0; self.count()], vec![None; self.count()]);
        let mut block_start = 0;
        for (index, instruction) in self.body.iter().enumerate() {
            block_start = if is_label[index] { index } else { block_start };
            if let ("mov", None, &[Operand::Register(to), Operand::Register(from)]) =
                (instruction.opcode, instruction.guard, &instruction.operands[..])
                && let (to, from) = (to.0 as usize, from.0 as usize)
                && computed[from].is_some_and(|at| at >= block_start.max(mentioned[to]))
                && (self.facts[to].writes > 1 && self.facts[from].writes == 1)
            {
                (self.facts[from].merged, self.vanishes[index]) = (Some(to as Value), true);
                computed[from] = None;
            }
            let mut first = None;
            visit_registers(instruction, |register, written| {
                mentioned[register.0 as usize] = index;
                if written && !is_copy(instruction) {
                    computed[register.0 as usize] = Some(index);
                    let first = *first.get_or_insert(register.0);
                    if first != register.0 {
                        self.facts[register.0 as usize].merged = Some(first);
                    }
                }
            });
        }
    }

    fn register_of(&self, value: Value) -> Value {
        // A result of several may itself be moved; longer chains are too rare to follow.
        (0..2).fold(value, |value, _| self.facts[value as usize].merged.unwrap_or(value))
    }

    /// The micro-operations of an instruction. Instructions must be expanded in order.
    pub fn expand(&mut self, index: usize) -> Vec<Node> {
        let instruction = &self.body[index];
        let (mut read, mut written) = (Sources::new(), Sources::new());
        visit_registers(instruction, |register, is_written| {
            if is_written { &mut written } else { &mut read }.push(register.0);
        });
        let mut sources = Sources::new();
        for value in read {
            let own = smallvec![self.register_of(value)];
            let parts = self.facts[value as usize].stands_for.clone().unwrap_or(own);
            parts.into_iter().for_each(|part| {
                if !sources.contains(&part) && sources.len() < 4 * MOST_REPEATS {
                    sources.push(part);
                }
            });
        }
        let is_own =
            |&value: &Value| self.facts[value as usize].writes == 1 && self.register_of(value) == value;
        let is_single = !written.is_empty() && instruction.guard.is_none() && written.iter().all(is_own);
        if self.vanishes[index] {
            return Vec::new();
        }
        if is_single && (is_copy(instruction) || self.fold(index, &written)) {
            written
                .into_iter()
                .for_each(|value| self.facts[value as usize].stands_for = Some(sources.clone()));
            return Vec::new();
        }

        let classes =
            if self.absorbed[index] == Some("mul") { &[Class::IntMultiply] } else { recipe(instruction) };
        let is_uniform = is_single
            && !self.facts[written[0] as usize].is_predicate
            && sources.iter().all(|&source| self.facts[source as usize].is_uniform)
            && match classes {
                [Class::Special] => special(instruction).is_some_and(|name| name.starts_with("ctaid")),
                _ => classes.iter().all(|class| matches!(class, Class::Int | Class::IntMultiply)),
            };
        written.iter().for_each(|&value| self.facts[value as usize].is_uniform = is_uniform);
        // The result of an atomic that nothing reads is not sent back.
        let is_read = written.iter().any(|&value| !self.facts[value as usize].readers.is_empty());
        let result = written.first().filter(|_| is_read).map(|&value| self.register_of(value));
        let mut nodes = Vec::new();
        for (step, &class) in classes.iter().enumerate() {
            let class = if is_uniform && class != Class::Special { Class::Uniform } else { class };
            let target = if step + 1 == classes.len() { result } else { Some(self.temporary()) };
            let next = if class == Class::Tensor { sources.clone() } else { target.into_iter().collect() };
            let sources = std::mem::replace(&mut sources, next);
            nodes.push(Node {
                class,
                target,
                sources,
                index: index as u32,
                groups: groups_left(instruction),
            });
        }
        nodes
    }

    fn temporary(&mut self) -> Value {
        self.facts.push(Facts::default());
        self.facts.len() as Value - 1
    }

    /// Makes an instruction part of each that reads its result, if they can all take it.
    fn fold(&mut self, index: usize, written: &[Value]) -> bool {
        let (writer, &[value]) = (&self.body[index], written) else { return false };
        let readers = &self.facts[value as usize].readers;
        let reader = |&at: &u32| &self.body[at as usize];
        let adds_constant =
            is_integer(writer, &["add"]) && matches!(writer.operands.last(), Some(Operand::Integer(_)));
        if self.fusion.products.contains(&(index as u32)) {
            return true;
        } else if self.absorbed[index].is_some() {
            return false;
        } else if adds_constant && readers.iter().all(|at| only_addresses(reader(at), value)) {
            return true;
        }
        let most = if matches!(writer.opcode, "mul" | "shl") { MOST_REPEATS } else { 1 };
        let takes = |at: &u32| self.absorbed[*at as usize].is_none() && absorbs(reader(at), writer);
        let folds = (1..=most).contains(&readers.len()) && readers.iter().all(takes);
        for &at in readers.iter().filter(|_| folds) {
            self.absorbed[at as usize] = Some(writer.opcode);
        }
        folds
    }
}
