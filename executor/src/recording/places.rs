//! Whose memory the addresses of a timed launch are in.

use std::ops::Range;

use warpstep_timing::Place;

use crate::launch::Locate;

pub(crate) struct Places {
    locate: Option<Locate>,
    /// The allocations that have been located, by ascending address.
    allocations: Vec<(Range<u64>, Place)>,
    /// Whether one of them is managed.
    pub has_managed: bool,
}

impl Places {
    /// With no way to locate them, all addresses are the GPU's own.
    pub fn new(locate: Option<Locate>) -> Self {
        Self {
            locate,
            allocations: Vec::new(),
            has_managed: false,
        }
    }

    #[inline]
    pub fn of(&mut self, address: u64) -> Place {
        let position = self
            .allocations
            .partition_point(|(range, _)| range.end <= address);
        match self.allocations.get(position) {
            Some((range, place)) if range.contains(&address) => *place,
            _ => self.locate(address, position),
        }
    }

    #[inline(never)]
    fn locate(&mut self, address: u64, position: usize) -> Place {
        let Some((range, place)) = self.locate.as_ref().and_then(|locate| locate(address)) else {
            return Place::Device;
        };
        self.allocations.insert(position, (range, place));
        self.has_managed |= place == Place::Managed;
        place
    }
}
