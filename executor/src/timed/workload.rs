//! Steps a launch's warps when the model asks, and lets them reach their barriers at simulated time.

use warpstep_timing::{Cycle, End, Trace, Workload};

use crate::block::Block;
use crate::machine::Machine;
use crate::native::Native;
use crate::warp::Progress;

/// A running block.
#[derive(Default)]
pub(super) struct Seat {
    block: Block,
    /// By warp.
    runners: Vec<Runner>,
}

#[derive(Clone, Copy)]
struct Runner {
    /// Each warp has its own, or one that polls might never be the one to use it up and let its other lanes run.
    fuel: i32,
    /// What its latest step came to.
    progress: Progress,
}

pub(super) struct Blocks<'a> {
    pub machine: &'a mut Machine,
    pub kernel: &'a Native,
    pub seats: &'a mut Vec<Seat>,
    /// The thread instructions so far.
    pub instructions: u64,
}

impl Workload for Blocks<'_> {
    fn start(&mut self, seat: usize, block: u64, sm: u32) {
        if self.seats.len() <= seat {
            self.seats.resize_with(seat + 1, Seat::default);
        }
        let seat = &mut self.seats[seat];
        seat.block.start(self.machine, block, sm);
        self.machine.refuel();
        let runner = Runner { fuel: self.machine.context().fuel, progress: Progress::Ready };
        seat.runners.clear();
        seat.runners.resize(self.machine.running().launch.warps(), runner);
    }

    fn step(&mut self, seat: usize, warp: usize, now: Cycle, trace: &mut Trace) {
        let (Seat { block, runners }, machine) = (&mut self.seats[seat], &mut *self.machine);
        let runner = &mut runners[warp];
        exchange(machine, now, trace);
        block.enter(machine);
        machine.context().fuel = runner.fuel;
        runner.progress = block.run(machine, self.kernel, warp);
        (runner.fuel, self.instructions) = (machine.context().fuel, machine.context().thread_instructions);
        exchange(machine, now, trace);
        trace.end = match runner.progress {
            Progress::Ready | Progress::Yielded { polls: false } => End::More,
            Progress::Yielded { polls: true } => End::Polling,
            Progress::Arrived(_) | Progress::Stuck => End::Barrier,
            Progress::Finished => End::Exit,
            Progress::Failed => End::Fault,
        };
    }

    fn reach(&mut self, seat: usize, warp: usize) -> Option<u32> {
        let Seat { block, runners } = &mut self.seats[seat];
        block.enter(self.machine);
        block.conclude(self.machine, self.kernel, warp, runners[warp].progress);
        self.machine.fault.is_none().then(|| block.ready())
    }

    fn instructions(&self) -> u64 {
        self.instructions
    }
}

/// Lends a trace to the machine's recorder, or takes it back.
fn exchange(machine: &mut Machine, now: Cycle, trace: &mut Trace) {
    if let Some(recorder) = &mut machine.recorder {
        recorder.catch_up();
        recorder.now = now;
        std::mem::swap(&mut recorder.trace, trace);
    }
}
