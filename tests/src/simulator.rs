//! Runs a case in warpstep.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use warpstep_executor::checker::{Checker, Checks};
use warpstep_executor::jit::{Compiler, Engine, Origin};
use warpstep_executor::{
    Allocations, Executor, FaultKind, Image, Kernel, Launch, MemoryMap, Outcome, System, Thread,
    Timer, Watch, function_address,
};
use warpstep_frontend::{FunctionId, Module, Space, Symbol};
use warpstep_timing::Gpu;

use crate::case::{Case, File};
use crate::results::Results;

/// The gap around each buffer, which no kernel may touch, and the byte that fills it.
const GAP: usize = 4096;
const GAP_BYTE: u8 = 0xa5;

/// One way to run a case. All must agree.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    /// Whether lowering looks for patterns across lanes.
    pub optimised: bool,
    /// What decides when each warp runs.
    pub schedule: Schedule,
    /// The code generator.
    pub engine: Engine,
    /// The checks, whose probes must change nothing.
    pub checks: Option<Checks>,
    /// A library that must have the code instead.
    pub library: Option<&'static Path>,
}

/// What decides when each warp runs.
#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    /// A functional run on so many host threads.
    Threads(usize),
    /// The timing model.
    Timed,
    /// The same, with every phase shared among so many host threads, in windows of at most so many cycles.
    #[expect(missing_docs, reason = "the variant describes them")]
    Sharded { threads: usize, window: u64 },
}

impl Mode {
    /// The simplest, against which the others are compared.
    pub const PLAIN: Mode = Mode {
        optimised: false,
        schedule: Schedule::Threads(1),
        engine: Engine::Cranelift,
        checks: None,
        library: None,
    };
    /// What users get on one core.
    pub const OPTIMISED: Mode = Mode {
        optimised: true,
        ..Mode::PLAIN
    };
    /// What users get with `--timing`.
    pub const TIMED: Mode = Mode {
        schedule: Schedule::Timed,
        ..Mode::OPTIMISED
    };

    /// What users get with `--check all`.
    pub const CHECKED: Mode = Mode {
        checks: Some(Checks {
            memory: true,
            init: true,
            race: true,
            sync: true,
        }),
        ..Mode::OPTIMISED
    };

    /// Every mode that this machine can run.
    pub fn all() -> impl Iterator<Item = Mode> {
        let schedules = [Schedule::Threads(1), Schedule::Threads(2), Schedule::Timed];
        let both = |schedule| [Mode::PLAIN, Mode::OPTIMISED].map(|mode| Mode { schedule, ..mode });
        schedules
            .into_iter()
            .flat_map(both)
            .chain([Mode::CHECKED])
            .chain(
                [Mode::OPTIMISED, Mode::TIMED, Mode::CHECKED]
                    .into_iter()
                    .filter_map(Mode::on_llvm),
            )
    }

    /// The same with LLVM's code, if `WARPSTEP_LLVM` names that engine.
    pub fn on_llvm(self) -> Option<Mode> {
        std::env::var_os("WARPSTEP_LLVM").map(|_| Mode {
            engine: Engine::Llvm,
            ..self
        })
    }
}

/// Few, so that a test can have more blocks than the GPU holds.
const SMS: u32 = 16;
const BLOCKS_PER_SM: u32 = 4;

static GPU: LazyLock<Gpu> =
    LazyLock::new(|| Gpu::load("h100", &[&format!("sms={SMS}")]).expect("the preset is valid"));

struct NoSystem;

impl System for NoSystem {
    fn defines(&self, _: &str) -> bool {
        false
    }

    fn call(&self, name: &str, _: &[&[u8]], _: &mut dyn Thread) -> Result<u64, FaultKind> {
        Err(FaultKind::Unsupported(name.into()))
    }
}

struct Buffers(Vec<Range<u64>>);

impl Allocations for Buffers {
    fn own_at(&self, address: u64) -> Option<Range<u64>> {
        self.0
            .iter()
            .find(|range| range.contains(&address))
            .cloned()
    }
}

/// Global memory: some buffers, with gaps around them.
struct Memory {
    pages: MmapMut,
    buffers: Vec<Range<usize>>,
}

impl Memory {
    fn new(sizes: impl Iterator<Item = usize>) -> Result<Self> {
        let (mut buffers, mut end) = (Vec::new(), GAP);
        for size in sizes {
            buffers.push(end..end + size);
            end += size.next_multiple_of(GAP) + GAP;
        }
        let mut pages = MmapMut::map_anon(end)?;
        pages.fill(GAP_BYTE);
        buffers
            .iter()
            .for_each(|buffer| pages[buffer.clone()].fill(0));
        Ok(Self { pages, buffers })
    }

    fn addresses(&self, buffer: usize) -> Range<u64> {
        let Range { start, end } = self.pages[self.buffers[buffer].clone()].as_ptr_range();
        start.expose_provenance() as u64..end.addr() as u64
    }

    fn bytes(&mut self, buffer: usize) -> &mut [u8] {
        &mut self.pages[self.buffers[buffer].clone()]
    }

    /// Gives the first buffers the initial values of the module's variables, and returns their addresses.
    fn initialise(&mut self, module: &Module) -> Vec<u64> {
        let addresses: Vec<u64> = (0..module.variables.len())
            .map(|id| self.addresses(id).start)
            .collect();
        for (id, variable) in module.variables.iter().enumerate() {
            let bytes = self.bytes(id);
            bytes[..variable.initial.len()].copy_from_slice(&variable.initial);
            for relocation in &variable.relocations {
                let target = match relocation.symbol {
                    Symbol::Variable(id) => addresses[id.0 as usize],
                    Symbol::Function(id) => function_address(id),
                    Symbol::Local(_) => unreachable!("initialisers cannot name locals"),
                };
                let pointer = target.wrapping_add_signed(relocation.addend).to_le_bytes();
                bytes[relocation.offset as usize..][..pointer.len()].copy_from_slice(&pointer);
            }
        }
        addresses
    }

    fn gaps_are_intact(mut self) -> bool {
        (0..self.buffers.len()).for_each(|buffer| self.bytes(buffer).fill(GAP_BYTE));
        self.pages.iter().all(|&byte| byte == GAP_BYTE)
    }
}

/// Launches a case. A fault is part of the outcome; a write outside the buffers is an error.
pub fn run(file: &File, case: &Case, mode: Mode) -> Result<(Results, Outcome)> {
    let module = warpstep_frontend::parse(&file.name, &file.ptx)?;
    let id = module
        .functions
        .iter()
        .position(|function| function.name == case.name)
        .context("no kernel")?;
    let (mut buffers, first) = (case.buffers(), module.variables.len());
    let sizes = module
        .variables
        .iter()
        .map(|variable| variable.size as usize);
    let mut memory = Memory::new(sizes.chain(buffers.iter().map(|words| 4 * words.len())))?;
    let addresses = memory.initialise(&module);
    for (buffer, words) in (first..).zip(&buffers) {
        let slots = memory.bytes(buffer).as_chunks_mut().0;
        slots
            .iter_mut()
            .zip(words)
            .for_each(|(slot, word)| *slot = word.to_le_bytes());
    }

    let ranges: Vec<_> = (0..memory.buffers.len())
        .map(|buffer| memory.addresses(buffer))
        .collect();
    let parameters = ranges[first..]
        .iter()
        .flat_map(|range| range.start.to_le_bytes())
        .collect();
    let constant = ranges
        .iter()
        .zip(&module.variables)
        .filter(|(_, variable)| variable.space == Space::Const);
    let (constant, origin) = (
        constant.map(|(range, _)| range.clone()).collect(),
        ranges[0].start,
    );
    let new_kernel = if mode.optimised {
        Kernel::new
    } else {
        Kernel::unoptimised
    };
    let kernel = new_kernel(Arc::new(Image { module, addresses }), FunctionId(id as u32));
    let launch = Launch {
        allocations: Arc::new(Buffers(ranges.clone())),
        notes_footprint: false,
        timing: None,
        notes_profile: false,
        registers: kernel.resources().registers,
        kernel,
        grid: [case.settings.blocks, 1, 1],
        block: case.block(),
        dynamic_shared_bytes: case.settings.shared,
        grid_id: 1,
        workspace: 0,
        cluster: case.settings.cluster.map(|blocks| [blocks, 1, 1]),
        sms: SMS,
        blocks_per_sm: BLOCKS_PER_SM,
        parameters,
        // SAFETY: the ranges lie in `memory`, which outlives the launch.
        memory: Arc::new(unsafe { MemoryMap::new(ranges, constant, origin) }),
        system: Arc::new(NoSystem),
        watch: Arc::new(Watch {
            checker: mode.checks.map(Checker::new),
            ..Watch::default()
        }),
        compiler: Compiler::new(mode.engine, mode.library)?,
    };
    let outcome = match mode.schedule {
        Schedule::Threads(threads) => Executor::new(threads).run(launch),
        Schedule::Timed => Timer::new(&GPU, &Executor::new(2)).run(launch),
        Schedule::Sharded { threads, window } => {
            let mut timer = Timer::new(&GPU, &Executor::new(threads));
            timer.shard_finely(window);
            timer.run(launch)
        }
    };

    for (buffer, words) in (first..).zip(&mut buffers) {
        *words = memory
            .bytes(buffer)
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect();
    }
    let is_expected = |origin| match (mode.library, mode.engine) {
        (Some(_), _) => origin == Origin::Given,
        (None, engine) => (origin == Origin::Llvm) == (engine == Engine::Llvm),
    };
    ensure!(
        outcome.fault.is_some() || is_expected(outcome.origin),
        "the code came from {:?}",
        outcome.origin
    );
    ensure!(
        memory.gaps_are_intact(),
        "the kernel wrote outside its buffers"
    );
    Ok((Results::new(case, buffers), outcome))
}

/// Like [`run`], for a case that must not fault. Also gives its warp and thread instructions.
pub fn run_to_end(file: &File, case: &Case, mode: Mode) -> Result<(Results, [u64; 2])> {
    let (results, outcome) = run(file, case, mode)?;
    let counts = [outcome.warp_instructions, outcome.thread_instructions];
    outcome
        .fault
        .map_or(Ok((results, counts)), |fault| Err(fault.into()))
}
