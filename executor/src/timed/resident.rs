//! What a timed run keeps for each block on an SM, and for each of its warps.

use warpstep_timing::{Cycle, LaunchId};

use crate::block::Block;
use crate::machine::Petition;
use crate::recording::Trail;
use crate::warp::WarpStatus;

/// What a CTA slot holds. Its memory serves one block after another.
#[derive(Default)]
pub(super) struct ResidentBlock {
    pub block: Block,
    pub launch: LaunchId,
    /// By warp.
    pub turns: Vec<Turn>,
    pub trails: Vec<Trail>,
    /// Whether it has let the next launch start.
    pub has_triggered: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Turn {
    /// Each warp has its own, or one that polls might never be the one to use it up and let its other lanes run.
    pub fuel: i32,
    /// What its latest step came to.
    pub status: WarpStatus,
    /// What that step asked for, which takes effect once the model has issued it, and when its time is up.
    pub petition: Option<Petition>,
    pub deadline: Option<Cycle>,
    /// How many registers each of its threads has.
    pub registers: u32,
}
