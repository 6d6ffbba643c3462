//! Expands instructions into micro-operations, and tracks what each register stands for once others have folded.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use warpstep_frontend::{Function, Instruction, Operand, RegisterId, Space, Symbol, Type};
use warpstep_machine_code::Class;
use warpstep_translate::{Fusion, visit_registers};

use crate::analysis::Analysis;
use crate::folding::{HOPPER, absorbs, is_copy, is_integer, long_constants, only_addresses};
use crate::recipes::{Step, is_wide, multiply_add, recipe, space, special, subclass};
use crate::regions::{branch_targets, target};
use crate::vectors::Part;
use crate::{Node, Target, Value, aggregation, asynchronous, tensor};

/// The most sums that one narrow product or shift is repeated in.
const MOST_REPEATS: usize = 4;
/// How many instructions are searched, from a move on, for the branch that it belongs to.
const NEAR_BRANCH: usize = 4;
/// The most values that one instruction waits for.
const MOST_SOURCES: usize = 16;
/// The most registers that the results of one instruction take.
const MOST_WORDS: u32 = 8;
type Sources = SmallVec<[Value; 4]>;

#[derive(Clone, Default)]
struct Facts {
    /// The value that shares its register.
    merged: Option<Value>,
    /// What its readers wait for, if not for itself.
    stands_for: Option<Sources>,
    /// Whether ptxas can work it out.
    is_constant: bool,
    /// Whether it is a parameter that the first micro-operation to need it has to load.
    is_unloaded: bool,
    /// Whether it is in a register of the uniform datapath.
    is_uniform: bool,
    is_predicate: bool,
    words: u32,
}

pub(crate) struct Values<'a> {
    body: &'a [Instruction],
    analysis: &'a Analysis<'a>,
    parts: &'a FxHashMap<usize, Part>,
    capability: u32,
    is_kernel: bool,
    facts: Vec<Facts>,
    /// By the leader of joined accesses: what it loads, or what the others have to store.
    carried: FxHashMap<usize, Sources>,
    /// The first address of shared memory, once it has been worked out.
    shared_start: Option<Value>,
    fusion: Fusion,
    /// By instruction: whether it is a move within one register, and the instruction that has become part of it.
    vanishes: Vec<bool>,
    absorbed: Vec<Option<&'a Instruction>>,
}

impl<'a> Values<'a> {
    pub fn of(
        function: &Function,
        body: &'a [Instruction],
        (analysis, parts): (&'a Analysis, &'a FxHashMap<usize, Part>),
        Target { capability, .. }: Target,
    ) -> Self {
        let of_type = |&ty: &Type| Facts {
            is_predicate: ty == Type::Pred,
            words: ty.bits().div_ceil(32),
            ..Facts::default()
        };
        let mut values = Self {
            body,
            analysis,
            parts,
            capability,
            is_kernel: function.is_kernel,
            facts: function.registers.iter().map(of_type).collect(),
            carried: FxHashMap::default(),
            shared_start: None,
            fusion: Fusion::find(function),
            vanishes: vec![false; body.len()],
            absorbed: vec![None; body.len()],
        };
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
        let is_label = branch_targets(self.body);
        // By register: where it was last mentioned, and last computed.
        let (mut mentioned, mut computed) = (vec![0; self.count()], vec![None; self.count()]);
        let mut block_start = 0;
        for (index, instruction) in self.body.iter().enumerate() {
            block_start = if is_label[index] { index } else { block_start };
            if let ("mov", None, &[Operand::Register(to), Operand::Register(from)]) = (
                instruction.opcode,
                instruction.guard,
                &instruction.operands[..],
            ) && let (to, from) = (to.0 as usize, from.0 as usize)
                && computed[from].is_some_and(|at| at >= block_start.max(mentioned[to]))
                && (self.analysis.registers[to].writes > 1
                    && self.analysis.registers[from].writes == 1)
            {
                (self.facts[from].merged, self.vanishes[index]) = (Some(to as Value), true);
                computed[from] = None;
            }
            self.vanishes[index] |= self.merge_on_way_out(index);
            let mut first = None;
            visit_registers(instruction, |register, written| {
                mentioned[register.0 as usize] = index;
                if written && !is_copy(instruction) {
                    computed[register.0 as usize] = Some(index);
                    let first = *first.get_or_insert(register.0);
                    if first != register.0 && !tensor::is_wgmma(instruction) {
                        self.facts[register.0 as usize].merged = Some(first);
                    }
                }
            });
        }
    }

    /// Tells whether an instruction is a move that only a way out of a loop needs. ptxas gives both of its sides one
    /// register or, if it moves a constant, does so after the loop.
    fn merge_on_way_out(&mut self, index: usize) -> bool {
        let is_chosen =
            |register: RegisterId| self.analysis.registers[register.0 as usize].writes > 1;
        let next = self.body[index..]
            .iter()
            .take(NEAR_BRANCH)
            .find(|next| !matches!(next.opcode, "mov" | "setp"));
        let (Some(to), mov) = (
            next.filter(|next| next.guard.is_some()).and_then(target),
            &self.body[index],
        ) else {
            return false;
        };
        match (mov.opcode, mov.guard, &mov.operands[..]) {
            ("mov", None, &[Operand::Register(own), Operand::Register(from)])
                if is_chosen(own) && is_chosen(from) && to > index =>
            {
                self.facts[own.0 as usize].merged = Some(from.0);
                true
            }
            ("mov", None, &[Operand::Register(own), Operand::Integer(_)]) => {
                is_chosen(own) && to <= index
            }
            _ => false,
        }
    }

    fn register_of(&self, value: Value) -> Value {
        // A result of several may itself be moved; longer chains are too rare to follow.
        (0..2).fold(value, |value, _| {
            self.facts[value as usize].merged.unwrap_or(value)
        })
    }

    fn is_constant(&self, operand: &Operand) -> bool {
        match operand {
            Operand::Register(register) => self.facts[register.0 as usize].is_constant,
            _ => matches!(
                operand,
                Operand::Integer(_) | Operand::Single(_) | Operand::Double(_)
            ),
        }
    }

    /// How many registers of the banks a value takes.
    pub fn words(&self, value: Value) -> u32 {
        if self.is_banked(value) {
            self.facts[value as usize].words.max(1)
        } else {
            0
        }
    }

    /// What an instruction waits for: its guard, and its other operands. Then the registers that it writes.
    fn operands(&self, instruction: &Instruction) -> (Option<Value>, Sources, Sources) {
        let (mut guard, mut sources, mut written) = (None, Sources::new(), Sources::new());
        let mut is_guard = instruction.guard.is_some();
        visit_registers(instruction, |RegisterId(value), is_written| {
            let own = || smallvec![self.register_of(value)];
            let parts = || {
                self.facts[value as usize]
                    .stands_for
                    .clone()
                    .unwrap_or_else(own)
            };
            if is_written {
                written.push(value);
            } else if std::mem::take(&mut is_guard) {
                guard = parts().pop();
            } else {
                parts().into_iter().for_each(|part| {
                    if !sources.contains(&part) && sources.len() < MOST_SOURCES {
                        sources.push(part);
                    }
                });
            }
        });
        (guard, sources, written)
    }

    /// The micro-operations of an instruction. Instructions must be expanded in order.
    pub fn expand(&mut self, index: usize) -> Vec<Node> {
        let (instruction, known) = (&self.body[index], &self.analysis.registers);
        let (guard, mut sources, mut written) = self.operands(instruction);
        // A warp waits for a `wgmma`'s sums by its group, and not by their registers.
        if tensor::is_wgmma(instruction) {
            written.clear();
        }
        let is_own =
            |&value: &Value| known[value as usize].writes == 1 && self.register_of(value) == value;
        let is_single =
            !written.is_empty() && instruction.guard.is_none() && written.iter().all(is_own);
        // The result of an atomic that nothing reads is not sent back.
        let is_read = written
            .iter()
            .any(|&value| !known[value as usize].readers.is_empty());
        let result = written
            .first()
            .filter(|_| is_read)
            .map(|&value| self.register_of(value));
        let mut nodes = Vec::new();
        if self.vanishes[index] {
            return nodes;
        }
        if let Some(result) = result.filter(|_| written.len() > 1) {
            self.facts[result as usize].words = written
                .iter()
                .map(|&value| self.words(value))
                .sum::<u32>()
                .min(MOST_WORDS);
        }
        if let Some(&part) = self.parts.get(&index) {
            self.join_access(
                index,
                part,
                result.map(|result| (written[0], result)),
                &mut sources,
            );
            if part.leader != index {
                return nodes;
            }
        }
        let is_constant = is_single
            && instruction.operands.len() > 1
            && known[written[0] as usize].is_uniform
            && instruction.operands[1..]
                .iter()
                .all(|operand| self.is_constant(operand));
        written
            .iter()
            .for_each(|&value| self.facts[value as usize].is_constant = is_constant);
        if is_single && (is_constant || is_copy(instruction) || self.fold(index, &written)) {
            sources.extend(self.load_constant(index, &mut nodes));
            written
                .into_iter()
                .for_each(|value| self.facts[value as usize].stands_for = Some(sources.clone()));
            return nodes;
        }

        self.load_operands(index, &sources, &mut nodes);
        self.follow_recipe(index, guard, &sources, result, &mut nodes);
        nodes
    }

    /// Like [`Self::expand`], for an instruction that is one operation of a class of the configuration's.
    pub fn replace(&mut self, index: usize, class: u8) -> Vec<Node> {
        let (guard, sources, written) = self.operands(&self.body[index]);
        let mut nodes = Vec::new();
        self.load_operands(index, &sources, &mut nodes);
        nodes.push(Node {
            own_class: Some(class),
            target: written.first().map(|&value| self.register_of(value)),
            sources,
            guard,
            ..Node::new(Class::Own, index)
        });
        nodes
    }

    /// Passes values between one part of a joined access and its leader. A load comes with the register that it
    /// writes, and the value that this is merged into.
    fn join_access(
        &mut self,
        index: usize,
        part: Part,
        loaded: Option<(Value, Value)>,
        sources: &mut Sources,
    ) {
        if let Some((_, result)) = loaded {
            self.facts[result as usize].words = u32::from(part.bytes) / 4;
        }
        let carried = self.carried.entry(part.leader).or_default();
        match (loaded, part.leader == index) {
            (Some((_, result)), true) => carried.push(result),
            (Some((register, _)), false) => {
                self.facts[register as usize].stands_for = Some(carried.clone())
            }
            (None, true) => sources.insert_many(0, carried.drain(..)),
            (None, false) => carried.extend(sources.last().copied()),
        }
    }

    /// Adds what brings an instruction's parameters and long constants into registers.
    fn load_operands(&mut self, index: usize, sources: &Sources, nodes: &mut Vec<Node>) {
        for &source in sources {
            if std::mem::take(&mut self.facts[source as usize].is_unloaded) {
                nodes.push(Node {
                    target: Some(source),
                    ..Node::new(Class::Parameter, index)
                });
            }
        }
        if self.capability >= HOPPER {
            let halves = 2 * long_constants(&self.body[index]);
            nodes.extend(std::iter::repeat_n(
                Node::new(Class::Uniform, index),
                halves,
            ));
        }
    }

    /// Adds the steps of an instruction's recipe, joined by temporaries.
    fn follow_recipe(
        &mut self,
        index: usize,
        guard: Option<Value>,
        sources: &Sources,
        result: Option<Value>,
        nodes: &mut Vec<Node>,
    ) {
        let (instruction, known) = (&self.body[index], &self.analysis.registers);
        let aggregated = aggregation::find(self.body, index, self.analysis, self.capability);
        let steps = match (self.absorbed[index], aggregated) {
            (Some(product), _) if product.opcode == "mul" => multiply_add(product),
            (_, Some((_, steps))) => steps,
            _ => recipe(
                instruction,
                self.capability,
                instruction
                    .operands
                    .last()
                    .is_some_and(|last| self.is_constant(last)),
            ),
        };
        // A vote reads its predicate as early as a guard is read.
        let guard = guard.or(sources
            .first()
            .copied()
            .filter(|_| instruction.opcode == "vote"));
        let is_integral =
            |class| matches!(class, Class::Int | Class::IntMultiply | Class::WideMultiply);
        let is_uniform = result.is_some_and(|value| {
            known[value as usize].is_uniform && !self.facts[value as usize].is_predicate
        }) && instruction.types.iter().all(|ty| !ty.is_float())
            && steps
                .iter()
                .all(|step| is_integral(step.class) || step.class == Class::Special);
        result
            .into_iter()
            .for_each(|value| self.facts[value as usize].is_uniform = is_uniform);
        let is_flexible = matches!(instruction.opcode, "mov" | "add" | "sub" | "neg" | "shl")
            && self.absorbed[index].is_none_or(|inner| inner.opcode == "shl");
        let is_control = |class: Class| class.holds_warp() || class == Class::Converge;
        let last = steps.iter().rposition(|step| !is_control(step.class));
        let first = nodes.len();
        for (
            step,
            &Step {
                class,
                input,
                guard: test,
            },
        ) in steps.iter().enumerate()
        {
            let earlier = |back: usize| {
                step.checked_sub(back)
                    .filter(|_| back > 0)
                    .map(|step| nodes[first + step].target)
            };
            let mut node = Node {
                guard: earlier(test).unwrap_or(guard),
                groups: asynchronous::groups_left(instruction),
                queue: asynchronous::queue(instruction),
                adds_floats: matches!(class, Class::Atomic | Class::SharedAtomic)
                    && instruction.types.iter().any(|ty| ty.is_float()),
                invalidates_l1: matches!(class, Class::Fence | Class::StrongLoad | Class::Atomic)
                    && asynchronous::acquires_beyond_block(instruction),
                ..Node::new(class, index)
            };
            node.sources = match earlier(input) {
                Some(result) => result.filter(|_| !is_control(class)).into_iter().collect(),
                None => sources.clone(),
            };
            match class {
                // A special register is read while the operands are still on their way.
                Class::Special => node.sources.clear(),
                Class::Tensor => node.subclass = tensor::subclass(instruction),
                Class::Wgmma => node.product = tensor::wgmma_size(instruction),
                // An aggregated atomic needs its address as well as the combined value.
                Class::Atomic if step > 0 => node.sources.insert_many(0, sources.clone()),
                _ => {}
            }
            node.target = if last.is_none_or(|last| last == step) {
                result
            } else {
                (!is_control(class)).then(|| self.temporary())
            };
            node.class = match class {
                Class::Atomic if space(instruction) == Some(Space::Shared) => Class::SharedAtomic,
                _ if is_uniform && is_integral(class) => Class::Uniform,
                _ => class,
            };
            node.is_flexible = is_flexible && node.class == Class::Int;
            nodes.push(node);
        }
        if !self.fusion.sums.contains_key(&(index as u32)) {
            nodes[first].subclass = nodes[first].subclass.or(subclass(instruction));
        }
    }

    /// If a copy's operand has to be brought into a register, gives that, and adds what does so at once.
    fn load_constant(&mut self, index: usize, nodes: &mut Vec<Node>) -> Option<Value> {
        let instruction = &self.body[index];
        let is_loaded =
            instruction.opcode == "ld" && self.is_kernel || special(instruction).is_some();
        let is_shared = matches!(
            instruction.operands[..],
            [_, Operand::Symbol(Symbol::Variable(_), _)]
        ) && instruction.types.iter().all(|ty| ty.bits() == 32);
        let halves = 2 * long_constants(instruction);
        if self.capability < HOPPER || !(is_loaded || is_shared || halves > 0) {
            return None;
        }
        let (value, mut node) = (self.temporary(), Node::new(Class::Uniform, index));
        if is_shared {
            let start = self.shared_start.unwrap_or_else(|| {
                let start = self.temporary();
                nodes.push(Node {
                    target: Some(start),
                    ..Node::new(Class::Special, index)
                });
                start
            });
            self.shared_start = Some(start);
            nodes.push(node.clone());
            node.sources.push(start);
        } else if halves > 0 {
            nodes.push(node.clone());
        } else if instruction.types.iter().any(|ty| ty.bits() == 64) {
            // A pointer is loaded where it is used, so as not to hold two registers until then.
            self.facts[value as usize].is_unloaded = true;
            return Some(value);
        }
        self.facts[value as usize].is_uniform = true;
        nodes.push(Node {
            target: Some(value),
            ..node
        });
        Some(value)
    }

    /// A new value.
    pub fn temporary(&mut self) -> Value {
        self.facts.push(Facts::default());
        self.facts.len() as Value - 1
    }

    /// A new value that takes the same registers as another.
    pub fn another(&mut self, like: Value) -> Value {
        self.facts.push(self.facts[like as usize].clone());
        self.facts.len() as Value - 1
    }

    /// Makes an instruction part of each that reads its result, if they can all take it.
    fn fold(&mut self, index: usize, written: &[Value]) -> bool {
        let (writer, &[value]) = (&self.body[index], written) else {
            return false;
        };
        let readers = &self.analysis.registers[value as usize].readers;
        let reader = |&at: &u32| &self.body[at as usize];
        // An address is a register, a constant and, for shared memory, a uniform register.
        let is_offset = |operand: &Operand| match operand {
            Operand::Register(register) => {
                writer.types[0].bits() == 32
                    && self.analysis.registers[register.0 as usize].is_uniform
            }
            _ => matches!(operand, Operand::Integer(_)),
        };
        let adds_constant =
            is_integer(writer, &["add"]) && writer.operands[1..].iter().any(is_offset);
        if self.fusion.products.contains(&(index as u32)) {
            return true;
        } else if self.absorbed[index].is_some() {
            return false;
        } else if adds_constant && readers.iter().all(|at| only_addresses(reader(at), value)) {
            return true;
        }
        let most = match writer.opcode {
            "mul" if is_wide(writer) => usize::MAX,
            "mul" | "shl" => MOST_REPEATS,
            _ => 1,
        };
        let takes = |at: &u32| {
            self.absorbed[*at as usize].is_none() && absorbs(reader(at), writer, self.capability)
        };
        let folds = (1..=most).contains(&readers.len()) && readers.iter().all(takes);
        for &at in readers.iter().filter(|_| folds) {
            self.absorbed[at as usize] = Some(writer);
        }
        folds
    }
}
