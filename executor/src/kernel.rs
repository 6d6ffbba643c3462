//! Kernels, and what they need.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use warpstep_frontend::{
    Function, FunctionId, Instruction, Module, Operand, SourcePosition, Space, VariableId,
};
use warpstep_lowering::step::Code;
use warpstep_lowering::{
    Geometry, KernelLayout, Options, Source, Unsupported, Variant, best_row, estimate_registers,
    lower, reachable_functions, synchronises,
};

use crate::fault::{Fault, FaultKind};
use crate::program::Program;

/// A module whose variables have been given device memory.
pub struct Image {
    /// The module.
    pub module: Module,
    /// By `VariableId`: the address of each global and constant variable; 0 for shared or undefined ones.
    pub addresses: Vec<u64>,
}

/// ptxas rounds a frame up to at most this.
const STACK_ALIGNMENT: u64 = 16;

/// What a kernel needs, worked out from its PTX.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    /// An estimate of registers per thread.
    pub registers: u32,
    /// Shared memory for its variables.
    pub static_shared_bytes: u32,
    /// Local memory for its own `.local` variables.
    pub local_bytes: u32,
}

/// Gets what ptxas makes of one kernel.
pub trait Assembler: Send + Sync {
    /// Its module's disassembly, as [`crate::sass::Spread::condense`] gives it, or why there is none.
    fn disassembly(&self) -> Result<Arc<str>, String>;

    /// Hears why the kernel cannot be timed by that. Gives the launch's error, unless the estimate may stand in.
    fn excuse(&self, reason: &str) -> Result<(), String>;
}

/// A kernel and the code compiled for it so far.
pub struct Kernel {
    pub(crate) image: Arc<Image>,
    id: FunctionId,
    optimise: bool,
    pub(crate) layout: KernelLayout,
    pub(crate) has_cluster_barrier: bool,
    parameters: Vec<Range<usize>>,
    resources: Resources,
    wanted_registers: u32,
    reachable: Vec<FunctionId>,
    needs_order: OnceLock<bool>,
    can_log_reductions: OnceLock<bool>,
    /// The row into which the functional code for blocks of one dimension cuts a warp.
    linear_row: OnceLock<u32>,
    pub(crate) assembler: OnceLock<Box<dyn Assembler>>,
    programs: Mutex<Vec<Arc<Program>>>,
    /// How long a warp took in the latest launch; 0 before the first.
    pub(crate) picoseconds_per_warp: AtomicU64,
    /// The warps of its launches that wait in a queue. They tell how long its code is still going to run.
    pub(crate) queued_warps: AtomicU64,
}

impl Kernel {
    /// Compiles nothing yet.
    pub fn new(image: Arc<Image>, function: FunctionId) -> Arc<Self> {
        Self::with_passes(image, function, true)
    }

    /// A kernel that is lowered without looking for patterns across lanes. It must give the same results.
    pub fn unoptimised(image: Arc<Image>, function: FunctionId) -> Arc<Self> {
        Self::with_passes(image, function, false)
    }

    fn with_passes(image: Arc<Image>, id: FunctionId, optimise: bool) -> Arc<Self> {
        let module = &image.module;
        let function = &module.functions[id.0 as usize];
        let layout = KernelLayout::of(module, id);
        let reachable = reachable_functions(module, id);
        let wanted_registers = reachable
            .iter()
            .map(|id| estimate_registers(&module.functions[id.0 as usize]))
            .max()
            .unwrap_or(0);
        let local_bytes = local_sizes(function).fold(0, u64::saturating_add);
        let resources = Resources {
            registers: wanted_registers.min(register_budget(function)),
            static_shared_bytes: layout.static_shared,
            local_bytes: local_bytes.try_into().unwrap_or(u32::MAX),
        };
        let parameters = layout
            .parameters
            .iter()
            .map(|place| place.start as usize..place.end as usize)
            .collect();
        let has_cluster_barrier = instructions(module, &reachable).any(|instruction| {
            instruction.opcode == "barrier" && instruction.modifiers.contains(&"cluster")
        });
        Arc::new(Self {
            image,
            id,
            optimise,
            layout,
            has_cluster_barrier,
            parameters,
            resources,
            wanted_registers,
            reachable,
            needs_order: OnceLock::new(),
            can_log_reductions: OnceLock::new(),
            linear_row: OnceLock::new(),
            assembler: OnceLock::new(),
            programs: Mutex::default(),
            picoseconds_per_warp: AtomicU64::new(0),
            queued_warps: AtomicU64::new(0),
        })
    }

    /// A launch of so many warps has entered a queue.
    pub fn note_queued(&self, warps: u64) {
        self.queued_warps.fetch_add(warps, Ordering::Relaxed);
    }

    /// Such a launch has left its queue.
    pub fn note_dequeued(&self, warps: u64) {
        self.queued_warps.fetch_sub(warps, Ordering::Relaxed);
    }

    /// What the kernel needs of an SM.
    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// An estimate of the registers that the kernel would take if no launch bound made it spill.
    pub fn wanted_registers(&self) -> u32 {
        self.wanted_registers
    }

    /// The most stack that the `.local` variables of all its functions can take, with each frame aligned.
    pub fn declared_stack_bytes(&self) -> u64 {
        self.reachable
            .iter()
            .flat_map(|&id| local_sizes(self.function(id)))
            .map(|size| size.next_multiple_of(STACK_ALIGNMENT))
            .fold(0, u64::saturating_add)
    }

    /// Where each parameter lies in [`crate::Launch::parameters`].
    pub fn parameters(&self) -> &[Range<usize>] {
        &self.parameters
    }

    /// Whether a launch may wait for the host or another stream: it has a loop that polls, or code that has not been
    /// compiled to show that it has none.
    pub fn may_wait(&self) -> bool {
        let programs = self.programs.lock();
        let may_poll = |id| {
            let polls = programs.iter().find_map(|program| program.polls(id));
            polls.unwrap_or(true)
        };
        self.reachable
            .iter()
            .any(|&id| self.function(id).body.is_some() && may_poll(id))
    }

    /// Whether the kernel might go round a loop until something else writes to global memory, going by its text alone.
    pub fn may_poll_memory(&self) -> bool {
        warpstep_lowering::may_poll_memory(self.reachable.iter().map(|&id| self.function(id)))
    }

    /// Whether its threads could tell in which order the stores of different SMs reach memory, going by its text.
    pub(crate) fn needs_order(&self) -> bool {
        let needs_order = |&id| warpstep_lowering::needs_order(self.function(id));
        *self
            .needs_order
            .get_or_init(|| self.reachable.iter().any(needs_order))
    }

    /// Whether it has atomics, and nothing that a [`crate::reductions::ReductionLog`] would not hear of: no bulk
    /// copy, and no fence or access that orders different blocks.
    pub(crate) fn can_log_reductions(&self) -> bool {
        *self.can_log_reductions.get_or_init(|| {
            let has = |is_wanted: fn(&Instruction) -> bool| {
                instructions(&self.image.module, &self.reachable).any(is_wanted)
            };
            has(|instruction| matches!(instruction.opcode, "atom" | "red"))
                && !has(|instruction| instruction.modifiers.contains(&"bulk"))
                && !self
                    .reachable
                    .iter()
                    .any(|&id| synchronises(self.function(id)))
        })
    }

    /// The kernel's number among its module's functions.
    pub fn id(&self) -> FunctionId {
        self.id
    }

    /// One of the module's functions.
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.image.module.functions[id.0 as usize]
    }

    /// Has the kernel timed by the machine code that ptxas makes of it, and not by an estimate. The first call counts.
    pub fn time_by(&self, assembler: Box<dyn Assembler>) {
        _ = self.assembler.set(assembler);
    }

    /// The kernel, and the device functions that it may call.
    pub fn reachable(&self) -> &[FunctionId] {
        &self.reachable
    }

    /// Block sizes that stand for those with which the kernel is most likely to be launched.
    pub fn likely_blocks(&self) -> Vec<[u32; 3]> {
        if let Some(required) = self.function(self.id).bounds.required_threads {
            vec![required]
        } else if self.reads_special_register("tid.y") {
            vec![[32, 1, 1], [32, 8, 1], [16, 16, 1], [8, 8, 1]]
        } else if self.reads_special_register("tid.x") {
            vec![[32, 1, 1]]
        } else {
            vec![[32, 1, 1], [1, 1, 1]]
        }
    }

    fn reads_special_register(&self, name: &'static str) -> bool {
        let register = Operand::Special(name);
        instructions(&self.image.module, &self.reachable)
            .flat_map(|instruction| &instruction.operands)
            .any(|operand| match operand {
                // `mov.v4` reads all axes at once.
                Operand::Vector(elements) => elements.contains(&register),
                scalar => *scalar == register,
            })
    }

    /// What the kernel's code depends on, for blocks of this size.
    pub fn options(&self, block: [u32; 3], variant: Variant) -> Options {
        let mut options = Options {
            geometry: Geometry::of(block),
            variant,
            optimise: self.optimise,
        };
        if variant == Variant::Functional && options.geometry.is_linear() {
            let lower = |options| self.lower(self.id, options).ok();
            let choose = || best_row(self.function(self.id), options, lower);
            options.geometry = options
                .geometry
                .with_row(*self.linear_row.get_or_init(choose));
        }
        options
    }

    /// The step code of one of [`Self::reachable`].
    pub fn lower(&self, function: FunctionId, options: Options) -> Result<Code, Unsupported> {
        let Image { module, addresses } = &*self.image;
        let is_defined = &|variable: VariableId| addresses[variable.0 as usize] != 0;
        let source = Source {
            module,
            function,
            is_defined,
            kernel: &self.layout,
        };
        lower(source, options)
    }

    /// The code for blocks of this size.
    pub(crate) fn program(&self, block: [u32; 3], variant: Variant) -> Arc<Program> {
        let options = self.options(block, variant);
        let mut programs = self.programs.lock();
        if let Some(known) = programs.iter().find(|program| program.options == options) {
            return known.clone();
        }
        let program = Arc::new(Program::new(options, &self.reachable));
        programs.push(program.clone());
        program
    }

    /// The first instruction on a line of one of its functions, without its operands.
    pub(crate) fn mnemonic_at(&self, function: FunctionId, line: u32) -> String {
        let body = self.function(function).body.as_deref().unwrap_or_default();
        let instruction = body.get(body.partition_point(|instruction| instruction.line < line));
        instruction
            .map(|instruction| instruction.mnemonic())
            .unwrap_or_default()
    }

    /// A fault at a line of one of its functions.
    pub(crate) fn fault(
        &self,
        kind: FaultKind,
        function: FunctionId,
        line: u32,
        thread: Option<[[u32; 3]; 2]>,
    ) -> Fault {
        Fault {
            kind,
            kernel: self.function(self.id).name.clone(),
            thread,
            file: self.function(function).file.clone(),
            line,
            position: self.source_at(function, line).cloned(),
        }
    }

    /// What a line of one of its functions was compiled from.
    pub(crate) fn source_at(&self, function: FunctionId, line: u32) -> Option<&SourcePosition> {
        self.function(function)
            .source_at(line)
            .map(|source| &source.position)
            .filter(|position| position.line != 0)
    }
}

/// The instructions of some of a module's functions.
fn instructions<'a>(
    module: &'a Module,
    functions: &[FunctionId],
) -> impl Iterator<Item = &'a Instruction> {
    functions
        .iter()
        .flat_map(|id| module.functions[id.0 as usize].body.iter().flatten())
}

/// The size of each `.local` variable of a function.
fn local_sizes(function: &Function) -> impl Iterator<Item = u64> {
    let variables = function.locals.iter();
    variables
        .filter(|variable| variable.space == Space::Local)
        .map(|variable| variable.size)
}

/// The most registers that a thread can have within the kernel's launch bounds. An estimate must not forbid a launch
/// that ptxas would have made room for, by spilling if need be.
fn register_budget(kernel: &Function) -> u32 {
    const REGISTER_FILE: u32 = 65536;
    const MAX_THREADS: u32 = 1024;
    /// The register file is divided among four schedulers, and given out eight registers at a time.
    const THREAD_UNIT: u32 = 128;
    const REGISTER_UNIT: u32 = 8;
    const FEWEST_REGISTERS: u32 = 16;

    let mut threads = MAX_THREADS;
    let mut blocks = 1;
    if let Some(extents) = kernel.bounds.required_threads.or(kernel.bounds.max_threads) {
        let bound = extents.into_iter().fold(1, u32::saturating_mul);
        threads = bound.clamp(1, MAX_THREADS);
        blocks = kernel.bounds.min_blocks.unwrap_or(1).clamp(1, 32);
    }
    let share = REGISTER_FILE / (threads.next_multiple_of(THREAD_UNIT) * blocks);
    (share / REGISTER_UNIT * REGISTER_UNIT).max(FEWEST_REGISTERS)
}
