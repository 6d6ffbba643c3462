//! What the model asks of whatever executes the kernels.

use crate::{CtaSlot, Cycle, LaunchId, MbarrierUpdate, SmId, Trace};

/// A resident block, as its SM knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cta {
    /// Its launch.
    pub launch: LaunchId,
    /// Its slot, which serves another block once it has ended.
    pub slot: CtaSlot,
}

/// News that reaches a block in simulated time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// One of its `mbarrier`s changes.
    Mbarrier(MbarrierUpdate),
    /// Every thread of its cluster has arrived at their barrier.
    ClusterRelease,
}

/// What the warps of all launches under way do.
///
/// Several SMs step their warps at once, each somewhere else in the same epoch. For results not to depend on that,
/// what one SM's step writes must stay hidden from the others until [`Workload::commit`], unless the workload
/// [needs order](Workload::needs_order).
pub trait Workload: Sync {
    /// Lends one SM's part of the workload to `visitor`, on the host thread with this number.
    fn visit(&self, thread: usize, sm: SmId, visitor: &mut dyn FnMut(&mut dyn SmWorkload));

    /// Whether the steps of the next epoch must be made one at a time, by cycle and then by SM.
    fn needs_order(&self) -> bool;

    /// An epoch ends at this cycle: what its steps have written becomes visible to all SMs. Tells whether
    /// [`crate::Model::advance`] is to return with [`crate::Notice::Paused`].
    fn commit(&mut self, now: Cycle) -> bool;

    /// A lowered SM clock has put time so far ahead of the SM cycles that a launch is given.
    fn set_lost_cycles(&mut self, _launch: LaunchId, _cycles: u64) {}

    /// A launch cannot go on, so all launches end, and every CTA slot is free again.
    fn drop_blocks(&mut self) {}

    /// The thread instructions that a launch has executed so far, which count against `limits.instructions`.
    fn instructions(&mut self, launch: LaunchId) -> u64;
}

/// What the warps of one SM do.
pub trait SmWorkload {
    /// Starts the block with this number in its grid.
    fn start(&mut self, cta: Cta, block: u64);

    /// Runs a warp on, into an empty trace. It has issued all of the one before, and can issue next at `now`.
    fn step(&mut self, cta: Cta, warp: usize, now: Cycle, trace: &mut Trace);

    /// A warp has now reached the barrier or exit that ended its trace. Gives the mask of the block's warps that
    /// wait at no barrier, or `None` to end the launch with a fault.
    fn reach(&mut self, cta: Cta, warp: usize, now: Cycle) -> Option<u32>;

    /// A warp has issued a trace with [`crate::End::Wait`], or has slept since. Gives the later cycle until which it
    /// sleeps, or `None` if it goes on.
    fn wait(&mut self, _cta: Cta, _warp: usize, _now: Cycle) -> Option<Cycle> {
        None
    }

    /// Gives those of a mask of sleeping warps for which what they wait for has happened.
    fn woken(&mut self, _cta: Cta, _sleeping: u32) -> u32 {
        0
    }

    /// A signal reaches a block.
    fn signal(&mut self, _cta: Cta, _signal: Signal) {}

    /// If the barrier of a block's cluster has become complete since this was last asked for any of its blocks, gives
    /// the cycle of the last arrival. Each block then gets a [`Signal::ClusterRelease`].
    fn take_cluster_completion(&mut self, _cta: Cta) -> Option<Cycle> {
        None
    }
}

/// The memory that a launch can reach, for mechanisms that ask for data.
pub trait Contents: Send + Sync {
    /// Fills in the line that has one of the model's addresses. Tells whether there is such a line.
    fn read_line(&self, address: u64, data: &mut [u8; warpstep_plugin::LINE_BYTES]) -> bool;
}
