//! A sub-core: which of its warps can issue, when its pipes are free, and what it does with each cycle.

use std::hint::select_unpredictable;

use enum_map::EnumMap;
use warpstep_plugin::WarpState;

use super::register_file::RegisterFile;
use super::tensor_core::TensorCore;
use super::wake_wheel::WakeWheel;
use crate::config::{Core, Pipe};
use crate::counters::Slot;
use crate::policy::{Candidates, Checked, WarpScheduler};
use crate::program::Op;
use crate::{Cycle, bits};

/// The most warps that a sub-core can hold: one for each bit of a mask.
pub(crate) const MOST_WARPS: usize = 64;

/// What the sub-cores of an SM have done with their cycles.
#[derive(Default)]
pub(super) struct Slots {
    /// Whether the cycles in which they issue nothing are told apart. See [`crate::Model::skip_details`].
    pub has_details: bool,
    pub cycles: EnumMap<Slot, u64>,
}

/// Something that a warp waits for without knowing how long.
#[derive(Clone, Copy, PartialEq, Eq, enum_map::Enum)]
pub(super) enum Wait {
    Memory,
    Fetch,
    Barrier,
}

/// When the load/store unit next takes an access to shared memory, and any other, which is never sooner.
#[derive(Clone, Copy)]
pub(super) struct Gates {
    pub shared: Cycle,
    pub global: Cycle,
}

/// A warp is its position here. Each is in one of `ready`, `sleeping` and `waiting`, except while it issues.
///
/// The masks that change together are not side by side. The compiler would update them as one vector, which the host
/// cannot take from the stores that have just written its halves.
#[repr(C)]
pub(super) struct SubCore {
    /// The warps that have their operands and a free pipe. Only the load/store unit can still hold them back.
    ready: u64,
    /// The next cycle in which it may be able to issue.
    pub next: Cycle,
    /// The warps that are on the wheel.
    sleeping: u64,
    /// The first cycle that has not been counted.
    counted: Cycle,
    /// When its tensor core ends the last of its `wgmma`s.
    products_end: Cycle,
    /// The sleeping warps that wait for their pipe, and not for their operands.
    throttled: u64,
    /// When the register file lets it issue again, and the warp whose operands the reuse cache has.
    banks_free: Cycle,
    latest_warp: usize,
    register_file: RegisterFile,
    scheduler: Checked<dyn WarpScheduler>,
    /// By warp: see [`Candidates::arrivals`].
    arrivals: Vec<u64>,
    latest_arrival: u64,
    waiting: EnumMap<Wait, u64>,
    /// The ready and sleeping warps, by the pipe that each needs.
    wanting: EnumMap<Pipe, u64>,
    /// When each pipe can take another micro-operation.
    pipe_free: EnumMap<Pipe, Cycle>,
    /// By warp: the pipe that it needs.
    pipes: [Pipe; MOST_WARPS],
    wheel: WakeWheel,
    pub tensor_core: TensorCore,
}

impl SubCore {
    pub fn new(core: &Core) -> Self {
        Self {
            next: Cycle::NEVER,
            counted: Cycle(0),
            ready: 0,
            sleeping: 0,
            throttled: 0,
            banks_free: Cycle(0),
            latest_warp: 0,
            register_file: RegisterFile::new(core),
            pipes: [Pipe::Int; MOST_WARPS],
            waiting: EnumMap::default(),
            wanting: EnumMap::default(),
            pipe_free: EnumMap::default(),
            scheduler: core.scheduler.checked(core),
            arrivals: Vec::new(),
            latest_arrival: 0,
            wheel: WakeWheel::new(),
            products_end: Cycle(0),
            tensor_core: TensorCore::default(),
        }
    }

    /// Counts the cycles before `now`. It must be called before any warp changes state.
    #[inline(always)]
    pub fn count(&mut self, now: Cycle, slots: &mut Slots) {
        if slots.has_details && now > self.counted {
            slots.cycles[self.why_idle()] += now.0 - self.counted.0;
        }
        self.counted = self.counted.max(now);
    }

    /// The first reason that holds for which it issues nothing.
    #[inline]
    fn why_idle(&self) -> Slot {
        let held_back = self.ready | self.throttled;
        if held_back != 0 {
            let accesses = self.wanting[Pipe::Shared] | self.wanting[Pipe::Global];
            return select_unpredictable(held_back & accesses != 0, Slot::MemoryQueue, Slot::Pipe);
        }
        // In a stream of misses some warp is always just using its data, which is not what holds up the rest.
        let for_memory = self.waiting[Wait::Memory];
        if for_memory != 0 && for_memory.count_ones() >= self.sleeping.count_ones() {
            Slot::Memory
        } else if self.sleeping != 0 {
            Slot::Dependency
        } else if self.waiting[Wait::Fetch] != 0 {
            Slot::Fetch
        } else if self.waiting[Wait::Barrier] != 0 {
            Slot::Barrier
        } else {
            Slot::Idle
        }
    }

    /// Makes a warp the youngest.
    pub fn arrive(&mut self, warp: usize) {
        self.arrivals.resize(MOST_WARPS, 0);
        self.latest_arrival += 1;
        self.arrivals[warp] = self.latest_arrival;
    }

    /// A warp that is in no state has its operands for `pipe` from `at` on.
    #[inline(always)]
    pub fn schedule(&mut self, now: Cycle, warp: usize, pipe: Pipe, at: Cycle) {
        debug_assert!(self.counted >= now, "its cycles have been counted");
        let bit = 1 << (warp % MOST_WARPS);
        // A cycle that has been counted is over.
        let at = at.max(self.counted);
        let pipe_free = self.pipe_free[pipe];
        self.pipes[warp % MOST_WARPS] = pipe;
        self.wanting[pipe] |= bit;
        self.sleeping |= bit;
        self.throttled |= select_unpredictable(pipe_free > at, bit, 0);
        let wake = at.max(pipe_free);
        self.wheel.insert(now, wake, bit);
        self.next = self.next.min(wake);
    }

    /// Puts ready warps, of which there may be none, back to sleep until their pipe is free.
    #[inline(always)]
    fn throttle(&mut self, now: Cycle, warps: u64, until: Cycle) {
        self.ready &= !warps;
        self.sleeping |= warps;
        self.throttled |= warps;
        self.wheel.insert(now, until, warps);
    }

    /// A warp that is in no state waits for something.
    pub fn wait(&mut self, warp: usize, reason: Wait) {
        self.waiting[reason] |= 1 << warp;
    }

    pub fn is_waiting(&self, warp: usize, reason: Wait) -> bool {
        self.waiting[reason] >> warp & 1 == 1
    }

    /// A warp that was waiting is in no state.
    pub fn stop_waiting(&mut self, warp: usize, reason: Wait) {
        self.waiting[reason] &= !(1 << warp);
    }

    /// Keeps a pipe busy for longer than its interval.
    pub fn occupy(&mut self, pipe: Pipe, until: Cycle) {
        self.pipe_free[pipe] = self.pipe_free[pipe].max(until);
    }

    /// Its tensor core has `wgmma`s until a cycle, and takes no `mma` before that.
    pub fn multiply_until(&mut self, now: Cycle, end: Cycle) {
        self.products_end = end;
        self.occupy(Pipe::Tensor, end);
        self.throttle(now, self.ready & self.wanting[Pipe::Tensor], end);
    }

    /// When its tensor core ends the latest of its products so far.
    pub fn tensor_core_free(&self) -> Cycle {
        self.pipe_free[Pipe::Tensor]
    }

    /// Has it look at its warps again, since a gate has opened.
    pub fn rouse(&mut self, now: Cycle) {
        self.next = self.next.min(now.max(self.counted));
    }

    /// When a pipe, and the load/store unit behind it, can take a micro-operation.
    #[inline(always)]
    pub fn available(&self, pipe: Pipe, gates: Gates) -> Cycle {
        let gate = select_unpredictable(pipe == Pipe::Global, gates.global, Cycle(0));
        let gate = select_unpredictable(pipe == Pipe::Shared, gates.shared, gate);
        self.pipe_free[pipe].max(gate)
    }

    /// The mask of the warps that can issue in this cycle, if any can. [`Self::pick`] or [`Self::decline`] must follow.
    #[inline(always)]
    pub fn candidates(&mut self, now: Cycle, gates: Gates, slots: &mut Slots) -> Option<u64> {
        self.count(now, slots);
        self.wake(now);
        if now < self.products_end {
            self.yield_register_file(now);
        }
        let mut ready = self.ready;
        if gates.global > now {
            ready &= !self.wanting[Pipe::Global];
            ready &= !select_unpredictable(gates.shared > now, self.wanting[Pipe::Shared], 0);
        }
        if ready == 0 {
            let opening = |pipe, gate| {
                select_unpredictable(self.ready & self.wanting[pipe] != 0, gate, Cycle::NEVER)
            };
            let gate = opening(Pipe::Shared, gates.shared).min(opening(Pipe::Global, gates.global));
            self.next = self.wheel.next(now).min(gate);
            return None;
        }
        if now < self.banks_free {
            self.next = self.banks_free.min(self.wheel.next(now));
            return None;
        }
        Some(ready)
    }

    /// Has the warp scheduler choose among some of those. That warp must then be given to [`Self::issue`].
    #[inline(always)]
    pub fn pick(&mut self, ready: u64) -> usize {
        self.scheduler.pick(&Candidates {
            ready,
            active: self.ready | self.sleeping,
            arrivals: &self.arrivals,
        })
    }

    /// Leaves this cycle unused.
    pub fn decline(&mut self, now: Cycle) {
        self.next = now + 1;
    }

    /// Each warp that has not ended, with its place in the order of arrival and what it does unless it is a candidate.
    pub fn residents(&self) -> impl Iterator<Item = (usize, u64, WarpState)> {
        let waiting = self.waiting.values().fold(0, |all, warps| all | warps);
        bits(self.ready | self.sleeping | waiting).map(|warp| {
            let state = if self.is_waiting(warp, Wait::Memory) {
                WarpState::Memory
            } else if self.is_waiting(warp, Wait::Barrier) {
                WarpState::Barrier
            } else {
                WarpState::Waiting
            };
            (warp, self.arrivals[warp], state)
        })
    }

    /// Holds back the warps that need the register file, if the tensor core has it.
    #[inline(never)]
    fn yield_register_file(&mut self, now: Cycle) {
        if let Some(free) = self.tensor_core.register_file_free(now) {
            let exempt = self.wanting[Pipe::Uniform] | self.wanting[Pipe::Control];
            self.throttle(now, self.ready & !exempt, free);
        }
    }

    /// Makes the warps ready whose time has come, unless another has taken their pipe since they went to sleep.
    #[inline(always)]
    fn wake(&mut self, now: Cycle) {
        let mut woken = self.wheel.take(now);
        self.ready |= woken;
        self.sleeping &= !woken;
        self.throttled &= !woken;
        while woken != 0 {
            let pipe = self.pipes[woken.trailing_zeros() as usize % MOST_WARPS];
            if self.pipe_free[pipe] > now {
                self.throttle(now, woken & self.wanting[pipe], self.pipe_free[pipe]);
            }
            woken &= !self.wanting[pipe];
        }
    }

    /// Reads the operands of a warp that issues now. Gives the cycles that the sub-core loses by that.
    #[inline(always)]
    pub fn read_operands(&mut self, now: Cycle, warp: usize, op: &Op) -> u32 {
        let is_same_warp = std::mem::replace(&mut self.latest_warp, warp) == warp;
        let lost = self
            .register_file
            .read(now, op.reads[usize::from(is_same_warp)]);
        self.banks_free = now + 1 + lost.max(op.dispatch_stall);
        lost
    }

    /// Uses this cycle for a warp, which is then in no state.
    #[inline(always)]
    pub fn issue(&mut self, now: Cycle, warp: usize, pipe: Pipe, interval: u32, slots: &mut Slots) {
        let bit = 1 << (warp % MOST_WARPS);
        slots.cycles[Slot::Issued] += 1;
        self.counted = now + 1;
        self.ready &= !bit;
        self.wanting[pipe] &= !bit;
        self.pipe_free[pipe] = now + interval;
        self.throttle(now, self.ready & self.wanting[pipe], now + interval);
        self.next = select_unpredictable(self.ready != 0, now + 1, self.wheel.next(now));
    }
}
