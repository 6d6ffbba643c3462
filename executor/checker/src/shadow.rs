//! What is remembered about each word of memory: which bytes have been written, and who touched it last.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use warpstep_lowering::mask::lanes;

use crate::zeroed::{Atomics, Zeroed};

/// One thread's access to some bytes of a word.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    /// See [`crate::order`]. At 0, it is older than everything.
    pub time: u32,
    pub block: u32,
    /// From the bottom: four bits for the bytes, the flags below, ten for the thread, and the site.
    pub tag: u32,
}

impl Record {
    pub const BYTES: u32 = 15;
    pub const STRONG: u32 = 1 << 4;
    /// It is strong only within its block.
    pub const NARROW: u32 = 1 << 5;
    /// It is an asynchronous copy that nothing has waited for.
    pub const IN_FLIGHT: u32 = 1 << 6;
    /// It is one of several writes of one value.
    const UNANIMOUS: u32 = 1 << 7;
    const THREAD_SHIFT: u32 = 8;
    const SITE_SHIFT: u32 = 18;
    pub const SITES: usize = 1 << (32 - Self::SITE_SHIFT);

    pub fn tag(site: usize, thread: usize) -> u32 {
        (site as u32) << Self::SITE_SHIFT | (thread as u32) << Self::THREAD_SHIFT
    }

    pub fn site(self) -> usize {
        (self.tag >> Self::SITE_SHIFT) as usize
    }

    pub fn thread(self) -> usize {
        (self.tag >> Self::THREAD_SHIFT) as usize % 1024
    }

    /// Whether two accesses, of which one writes, need an order between them.
    #[inline(always)]
    fn clashes(self, other: Self) -> bool {
        let (both, either) = (self.tag & other.tag, self.tag | other.tag);
        both & Self::BYTES != 0
            && (both & Self::STRONG == 0 || either & Self::NARROW != 0 && self.block != other.block)
    }
}

/// The latest write, and two reads that are not ordered: one of which is not the next writer's own. The second read
/// has only a tag, and takes the first's block and time. Only one host thread uses cells at a time.
pub(crate) struct Cell([AtomicU32; 7]);

const WRITE: usize = 0;
const READ: usize = 3;
const OTHER_READ: usize = 6;

impl Cell {
    #[inline(always)]
    fn get(&self, slot: usize) -> Record {
        let [time, block, tag] = [0, 1, 2].map(|word| self.0[slot + word].load(Relaxed));
        Record { time, block, tag }
    }

    #[inline(always)]
    fn set(&self, slot: usize, Record { time, block, tag }: Record) {
        self.0[slot].store(time, Relaxed);
        self.0[slot + 1].store(block, Relaxed);
        self.0[slot + 2].store(tag, Relaxed);
    }

    /// Records an access. Gives an earlier one that races with it, and whether that wrote.
    #[inline(always)]
    pub fn visit(
        &self,
        new: Record,
        writes: bool,
        mut precedes: impl FnMut(Record) -> bool,
    ) -> Option<(Record, bool)> {
        let (write, read) = (self.get(WRITE), self.get(READ));
        let races = write.clashes(new)
            && (writes || write.tag & Record::UNANIMOUS == 0)
            && (write.tag & Record::IN_FLIGHT != 0 || !precedes(write));
        if writes {
            self.set(WRITE, new);
            let other = Record {
                tag: self.0[OTHER_READ].load(Relaxed),
                ..read
            };
            let unordered = [read, other]
                .into_iter()
                .find(|&read| read.clashes(new) && !precedes(read));
            // Later atomics need no order with this one, but do with a plain write before it, as with a read.
            if new.tag & !write.tag & Record::STRONG != 0 && write.time >= read.time && !races {
                self.set(READ, write);
                self.0[OTHER_READ].store(0, Relaxed);
            }
            return unordered
                .map(|read| (read, false))
                .or(races.then_some((write, true)));
        } else if precedes(read) {
            self.set(READ, new);
            // Unless a thread has read again, the other read is as old as the first.
            if read.time != new.time || read.thread() != new.thread() {
                self.0[OTHER_READ].store(0, Relaxed);
            }
        } else if read.block == new.block {
            self.0[OTHER_READ].store(new.tag, Relaxed);
        }
        races.then_some((write, true))
    }

    /// Notes that several threads have made the latest write.
    pub fn make_unanimous(&self) {
        self.set(
            WRITE,
            Record {
                tag: self.get(WRITE).tag | Record::UNANIMOUS,
                ..self.get(WRITE)
            },
        );
    }

    /// Makes the latest write one that happened at this time, and has landed.
    pub fn settle(&self, time: u32) {
        let write = self.get(WRITE);
        self.set(
            WRITE,
            Record {
                time,
                tag: write.tag & !Record::IN_FLIGHT,
                ..write
            },
        );
    }
}

// SAFETY: a cell is made of atomics.
unsafe impl Atomics for Cell {
    fn clear(&self) {
        self.0.iter().for_each(|word| word.store(0, Relaxed));
    }
}

/// The shadow of some addresses.
pub(crate) struct Shadow {
    pub range: Range<u64>,
    /// By word, a bit for each byte that has been written; `None` if all count as written.
    written: Option<Zeroed<AtomicU8>>,
    cells: OnceLock<Zeroed<Cell>>,
}

impl Shadow {
    pub fn new(range: Range<u64>, tracks_writes: bool) -> Self {
        let mut shadow = Self {
            range,
            written: None,
            cells: OnceLock::new(),
        };
        shadow.written = tracks_writes.then(|| Zeroed::new(shadow.word_count()));
        shadow
    }

    fn word_count(&self) -> usize {
        (self.range.end.div_ceil(4) - self.range.start / 4) as usize
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, size: u64) -> bool {
        address >= self.range.start && address.saturating_add(size) <= self.range.end
    }

    /// The index of each word that has some of these bytes, which it must hold, and a bit for each of those.
    #[inline(always)]
    pub fn words(&self, address: u64, size: u64) -> impl Iterator<Item = (usize, u32)> + use<> {
        let (origin, end) = (self.range.start / 4, address + size);
        (address / 4..end.div_ceil(4)).map(move |word| {
            let (before, after) = (
                address.saturating_sub(4 * word),
                (4 * word + 4).saturating_sub(end),
            );
            ((word - origin) as usize, 15 << before & 15 >> after)
        })
    }

    pub fn cells(&self) -> &[Cell] {
        self.cells.get_or_init(|| Zeroed::new(self.word_count()))
    }

    pub fn written(&self) -> Option<&[AtomicU8]> {
        self.written.as_deref()
    }

    /// Notes that some bytes have been written, as far as it holds them.
    #[inline(always)]
    pub fn mark(&self, bytes: Range<u64>) {
        let (start, end) = (
            bytes.start.max(self.range.start),
            bytes.end.min(self.range.end),
        );
        let Some(written) = self.written().filter(|_| start < end) else {
            return;
        };
        for (word, bits) in self.words(start, end - start) {
            match bits {
                15 => written[word].store(15, Relaxed),
                _ => _ = written[word].fetch_or(bits as u8, Relaxed),
            }
        }
    }

    /// Notes that some bytes, which it holds, are as good as unwritten.
    pub fn unmark(&self, address: u64, size: u64) {
        let Some(written) = self.written() else {
            return;
        };
        for (word, bits) in self.words(address, size) {
            written[word].fetch_and(!bits as u8, Relaxed);
        }
    }

    /// For each of up to 32 bytes that it holds, whether it has never been written.
    #[inline(always)]
    pub fn unwritten(&self, address: u64, size: u64) -> u32 {
        let Some(written) = self.written() else {
            return 0;
        };
        let missing = (0..).step_by(4).zip(self.words(address, size)).fold(
            0_u64,
            |missing, (at, (word, bits))| {
                missing | u64::from(bits & !u32::from(written[word].load(Relaxed))) << at
            },
        );
        (missing >> (address % 4)) as u32
    }

    /// Those of some lanes whose bytes, which it holds, may not all have been written. `extent` has all those bytes.
    #[inline(always)]
    pub fn incomplete(
        &self,
        mask: u32,
        addresses: &[u64; 32],
        size: u64,
        extent: &Range<u64>,
    ) -> u32 {
        let (Some(written), origin) = (self.written(), self.range.start / 4) else {
            return 0;
        };
        // Lanes that lie close together are quicker to look at all at once.
        let words =
            (extent.start / 4 - origin) as usize..(extent.end.div_ceil(4) - origin) as usize;
        if words.len() as u64 <= 64.max(8 * size) {
            let all = written[words]
                .iter()
                .fold(15, |all, word| all & word.load(Relaxed));
            if all == 15 {
                return 0;
            }
        }
        let is_whole = |byte: u64| written[(byte / 4 - origin) as usize].load(Relaxed) == 15;
        let mut incomplete = 0;
        for lane in lanes(mask) {
            let (first, last) = (addresses[lane], addresses[lane] + size - 1);
            if !is_whole(last) || size > 4 && !(first..last).step_by(4).all(is_whole) {
                incomplete |= 1 << lane;
            }
        }
        incomplete
    }

    /// Whether any of some bytes has been written, as far as it holds them.
    pub fn is_any_written(&self, bytes: Range<u64>) -> bool {
        (bytes.start.max(self.range.start)..bytes.end.min(self.range.end))
            .any(|byte| self.unwritten(byte, 1) == 0)
    }

    pub fn forget_writes(&self) {
        self.written.iter().for_each(Zeroed::clear);
    }

    pub fn forget_accesses(&self) {
        self.cells.get().into_iter().for_each(Zeroed::clear);
    }
}
