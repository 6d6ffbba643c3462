//! Starts and ends the blocks of the function being translated, and tracks its registers within each.

use warpstep_frontend::{Instruction, Operand};
use warpstep_ir::service::{Pause, Service};
use warpstep_ir::{BlockId, End, Graph, Level, Op, Reg, Ty, Value};

use crate::Translator;

/// Longer blocks are cut, which bounds the scratch memory and the emitter's work for each.
const LONGEST_BLOCK: usize = 400;

/// The index of each instruction that a branch leads to, perhaps more than once.
pub fn labels(body: &[Instruction]) -> impl Iterator<Item = u32> {
    let operands = body.iter().flat_map(|instruction| &instruction.operands);
    let labels = operands.flat_map(|operand| match operand {
        Operand::Label(label) => std::slice::from_ref(label),
        Operand::Labels(labels) => labels,
        _ => &[],
    });
    labels.map(|label| label.0)
}

impl Translator<'_> {
    /// Gives each label a block.
    pub fn reserve_labels(&mut self) {
        for block in self.labels.values_mut() {
            *block = self.function.add_block(Graph::default(), End::Return);
        }
    }

    pub fn new_block(&mut self) -> BlockId {
        self.function.add_block(Graph::default(), End::Return)
    }

    /// Ends the current block and goes on in `next`.
    pub fn end(&mut self, end: End, next: BlockId) {
        self.report_specimens();
        let mut sets: Vec<(Reg, Value)> = self.values.drain().collect();
        sets.sort_unstable_by_key(|&(reg, _)| reg);
        for (reg, value) in sets {
            self.g
                .push(Op::Set(reg), self.g[value].ty, Level::Warp, &[value]);
        }
        self.g.finish();
        let block = &mut self.function.blocks[self.block];
        (block.graph, block.end, block.line) = (std::mem::take(&mut self.g), end, self.line);
        self.function.blocks[next].rank = self.function.blocks[self.block].rank + 1;
        (self.block, self.trace, self.converged) = (next, None, false);
    }

    /// Ends the current block. What follows is reached only through a label.
    pub fn end_flow(&mut self, end: End) {
        let next = self.new_block();
        self.end(end, next);
    }

    /// Ends the current block and goes straight on in a new one.
    pub fn cut(&mut self) {
        let (next, converged) = (self.new_block(), self.converged);
        self.end(End::Jump(next), next);
        self.converged = converged;
    }

    /// Cuts a block that has grown too long. No value made before this may be used after it.
    pub fn cut_if_long(&mut self) {
        if self.g.insts.len() > LONGEST_BLOCK {
            self.cut();
        }
    }

    /// Pauses, always or `when` a uniform value is not zero, and goes on in a new block.
    pub fn pause(&mut self, pause: Pause, operands: Vec<Value>, when: Option<Value>) {
        let next = self.new_block();
        self.end(
            End::Pause {
                pause,
                operands,
                when,
                next,
            },
            next,
        );
    }

    /// Moves on to an instruction, which may start a block.
    pub fn reach(&mut self, index: u32) {
        if let Some(&block) = self.labels.get(&index) {
            self.end(End::Jump(block), block);
        }
    }

    /// Counts the current instruction as part of the current block.
    pub fn count(&mut self) {
        let count = &mut self.function.blocks[self.block].instructions;
        *count += 1;
        if self.variant.is_traced() {
            let service = Service::TraceBlock(self.index + 1 - *count..self.index + 1);
            match self.trace.map(|call| self.g[call].op) {
                Some(Op::Call(id)) => self.g.services[id as usize].0 = service,
                _ => self.trace = Some(self.g.call(service, self.line, &[])),
            }
        }
    }

    /// Notes that a loop around the current block may be waiting for another thread.
    pub fn polls(&mut self) {
        self.function.blocks[self.block].polls = true;
    }

    pub fn get(&mut self, reg: Reg) -> Value {
        let ty = self.function.registers[reg.0 as usize];
        self.values
            .get(&reg)
            .copied()
            .unwrap_or_else(|| self.g.leaf(Op::Get(reg), ty))
    }

    /// Sets a register in the lanes that pass the instruction's guard.
    pub fn set(&mut self, reg: Reg, mut value: Value) {
        if let Some(guard) = self.guard {
            let old = self.get(reg);
            value = self.g.select(guard, value, old);
        }
        self.values.insert(reg, value);
    }

    /// An extra register that goes with a register or an instruction.
    pub fn companion(&mut self, owner: u32, role: u8, ty: Ty) -> Reg {
        *self
            .companions
            .entry((owner, role))
            .or_insert_with(|| self.function.add_register(ty))
    }

    /// Calls the executor for the current instruction.
    pub fn call(&mut self, service: Service, args: &[Value]) -> Value {
        self.g.call(service, self.line, args)
    }

    /// Calls the executor for one result.
    pub fn ask(&mut self, service: Service, args: &[Value], ty: Ty) -> Value {
        let call = self.call(service, args);
        self.g.output(call, 0, ty, Level::Warp)
    }
}
