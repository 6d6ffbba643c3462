//! PTX to warp IR. Each family of instructions is one file with one table.
//!
//! Invariants: an instruction's meaning is written once, for every emitter and variant. A modifier that its meaning never
//! asks about makes the instruction unsupported.

#![forbid(unsafe_code)]

mod access;
mod approximate;
mod atomic;
mod bits;
mod blocks;
mod byte_tiles;
mod call;
mod cluster;
mod compare;
mod control;
mod convert;
mod copies;
mod doubts;
mod float;
mod fusion;
mod half;
mod integer;
mod late_readers;
mod layout;
mod matrix;
mod mbarrier;
mod memory;
mod microscaling;
mod moves;
mod nan;
mod operands;
mod probes;
mod special;
mod specimens;
mod syntax;
mod tensor_map;
mod texture;
mod touches;
mod usage;
mod video;
mod warp;
mod wgmma;
mod wmma;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use warpstep_frontend::{self as ptx, FunctionId, Module, Type, VariableId};
use warpstep_ir::service::{Pause, Service};
use warpstep_ir::{BlockId, End, Function, Graph, Level, Op, Reg, Ty, Unsupported, Value, Variant};

pub use self::blocks::labels;
pub use self::fusion::{Fusion, Use};
pub use self::layout::{KernelLayout, LocalLayout, reachable_functions};
pub use self::matrix::parse_shape;
pub use self::memory::depends_on_order;
use self::syntax::Syntax;
use self::touches::Touches;
pub use self::usage::{
    estimate_registers, may_poll_memory, needs_order, synchronises, visit_registers,
};

/// The function to lower.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The module that holds it.
    pub module: &'a Module,
    /// The kernel, or a function that the kernel calls.
    pub function: FunctionId,
    /// Whether a global or constant variable has memory.
    pub is_defined: &'a dyn Fn(VariableId) -> bool,
    /// The layout of the kernel being run.
    pub kernel: &'a KernelLayout,
}

/// The failure of an instruction that is not built. If the text is empty, the whole instruction is named.
#[derive(Default)]
struct NotBuilt(String);

type Built<T = ()> = Result<T, NotBuilt>;

/// Refuses the instruction unless a condition holds.
fn ensure(holds: bool) -> Built {
    if holds {
        Ok(())
    } else {
        Err(NotBuilt::default())
    }
}

type Meaning = fn(&mut Translator<'_>, &Syntax<'_>) -> Built;

struct Family {
    /// Whether it takes an instruction whose last type is this one.
    takes: fn(Type) -> bool,
    /// Whether its instructions only write registers, so that a guard can be a select and needs no branch.
    pure: bool,
    instructions: &'static [(&'static str, Meaning)],
}

const FAMILIES: &[Family] = &[
    integer::FAMILY,
    bits::FAMILY,
    video::FAMILY,
    float::FAMILY,
    approximate::FAMILY,
    half::FAMILY,
    compare::FAMILY,
    convert::FAMILY,
    moves::FAMILY,
    memory::FAMILY,
    atomic::FAMILY,
    warp::FAMILY,
    control::FAMILY,
    call::FAMILY,
    matrix::FAMILY,
    wmma::FAMILY,
    wgmma::FAMILY,
    copies::FAMILY,
    tensor_map::FAMILY,
    mbarrier::FAMILY,
    cluster::FAMILY,
    texture::FAMILY,
];

/// Whether any form of an instruction is built.
pub fn knows_opcode(opcode: &str) -> bool {
    FAMILIES
        .iter()
        .flat_map(|family| family.instructions)
        .any(|&(name, _)| name == opcode)
}

fn meaning(instruction: &ptx::Instruction) -> Option<(Meaning, bool)> {
    type Index = FxHashMap<&'static str, Vec<(Meaning, &'static Family)>>;
    static INDEX: LazyLock<Index> = LazyLock::new(|| {
        let mut index = Index::default();
        for family in FAMILIES {
            for &(opcode, meaning) in family.instructions {
                index.entry(opcode).or_default().push((meaning, family));
            }
        }
        index
    });
    let takes = |family: &Family| {
        instruction
            .types
            .last()
            .is_none_or(|&ty| (family.takes)(ty))
    };
    let name = match (instruction.opcode, instruction.modifiers.contains(&"async")) {
        ("st", true) => "st.async",
        ("red", true) => "red.async",
        // The pair is written like a modifier, so no type leads to its family.
        _ if instruction.modifiers.contains(&"f32x2") => "f32x2",
        (opcode, _) => opcode,
    };
    let &(meaning, family) = INDEX.get(name)?.iter().find(|(_, family)| takes(family))?;
    Some((meaning, family.pure))
}

struct Translator<'a> {
    source: Source<'a>,
    ptx: &'a ptx::Function,
    variant: Variant,
    locals: LocalLayout,
    fusion: Fusion,
    /// By PTX register: whether any instruction reads it.
    ever_read: Vec<bool>,
    /// By PTX register: see [`nan::observed`].
    observed: Vec<bool>,
    /// In checked code.
    touches: Option<Touches<'a>>,
    /// By PTX register: the one that holds its doubt. See [`doubts`].
    doubts: FxHashMap<ptx::RegisterId, Reg>,
    function: Function,
    /// By instruction index: the block that starts there, if a branch leads to it.
    labels: FxHashMap<u32, BlockId>,
    /// The upper halves of 128-bit registers, and the operands of products that will be fused.
    companions: FxHashMap<(u32, u8), Reg>,
    /// Which of the functions that it calls may poll memory.
    polling: FxHashMap<FunctionId, bool>,
    /// `CC.CF`
    carry: Reg,
    /// The first local address above the function's variables and what it has allocated.
    stack_top: Reg,

    /// The block being built.
    block: BlockId,
    g: Graph,
    /// The registers that it has set so far.
    values: FxHashMap<Reg, Value>,
    /// Whether all lanes of the warp are known to be running together.
    converged: bool,
    /// The call that traces it.
    trace: Option<Value>,
    /// In traced code: its values so far.
    candidates: Vec<specimens::Candidate>,
    /// The index after the latest run of `mma` instructions, all of which have been translated with its first.
    end_of_mma_run: u32,
    /// The index and line of the instruction being translated.
    index: u32,
    line: u32,
    /// The guard of a pure instruction.
    guard: Option<Value>,
}

/// Translates a function. The result's blocks are in no useful order.
pub fn translate(source: Source<'_>, variant: Variant) -> Result<Function, Unsupported> {
    let ptx = &source.module.functions[source.function.0 as usize];
    let Some(body) = &ptx.body else {
        return Err(Unsupported {
            what: format!("function `{}`, which nothing defines,", ptx.name),
            line: 0,
        });
    };
    // It changes what a launch's sizes mean, so ignoring it would run too few blocks.
    if ptx.bounds.blocks_are_clusters {
        let line = body.first().map_or(0, |first| first.line);
        return Err(Unsupported {
            what: "the directive `.blocksareclusters`".into(),
            line,
        });
    }
    let mut function = Function {
        registers: ptx
            .registers
            .iter()
            .map(|&ty| operands::width(ty))
            .collect(),
        locals_escape: !ptx.is_kernel || body.iter().any(access::exposes_locals),
        blocks: vec![Default::default()],
    };
    let mut t = Translator {
        fusion: Fusion::find(ptx),
        ever_read: usage::ever_read(ptx),
        observed: nan::observed(body, ptx.registers.len()),
        doubts: FxHashMap::default(),
        touches: (variant == Variant::Checked || variant.is_bounded())
            .then(|| Touches::find(source.module, body, ptx.registers.len())),
        source,
        ptx,
        variant,
        locals: LocalLayout::of(ptx),
        labels: blocks::labels(body).map(|label| (label, 0)).collect(),
        companions: FxHashMap::default(),
        polling: FxHashMap::default(),
        carry: function.add_register(Ty::Pred),
        stack_top: function.add_register(Ty::B32),
        function,
        block: 0,
        g: Graph::default(),
        values: FxHashMap::default(),
        converged: false,
        trace: None,
        candidates: Vec::new(),
        end_of_mma_run: 0,
        index: 0,
        line: 0,
        guard: None,
    };
    t.reserve_labels();
    if variant == Variant::Checked {
        t.start_doubts(body);
    }
    call::enter(&mut t);
    let late_readers = late_readers::find(body, variant.is_traced());
    for (index, instruction) in (0..).zip(body) {
        t.reach(index);
        (t.index, t.line) = (index, instruction.line);
        if late_readers.contains(&index) {
            t.pause(Pause::Yield { polls: false }, Vec::new(), None);
        }
        t.instruction(instruction)
            .map_err(|NotBuilt(what)| Unsupported {
                what: if what.is_empty() {
                    format!("instruction `{}`", instruction.mnemonic())
                } else {
                    what
                },
                line: instruction.line,
            })?;
    }
    t.reach(body.len() as u32);
    call::leave(&mut t);
    Ok(t.function)
}

impl Translator<'_> {
    fn instruction(&mut self, instruction: &ptx::Instruction) -> Built {
        let (meaning, pure) = meaning(instruction).ok_or_else(NotBuilt::default)?;
        if self.variant.is_traced() && memory::depends_on_order(instruction) {
            self.pause(Pause::Ordered, Vec::new(), None);
        } else {
            self.cut_if_long();
        }
        self.count();

        if !self.doubts.is_empty() {
            self.use_doubts(instruction.guard.map(|(register, _)| register));
        }
        let syntax = Syntax::new(instruction);
        let guard = instruction.guard.map(|(register, negated)| {
            let predicate = self.get(Reg(register.0));
            if negated {
                self.g.not(predicate)
            } else {
                predicate
            }
        });
        if let Some(guard) = guard.filter(|_| self.variant.is_traced()) {
            let passing = self.g.push(Op::Ballot, Ty::B32, Level::Warp, &[guard]);
            self.call(Service::TraceGuard, &[passing]);
        }
        match guard {
            Some(guard) if !pure && instruction.opcode != "bra" => {
                let (inside, after) = (self.new_block(), self.new_block());
                self.end(End::Branch(guard, [inside, after]), inside);
                self.follow_doubts(instruction, pure)?;
                meaning(self, &syntax)?;
                self.trace_registers(instruction);
                self.end(End::Jump(after), after);
            }
            _ => {
                self.guard = guard;
                self.follow_doubts(instruction, pure)?;
                meaning(self, &syntax)?;
                self.trace_registers(instruction);
                if pure {
                    self.offer_result(instruction);
                }
                self.guard = None;
            }
        }
        syntax.check_all_read()
    }

    /// Whether the current instruction computes a register that it writes. A product that is fused into a sum, and a
    /// result that nothing reads, never are.
    fn is_computed(&self, register: u32) -> bool {
        self.ever_read[register as usize] && !self.fusion.products.contains(&self.index)
    }

    /// In valued code, reports what the current instruction has written.
    fn trace_registers(&mut self, instruction: &ptx::Instruction) {
        if self.variant != Variant::Valued {
            return;
        }
        let mut written = Vec::new();
        visit_registers(instruction, |register, is_written| {
            written.extend(is_written.then_some(register.0))
        });
        for register in written {
            let ty = self.ptx.registers[register as usize];
            if ty == Type::Pred || !self.is_computed(register) {
                continue;
            }
            let lanes = match self.guard {
                Some(guard) => self.g.push(Op::Ballot, Ty::B32, Level::Warp, &[guard]),
                None => self.g.constant(Ty::B32, u32::MAX.into()),
            };
            let value = self.get(Reg(register));
            let service = Service::TraceRegister {
                instruction: self.index,
                register,
                bits: ty.bits().min(u64::BITS),
            };
            self.call(service, &[lanes, value]);
        }
    }
}
