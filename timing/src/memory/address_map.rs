//! Which L2 slice a line belongs to.

use warpstep_plugin as plugin;

use super::Role;
use crate::Gpu;
use crate::cache::LINE_BYTES;
use crate::hooks::{At, Hook, Hooks};
use crate::index::SliceId;
use crate::policy::{AddressHash, Checked, share_of};

/// With an odd number of slices, the last has no counterpart. This bit marks the numbers of its lines, since their
/// copies are spread over the first half, beside those of other slices.
const UNPAIRED: u64 = 1 << 51;

/// These mark the numbers of lines that a mechanism has put on a chip or in a slice, so that none is taken for another line.
const ON_CHIP: u64 = 1 << 50;
const IN_SLICE: u64 = 1 << 49;

/// SMs go to the halves in so many runs of neighbours, in turn, as an H100's GPCs do.
const RUNS_OF_SMS: u32 = 8;

/// The half of the L2 cache that an SM reaches, on a GPU with so many `sms`: 0 or 1.
pub fn half_of_sm(sm: u32, sms: u32) -> usize {
    (sm * RUNS_OF_SMS.min(sms) / sms) as usize % 2
}

/// The L2 cache may be in two halves, of which an SM reaches only one. Each line has a *home* slice, in front of its
/// DRAM channel, and a *proxy* in the other half, which passes requests on and keeps a copy.
pub(crate) struct AddressMap {
    hash: Checked<dyn AddressHash>,
    pub slices: Slices,
    /// How many consecutive lines go to one slice.
    interleave: u32,
    chips: u32,
    pub hooks: Hooks,
}

/// Where a line is at home.
#[derive(Clone, Copy)]
pub(crate) struct Home {
    pub slice: SliceId,
    /// The line's number among those of that slice.
    pub line: u64,
}

impl AddressMap {
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            hash: gpu.l2.slice_hash.checked(&()),
            slices: Slices::new(gpu),
            interleave: gpu.l2.interleave_bytes / LINE_BYTES as u32,
            chips: gpu.interconnect.chips,
            hooks: Hooks::default(),
        }
    }

    /// `at` gives mechanisms the origin of the access.
    #[inline]
    pub fn home(&mut self, line: u64, at: impl FnOnce() -> At) -> Home {
        if self.hooks.has(Hook::MapLine) {
            return self.chosen_home(line, at());
        }
        let (slice, number) = self.spread(line, self.slices.count);
        self.home_in(slice, number)
    }

    /// The home that the mechanisms choose.
    #[cold]
    fn chosen_home(&mut self, line: u64, at: At) -> Home {
        let count = self.slices.count;
        match self
            .hooks
            .map_line(at, line * LINE_BYTES, count, self.chips)
        {
            plugin::Home::AsUsual => {
                let (slice, number) = self.spread(line, count);
                self.home_in(slice, number)
            }
            plugin::Home::Chip(chip) => {
                let first_of = |chip: u32| (chip * count).div_ceil(self.chips);
                let first = first_of(chip as u32);
                debug_assert_eq!(share_of(first as usize, count, self.chips), chip as u32);
                let (slice, number) = self.spread(line, first_of(chip as u32 + 1) - first);
                self.home_in(first + slice, number | ON_CHIP)
            }
            plugin::Home::Slice { slice, line } => self.home_in(slice as u32, line | IN_SLICE),
        }
    }

    /// Which of so many slices a line goes to, and its number there.
    #[inline(always)]
    fn spread(&self, line: u64, slices: u32) -> (u32, u64) {
        let interleave = u64::from(self.interleave);
        let chunk = line / interleave;
        let number = chunk / u64::from(slices) * interleave + line % interleave;
        (self.hash.index(chunk, slices), number)
    }

    #[inline(always)]
    fn home_in(&self, slice: u32, number: u64) -> Home {
        let is_unpaired = self.slices.has_halves && slice == self.slices.count / 2 * 2;
        Home {
            slice: SliceId::new(slice as usize),
            line: if is_unpaired {
                number | UNPAIRED
            } else {
                number
            },
        }
    }

    /// The slice to which an SM of a half sends its requests for a line.
    #[inline]
    pub fn route(&self, half: usize, home: Home) -> (SliceId, Role) {
        let is_far = self.slices.has_halves && self.slices.half_of(home.slice) != half;
        let through_proxy = (self.slices.counterpart(home.slice, home.line), Role::Proxy);
        // Either is as likely as the other, so the host could not predict a branch.
        std::hint::select_unpredictable(is_far, through_proxy, (home.slice, Role::Home))
    }
}

/// How slices are arranged in halves and partitions.
#[derive(Clone, Copy)]
pub(crate) struct Slices {
    count: u32,
    per_partition: u32,
    pub has_halves: bool,
}

impl Slices {
    pub fn new(gpu: &Gpu) -> Self {
        Self {
            count: gpu.l2_slices(),
            per_partition: gpu.l2.slices_per_channel,
            has_halves: gpu.l2.halves,
        }
    }

    /// 0 or 1.
    #[inline]
    pub fn half_of(self, slice: SliceId) -> usize {
        usize::from(slice.index() as u32 >= self.count / 2)
    }

    /// Of the two slices that can hold a line, the one that is not this one.
    #[inline]
    pub fn counterpart(self, slice: SliceId, slice_line: u64) -> SliceId {
        let half = self.count as usize / 2;
        let unpaired = 2 * half;
        let slice = slice.index();
        SliceId::new(if slice == unpaired {
            (slice_line % half.max(1) as u64) as usize
        } else if slice_line & UNPAIRED != 0 {
            unpaired
        } else {
            std::hint::select_unpredictable(slice < half, slice + half, slice.wrapping_sub(half))
        })
    }

    /// The number under which the hub gets mail, which follows the partitions'.
    #[inline]
    pub fn hub(self) -> usize {
        (self.count / self.per_partition) as usize
    }

    /// The number of a slice's partition.
    #[inline]
    pub fn partition_of(self, slice: SliceId) -> usize {
        (slice.index() as u32 / self.per_partition) as usize
    }
}
