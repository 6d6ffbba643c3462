//! Puts off the race check of reads from shared memory.
//!
//! Most kernels write a tile, pass a barrier, read the tile many times and pass another. A read can race only with a
//! write between the same two barriers. So while no such write is near it, the read is only listed, and the next
//! barrier empties the list. The listed reads go to the shadow before any write near them, and before anything else
//! that orders threads, so every race is still found with both of its sides.

use std::ops::Range;

use warpstep_lowering::probe::{Strength, Touch};

use super::{Accesses, Inspector, Location, Who};

/// The list is emptied into the shadow when it has so many reads.
const LONGEST_LIST: usize = 1 << 14;

/// Some of the 128 equal parts of a block's shared memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Granules(u128);

impl Granules {
    /// Those that have any of some bytes, in a memory of `size` bytes.
    fn of(bytes: &Range<u64>, size: u64) -> Self {
        let granule_bits = size.div_ceil(128).next_power_of_two().ilog2();
        let first = (bytes.start >> granule_bits).min(127);
        let last = (bytes.end.saturating_sub(1) >> granule_bits).min(127);
        Self(u128::MAX << first & u128::MAX >> (127 - last))
    }

    fn overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// One warp's read.
struct Read {
    who: Who,
    size: u64,
    addresses: [u32; 32],
}

/// The running block's reads that its shadow does not have yet.
#[derive(Default)]
pub(super) struct DeferredReads {
    list: Vec<Read>,
    granules: Granules,
}

impl DeferredReads {
    pub fn clear(&mut self) {
        self.list.clear();
        self.granules = Granules::default();
    }
}

impl Inspector {
    /// Lists an access to the running block's shared memory, if its race check can wait. Tells whether it can.
    #[inline]
    pub(super) fn defer(&mut self, who: Who, accesses: &Accesses, extent: &Range<u64>) -> bool {
        // Another block of a cluster could write here, and this block's barriers would not order that.
        if self.is_clustered {
            return false;
        }
        let resident = &mut self.residents[self.running];
        let granules = Granules::of(extent, resident.block.shared.range.end);
        let touch = accesses.touch;
        if !touch.writes && touch.strength == Strength::Weak && !granules.overlap(resident.written)
        {
            self.deferred.granules.add(granules);
            self.deferred.list.push(Read {
                who,
                size: accesses.size,
                addresses: narrow(accesses.addresses),
            });
            if self.deferred.list.len() == LONGEST_LIST {
                self.record_deferred_reads();
            }
            return true;
        }
        if touch.writes {
            resident.written.add(granules);
            if granules.overlap(self.deferred.granules) {
                self.record_deferred_reads();
            }
        }
        false
    }

    /// Moves the listed reads to the shadow. None of them races with anything that is there.
    #[inline]
    pub(super) fn record_deferred_reads(&mut self) {
        if !self.deferred.list.is_empty() {
            self.record_list();
        }
    }

    #[inline(never)]
    fn record_list(&mut self) {
        let mut deferred = std::mem::take(&mut self.deferred);
        let shadow = self.residents[self.running].block.shared.clone();
        let touch = Touch {
            reads: true,
            ..Touch::default()
        };
        for read in &deferred.list {
            let accesses = Accesses {
                location: Location::Shared(self.rank),
                addresses: &read.addresses.map(u64::from),
                size: read.size,
                touch: &touch,
                alike: None,
                awaited_at: None,
                doubts: None,
            };
            self.find_races(read.who, &accesses, &shadow, Some(self.running));
        }
        deferred.clear();
        self.deferred = deferred;
    }

    /// All threads of the running block pass a barrier. Only copies in flight can race with what comes next.
    pub(super) fn forget_ordered_accesses(&mut self) {
        self.deferred.clear();
        let resident = &mut self.residents[self.running];
        resident.written = Granules::default();
        for bytes in resident.block.copies_in_flight() {
            let granules = Granules::of(bytes, resident.block.shared.range.end);
            resident.written.add(granules);
        }
    }
}

/// Shared addresses have 32 bits.
#[inline(always)]
fn narrow(addresses: &[u64; 32]) -> [u32; 32] {
    let mut narrow = [0; 32];
    for lane in 0..32 {
        narrow[lane] = addresses[lane] as u32;
    }
    narrow
}
