//! What the program has said about managed memory. It changes no result, but a timed run moves pages by it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use warpstep_timing::PageAdvice;

use super::{HOST_PAGE, floor_entry, holder_at};
use crate::error::require;
use crate::{Device, Error, Result};

/// The advice for some managed memory. A place is a device's ordinal, or -1 for the host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// Whether the memory is mostly read.
    pub is_read_mostly: bool,
    /// Where the memory should be.
    pub preferred: Option<i32>,
    /// Where the memory was last prefetched to.
    pub prefetched: Option<i32>,
    /// The places that access the memory.
    pub accessed_by: BTreeSet<i32>,
}

impl Advice {
    fn for_pages(&self) -> PageAdvice {
        let gpus = self.accessed_by.iter().filter(|&&place| place >= 0);
        PageAdvice {
            is_read_mostly: self.is_read_mostly,
            preferred: self.preferred.map(holder_at),
            accessed_by: gpus.fold(0, |mask, gpu| mask | 1 << gpu),
        }
    }

    /// What holds for two ranges together, given the advice for each.
    fn common(self, other: Self) -> Self {
        let agreed = |own, theirs| if own == theirs { own } else { None };
        Self {
            is_read_mostly: self.is_read_mostly && other.is_read_mostly,
            preferred: agreed(self.preferred, other.preferred),
            prefetched: agreed(self.prefetched, other.prefetched),
            accessed_by: &self.accessed_by & &other.accessed_by,
        }
    }
}

/// Each entry holds from its address up to the next one's.
#[derive(Default)]
pub(super) struct Advices(BTreeMap<u64, Advice>);

impl Advices {
    /// Starts an entry at an address, with the advice that holds there.
    fn split(&mut self, address: u64) {
        let current = floor_entry(&self.0, address).cloned();
        self.0.insert(address, current.unwrap_or_default());
    }

    pub fn forget(&mut self, range: Range<u64>) {
        self.0.extract_if(range, |_, _| true).for_each(drop);
    }
}

impl Device {
    /// Changes the advice for a range of one managed allocation, and gives what then holds for all of the range.
    pub fn advise(&self, address: u64, bytes: u64, change: impl Fn(&mut Advice)) -> Result<Advice> {
        let allocation = self.allocation_at(address).ok_or(Error::InvalidValue)?;
        let whole = allocation.range();
        require(allocation.kind.is_managed() && bytes > 0 && bytes <= whole.end - address)?;
        let start = whole.start.max(address / HOST_PAGE * HOST_PAGE);
        let end = (address + bytes).next_multiple_of(HOST_PAGE).min(whole.end);
        let state = &mut *self.memory.state.lock();
        let advices = &mut state.advices;
        advices.0.entry(whole.start).or_default();
        advices.split(start);
        if end < whole.end {
            advices.split(end);
        }
        let mut next = end;
        for (&first, advice) in advices.0.range_mut(start..end).rev() {
            let before = advice.for_pages();
            change(advice);
            if let Some(residency) = state
                .residency
                .as_ref()
                .filter(|_| advice.for_pages() != before)
            {
                residency
                    .table
                    .advise(residency.relative(first..next), advice.for_pages());
            }
            next = first;
        }
        let changed = advices
            .0
            .range(start..end)
            .map(|(_, advice)| advice.clone());
        Ok(changed.reduce(Advice::common).unwrap_or_default())
    }
}
