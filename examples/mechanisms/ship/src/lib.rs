//! Signature-based hit prediction (SHiP) in the L2 cache, after Wu and others (MICRO 2011).
//!
//! It is re-reference interval prediction, with a table that learns whether the lines of each instruction are ever used
//! again. Those that will not be are inserted as the next to go, so a scan passes without displacing a working set.

use std::collections::HashMap;

use warpstep_plugin::{
    Access, Counter, Level, Line, Lookup, Mechanism, NewLine, Origin, Placement, Result, Setup,
    export,
};

/// Re-reference prediction values: how soon a line is expected to be used.
const SOON: u8 = 0;
const LATE: u8 = 2;
const DISTANT: u8 = 3;
/// What the table's counters start at, and saturate at.
const FIRST_COUNT: u8 = 1;
const HIGHEST_COUNT: u8 = 7;

#[derive(Clone, Copy, Default)]
struct LineRecord {
    prediction: u8,
    signature: usize,
    is_reused: bool,
}

/// That of one memory partition.
struct Ship {
    /// The signature history counter table.
    counts: Vec<u8>,
    /// By slice and set, and then by way.
    sets: HashMap<(usize, usize), Vec<LineRecord>>,
    distant: Counter,
}

impl Ship {
    /// The records of the set of a line of the L2 cache, up to some way at least.
    fn set_of(&mut self, line: &Line, last_way: usize) -> Option<&mut [LineRecord]> {
        if line.cache.level != Level::L2 {
            return None;
        }
        let set = self.sets.entry((line.cache.unit, line.set)).or_default();
        set.resize(set.len().max(last_way + 1), LineRecord::default());
        Some(set)
    }

    fn record_of(&mut self, line: &Line) -> Option<&mut LineRecord> {
        Some(&mut self.set_of(line, line.way)?[line.way])
    }
}

impl Mechanism for Ship {
    const NAME: &str = "ship";
    const IS_LOCAL: bool = true;

    fn new(setup: &mut Setup) -> Result<Self> {
        let entries: usize = setup.parameter("entries", 1024)?;
        if entries == 0 {
            return Err("`ship.entries` must be at least 1".into());
        }
        Ok(Self {
            counts: vec![FIRST_COUNT; entries],
            sets: HashMap::new(),
            distant: setup.counter("predicted_dead", "lines"),
        })
    }

    fn place_line(&mut self, _: &Origin, new: &NewLine) -> Placement {
        let is_full = new.ways.iter().all(|way| way.is_valid);
        let Some(set) = self
            .set_of(&new.line, new.ways.len() - 1)
            .filter(|_| is_full)
        else {
            return Placement::AsUsual;
        };
        // All lines age until one is distant.
        loop {
            if let Some(way) = set.iter().position(|record| record.prediction == DISTANT) {
                return Placement::Way(way);
            }
            set.iter_mut().for_each(|record| record.prediction += 1);
        }
    }

    fn line_placed(&mut self, at: &Origin, line: &Line) {
        let signature = at.instruction as usize % self.counts.len();
        let is_dead = self.counts[signature] == 0;
        if let Some(record) = self.record_of(line) {
            *record = LineRecord {
                prediction: if is_dead { DISTANT } else { LATE },
                signature,
                is_reused: false,
            };
            self.distant.add(at, is_dead.into());
        }
    }

    fn cache_accessed(&mut self, _: &Origin, access: &Access) {
        if access.lookup == Lookup::Hit
            && let Some(record) = self.record_of(&access.line)
        {
            record.prediction = SOON;
            record.is_reused = true;
            let signature = record.signature;
            self.counts[signature] = HIGHEST_COUNT.min(self.counts[signature] + 1);
        }
    }

    fn line_evicted(&mut self, _: &Origin, line: &Line) {
        if let Some(&mut record) = self.record_of(line)
            && !record.is_reused
        {
            self.counts[record.signature] = self.counts[record.signature].saturating_sub(1);
        }
    }
}

export!(Ship);
