//! Leaves in the L2 cache, in no time, what a copy, or a launch that was not timed, would have left there.

use std::ops::Range;

use super::{Memory, Role};
use crate::cache::{LINE_BYTES, Sectors};
use crate::hooks::At;
use crate::index::SliceId;

/// What a launch did to one line.
#[derive(Clone, Copy, Debug, Default)]
pub struct LineUse {
    /// A bit for each word that was written.
    written_words: u32,
    /// By half: the sectors that its SMs read.
    read: [Sectors; 2],
    /// By half: the sectors of which its SMs' reads and stores would keep a copy there.
    copied: [Sectors; 2],
    /// By half: the sectors of which other SMs' stores, and atomics, would drop the copy there.
    dropped: [Sectors; 2],
}

/// What an access does to its words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// A load, or the source of a copy.
    Read,
    /// A store, or the target of a copy.
    Write,
    /// An atomic, which its line's home slice carries out.
    Atomic,
}

impl LineUse {
    /// Adds an access to the words in a mask, by an SM of a half: see [`super::half_of_sm`].
    #[inline]
    pub fn add(&mut self, operation: Operation, half: usize, words: u32) {
        let sectors = Sectors::touched_by(words);
        if operation != Operation::Write {
            self.read[half] = self.read[half] | sectors;
        }
        if operation != Operation::Read {
            self.written_words |= words;
            self.drop_copy(1 - half, sectors);
        }
        if operation == Operation::Atomic {
            self.drop_copy(half, sectors);
        } else {
            self.copied[half] = self.copied[half] | sectors;
        }
    }

    fn drop_copy(&mut self, half: usize, sectors: Sectors) {
        self.copied[half] = self.copied[half].without(sectors);
        self.dropped[half] = self.dropped[half] | sectors;
    }

    /// Adds what other blocks did to the same line.
    pub fn merge(&mut self, other: Self) {
        self.written_words |= other.written_words;
        for half in 0..2 {
            self.read[half] = self.read[half] | other.read[half];
            self.copied[half] = self.copied[half] | other.copied[half];
            self.dropped[half] = self.dropped[half] | other.dropped[half];
        }
    }
}

impl Memory {
    /// Has mechanisms take the lines that are warmed from now on to be for a launch that starts.
    pub fn warm_for(&mut self, launch: At) {
        self.warming = At {
            is_copy: true,
            ..launch
        };
    }

    /// Makes a line the most recently used. What it displaces is taken to have been written back during the launch.
    pub fn warm(&mut self, line: u64, used: LineUse, fetch_sectors: u32) {
        let at = self.warming;
        let cause = || (at, line * LINE_BYTES);
        let home = self.map.home(line, || at);
        let slices = self.map.slices;
        let mut read = used.read.map(|sectors| sectors.widened(fetch_sectors));
        let dirty = Sectors::touched_by(used.written_words);
        let filled = Sectors::filled_by(used.written_words);
        if slices.has_halves {
            let far = 1 - slices.half_of(home.slice);
            let proxy_id = slices.counterpart(home.slice, home.line);
            let proxy = self.slice(proxy_id);
            let held = if read[far].is_empty() {
                Sectors::NONE
            } else {
                proxy.touch_copy(home.line)
            };
            proxy.drop_copy(home.line, used.dropped[far]);
            if !used.copied[far].is_empty() {
                let fetched = read[far].without(used.dropped[far]);
                let copied = used.copied[far].without(dirty.without(filled | read[far]));
                self.warm_in(
                    proxy_id,
                    home.line,
                    Role::Proxy,
                    [fetched | copied, Sectors::NONE],
                    cause,
                );
            }
            // Reads that hit in the copy never reach the home, whose line grows old.
            read[far] = read[far].without(held.without(dirty));
        }
        let valid = read[0] | read[1] | filled;
        if !(valid | dirty).is_empty() {
            self.warm_in(home.slice, home.line, Role::Home, [valid, dirty], cause);
        }
    }

    /// Installs valid and dirty sectors in a slice. The lines that it then loses take their copies with them.
    #[inline]
    fn warm_in(
        &mut self,
        slice: SliceId,
        line: u64,
        role: Role,
        sectors: [Sectors; 2],
        cause: impl FnOnce() -> (At, u64),
    ) {
        let slices = self.map.slices;
        for lost in self.slice(slice).warm(line, role, sectors, cause) {
            if slices.has_halves {
                self.slice(slices.counterpart(slice, lost))
                    .drop_copy(lost, Sectors::ALL);
            }
        }
    }

    /// Leaves what a copy through the L2 cache would. The copy engines are in the second half. A copy's lines, and
    /// what they displace, are taken to be written back during the copy.
    pub fn copy_through(&mut self, bytes: Range<u64>, writes: bool) {
        let slices = self.map.slices;
        let end = bytes.end.div_ceil(LINE_BYTES);
        // Lines before these would be displaced even from the sets that get fewest.
        let start = (bytes.start / LINE_BYTES).max(end.saturating_sub(2 * self.capacity_lines));
        let at = self.warming;
        for line in start..end {
            let cause = || (at, line * LINE_BYTES);
            let home = self.map.home(line, || at);
            self.warm_in(
                home.slice,
                home.line,
                Role::Home,
                [Sectors::ALL, Sectors::NONE],
                cause,
            );
            if !slices.has_halves {
                continue;
            }
            let proxy = slices.counterpart(home.slice, home.line);
            if slices.half_of(home.slice) == 0 {
                self.warm_in(
                    proxy,
                    home.line,
                    Role::Proxy,
                    [Sectors::ALL, Sectors::NONE],
                    cause,
                );
            } else if writes {
                self.slice(proxy).drop_copy(home.line, Sectors::ALL);
            }
        }
    }
}
