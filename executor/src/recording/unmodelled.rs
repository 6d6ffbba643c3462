//! Notes what a timed launch really uses of the things that the model does not time.

use std::ops::Range;

use warpstep_timing::{Unmodelled, UnmodelledSet};

use crate::machine_code::MachineCode;

pub(crate) struct Uses {
    pub found: UnmodelledSet,
    /// The instructions that would add to that, by ascending number.
    instructions: Vec<(u32, Unmodelled)>,
}

impl Uses {
    pub fn new(code: &MachineCode) -> Self {
        Self {
            found: UnmodelledSet::new(),
            instructions: code.listing.unmodelled.clone(),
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
}
