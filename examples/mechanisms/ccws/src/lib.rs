//! Cache-conscious warp scheduling, after Rogers, O'Connor and Aamodt (MICRO 2012).
//!
//! Each warp remembers the tags of its lines that the L1 cache has evicted. A miss on one of those is locality that the
//! warp has lost to others, and raises its score. Where the scores of a sub-core add up to more than usual, the warps
//! with the lowest may not load.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use warpstep_plugin::{
    Access, Counter, Level, Line, Lookup, Mechanism, Origin, Result, Setup, WarpId, WarpSet, Warps,
    export,
};

/// The score of a warp that has lost nothing.
const BASE_SCORE: u64 = 100;

#[derive(Default)]
struct WarpRecord {
    /// The victim tag array, oldest first.
    victims: VecDeque<u64>,
    /// The cycle of its latest loss.
    lost_at: Option<u64>,
}

/// That of one SM.
struct Ccws {
    victim_tags: usize,
    /// What a loss adds to a score, and the cycles in which the score then falls by one.
    boost: u64,
    decay_cycles: u64,
    /// By block, and by warp.
    warps: HashMap<(usize, u64), HashMap<WarpId, WarpRecord>>,
    /// By set and way: the warp that has brought the line.
    owners: HashMap<(usize, usize), Origin>,
    lost_locality: Counter,
}

impl Ccws {
    fn record(&mut self, warp: &Origin) -> Option<&mut WarpRecord> {
        let block = self.warps.get_mut(&(warp.launch, warp.block))?;
        Some(block.entry(warp.warp_id()).or_default())
    }

    fn score(&mut self, warp: &Origin) -> u64 {
        let lost_at = self.record(warp).and_then(|record| record.lost_at);
        let decay = lost_at.map(|cycle| warp.cycle.saturating_sub(cycle) / self.decay_cycles);
        BASE_SCORE + decay.map_or(0, |decay| self.boost.saturating_sub(decay))
    }
}

impl Mechanism for Ccws {
    const NAME: &str = "ccws";
    const IS_LOCAL: bool = true;

    fn new(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            victim_tags: setup.parameter("victim_tags", 64)?,
            boost: setup.parameter("boost", 1000)?,
            decay_cycles: setup.parameter("decay_cycles", 16)?.max(1),
            warps: HashMap::new(),
            owners: HashMap::new(),
            lost_locality: setup.counter("lost_locality", "misses"),
        })
    }

    fn block_started(&mut self, at: &Origin) {
        self.warps.insert((at.launch, at.block), HashMap::new());
    }

    fn block_ended(&mut self, at: &Origin) {
        self.warps.remove(&(at.launch, at.block));
    }

    fn line_placed(&mut self, at: &Origin, line: &Line) {
        if line.cache.level == Level::L1 {
            self.owners.insert((line.set, line.way), *at);
        }
    }

    fn line_evicted(&mut self, _: &Origin, line: &Line) {
        let most = self.victim_tags;
        if line.cache.level == Level::L1
            && let Some(owner) = self.owners.remove(&(line.set, line.way))
            && let Some(record) = self.record(&owner)
        {
            record.victims.push_back(line.number);
            if record.victims.len() > most {
                record.victims.pop_front();
            }
        }
    }

    fn cache_accessed(&mut self, at: &Origin, access: &Access) {
        if access.line.cache.level == Level::L1
            && access.lookup == Lookup::Miss
            && let Some(record) = self.record(at)
            && record.victims.contains(&access.line.number)
        {
            record.lost_at = Some(at.cycle);
            self.lost_locality.add(at, 1);
        }
    }

    fn allow_warps(&mut self, _: &Origin, warps: &Warps) -> WarpSet {
        let mut scored = Vec::from_iter(
            warps
                .all
                .iter()
                .map(|warp| (self.score(&warp.origin), warp)),
        );
        // Of the warps that have lost locality, the oldest keep the cache.
        scored.sort_by_key(|&(score, warp)| (Reverse(score > BASE_SCORE), warp.arrival));
        let cutoff = BASE_SCORE * scored.len() as u64;
        let mut sum = 0;
        let mut allowed = Vec::new();
        for (score, warp) in scored {
            if sum < cutoff || warp.class != "load" {
                allowed.push(warp);
            }
            sum += score;
        }
        allowed.into_iter().collect()
    }
}

export!(Ccws);
