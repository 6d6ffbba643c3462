//! What a launch can use and the timing model does not time. The cycles of such a launch can be far off.

use enumset::{EnumSet, EnumSetType};

/// One such thing.
#[derive(Debug, EnumSetType)]
pub enum Unmodelled {
    /// Cache policies that are chosen while a kernel runs or that name a range, `applypriority` and `discard`.
    CacheHints,
    /// They take no time beyond their call.
    DriverFunctions,
    /// The host's use of it cannot be seen on this machine, so its pages stay on the GPU.
    ManagedMemory,
    /// A programmatic dependent launch that had to wait for the end of the one before.
    DependentLaunch,
    /// Children that it waited for ran in no time, since its own blocks might have left them no room.
    AwaitedChildren,
    /// Real time has decided when some work started or ended, so another run can differ.
    HostPace,
}

/// All that one launch used.
pub type UnmodelledSet = EnumSet<Unmodelled>;

impl Unmodelled {
    /// What the statistics and the manual call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::CacheHints => "cache hints",
            Self::DriverFunctions => "printf, malloc and other driver functions",
            Self::ManagedMemory => "managed memory",
            Self::DependentLaunch => "early start of dependent launches",
            Self::AwaitedChildren => "waiting for child launches",
            Self::HostPace => "the host's pace",
        }
    }
}
