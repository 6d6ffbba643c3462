//! What a caller chooses about the code that is made.

use crate::Geometry;
use crate::service::{Service, Space};

/// Which probes a step function carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variant {
    /// None: it only computes.
    Functional,
    /// It reports each block and access, and pauses before whatever depends on order or time.
    Traced,
    /// It reports each access, and whatever orders accesses: see [`crate::probe`].
    Checked,
    /// It reports only the addresses of its accesses, several at a time.
    Bounded,
    /// Both traced and bounded, for a timed launch that is to be compared with functional ones.
    Sampled,
    /// Likewise, and it reports what each instruction writes to registers.
    Valued,
}

impl Variant {
    /// Whether it has the probes of [`Self::Traced`].
    #[inline]
    pub fn is_traced(self) -> bool {
        matches!(self, Self::Traced | Self::Sampled | Self::Valued)
    }

    /// Whether a service may have to go through an SM's store buffer, so that step code cannot make its access itself.
    /// What no store of the kernel can change is never in that buffer.
    pub fn is_buffered(self, service: &Service) -> bool {
        let addressing = match service {
            Service::Load(loads) if !loads.read_only => loads.addressing,
            Service::Store(addressing, _) => *addressing,
            _ => return false,
        };
        self.is_traced() && matches!(addressing.space, Space::Global | Space::Generic)
    }

    /// Whether it has those of [`Self::Bounded`].
    #[inline]
    pub fn is_bounded(self) -> bool {
        matches!(self, Self::Bounded | Self::Sampled | Self::Valued)
    }
}

/// All that the code depends on, apart from the PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// How threads fall into warps.
    pub geometry: Geometry,
    /// Which probes to add.
    pub variant: Variant,
    /// When false, thread indices and loaded values count as unrelated across lanes, and every access is made
    /// lane by lane. Results must not change, which is how the passes are tested.
    pub optimise: bool,
}
