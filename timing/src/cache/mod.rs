//! A sectored, set-associative cache with its outstanding misses. Every cache of the model is one of these.
//!
//! A line takes its place when its data arrives, so no way is ever reserved and a fill never has to wait.

mod misses;
mod sectors;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::misses::Misses;
pub(crate) use self::sectors::{LINE_BYTES, SECTOR_BYTES, Sectors};
use crate::config;
use crate::counters::Lookups;
use crate::policy::{AddressHash, Prefetcher, Replacement};

/// What came of a read.
pub(crate) enum Read {
    Hit,
    /// The waiter is kept until a fill completes it. These sectors, which may be none, must be fetched.
    Miss(Sectors),
    /// It would miss and cannot now. Nothing has changed.
    Refused,
}

/// The dirty sectors of a line that has lost its place.
pub(crate) struct Evicted {
    pub line: u64,
    pub dirty: Sectors,
}

struct Line {
    number: u64,
    set: u32,
    valid: Sectors,
    dirty: Sectors,
}

/// `T` is what waits for a miss.
pub(crate) struct Cache<T> {
    config: config::Cache,
    /// It grows as lines are first used, so that an empty cache costs nothing.
    lines: Vec<Line>,
    /// Where each line is in `lines`: quicker on the host than searching a set's ways.
    slots: FxHashMap<u64, u32>,
    /// By set: how many more lines it can take.
    room: Vec<u32>,
    misses: Misses<T>,
    hash: Box<dyn AddressHash>,
    replacement: Box<dyn Replacement>,
    prefetcher: Box<dyn Prefetcher>,
}

impl<T: Copy> Cache<T> {
    /// A cache that must be given a size with [`Self::reset`].
    pub fn new(config: &config::Cache) -> Self {
        Self {
            config: *config,
            lines: Vec::new(),
            slots: FxHashMap::default(),
            room: Vec::new(),
            misses: Misses::default(),
            hash: config.set_hash.build(&()),
            replacement: config.replacement.build(&()),
            prefetcher: config.prefetcher.build(config),
        }
    }

    /// Empties it, and gives it this size.
    pub fn reset(&mut self, bytes: u32) {
        let lines = (bytes / LINE_BYTES as u32).max(1);
        let sets = lines.div_ceil(self.config.ways);
        self.lines.clear();
        self.slots.clear();
        self.room.clear();
        self.room.resize(sets as usize, lines / sets);
        self.replacement.reset(sets as usize);
    }

    /// The sectors of a line that can be read. The line counts as used.
    fn touch(&mut self, line: u64) -> Sectors {
        if self.config.perfect {
            return Sectors::ALL;
        }
        let Some(&slot) = self.slots.get(&line) else { return Sectors::NONE };
        let found = &self.lines[slot as usize];
        self.replacement.touch(found.set as usize, slot);
        found.valid
    }

    pub fn read(
        &mut self,
        line: u64,
        sectors: Sectors,
        waiter: T,
        may_miss: bool,
        count: &mut Lookups,
    ) -> Read {
        let valid = self.touch(line);
        let missing = sectors.without(valid);
        let (mut result, mut pending) = (Read::Hit, Sectors::NONE);
        if !missing.is_empty() {
            let wanted = missing.widened(self.config.fetch_sectors).without(valid);
            let waiter = Some((waiter, missing));
            let Some(fetch) = may_miss.then(|| self.misses.add(&self.config, line, wanted, waiter)).flatten()
            else {
                return Read::Refused;
            };
            (result, pending) = (Read::Miss(fetch), missing.without(fetch));
        }
        count.hits += sectors.without(missing).count();
        count.pending += pending.count();
        count.misses += missing.without(pending).count();
        result
    }

    /// The lines to try [`Self::prefetch`] on after a read.
    pub fn suggestions(&mut self, line: u64, read: &Read) -> Range<u64> {
        self.prefetcher.suggest(line, matches!(read, Read::Hit))
    }

    /// Gives the sectors of a line that must be fetched for no waiter, if there is room to.
    pub fn prefetch(&mut self, line: u64) -> Option<Sectors> {
        if self.config.perfect || self.slots.contains_key(&line) {
            return None;
        }
        self.misses.add(&self.config, line, Sectors::ALL, None).filter(|fetch| !fetch.is_empty())
    }

    /// Takes sectors that were fetched, and gives each waiter that now has all of its own to `done`.
    pub fn fill(&mut self, line: u64, sectors: Sectors, done: impl FnMut(T)) -> Option<Evicted> {
        self.misses.complete(line, sectors, done);
        self.install(line, sectors, Sectors::NONE)
    }

    /// Counts a write, which hits in the sectors that can be read.
    pub fn count_write(&mut self, line: u64, sectors: Sectors, count: &mut Lookups) {
        let missing = sectors.without(self.touch(line));
        count.hits += sectors.without(missing).count();
        count.misses += missing.count();
    }

    /// Makes sectors of a line readable or dirty, finding it a place if it has none.
    pub fn install(&mut self, number: u64, valid: Sectors, dirty: Sectors) -> Option<Evicted> {
        if let Some(&slot) = self.slots.get(&number) {
            let line = &mut self.lines[slot as usize];
            (line.valid, line.dirty) = (line.valid | valid, line.dirty | dirty);
            self.replacement.touch(line.set as usize, slot);
            return None;
        }
        let set = self.hash.index(number, self.room.len() as u32);
        let (line, room) = (Line { number, set, valid, dirty }, &mut self.room[set as usize]);
        if *room > 0 {
            *room -= 1;
            self.replacement.add(set as usize, self.lines.len() as u32);
            self.slots.insert(number, self.lines.len() as u32);
            self.lines.push(line);
            return None;
        }
        let slot = self.replacement.replace(set as usize);
        let old = std::mem::replace(&mut self.lines[slot as usize], line);
        self.slots.remove(&old.number);
        self.slots.insert(number, slot);
        (!old.dirty.is_empty()).then_some(Evicted { line: old.number, dirty: old.dirty })
    }

    /// Makes sectors unreadable.
    pub fn invalidate(&mut self, line: u64, sectors: Sectors) {
        if let Some(&slot) = self.slots.get(&line) {
            let line = &mut self.lines[slot as usize];
            line.valid = line.valid.without(sectors);
        }
    }
}
