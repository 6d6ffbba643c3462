//! Decides when the warps of a timed run sleep, and what wakes them.

use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::mask::lanes;
use warpstep_lowering::mbarrier;
use warpstep_timing::{Cycle, Gpu, Signal};

use super::grid::{Grid, Worker};
use super::resident::ResidentBlock;
use crate::machine::{MbarrierPlace, Petition};
use crate::mask::WarpMask;

/// How long a warp that waits for another launch sleeps before it looks again.
const LAUNCH_POLL_CYCLES: u32 = 200;
/// How long a warp waits for registers before it goes on without. The launch may have only an estimate of their number,
/// so a wait that never ends would prove no fault of the kernel's.
const LONGEST_WAIT_FOR_REGISTERS: u32 = 1 << 20;

/// The warps of a block that the worker's machine has entered.
pub(super) struct Waiters<'a> {
    pub gpu: &'a Gpu,
    pub grid: &'a Grid,
    pub worker: &'a mut Worker,
    pub resident: &'a mut ResidentBlock,
}

impl Waiters<'_> {
    /// See [`warpstep_timing::SmWorkload::wait`].
    pub fn wait(&mut self, warp: usize, now: Cycle) -> Option<Cycle> {
        let petition = self.resident.turns[warp].petition?;
        if self.is_granted(warp, petition) {
            self.end_wait(warp, petition);
            return None;
        }
        let first_deadline = match petition {
            Petition::AwaitPhase { nanoseconds: 0, .. } | Petition::AwaitCluster(_) => {
                self.gpu.end_of_sleep(now, self.gpu.core.try_wait_ns)
            }
            Petition::AwaitPhase { nanoseconds, .. } | Petition::Sleep(nanoseconds) => {
                self.gpu.end_of_sleep(now, nanoseconds)
            }
            Petition::SetRegisters(_) => now + LONGEST_WAIT_FOR_REGISTERS,
            _ => return Some(now + LAUNCH_POLL_CYCLES),
        };
        let turn = &mut self.resident.turns[warp];
        let deadline = *turn.deadline.get_or_insert(first_deadline);
        if now < deadline {
            return Some(deadline);
        }
        // Its other lanes may be what it waits for, and they get their turn when its loop yields.
        if !matches!(petition, Petition::Sleep(_)) {
            turn.fuel = -1;
        }
        self.end_wait(warp, petition);
        None
    }

    /// See [`warpstep_timing::SmWorkload::woken`].
    pub fn woken(&mut self, sleeping: WarpMask) -> WarpMask {
        let mut woken = 0;
        for warp in lanes(sleeping) {
            let is_granted = match self.resident.turns[warp].petition {
                // Those are looked at only in their own time, which keeps them in order with other SMs' steps.
                None | Some(Petition::AwaitPredecessor | Petition::AwaitChildren(_)) => false,
                Some(petition) => self.is_granted(warp, petition),
            };
            woken |= u32::from(is_granted) << warp;
        }
        woken
    }

    /// A signal reaches the block.
    pub fn take(&mut self, signal: Signal) {
        self.worker.tally.has_signal = true;
        match signal {
            Signal::Mbarrier(update) => {
                let machine = &mut self.worker.machine;
                let place = MbarrierPlace {
                    rank: machine.context().cluster_rank,
                    offset: update.address,
                };
                let state = machine.mbarrier(place);
                *state =
                    mbarrier::advance_by_many(*state, update.arrivals, update.bytes, update.drops);
            }
            Signal::ClusterRelease => {
                if let Some((cluster, rank)) = self.resident.block.cluster() {
                    cluster.release(rank);
                }
            }
        }
    }

    /// Whether what a warp waits for has happened.
    fn is_granted(&mut self, warp: usize, petition: Petition) -> bool {
        let launch = &self.grid.running.launch;
        match petition {
            Petition::AwaitPredecessor => !self.grid.has_predecessor,
            Petition::AwaitChildren(block) => !launch.system.has_children(block),
            Petition::LaunchDependents => true,
            Petition::AwaitPhase { place, parity, .. } => {
                mbarrier::parity(*self.worker.machine.mbarrier(place)) != parity
            }
            Petition::AwaitCluster(lanes) => {
                let cluster = self.resident.block.cluster();
                cluster.is_none_or(|(cluster, rank)| cluster.waiting(rank, warp) & lanes == 0)
            }
            Petition::Sleep(_) => false,
            Petition::SetRegisters(count) => self.has_registers_for(warp, count),
        }
    }

    /// Whether the block's share of its SM's registers allows a warp so many, beside what its other warps have.
    fn has_registers_for(&self, warp: usize, count: u32) -> bool {
        // ptxas drops the instruction from a kernel that does not bound its registers.
        let kernel = &self.grid.running.launch.kernel;
        let bounds = &kernel.function(kernel.id()).bounds;
        if bounds.max_registers.is_none()
            && bounds.required_threads.or(bounds.max_threads).is_none()
        {
            return true;
        }
        let turns = &self.resident.turns;
        let share = self.gpu.registers_per_sm / self.grid.running.launch.blocks_per_sm;
        let others = lanes(self.resident.block.live() & !(1 << warp));
        let taken: u32 = others.map(|other| turns[other].registers).sum();
        count <= turns[warp].registers || (taken + count) * WARP_SIZE as u32 <= share
    }

    fn end_wait(&mut self, warp: usize, petition: Petition) {
        let turn = &mut self.resident.turns[warp];
        turn.deadline = None;
        match petition {
            Petition::SetRegisters(count) => turn.registers = count,
            Petition::LaunchDependents => {
                let is_first = !std::mem::replace(&mut self.resident.has_triggered, true);
                self.worker.tally.blocks_done_with_trigger += u64::from(is_first);
            }
            _ => {}
        }
    }
}
