//! Notes what a timed launch really uses of the things that the model does not time.

use std::ops::Range;

use warpstep_timing::{Unmodelled, UnmodelledSet};

use crate::launch::{Locate, TimingInputs};
use crate::machine_code::MachineCode;

#[derive(Default)]
pub(crate) struct Uses {
    pub found: UnmodelledSet,
    /// The instructions that would add to that, by ascending number.
    instructions: Vec<(u32, Unmodelled)>,
    locate: Option<Locate>,
    /// The allocations that have been located, by ascending address.
    allocations: Vec<Range<u64>>,
}

impl Uses {
    pub fn new(code: &MachineCode, inputs: Option<&TimingInputs>) -> Self {
        let mut found = inputs.map(|inputs| inputs.unmodelled).unwrap_or_default();
        if code.guide.is_some() {
            found.remove(Unmodelled::RegisterSpills);
        }
        Self {
            found,
            instructions: code.listing.unmodelled.clone(),
            locate: inputs.map(|inputs| inputs.locate.clone()),
            allocations: Vec::new(),
        }
    }

    /// A warp executes the instructions with these numbers.
    #[inline]
    pub fn execute(&mut self, numbers: Range<u32>) {
        let first = self
            .instructions
            .partition_point(|&(number, _)| number < numbers.start);
        // Each kind is dropped from the list once it is found, so that its later instructions cost nothing.
        if self
            .instructions
            .get(first)
            .is_some_and(|(number, _)| numbers.contains(number))
        {
            let executed = self.instructions[first..]
                .iter()
                .take_while(|(number, _)| numbers.contains(number));
            self.found.extend(executed.map(|&(_, used)| used));
            self.instructions
                .retain(|&(_, used)| !self.found.contains(used));
        }
    }

    /// A warp accesses global memory at this address.
    #[inline]
    pub fn access(&mut self, address: u64) {
        let place = self
            .allocations
            .partition_point(|range| range.end <= address);
        if self
            .allocations
            .get(place)
            .is_some_and(|range| range.contains(&address))
        {
            return;
        }
        if let Some((range, used)) = self.locate.as_ref().and_then(|locate| locate(address)) {
            self.allocations.insert(place, range);
            self.found.extend(used);
        }
    }
}
