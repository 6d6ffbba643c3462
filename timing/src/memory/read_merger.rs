//! A group of neighbouring SMs sends one request for sectors that several of them want at about the same time.
//!
//! Hardware does that in each GPC, before the crossbar, and fills a GPC with consecutive blocks. Here it is decided at the slice, where requests are in order of time.

use super::Packet;
use crate::Gpu;
use crate::cache::Sectors;
use crate::host_cache::prefetch_index;
use crate::time::Tick;

/// How many reads a slice remembers, which is far more than can be under way to it.
const PLACES: usize = 256;
/// The bits that a set of sectors takes.
const SECTOR_BITS: u32 = 4;

#[derive(Clone, Copy, Default)]
struct RecentRead {
    /// Its line and its group, above its sectors.
    key_and_sectors: u64,
    until: Tick,
    /// How many more reads can go with it.
    room: u32,
}

pub(super) struct ReadMerger {
    groups: u32,
    /// What an SM's number is multiplied by to give its group, with 16 bits of fraction.
    group_scale: u32,
    ticks: u64,
    most_reads: u32,
    /// It has no entries until the first read comes.
    recent: Vec<RecentRead>,
}

impl ReadMerger {
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            groups: gpu.crossbar.groups,
            group_scale: (gpu.crossbar.groups.min(gpu.sms) << 16).div_ceil(gpu.sms),
            ticks: gpu.ticks(gpu.crossbar.clock_khz, gpu.crossbar.merge_cycles),
            most_reads: gpu.crossbar.merges,
            recent: Vec::new(),
        }
    }

    #[inline]
    fn key(&self, read: &Packet) -> u64 {
        let group = (read.origin.sm.index() as u32 * self.group_scale) >> 16;
        read.access.line * u64::from(self.groups) + u64::from(group)
    }

    #[inline]
    fn place(key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % PLACES
    }

    /// Tells the host that a request will come soon.
    #[inline]
    pub fn expect(&self, read: &Packet) {
        prefetch_index(&self.recent, Self::place(self.key(read)));
    }

    /// Tells whether a read goes with an earlier one. If not, later ones can go with it for a while after `now`, when it is served.
    #[inline]
    pub fn merges(&mut self, now: Tick, read: &Packet) -> bool {
        if self.ticks == 0 {
            return false;
        }
        self.recent.resize(PLACES, RecentRead::default());
        let key = self.key(read);
        let sectors = read.access.sectors;
        let earlier = &mut self.recent[Self::place(key)];
        let is_same_line = (earlier.key_and_sectors ^ key << SECTOR_BITS) >> SECTOR_BITS == 0;
        let is_covered = sectors
            .without(Sectors::from_bits(earlier.key_and_sectors as u8))
            .is_empty();
        if is_same_line && is_covered && read.arrival < earlier.until && earlier.room > 0 {
            earlier.room -= 1;
            return true;
        }
        *earlier = RecentRead {
            key_and_sectors: key << SECTOR_BITS | u64::from(sectors.bits()),
            until: now + self.ticks,
            room: self.most_reads - 1,
        };
        false
    }
}
