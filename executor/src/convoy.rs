//! The usual life of a block, with none of the bookkeeping for the unusual: each warp stays whole, calls nothing, has
//! no local memory, and waits only for all the others. Most warps run for tens of nanoseconds between pauses, so that
//! bookkeeping counts. So does the call itself, which is why one may run several warps: see [`Relay`].

use std::ops::Range;

use warpstep_lowering::abi::{Context, FrameHeader, Relay, WARP_SIZE};

use crate::machine::Machine;
use crate::mask::{ALL_LANES, LaneMask, WarpMask, contains, first, lanes_of_warp, lowest_bits};
use crate::memory::{Buffer, HOST_LINE_BYTES, LocalMemory};
use crate::native::{Native, PauseKind};

/// Why a convoy's turn has ended.
pub(crate) enum TurnEnd {
    Finished,
    /// Some warp has used up its fuel, or the machine has a fault.
    Interrupted,
    /// A warp has paused for something that a convoy cannot do.
    Broken {
        warp: usize,
    },
}

/// The warps of one block.
#[derive(Default)]
pub(crate) struct Convoy {
    frames: Buffer,
    /// By warp that has paused: the byte of `frames` at which its frame starts, and what its last step returned.
    offsets: [u32; WARP_SIZE],
    entries: [u32; WARP_SIZE],
    pub unstarted: WarpMask,
    /// The warps that have not finished.
    pub live: WarpMask,
    /// The warps that wait at the barrier.
    pub waiting: WarpMask,
    /// Whether they all do so at one instruction.
    wait_alike: bool,
}

/// What stays the same throughout a turn.
struct Turn<'a, F> {
    kernel: &'a Native,
    /// Calls the kernel's step function.
    step: F,
    context: *mut Context,
    frames: *mut u8,
    frame_stride: usize,
    /// The block's last warp, and its lanes. Every other warp has all.
    last_warp: usize,
    last_lanes: LaneMask,
    /// The warps that have all.
    whole_warps: WarpMask,
}

impl<F> Turn<'_, F> {
    #[inline(always)]
    fn lanes_of(&self, warp: usize) -> LaneMask {
        if warp == self.last_warp {
            self.last_lanes
        } else {
            ALL_LANES
        }
    }

    /// How many whole warps among `warps` follow the first of them with no gap.
    #[inline(always)]
    fn followers(&self, warps: WarpMask) -> u32 {
        ((warps & self.whole_warps) >> first(warps) >> 1).trailing_ones()
    }
}

/// A step function: given the context, a frame and an entry, it returns the next entry.
trait StepFunction: Fn(*mut Context, *mut u8, u32) -> u32 {}
impl<F: Fn(*mut Context, *mut u8, u32) -> u32> StepFunction for F {}

impl Convoy {
    pub fn start(&mut self, warps: WarpMask) {
        self.unstarted = warps;
        self.live = warps;
        self.waiting = 0;
    }

    /// The words from the start of a paused warp's frame on, and its entry.
    pub fn paused_warp(&self, warp: usize) -> (&[u32], u32) {
        let start = self.offsets[warp] as usize / 4;
        (&self.frames.words()[start..], self.entries[warp])
    }

    /// Runs the block that the machine has entered, which has so many threads.
    pub fn run(&mut self, machine: &mut Machine, kernel: &Native, threads: usize) -> TurnEnd {
        // Code that was compiled in one piece is called directly, which saves looking for the piece at each step.
        match kernel.code.as_one_function() {
            Some(function) => self.run_rounds(machine, kernel, threads, |context, frame, entry| {
                // SAFETY: `step_warps` passes the entered context, and a frame and an entry of this kernel.
                unsafe { function(context, frame, entry) }
            }),
            None => self.run_rounds(machine, kernel, threads, |context, frame, entry| {
                // SAFETY: as above.
                unsafe { kernel.code.step(context, frame, entry) }
            }),
        }
    }

    /// In each round, every warp that can run does so until it pauses or ends.
    #[inline(never)]
    fn run_rounds(
        &mut self,
        machine: &mut Machine,
        kernel: &Native,
        threads: usize,
        step: impl StepFunction,
    ) -> TurnEnd {
        let frame_stride = kernel.frame_bytes.next_multiple_of(HOST_LINE_BYTES);
        let last_warp = (threads - 1) / WARP_SIZE;
        self.frames.reserve(frame_stride * (last_warp + 1));
        let mut no_local_memory = LocalMemory::default();
        let turn = Turn {
            kernel,
            step,
            context: machine.enter(0, 0, &mut no_local_memory),
            frames: self.frames.pointer(),
            frame_stride,
            last_warp,
            last_lanes: lanes_of_warp(last_warp, threads),
            whole_warps: ((1_u64 << (threads / WARP_SIZE)) - 1) as WarpMask,
        };
        let mut are_alike = false;
        loop {
            let round = if self.unstarted == 0 {
                self.resume_warps(machine, &turn, are_alike)
            } else {
                self.start_warps(machine, &turn)
            };
            if let Err(end) = round {
                return end;
            }
            if self.live == 0 {
                return TurnEnd::Finished;
            }
            if self.waiting != self.live {
                return TurnEnd::Interrupted;
            }
            // Every live warp is at the barrier, which releases them.
            self.waiting = 0;
            are_alike = self.wait_alike;
        }
    }

    /// The first round.
    #[inline(always)]
    fn start_warps(
        &mut self,
        machine: &mut Machine,
        turn: &Turn<impl StepFunction>,
    ) -> Result<(), TurnEnd> {
        // Without a barrier, a warp that has finished leaves its frame to the next.
        let shares_frames = !turn.kernel.has_block_barrier;
        if !shares_frames {
            for warp in 0..turn.last_warp + 1 {
                self.start_frame(machine, turn, warp, warp * turn.frame_stride);
            }
        }
        let mut shared_offset = 0;
        while self.unstarted != 0 {
            let warp = first(self.unstarted);
            if shares_frames {
                self.start_frame(machine, turn, warp, shared_offset);
            }
            let last = self.step_warps(machine, turn, warp, turn.followers(self.unstarted))?;
            if shares_frames && contains(self.live, last) {
                shared_offset += turn.frame_stride;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn start_frame(
        &mut self,
        machine: &Machine,
        turn: &Turn<impl StepFunction>,
        warp: usize,
        offset: usize,
    ) {
        // This tells the compiler that the number is in range, which spares it some checks.
        let warp = warp % WARP_SIZE;
        self.offsets[warp] = offset as u32;
        self.entries[warp] = 0;
        let frame = turn.frames.wrapping_add(offset);
        // SAFETY: there is room for a frame for each warp.
        unsafe {
            turn.kernel
                .start_frame(frame, &machine.threads[warp], warp, turn.lanes_of(warp), 0)
        };
    }

    /// Any later round. `are_alike` says that all warps go on from one entry.
    #[inline(always)]
    fn resume_warps(
        &mut self,
        machine: &mut Machine,
        turn: &Turn<impl StepFunction>,
        are_alike: bool,
    ) -> Result<(), TurnEnd> {
        let mut left = self.live & !self.waiting;
        while left != 0 {
            let followers = if are_alike { turn.followers(left) } else { 0 };
            let last = self.step_warps(machine, turn, first(left), followers)?;
            left &= !lowest_bits(last + 1);
        }
        Ok(())
    }

    /// Steps a warp, and as many of its followers as the code cares to. Gives the last, or an error if it ends the turn.
    #[inline(always)]
    fn step_warps(
        &mut self,
        machine: &mut Machine,
        turn: &Turn<impl StepFunction>,
        warp: usize,
        followers: u32,
    ) -> Result<usize, TurnEnd> {
        let warp = warp % WARP_SIZE;
        let offset = self.offsets[warp];
        let alive = turn.lanes_of(warp);
        machine.warp = warp;
        // SAFETY: no step is using the context.
        unsafe {
            (*turn.context).alive = alive;
            (*turn.context).relay.followers = followers;
        }
        let entry = (turn.step)(
            turn.context,
            turn.frames.wrapping_add(offset as usize),
            self.entries[warp],
        );
        // SAFETY: the step has returned.
        let relay = unsafe {
            let relay = &mut (*turn.context).relay;
            relay.followers = 0;
            Relay {
                passed: std::mem::take(&mut relay.passed),
                ..*relay
            }
        };
        let last = (warp + relay.passed as usize) % WARP_SIZE;
        self.unstarted &= !lowest_bits(last + 1);
        if last != warp {
            self.note_passed(warp..last, relay.result);
            machine.warp = last;
            if !turn.kernel.has_block_barrier {
                self.offsets[last] = offset;
            }
        }
        if machine.fault.is_some() {
            return Err(TurnEnd::Interrupted);
        }
        if entry == 0 {
            self.live &= !(1 << last);
            return Ok(last);
        }
        self.entries[last] = entry;
        let frame = turn.frames.wrapping_add(self.offsets[last] as usize);
        // SAFETY: a frame starts with its header.
        let running = unsafe { (*frame.cast::<FrameHeader>()).mask };
        match turn.kernel.pause_kinds[entry as usize - 1] {
            PauseKind::BlockBarrier if running == alive => self.wait(1 << last, entry),
            PauseKind::OutOfFuel => machine.refuel(),
            _ => return Err(TurnEnd::Broken { warp: last }),
        }
        Ok(last)
    }

    /// Some warps have ended, or have come to the barrier.
    #[inline(always)]
    fn note_passed(&mut self, warps: Range<usize>, entry: u32) {
        let mask = (1 << warps.end) - (1 << warps.start);
        if entry == 0 {
            self.live &= !mask;
        } else {
            self.entries[warps].fill(entry);
            self.wait(mask, entry);
        }
    }

    #[inline(always)]
    fn wait(&mut self, warps: WarpMask, entry: u32) {
        self.wait_alike = self.waiting == 0
            || self.wait_alike && entry == self.entries[first(self.waiting) % WARP_SIZE];
        self.waiting |= warps;
    }
}
