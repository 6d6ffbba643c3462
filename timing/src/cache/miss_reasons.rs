//! Why each instruction's accesses miss in one cache, after Hill's three Cs: compulsory, capacity and conflict.

use rustc_hash::FxHashMap;
use warpstep_plugin::{Level, Lookup};

use super::{Sectors, Sighting, Tags};
use crate::LaunchId;
use crate::counters::{Accumulate, Misses, Outcomes};
use crate::hooks::At;
use crate::index::grown;

pub(super) struct MissReasons {
    level: Level,
    /// By line: the sectors that the cache has been asked for, or given, since it was last emptied.
    seen: FxHashMap<u64, Sectors>,
    /// A fully associative cache of the same size.
    shadow: Tags,
    /// By launch and instruction.
    outcomes: Vec<Vec<Outcomes>>,
}

impl MissReasons {
    pub fn new(level: Level) -> Self {
        Self {
            level,
            seen: FxHashMap::default(),
            shadow: Tags::lru(0, 1),
            outcomes: Vec::new(),
        }
    }

    /// The cache is now empty, and has so many lines.
    pub fn reset(&mut self, lines: usize) {
        self.seen.clear();
        self.shadow.reset(lines as u32, lines.max(1) as u32);
    }

    /// The cache is given sectors of a line, which it may not have been asked for.
    pub fn note_given(&mut self, line: u64, sectors: Sectors) {
        let seen = self.seen.entry(line).or_default();
        *seen = *seen | sectors;
        self.shadow.install(line, Sectors::ALL, Sectors::NONE);
    }

    /// Counts an access, whose line `is_present` in the cache or not.
    pub fn note(&mut self, access: &Sighting, is_present: bool) {
        let seen = self.seen.get(&access.line).copied().unwrap_or_default();
        let is_in_shadow = self.shadow.contains(access.line);
        self.note_given(access.line, access.sectors);
        if !access.kind.is_data() || access.at.instruction == At::NO_INSTRUCTION {
            return;
        }
        let of_launch = grown(&mut self.outcomes, access.at.launch);
        let outcomes = grown(of_launch, access.at.instruction as usize);
        let count = match access.lookup {
            Lookup::Hit => &mut outcomes.hits,
            Lookup::Pending => &mut outcomes.pending,
            Lookup::Miss if !access.sectors.without(seen).is_empty() => &mut outcomes.cold,
            Lookup::Miss if is_present => &mut outcomes.sector,
            Lookup::Miss if is_in_shadow => &mut outcomes.conflict,
            Lookup::Miss => &mut outcomes.capacity,
        };
        *count += 1;
    }

    /// Adds a launch's counts to some totals, by instruction, and forgets them.
    pub fn take(&mut self, launch: LaunchId, totals: &mut Vec<Misses>) {
        let own = std::mem::take(grown(&mut self.outcomes, launch.index()));
        for (instruction, outcomes) in own.iter().enumerate() {
            let total = grown(totals, instruction);
            match self.level {
                Level::L2 => total.l2.add(outcomes),
                _ => total.l1.add(outcomes),
            }
        }
    }
}
