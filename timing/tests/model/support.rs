//! Kernels made of a few micro-operations, and a workload that follows a script.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use warpstep_machine_code::{Class, Code, MicroOp, Register};
use warpstep_timing::config::Description;
use warpstep_timing::event::{EventKinds, Observer, Record};
use warpstep_timing::plugin::abi::Definition;
use warpstep_timing::{
    Addresses, ClusterShape, Coalescer, Command, Counters, Cta, Cycle, End, Ended, Ending, Gpu,
    Launch, LaunchId, Model, Notice, OneThread, Persistence, Program, Signal, SmId, SmWorkload,
    Space, Trace, Transfer, Workload,
};

pub const OPS_PER_SECTOR: u32 = 2;
/// More cycles than any kernel that sleeps takes.
const LONGEST_SLEEP: u32 = 1 << 24;

/// The default preset with one SM, one clock, and nothing that adds time which a test is not about.
pub fn plain(changes: &[&str]) -> Gpu {
    plugged(&[], changes)
}

/// The same, with mechanisms.
pub fn plugged(mechanisms: &[Definition], changes: &[&str]) -> Gpu {
    let base = [
        "sms=1",
        "sm_clock_khz=1000000",
        "crossbar.clock_khz=1000000",
        "l2.clock_khz=1000000",
        "dram.clock_khz=1000000",
        "launch.latency=0",
        "launch.block_latency=1",
        "launch.block_interval=0",
        "launch.clock_khz=1000000",
        "launch.warp_interval=0",
        "launch.prefetchers=0",
        "core.jump_latency=0",
        "core.bypass_latency=0",
        "core.tensor_clock_percent=100",
        "core.barrier_interval=0",
        "core.pass_interval=1",
        "core.wide_multiply_stall=0",
        "first_levels.instruction_bytes=0",
        "first_levels.constant_bytes=0",
        "l1.fill_passes=0",
        "l1.write_buffer=0",
        "crossbar.mask_flits=0",
        "crossbar.merge_cycles=0",
        "l2.halves=false",
        "l2.latency=100",
        "l2.interleave_bytes=256",
        "dram.timing.rrd=4",
        "dram.timing.rfc=0",
        "dram.refreshes_by_bank=false",
        "dram.bus_percent=100",
        "instruction_cache.perfect=true",
        "tlb.perfect=true",
    ];
    let description = Description::read("h100")
        .unwrap()
        .with_mechanisms(mechanisms);
    description.changed(&[&base, changes].concat()).unwrap()
}

/// Register 0 is none.
pub fn op(class: Class, target: u8, sources: &[u8]) -> MicroOp {
    let sources = std::array::from_fn(|index| Register(sources.get(index).copied().unwrap_or(0)));
    MicroOp {
        target: Register(target),
        sources,
        ..MicroOp::new(class, 0)
    }
}

/// Which warp makes an access, in which turn of its loop, and with which micro-operation.
#[derive(Clone, Copy)]
pub struct At {
    pub warp: u64,
    pub turn: u64,
    pub op: u64,
}

/// The addresses of 32 lanes.
pub fn lanes(first: u64, stride: u64) -> Vec<u64> {
    (0..32).map(|lane| first + lane * stride).collect()
}

/// A command, and the bytes of global memory that it touches.
pub type Order = (Command, Range<u64>);

/// Each warp goes `turns` times through the same micro-operations. If the last is a barrier, it waits there.
pub struct Kernel<'a> {
    pub ops: Vec<MicroOp>,
    pub turns: u64,
    pub blocks: u64,
    pub warps: u32,
    pub blocks_per_sm: u32,
    pub space: Space,
    pub size: u32,
    /// By turn.
    pub lanes: fn(u64) -> u32,
    pub addresses: &'a (dyn Fn(At) -> Vec<u64> + Sync),
    /// If given, each turn goes through only one sector of the code, and this tells which.
    pub jumps: Option<&'a (dyn Fn(At) -> u64 + Sync)>,
    pub priority: i32,
    pub persistence: Persistence,
    pub cluster: Option<ClusterShape>,
    /// What each bulk copy or operation on an `mbarrier` asks for, if anything.
    pub commands: &'a (dyn Fn(At) -> Option<Order> + Sync),
    /// If given, this tells the rank of the block whose shared memory an access goes to.
    pub peer: Option<fn(At) -> u8>,
    /// If given, a warp sleeps after each turn until its block has had this many signals.
    pub signals: Option<fn(At) -> u64>,
}

impl Kernel<'_> {
    /// One warp.
    pub fn of(ops: &[MicroOp], turns: u64) -> Self {
        let ops = (0..)
            .zip(ops)
            .map(|(instruction, &op)| MicroOp { instruction, ..op })
            .collect();
        let addresses = &|_| lanes(0, 4);
        Self {
            ops,
            turns,
            blocks: 1,
            warps: 1,
            blocks_per_sm: 1,
            space: Space::Global,
            size: 4,
            lanes: |_| u32::MAX,
            addresses,
            jumps: None,
            priority: 0,
            persistence: Persistence::default(),
            cluster: None,
            commands: &|_| None,
            peer: None,
            signals: None,
        }
    }

    pub fn start_on(&self, model: &mut Model) {
        let count = self.ops.len() as u32;
        let length = if self.jumps.is_some() {
            OPS_PER_SECTOR
        } else {
            count
        };
        let blocks = (0..count / length)
            .map(|block| block * length..(block + 1) * length)
            .collect();
        let code = Code {
            blocks,
            ops: self.ops.clone(),
        };
        model.start(&Launch {
            program: Arc::new(Program::new(model.gpu(), &code, 0)),
            blocks: self.blocks,
            cluster: self.cluster,
            warps: self.warps,
            blocks_per_sm: self.blocks_per_sm,
            registers: 32,
            shared_bytes: 0,
            parameters: 0..0,
            carveout: None,
            persistence: self.persistence,
            latency: model.gpu().launch.latency,
            priority: self.priority,
            contents: None,
        });
    }

    pub fn run_on(&self, model: &mut Model) -> (Counters, Ending) {
        let ended = run_together(&[self], model).remove(0);
        (ended.counters, ended.ending)
    }

    pub fn run(&self, gpu: &Gpu) -> Counters {
        let (counters, ending) = self.run_on(&mut idle(gpu));
        assert_eq!(ending, Ending::Complete);
        counters
    }

    /// The cycles that each further turn takes, which leaves out the start and the end.
    pub fn pace(&self, gpu: &Gpu) -> f64 {
        let longer = Kernel {
            turns: 2 * self.turns,
            ops: self.ops.clone(),
            ..*self
        };
        (longer.run(gpu).cycles - self.run(gpu).cycles) as f64 / self.turns as f64
    }
}

#[track_caller]
pub fn assert_near(measured: f64, expected: f64, tolerance: f64) {
    assert!(
        (measured / expected - 1.0).abs() <= tolerance,
        "{measured} is not near {expected}"
    );
}

/// A model on one host thread.
pub fn idle(gpu: &Gpu) -> Model {
    Model::new(gpu, Arc::new(OneThread))
}

/// Starts kernels at once, and gives how each ends.
pub fn run_together(kernels: &[&Kernel], model: &mut Model) -> Vec<Ended> {
    for kernel in kernels {
        kernel.start_on(model);
    }
    finish(kernels, model).0
}

/// Runs the kernels that have been started, in this order, and any transfers. Gives how each of those ends, and the
/// cycles that each of these takes.
pub fn finish(kernels: &[&Kernel], model: &mut Model) -> (Vec<Ended>, Vec<u64>) {
    let mut scripts = Scripts::new(kernels, model.gpu());
    let mut launches = Vec::new();
    let mut transfers = Vec::new();
    while let Some(notice) = model.advance(None, &mut scripts) {
        match notice {
            Notice::LaunchEnded(ended) => launches.push(*ended),
            Notice::TransferEnded(_, cycles) => transfers.push(cycles.end - cycles.start),
            Notice::Paused => unreachable!("scripts never ask for that"),
        }
    }
    launches.sort_by_key(|ended| ended.id);
    (launches, transfers)
}

/// The cycles that a transfer takes alone.
pub fn transfer_cycles(model: &mut Model, transfer: Transfer) -> u64 {
    model.start_transfer(transfer);
    finish(&[], model).1[0]
}

/// Keeps all events.
pub struct Recorder(pub Arc<Mutex<Vec<Record>>>);

impl Observer for Recorder {
    fn wants(&self) -> EventKinds {
        EventKinds::all()
    }

    fn observe(&mut self, record: &Record) {
        self.0.lock().push(*record);
    }
}

#[derive(Clone, Default)]
struct ResidentBlock {
    number: u64,
    turns: [u64; 32],
    live: u32,
    waiting: u32,
    /// How many signals it has had, and how many each warp sleeps for.
    signals: u64,
    awaited_signals: [u64; 32],
}

/// By SM.
pub struct Scripts<'a>(Vec<Mutex<SmScripts<'a>>>);

struct SmScripts<'a> {
    /// Both are by launch.
    kernels: &'a [&'a Kernel<'a>],
    instructions: Vec<u64>,
    /// By CTA slot.
    blocks: Vec<ResidentBlock>,
    coalescer: Coalescer,
}

impl<'a> Scripts<'a> {
    pub fn new(kernels: &'a [&'a Kernel<'a>], gpu: &Gpu) -> Self {
        let sm = |_| SmScripts {
            kernels,
            instructions: vec![0; kernels.len()],
            blocks: vec![ResidentBlock::default(); gpu.blocks_per_sm as usize],
            coalescer: Coalescer::default(),
        };
        Self((0..gpu.sms).map(sm).map(Mutex::new).collect())
    }
}

impl Workload for Scripts<'_> {
    fn visit(&self, _: usize, sm: SmId, visitor: &mut dyn FnMut(&mut dyn SmWorkload)) {
        visitor(&mut *self.0[sm.index()].lock());
    }

    fn needs_order(&self) -> bool {
        false
    }

    fn commit(&mut self, _: Cycle) -> bool {
        false
    }

    fn instructions(&mut self, launch: LaunchId) -> u64 {
        let sms = self.0.iter_mut();
        sms.map(|sm| sm.get_mut().instructions[launch.index()])
            .sum()
    }
}

impl SmWorkload for SmScripts<'_> {
    fn start(&mut self, cta: Cta, number: u64) {
        let block = &mut self.blocks[cta.slot.index()];
        assert_eq!(block.live, 0, "the slot is taken");
        let live = u32::MAX >> (32 - self.kernels[cta.launch.index()].warps);
        *block = ResidentBlock {
            number,
            live,
            ..ResidentBlock::default()
        };
    }

    fn step(&mut self, cta: Cta, warp: usize, _: Cycle, trace: &mut Trace) {
        let kernel = self.kernels[cta.launch.index()];
        let block = &mut self.blocks[cta.slot.index()];
        assert_eq!(block.waiting >> warp & 1, 0, "the warp is at a barrier");
        let turn = block.turns[warp];
        block.turns[warp] += 1;
        if turn == kernel.turns {
            trace.end = End::Exit;
            return;
        }
        let at = At {
            warp: block.number * u64::from(kernel.warps) + warp as u64,
            turn,
            op: 0,
        };
        trace.enter(
            kernel.jumps.map_or(0, |jumps| jumps(at) as u32),
            (kernel.lanes)(turn),
        );
        for op in &kernel.ops {
            let at = At {
                op: op.instruction.into(),
                ..at
            };
            if matches!(op.class, Class::BulkCopy | Class::Mbarrier)
                && let Some((command, bytes)) = (kernel.commands)(at)
            {
                trace.push_command(op.instruction, command, &[bytes]);
            }
            if !op.class.accesses_memory() {
                continue;
            }
            let addresses = (kernel.addresses)(at);
            let is_shared = matches!(op.class, Class::Shared | Class::SharedAtomic);
            let space = if is_shared {
                Space::Shared
            } else {
                kernel.space
            };
            self.coalescer.record(
                trace,
                op.instruction,
                op.class,
                space,
                kernel.size,
                Addresses::Each(&addresses),
            );
            if let Some(peer) = kernel.peer {
                trace.aim_at_peer(peer(at));
            }
        }
        if let Some(signals) = kernel.signals {
            block.awaited_signals[warp] = signals(at);
            trace.end = End::Wait;
        }
        self.instructions[cta.launch.index()] += 32 * kernel.ops.len() as u64;
        if kernel
            .ops
            .last()
            .is_some_and(|op| op.class == Class::Barrier)
        {
            trace.end = End::Barrier;
        }
    }

    fn reach(&mut self, cta: Cta, warp: usize, _: Cycle) -> Option<u32> {
        let block = &mut self.blocks[cta.slot.index()];
        if block.turns[warp] > self.kernels[cta.launch.index()].turns {
            block.live &= !(1 << warp);
        } else {
            block.waiting |= 1 << warp;
        }
        if block.waiting == block.live {
            block.waiting = 0;
        }
        Some(block.live & !block.waiting)
    }

    fn wait(&mut self, cta: Cta, warp: usize, now: Cycle) -> Option<Cycle> {
        assert!(now.0 < LONGEST_SLEEP.into(), "no signal has woken the warp");
        (self.woken(cta, 1 << warp) == 0).then_some(now + LONGEST_SLEEP)
    }

    fn woken(&mut self, cta: Cta, sleeping: u32) -> u32 {
        let block = &self.blocks[cta.slot.index()];
        let has_its_signals = |&warp: &usize| block.awaited_signals[warp] <= block.signals;
        let satisfied: u32 = (0..32).filter(has_its_signals).map(|warp| 1 << warp).sum();
        sleeping & satisfied
    }

    fn signal(&mut self, cta: Cta, _: Signal) {
        self.blocks[cta.slot.index()].signals += 1;
    }
}
