//! The lines of an L2 slice that have sectors which are only partly written.
//!
//! Further writes mostly complete such a sector soon. The slice waits for that with only so many lines, and fetches what
//! the oldest lacks. So a scattered store costs DRAM a read, and much later a write.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::cache::Sectors;
use crate::trace::LineAccess;

pub(super) struct PartialLines {
    /// By line: the words that have been written of sectors that are not yet whole.
    words: FxHashMap<u64, u32>,
    /// The latest lines to have become partial, oldest first. Some are no longer.
    latest: VecDeque<u64>,
    capacity: usize,
}

impl PartialLines {
    pub fn new(capacity: u32) -> Self {
        Self {
            words: FxHashMap::default(),
            latest: VecDeque::new(),
            capacity: capacity as usize,
        }
    }

    /// Adds a write's words to those that its line has had, and gives the sectors that are now whole.
    #[inline]
    pub fn write(&mut self, line: u64, write: LineAccess) -> Sectors {
        if write.whole == write.sectors {
            return write.whole;
        }
        let words = self.words.entry(line).or_default();
        if *words == 0 && write.words != 0 {
            self.latest.push_back(line);
        }
        *words |= write.words;
        let whole = write.whole | Sectors::filled_by(*words);
        if *words == u32::MAX {
            self.words.remove(&line);
        }
        whole
    }

    /// Gives up waiting for the oldest line, if there are too many. Gives it with its partial sectors, if it has any.
    #[inline]
    pub fn take_overdue(&mut self) -> Option<(u64, Sectors)> {
        let is_full = self.latest.len() > self.capacity;
        let line = self.latest.pop_front_if(|_| is_full)?;
        let words = self.words.remove(&line)?;
        Some((
            line,
            Sectors::touched_by(words).without(Sectors::filled_by(words)),
        ))
    }

    /// A line has left the cache.
    pub fn forget(&mut self, line: u64) {
        self.words.remove(&line);
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.latest.clear();
    }
}
