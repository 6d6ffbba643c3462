//! The cache lines that a functional launch touched, with which the timing model's L2 cache can be warmed.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warpstep_timing::LINE_BYTES;

const GROUP_LINES: u64 = u64::BITS as u64;

/// A set of lines, and which of them were written. It keeps no order, so host threads cannot change it.
#[derive(Debug, Default)]
pub struct Footprint {
    /// By group of lines: a bit for each that was touched, and for each that was written.
    groups: FxHashMap<u64, [u64; 2]>,
}

impl Footprint {
    /// A warp whose accesses span no more than this is taken to touch all of it.
    pub(crate) const SMALL: u64 = 4 * LINE_BYTES;

    pub(crate) fn add(&mut self, bytes: Range<u64>, writes: bool) {
        for line in bytes.start / LINE_BYTES..bytes.end.div_ceil(LINE_BYTES) {
            let [touched, written] = self.groups.entry(line / GROUP_LINES).or_default();
            *touched |= 1 << (line % GROUP_LINES);
            *written |= u64::from(writes) << (line % GROUP_LINES);
        }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        for (group, bits) in other.groups {
            let own = self.groups.entry(group).or_default();
            *own = [own[0] | bits[0], own[1] | bits[1]];
        }
    }

    /// The bytes of each line, lowest first, and whether it was written.
    pub(crate) fn into_lines(self) -> impl Iterator<Item = (Range<u64>, bool)> {
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        groups.sort_unstable();
        groups.into_iter().flat_map(|(group, [touched, written])| {
            (0..GROUP_LINES).filter(move |bit| touched >> bit & 1 == 1).map(move |bit| {
                let start = (group * GROUP_LINES + bit) * LINE_BYTES;
                (start..start.saturating_add(LINE_BYTES), written >> bit & 1 == 1)
            })
        })
    }
}
