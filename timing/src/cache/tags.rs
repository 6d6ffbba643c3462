//! The tag array: which lines a cache holds, and which of their sectors.
//!
//! The model's speed depends on how much of all caches' tags fits in the host's own, which decides this layout.

use warpstep_machine_code::Priority;
use wide::u8x16;

use super::Sectors;
use crate::host_cache::{prefetch_for, prefetch_index};
use crate::policy::{AddressHash, Checked, Choice, Replacement};
use crate::{bits, config};

/// A line that has lost its place.
#[derive(Clone, Copy)]
pub(crate) struct Evicted {
    pub line: u64,
    /// The sectors that must be written back.
    pub dirty: Sectors,
    /// Those of them that are only partly written, and were never fetched.
    pub partial: Sectors,
}

impl Evicted {
    /// A line that passes a cache without taking a place there.
    pub fn passing(line: u64, valid: Sectors, dirty: Sectors) -> Self {
        Tag::new(line, valid, dirty).evicted()
    }
}

/// A line's priority, its number, its readable sectors and its dirty ones, in one word.
#[derive(Clone, Copy)]
struct Tag(u64);

impl Tag {
    const PRIORITY_SHIFT: u32 = 62;
    const ALL_BUT_PRIORITY: u64 = (1 << Self::PRIORITY_SHIFT) - 1;

    fn new(line: u64, valid: Sectors, dirty: Sectors) -> Self {
        Self(line << 8 | u64::from(valid.bits() << 4 | dirty.bits()))
    }

    fn line(self) -> u64 {
        (self.0 & Self::ALL_BUT_PRIORITY) >> 8
    }

    fn has(self, priority: Priority) -> bool {
        self.0 >> Self::PRIORITY_SHIFT == priority as u64
    }

    fn with(self, priority: Priority) -> Self {
        Self(self.0 & Self::ALL_BUT_PRIORITY | (priority as u64) << Self::PRIORITY_SHIFT)
    }

    fn valid(self) -> Sectors {
        Sectors::from_bits(self.0 as u8 >> 4)
    }

    fn evicted(self) -> Evicted {
        let dirty = Sectors::from_bits(self.0 as u8);
        Evicted {
            line: self.line(),
            dirty,
            partial: dirty.without(self.valid()),
        }
    }
}

/// The fingerprint of a way that holds no line.
const EMPTY: u8 = 0;
/// How many fingerprints one vector compares.
const GROUP: usize = 16;

/// A byte that tells most of a set's lines apart, so that even hundreds of ways are quick to search.
fn fingerprint(line: u64) -> u8 {
    ((line.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 56) as u8).max(EMPTY + 1)
}

/// Where a line was found to be, or not to be.
#[derive(Clone, Copy)]
struct Lookup {
    line: u64,
    set: usize,
    way: Option<usize>,
}

impl Lookup {
    const NONE: Self = Self {
        line: u64::MAX,
        set: 0,
        way: None,
    };
}

pub(crate) struct Tags {
    sets: usize,
    ways: usize,
    /// By set, in whole groups. It has no entries until the first line comes, since a small launch leaves most caches
    /// alone.
    fingerprints: Vec<[u8; GROUP]>,
    groups_per_set: usize,
    /// By way and then by set, so that a cache with few lines touches few of the host's pages.
    tags: Vec<u64>,
    /// An access often looks its line up twice, as a write does to count and then to change it.
    latest: Lookup,
    hash: Checked<dyn AddressHash>,
    replacement: Checked<dyn Replacement>,
    /// Whether any line has been given a priority since it was emptied.
    has_priorities: bool,
    /// How many of a set's ways [`Priority::EvictLast`] can keep, in parts of 1,024.
    pub kept_share: u32,
    /// Where the search for a line with [`Priority::EvictFirst`] starts next.
    turn: usize,
}

impl Tags {
    /// All of a set's ways, as a [`Self::kept_share`].
    pub const WHOLE_SHARE: u32 = 1024;

    pub fn new(config: &config::Cache) -> Self {
        Self::with_policies(config.set_hash, config.replacement)
    }

    /// An empty one with so many entries, for a small structure whose policies are not keys.
    pub fn lru(entries: u32, ways: u32) -> Self {
        let mut tags = Self::with_policies(Choice::named("linear"), Choice::named("lru"));
        tags.reset(entries, ways);
        tags
    }

    fn with_policies(hash: Choice<dyn AddressHash>, replacement: Choice<dyn Replacement>) -> Self {
        Self {
            sets: 1,
            ways: 0,
            fingerprints: Vec::new(),
            groups_per_set: 0,
            tags: Vec::new(),
            latest: Lookup::NONE,
            hash: hash.checked(&()),
            replacement: replacement.checked(&()),
            has_priorities: false,
            kept_share: Self::WHOLE_SHARE,
            turn: 0,
        }
    }

    /// Empties it, and gives it so many lines.
    pub fn reset(&mut self, lines: u32, ways: u32) {
        // Lines that would not fill another set become further ways, so that the capacity is as asked.
        let sets = (lines / ways).max(1);
        self.sets = sets as usize;
        self.ways = (lines / sets) as usize;
        self.groups_per_set = self.ways.div_ceil(GROUP);
        self.clear();
    }

    /// Empties it.
    pub fn clear(&mut self) {
        self.has_priorities = false;
        self.turn = 0;
        self.fingerprints.clear();
        self.latest = Lookup::NONE;
    }

    #[cold]
    fn lay_out(&mut self) {
        let slots = self.sets * self.ways;
        self.fingerprints
            .resize(self.sets * self.groups_per_set, [EMPTY; GROUP]);
        if self.tags.len() < slots {
            self.tags = vec![0; slots];
        }
        self.replacement.policy.reset(slots);
    }

    #[inline]
    fn set_of(&self, line: u64) -> usize {
        self.hash.index(line, self.sets as u32) as usize
    }

    /// Asks the host to load the fingerprints of a line's set.
    #[inline]
    pub fn expect_set(&self, line: u64) {
        prefetch_index(&self.fingerprints, self.set_of(line) * self.groups_per_set);
    }

    /// Asks it to load the tag that is likely the line's.
    #[inline]
    pub fn expect_tag(&self, line: u64) {
        let set = self.set_of(line);
        let way = self.search(set, fingerprint(line), |_| true).unwrap_or(0);
        prefetch_index(&self.tags, way * self.sets + set);
    }

    /// Asks it to load all of them, if that pays for so many uses.
    pub fn expect_uses(&self, uses: usize) {
        prefetch_for(&self.fingerprints, uses);
        prefetch_for(&self.tags, uses / 2);
    }

    /// The first way of a set that has this fingerprint, and of which `is_right` holds.
    #[inline(always)]
    fn search(
        &self,
        set: usize,
        fingerprint: u8,
        is_right: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let first = set * self.groups_per_set;
        let groups = self.fingerprints.get(first..first + self.groups_per_set)?;
        let alike_in = |group| {
            u64::from(
                u8x16::from_array(group)
                    .simd_eq(u8x16::splat(fingerprint))
                    .to_bitmask(),
            )
        };
        // Four groups make one mask, so the host has no branch to predict for most sets.
        let (quartets, rest) = groups.as_chunks::<4>();
        for (number, &[a, b, c, d]) in quartets.iter().enumerate() {
            let alike = alike_in(a)
                | alike_in(b) << GROUP
                | alike_in(c) << (2 * GROUP)
                | alike_in(d) << (3 * GROUP);
            if let Some(way) = bits(alike)
                .map(|way| number * 4 * GROUP + way)
                .find(|&way| is_right(way))
            {
                return Some(way);
            }
        }
        let alike = rest
            .iter()
            .rev()
            .fold(0, |alike, &group| alike << GROUP | alike_in(group));
        bits(alike)
            .map(|way| quartets.len() * 4 * GROUP + way)
            .find(|&way| is_right(way))
    }

    /// A line's set, and its way if it has one.
    #[inline(always)]
    pub fn find(&mut self, line: u64) -> (usize, Option<usize>) {
        if self.latest.line != line {
            let set = self.set_of(line);
            let is_right = |way| Tag(self.tags[way * self.sets + set]).line() == line;
            let way = self.search(set, fingerprint(line), is_right);
            self.latest = Lookup { line, set, way };
        }
        (self.latest.set, self.latest.way)
    }

    pub fn contains(&mut self, line: u64) -> bool {
        self.find(line).1.is_some()
    }

    /// The sectors of a line that can be read. The line counts as used.
    #[inline]
    pub fn touch(&mut self, line: u64) -> Sectors {
        let (set, Some(way)) = self.find(line) else {
            return Sectors::NONE;
        };
        self.replacement.policy.touch(set * self.ways + way);
        Tag(self.tags[way * self.sets + set]).valid()
    }

    /// Makes sectors of a line readable or dirty, finding it a place if it has none.
    #[inline]
    pub fn install(&mut self, line: u64, valid: Sectors, dirty: Sectors) -> Option<Evicted> {
        let tag = Tag::new(line, valid, dirty);
        if self.fingerprints.is_empty() {
            if self.ways == 0 {
                return Some(tag.evicted());
            }
            self.lay_out();
        }
        let (set, found) = self.find(line);
        let first_slot = set * self.ways;
        if let Some(way) = found {
            self.tags[way * self.sets + set] |= tag.0;
            self.replacement.policy.touch(first_slot + way);
            return None;
        }
        let free_way = self
            .search(set, EMPTY, |_| true)
            .filter(|&way| way < self.ways);
        let way = free_way.unwrap_or_else(|| self.victim(set));
        self.replace(set, way, tag, free_way.is_none())
    }

    /// Puts the line that has just been looked up in a way of its set, which `is_taken` or not.
    #[inline(always)]
    fn replace(&mut self, set: usize, way: usize, tag: Tag, is_taken: bool) -> Option<Evicted> {
        self.latest.way = Some(way);
        self.replacement.policy.insert(set * self.ways + way);
        *self.fingerprint_of(set, way) = fingerprint(self.latest.line);
        let place = &mut self.tags[way * self.sets + set];
        let evicted = is_taken.then(|| Tag(*place).evicted());
        *place = tag.0;
        evicted
    }

    #[inline(always)]
    fn fingerprint_of(&mut self, set: usize, way: usize) -> &mut u8 {
        &mut self.fingerprints[set * self.groups_per_set + way / GROUP][way % GROUP]
    }

    /// How many lines it can hold.
    pub fn capacity(&self) -> usize {
        self.sets * self.ways
    }

    /// By way: the line that a set has there.
    pub fn lines_of(&mut self, set: usize) -> impl Iterator<Item = Option<u64>> {
        if self.fingerprints.is_empty() {
            self.lay_out();
        }
        (0..self.ways).map(move |way| {
            let is_taken = *self.fingerprint_of(set, way) != EMPTY;
            is_taken.then(|| Tag(self.tags[way * self.sets + set]).line())
        })
    }

    /// Like [`Self::install`], for a line that is not there, in one way of a set that [`Self::lines_of`] has shown.
    pub fn install_in(
        &mut self,
        way: usize,
        line: u64,
        valid: Sectors,
        dirty: Sectors,
    ) -> Option<Evicted> {
        let (set, _) = self.find(line);
        let is_taken = *self.fingerprint_of(set, way) != EMPTY;
        self.replace(set, way, Tag::new(line, valid, dirty), is_taken)
    }

    /// Empties a way that has a line.
    pub fn remove(&mut self, set: usize, way: usize) -> Evicted {
        self.latest = Lookup::NONE;
        *self.fingerprint_of(set, way) = EMPTY;
        Tag(self.tags[way * self.sets + set]).evicted()
    }

    /// The way of a full set that gives up its line.
    #[inline]
    fn victim(&mut self, set: usize) -> usize {
        if self.has_priorities {
            return self.victim_by_priority(set);
        }
        self.policy_victim(set)
    }

    #[inline]
    fn policy_victim(&mut self, set: usize) -> usize {
        let first_slot = set * self.ways;
        self.replacement.victim(first_slot..first_slot + self.ways) - first_slot
    }

    #[inline(never)]
    fn victim_by_priority(&mut self, set: usize) -> usize {
        let has =
            |tags: &Self, way: usize, priority| Tag(tags.tags[way * tags.sets + set]).has(priority);
        let mut in_turn = (self.turn..self.ways).chain(0..self.turn);
        if let Some(way) = in_turn.find(|&way| has(self, way, Priority::EvictFirst)) {
            self.turn = way + 1;
            return way;
        }
        let mut way = self.policy_victim(set);
        if !has(self, way, Priority::EvictLast) {
            return way;
        }
        let kept = (0..self.ways)
            .filter(|&way| has(self, way, Priority::EvictLast))
            .count();
        if kept * Self::WHOLE_SHARE as usize > self.ways * self.kept_share as usize {
            return way;
        }
        // To the policy, a line that is kept is a new one.
        for _ in 0..kept {
            self.replacement.policy.insert(set * self.ways + way);
            way = self.policy_victim(set);
            if !has(self, way, Priority::EvictLast) {
                break;
            }
        }
        way
    }

    /// Gives a line a priority, if it is there.
    #[inline(never)]
    pub fn set_priority(&mut self, line: u64, priority: Priority) {
        if let (set, Some(way)) = self.find(line) {
            let place = &mut self.tags[way * self.sets + set];
            *place = Tag(*place).with(priority).0;
            self.has_priorities = true;
        }
    }

    /// Gives all lines the normal priority.
    pub fn forget_priorities(&mut self) {
        if std::mem::take(&mut self.has_priorities) {
            for place in &mut self.tags {
                *place = Tag(*place).with(Priority::Normal).0;
            }
        }
    }

    /// Makes some lines unreadable.
    pub fn invalidate_where(&mut self, is_stale: impl Fn(u64) -> bool) {
        let readable = Tag::new(0, Sectors::ALL, Sectors::NONE).0;
        for tag in self.tags.iter_mut().take(self.sets * self.ways) {
            if is_stale(Tag(*tag).line()) {
                *tag &= !readable;
            }
        }
    }

    /// Makes sectors unreadable.
    #[inline]
    pub fn invalidate(&mut self, line: u64, sectors: Sectors) {
        if let (set, Some(way)) = self.find(line) {
            self.tags[way * self.sets + set] &= !Tag::new(0, sectors, Sectors::NONE).0;
        }
    }
}
