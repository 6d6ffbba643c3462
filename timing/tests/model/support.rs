//! Kernels made of a few micro-operations, and a workload that follows a script.

use warpstep_machine_code::{Class, Code, MicroOp, Register};
use warpstep_timing::{Counters, Cycle, End, Ending, Gpu, Launch, Model, Space, Trace, Workload};

/// The default preset with one SM, one clock, and nothing that adds time which a test is not about.
pub fn plain(changes: &[&str]) -> Gpu {
    let base = [
        "sms=1",
        "sm_clock_khz=1000000",
        "crossbar.clock_khz=1000000",
        "l2.clock_khz=1000000",
        "dram.clock_khz=1000000",
        "launch.latency=0",
        "launch.block_latency=1",
        "launch.block_interval=0",
        "core.jump_latency=0",
        "instruction_cache.perfect=true",
    ];
    Gpu::load("h100", &[&base, changes].concat()).unwrap()
}

/// Register 0 is none.
pub fn op(class: Class, target: u8, sources: &[u8]) -> MicroOp {
    let sources = std::array::from_fn(|index| Register(sources.get(index).copied().unwrap_or(0)));
    MicroOp { class, target: Register(target), sources, banked: 0, groups: 0, instruction: 0 }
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

/// Each warp goes `turns` times through the same micro-operations. If the last is a barrier, it waits there.
pub struct Kernel<'a> {
    pub ops: Vec<MicroOp>,
    pub turns: u64,
    pub blocks: u64,
    pub warps: u32,
    pub blocks_per_sm: u32,
    pub space: Space,
    pub size: u32,
    pub addresses: &'a dyn Fn(At) -> Vec<u64>,
}

impl Kernel<'_> {
    /// One warp.
    pub fn of(ops: &[MicroOp], turns: u64) -> Self {
        let ops = (0..).zip(ops).map(|(instruction, &op)| MicroOp { instruction, ..op }).collect();
        let addresses = &|_| lanes(0, 4);
        Self { ops, turns, blocks: 1, warps: 1, blocks_per_sm: 1, space: Space::Global, size: 4, addresses }
    }

    pub fn run_on(&self, model: &mut Model) -> (Counters, Ending) {
        let code =
            Code { blocks: std::iter::once(0..self.ops.len() as u32).collect(), ops: self.ops.clone() };
        let Self { blocks, warps, blocks_per_sm, .. } = *self;
        let launch = Launch { code: &code, code_number: 0, blocks, warps, blocks_per_sm, shared_bytes: 0 };
        let seats = vec![Seat::default(); (model.gpu().sms * blocks_per_sm) as usize];
        model.run(launch, &mut Script { kernel: self, seats, instructions: 0 })
    }

    pub fn run(&self, gpu: &Gpu) -> Counters {
        let (counters, ending) = self.run_on(&mut Model::new(gpu));
        assert_eq!(ending, Ending::Complete);
        counters
    }

    /// The cycles that each further turn takes, which leaves out the start and the end.
    pub fn pace(&self, gpu: &Gpu) -> f64 {
        let longer = Kernel { turns: 2 * self.turns, ops: self.ops.clone(), ..*self };
        (longer.run(gpu).cycles - self.run(gpu).cycles) as f64 / self.turns as f64
    }
}

#[track_caller]
pub fn assert_near(measured: f64, expected: f64, tolerance: f64) {
    assert!((measured / expected - 1.0).abs() <= tolerance, "{measured} is not near {expected}");
}

#[derive(Clone, Default)]
struct Seat {
    block: u64,
    turns: [u64; 32],
    live: u32,
    waiting: u32,
}

struct Script<'a> {
    kernel: &'a Kernel<'a>,
    seats: Vec<Seat>,
    instructions: u64,
}

impl Workload for Script<'_> {
    fn start(&mut self, seat: usize, block: u64, _: u32) {
        assert_eq!(self.seats[seat].live, 0, "the seat is taken");
        self.seats[seat] = Seat { block, live: u32::MAX >> (32 - self.kernel.warps), ..Seat::default() };
    }

    fn step(&mut self, seat: usize, warp: usize, _: Cycle, trace: &mut Trace) {
        let (kernel, seat) = (self.kernel, &mut self.seats[seat]);
        assert_eq!(seat.waiting >> warp & 1, 0, "the warp is at a barrier");
        let turn = seat.turns[warp];
        seat.turns[warp] += 1;
        if turn == kernel.turns {
            return trace.end = End::Exit;
        }
        trace.enter(0);
        for op in kernel.ops.iter().filter(|op| op.class.accesses_memory()) {
            let at = At {
                warp: seat.block * u64::from(kernel.warps) + warp as u64,
                turn,
                op: op.instruction.into(),
            };
            let is_shared = matches!(op.class, Class::Shared | Class::SharedAtomic);
            let space = if is_shared { Space::Shared } else { kernel.space };
            trace.access(op.instruction, op.class, space, kernel.size, &(kernel.addresses)(at));
        }
        self.instructions += 32 * kernel.ops.len() as u64;
        if kernel.ops.last().is_some_and(|op| op.class == Class::Barrier) {
            trace.end = End::Barrier;
        }
    }

    fn reach(&mut self, seat: usize, warp: usize) -> Option<u32> {
        let seat = &mut self.seats[seat];
        if seat.turns[warp] > self.kernel.turns {
            seat.live &= !(1 << warp);
        } else {
            seat.waiting |= 1 << warp;
        }
        if seat.waiting == seat.live {
            seat.waiting = 0;
        }
        Some(seat.live & !seat.waiting)
    }

    fn instructions(&self) -> u64 {
        self.instructions
    }
}
