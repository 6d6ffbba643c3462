//! Notes what a timed launch really uses of the things that the model does not time.

use std::collections::BTreeMap;
use std::ops::Range;

use warpstep_lowering::machine::Listing;
use warpstep_timing::{Unmodelled, UnmodelledSet};

use crate::launch::{Locate, TimingInputs};

#[derive(Default)]
pub(crate) struct Uses {
    pub found: UnmodelledSet,
    /// The instructions that would add to that, by ascending number.
    instructions: Vec<(u32, Unmodelled)>,
    locate: Option<Locate>,
    /// The start of each allocation that has been located, by its end.
    allocations: BTreeMap<u64, u64>,
}

impl Uses {
    pub fn new(listing: &Listing, inputs: Option<&TimingInputs>) -> Self {
        Self {
            found: inputs.map(|inputs| inputs.unmodelled).unwrap_or_default(),
            instructions: listing.unmodelled.clone(),
            locate: inputs.map(|inputs| inputs.locate.clone()),
            allocations: BTreeMap::new(),
        }
    }

    /// A warp executes the instructions with these numbers.
    #[inline]
    pub fn execute(&mut self, numbers: Range<u32>) {
        let first = self.instructions.partition_point(|&(number, _)| number < numbers.start);
        // Each kind is dropped from the list once it is found, so that its later instructions cost nothing.
        if self.instructions.get(first).is_some_and(|(number, _)| numbers.contains(number)) {
            let executed =
                self.instructions[first..].iter().take_while(|(number, _)| numbers.contains(number));
            self.found.extend(executed.map(|&(_, used)| used));
            self.instructions.retain(|&(_, used)| !self.found.contains(used));
        }
    }

    /// A warp accesses global memory at this address.
    #[inline]
    pub fn access(&mut self, address: u64) {
        let next = self.allocations.range(address + 1..).next();
        if next.is_some_and(|(_, &start)| start <= address) {
            return;
        }
        if let Some((range, used)) = self.locate.as_ref().and_then(|locate| locate(address)) {
            self.allocations.insert(range.end, range.start);
            self.found.extend(used);
        }
    }
}
