//! The whole GPU, and the loop that moves it through time.
//!
//! No request is answered sooner than one round trip through the crossbar. So each SM can work alone through a
//! window of that length, and then each memory partition through its own, with the same result as if all had
//! gone cycle by cycle. Only the workload sees the difference: within a window, it is called SM by SM.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use crate::dispatch::Dispatcher;
use crate::launch::Run;
use crate::memory::Memory;
use crate::sm::Sm;
use crate::time::Tick;
use crate::{Counters, Cycle, Gpu, Launch, Workload};

/// Why a launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every block ran to its end.
    Complete,
    /// The workload had a fault.
    Fault,
    /// One of the configuration's `limits` was reached.
    Limit,
    /// Warps are left, and the workload keeps them all at barriers.
    Stuck,
}

/// A GPU in simulated time. Its clock, its L2 cache and its DRAM carry over from one launch to the next.
pub struct Model {
    gpu: Gpu,
    now: Cycle,
    hardware: Hardware,
    /// What the launches so far have used of the limits.
    cycles: u64,
    instructions: u64,
    blocks: u64,
}

struct Hardware {
    sms: Vec<Sm>,
    memory: Memory,
    /// The SMs that have stopped where blocks ended: the cycle, the SM and how many blocks.
    stopped: BinaryHeap<Reverse<(Cycle, usize, u32)>>,
}

/// What is left of a limit, where 0 stands for none.
fn left(limit: u64, used: u64) -> u64 {
    if limit == 0 { Cycle::NEVER.0 } else { limit.saturating_sub(used).min(Cycle::NEVER.0) }
}

impl Model {
    /// An idle GPU with empty caches.
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            gpu: gpu.clone(),
            now: Cycle(0),
            hardware: Hardware::new(gpu),
            cycles: 0,
            instructions: 0,
            blocks: 0,
        }
    }

    /// Its configuration.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The end of the latest launch or copy.
    pub fn now(&self) -> Cycle {
        self.now
    }

    /// Makes a copy or a fill of `bytes`, which reads and writes these device addresses.
    pub fn copy(&mut self, bytes: u64, crosses_link: bool, touched: impl IntoIterator<Item = Range<u64>>) {
        let gpu = &self.gpu;
        let link = u64::from(gpu.copy.link_mb_per_second) * 1_000_000;
        // Within the device, each byte is read and written.
        let per_second = if crosses_link { link } else { gpu.dram_bytes_per_second() / 2 };
        let cycles = u128::from(bytes) * u128::from(gpu.sm_clock_khz) * 1000 / u128::from(per_second.max(1));
        self.now = Cycle(self.now.0 + cycles as u64) + gpu.copy.latency;
        if gpu.copy.fills_l2 {
            touched.into_iter().for_each(|range| self.hardware.memory.copy_through(range));
        }
    }

    /// Runs a launch after all that came before it.
    pub fn run(&mut self, launch: Launch, workload: &mut dyn Workload) -> (Counters, Ending) {
        let (start, limits, hardware) = (self.now, self.gpu.limits, &mut self.hardware);
        let deadline = Cycle(start.0 + left(limits.cycles, self.cycles)).min(Cycle::NEVER);
        let blocks = launch.blocks.min(left(limits.blocks, self.blocks));
        let instructions = left(limits.instructions, self.instructions);

        let mut run = Run::new(&self.gpu, launch, workload);
        let mut dispatcher = Dispatcher::new(&run, blocks);
        let first = start + self.gpu.launch.latency;
        hardware.sms.iter_mut().for_each(|sm| sm.begin(start, &run));
        if first < deadline {
            dispatcher.dispatch(first, &mut hardware.sms, &mut run);
        }
        let ending = loop {
            let next = hardware.next();
            if run.faulted {
                break Ending::Fault;
            } else if dispatcher.is_done() && hardware.sms.iter().all(Sm::is_idle) {
                break if blocks == launch.blocks { Ending::Complete } else { Ending::Limit };
            } else if next == Cycle::NEVER && first < deadline {
                break Ending::Stuck;
            } else if next >= deadline || run.workload.instructions() >= instructions {
                break Ending::Limit;
            }
            hardware.run_window(next, deadline, &mut dispatcher, &mut run);
        };

        let last = hardware.sms.iter().map(Sm::now).fold(first, Cycle::max) + 1;
        let is_late = ending == Ending::Limit && hardware.next() >= deadline && deadline < Cycle::NEVER;
        self.now = if is_late { deadline } else { last };
        hardware.sms.iter_mut().for_each(|sm| sm.finish(self.now, &mut run.counters));
        run.counters.cycles = self.now - start;
        self.cycles += run.counters.cycles;
        self.instructions += run.workload.instructions();
        self.blocks += run.counters.blocks;
        if ending != Ending::Complete {
            *hardware = Hardware::new(&self.gpu);
        }
        (run.counters, ending)
    }
}

impl Hardware {
    fn new(gpu: &Gpu) -> Self {
        let sms = (0..gpu.sms as usize).map(|number| Sm::new(gpu, number)).collect();
        Self { sms, memory: Memory::new(gpu), stopped: BinaryHeap::new() }
    }

    /// Where the next window starts. Memory's windows are later than the SMs' by the way there.
    fn next(&self) -> Cycle {
        let memory = match self.memory.next() {
            Tick::NEVER => Cycle::NEVER,
            Tick(next) => Cycle(next.saturating_sub(self.memory.inward) / Tick::PER_CYCLE),
        };
        self.sms.iter().map(Sm::next).fold(memory, Cycle::min)
    }

    fn run_window(&mut self, start: Cycle, deadline: Cycle, dispatcher: &mut Dispatcher, run: &mut Run) {
        let round_trip = (self.memory.inward + self.memory.outward) / Tick::PER_CYCLE;
        let end = Cycle(start.0 + round_trip).min(deadline);
        (0..self.sms.len()).for_each(|sm| self.advance(sm, end, run));
        // Blocks are handed out in the order in which their places came free.
        while let Some(Reverse((cycle, sm, blocks))) = self.stopped.pop() {
            dispatcher.vacate(sm, blocks);
            dispatcher.dispatch(cycle + 1, &mut self.sms, run);
            self.advance(sm, end, run);
        }
        let (sms, end) = (&mut self.sms, end.tick() + self.memory.inward);
        self.memory
            .advance(end, &mut run.counters, |at, answer| sms[usize::from(answer.sm)].deliver(at, answer));
    }

    fn advance(&mut self, number: usize, end: Cycle, run: &mut Run) {
        let sm = &mut self.sms[number];
        let ended = sm.advance(end, run, &mut self.memory);
        if ended > 0 {
            self.stopped.push(Reverse((sm.now(), number, ended)));
        }
    }
}
