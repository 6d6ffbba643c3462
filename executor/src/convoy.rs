//! The usual life of a block, with none of the bookkeeping for the unusual: each warp stays whole, calls nothing, and
//! waits only for all the others. Most warps run for tens of nanoseconds between pauses, so that bookkeeping counts.

use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::service::Pause;
use warpstep_lowering::step::PausePoint;

use crate::machine::{LocalMemory, Machine, lanes};
use crate::memory::Buffer;
use crate::native::Native;

/// What a convoy makes of an entry that a step function returns.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Finish,
    Barrier,
    Yield,
    Unusual,
}

impl Stop {
    pub fn at(point: &PausePoint) -> Self {
        match point.pause {
            Pause::Barrier { fixed: Some((0, 0)), waits: true, .. } => Stop::Barrier,
            Pause::Yield { polls: false } => Stop::Yield,
            _ => Stop::Unusual,
        }
    }
}

/// How a convoy's turn ends.
pub(crate) enum Turn {
    Finished,
    /// Some warp has used up its fuel, or the machine has a fault.
    Interrupted,
    /// The warp with this number has paused for something that a convoy cannot do.
    Broken(usize),
}

/// A warp that has paused.
#[derive(Default)]
pub(crate) struct Member {
    pub frame: Buffer,
    pub local: LocalMemory,
    pub entry: u32,
}

/// The warps of one block.
#[derive(Default)]
pub(crate) struct Convoy {
    /// By warp.
    pub members: [Member; WARP_SIZE],
    /// The masks of the warps that have not started, that have not finished, and that wait at the barrier.
    pub fresh: u32,
    pub live: u32,
    pub waiting: u32,
}

impl Convoy {
    pub fn start(&mut self, warps: u32) {
        (self.fresh, self.live, self.waiting) = (warps, warps, 0);
    }

    /// Runs the block that the machine has entered, which has so many threads.
    pub fn run(&mut self, machine: &mut Machine, kernel: &Native, threads: usize) -> Turn {
        // While no warp pauses, all use the first one's memory, which then stays in the nearest cache.
        let (mut spare, mut yielded) = (None, false);
        while !yielded {
            for warp in lanes(self.live & !self.waiting) {
                let alive = u32::MAX >> WARP_SIZE.saturating_sub(threads - warp * WARP_SIZE);
                let is_fresh = self.fresh >> warp & 1 == 1;
                let home = if is_fresh { spare.take().unwrap_or(warp) } else { warp };
                let member = &mut self.members[home % WARP_SIZE];
                if is_fresh {
                    self.fresh &= !(1 << warp);
                    member.frame.reserve(kernel.frame_bytes);
                    // SAFETY: the frame has just been given its size.
                    unsafe {
                        kernel.start_frame(member.frame.pointer(), &machine.threads[warp], warp, alive, 0)
                    };
                    (member.entry, member.local.limit) = (0, 0);
                    if let Err(kind) = member.local.reserve(kernel.locals.size) {
                        machine.warp = warp;
                        machine.fail(kind, 0, kernel.id, 0);
                        return Turn::Interrupted;
                    }
                }
                let context = machine.enter(warp, alive, &mut member.local);
                // SAFETY: the frame is this function's, at this entry, and the context describes the warp.
                let (entry, running) = unsafe { kernel.step(context, member.frame.pointer(), member.entry) };
                member.entry = entry;
                if machine.fault.is_some() {
                    return Turn::Interrupted;
                }
                let stop = kernel.stops[member.entry as usize];
                if let Stop::Finish = stop {
                    (self.live, spare) = (self.live & !(1 << warp), Some(home));
                    continue;
                } else if home != warp {
                    self.members.swap(home, warp);
                }
                match stop {
                    Stop::Barrier if running == alive => self.waiting |= 1 << warp,
                    Stop::Yield => {
                        machine.refuel();
                        yielded = true;
                    }
                    _ => return Turn::Broken(warp),
                }
            }
            if self.live == 0 {
                return Turn::Finished;
            } else if self.waiting == self.live {
                self.waiting = 0;
            }
        }
        Turn::Interrupted
    }
}
