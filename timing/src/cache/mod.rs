//! A sectored, set-associative cache with its MSHRs. Every cache of the model is one of these.
//!
//! A line takes its place when its data arrives, so no way is ever reserved and a fill never has to wait.

mod first_level;
mod miss_reasons;
mod mshr;
mod probe;
mod sectors;
mod tags;

use std::ops::Range;

use warpstep_machine_code::Priority;

pub(crate) use self::first_level::FirstLevel;
use self::mshr::MshrFile;
use self::probe::Probe;
pub(crate) use self::probe::Sighting;
pub(crate) use self::sectors::Sectors;
pub use self::sectors::{LINE_BYTES, SECTOR_BYTES};
pub(crate) use self::tags::{Evicted, Tags};
use crate::config;
use crate::counters::Lookups;
use crate::hooks::At;
use crate::index::MshrId;
use crate::policy::{Checked, Prefetcher};

/// Sectors of a line that the next level must be asked for, and the MSHR that their fill belongs to.
#[derive(Clone, Copy)]
pub(crate) struct Fetch {
    pub mshr: MshrId,
    pub sectors: Sectors,
}

/// What came of a read.
#[derive(Clone, Copy)]
pub(crate) enum Read {
    Hit,
    /// The reader waits in an MSHR. There is nothing to fetch if all of its sectors are on their way already.
    Miss(Option<Fetch>),
    /// It would miss and cannot now. Only the replacement policy has seen it.
    Refused,
}

/// Whether a read may miss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MayMiss {
    /// No: the next level has no room for a request.
    No,
    /// If there is an MSHR for it.
    WithMshr,
    /// Yes, however many MSHRs are taken.
    Always,
}

impl MayMiss {
    pub fn if_room(has_room: bool) -> Self {
        if has_room { Self::WithMshr } else { Self::No }
    }
}

/// `T` is what waits for a miss.
pub(crate) struct Cache<T> {
    config: config::Cache,
    tags: Tags,
    mshrs: MshrFile<T>,
    prefetcher: Checked<dyn Prefetcher>,
    /// How busy it has been since [`Self::expect_window`].
    lookups: usize,
    misses_and_fills: usize,
    /// Only if it has mechanisms, or is to tell the reasons for its misses.
    probe: Option<Box<Probe>>,
}

impl<T: Copy> Cache<T> {
    /// A cache that must be given a size with [`Self::reset`].
    pub fn new(config: &config::Cache) -> Self {
        Self {
            config: *config,
            tags: Tags::new(config),
            mshrs: MshrFile::default(),
            prefetcher: config.prefetcher.checked(config),
            lookups: 0,
            misses_and_fills: 0,
            probe: None,
        }
    }

    /// Empties it, and gives it this size.
    pub fn reset(&mut self, bytes: u32) {
        let lines = (bytes / LINE_BYTES as u32).max(self.exists().into());
        self.tags.reset(lines, self.config.ways);
        if let Some(probe) = &mut self.probe {
            probe.reset(&self.tags);
        }
    }

    /// Whether it has any lines. One that has none only merges the misses that are on their way.
    pub fn exists(&self) -> bool {
        self.config.bytes > 0
    }

    /// Tells the host that a line will be looked up in a while. Like the next two, this changes no simulated state.
    #[inline]
    pub fn expect_set(&self, line: u64) {
        self.tags.expect_set(line);
        self.mshrs.expect_miss(line);
    }

    /// Tells it the same again, shortly before.
    #[inline]
    pub fn expect_tag(&self, line: u64) {
        self.tags.expect_tag(line);
    }

    /// Tells it that a window starts, in which the cache will likely be as busy as in the one before.
    #[inline]
    pub fn expect_window(&mut self) {
        let lookups = std::mem::take(&mut self.lookups);
        let misses = std::mem::take(&mut self.misses_and_fills);
        if lookups + misses > 1 {
            self.tags.expect_uses(lookups + misses);
            self.mshrs.expect_uses(misses);
        }
    }

    /// The sectors of a line that can be read. The line counts as used.
    #[inline]
    pub fn touch(&mut self, line: u64) -> Sectors {
        self.lookups += 1;
        if self.config.perfect {
            Sectors::ALL
        } else {
            self.tags.touch(line)
        }
    }

    /// Looks up sectors of a line. If some are missing, `waiter` is kept in an MSHR until [`Self::fill`] brings them.
    #[inline]
    pub fn read(
        &mut self,
        line: u64,
        sectors: Sectors,
        waiter: &T,
        may_miss: MayMiss,
        count: &mut Lookups,
    ) -> Read {
        let valid = self.touch(line);
        let missing = sectors.without(valid);
        if missing.is_empty() {
            count.hits += sectors.count();
            return Read::Hit;
        }
        let limits = match may_miss {
            MayMiss::No => return Read::Refused,
            MayMiss::WithMshr => Some(&self.config),
            MayMiss::Always => None,
        };
        let wanted = missing.widened(self.config.fetch_sectors).without(valid);
        let Some((mshr, fetched)) = self.mshrs.allocate(limits, line, wanted) else {
            return Read::Refused;
        };
        self.misses_and_fills += 1;
        self.mshrs.add_waiter(mshr, *waiter, missing);
        let pending = missing.without(fetched);
        count.hits += sectors.without(missing).count();
        count.pending += pending.count();
        count.misses += missing.without(pending).count();
        Read::Miss(Fetch::of(mshr, fetched))
    }

    /// The lines to try [`Self::prefetch`] on after a read.
    #[inline]
    pub fn suggestions(&mut self, line: u64, read: Read) -> Range<u64> {
        self.prefetcher.suggest(line, matches!(read, Read::Hit))
    }

    /// Starts a miss that nothing waits for, if the line is absent and there is an MSHR for it.
    pub fn prefetch(&mut self, line: u64) -> Option<Fetch> {
        if self.config.perfect || self.tags.contains(line) {
            return None;
        }
        self.fetch_unawaited(line, Sectors::ALL)
    }

    /// The same for whichever of some sectors are missing.
    pub fn complete(&mut self, line: u64, sectors: Sectors) -> Option<Fetch> {
        let missing = sectors.without(self.touch(line));
        if missing.is_empty() {
            return None;
        }
        self.fetch_unawaited(line, missing)
    }

    fn fetch_unawaited(&mut self, line: u64, sectors: Sectors) -> Option<Fetch> {
        let (mshr, fetched) = self.mshrs.allocate(Some(&self.config), line, sectors)?;
        Fetch::of(mshr, fetched)
    }

    /// Gives each waiter that has all of its sectors with those of a fetch to `done`. [`Self::install`] is to follow.
    #[inline]
    pub fn end_fetch(&mut self, fetch: Fetch, done: impl FnMut(&T)) {
        self.misses_and_fills += 1;
        self.mshrs.complete(fetch.mshr, fetch.sectors, done);
    }

    /// Counts a write, which hits in the sectors that can be read. Tells whether all of its sectors can.
    #[inline]
    pub fn count_write(&mut self, line: u64, sectors: Sectors, count: &mut Lookups) -> bool {
        let missing = sectors.without(self.touch(line));
        count.hits += sectors.without(missing).count();
        count.misses += missing.count();
        missing.is_empty()
    }

    /// Makes sectors of a line readable or dirty, finding it a place if it has none. `cause` gives mechanisms the origin of
    /// that, and the line's address. If it displaces a line, [`Self::next_displaced`] gives any others.
    #[inline(always)]
    pub fn install(
        &mut self,
        line: u64,
        valid: Sectors,
        dirty: Sectors,
        cause: impl FnOnce() -> (At, u64),
    ) -> Option<Evicted> {
        match &mut self.probe {
            None => self.tags.install(line, valid, dirty),
            Some(probe) => {
                std::hint::cold_path();
                probe.install(&mut self.tags, line, [valid, dirty], cause())
            }
        }
    }

    /// Puts a line there that has come with a launch. No mechanism sees that.
    pub fn preload(&mut self, line: u64) {
        self.tags.install(line, Sectors::ALL, Sectors::NONE);
    }

    /// Gives a line that is there the priority that an access to it has asked for, if that is not the normal one.
    #[inline]
    pub fn prioritise(&mut self, line: u64, priority: Priority) {
        if priority != Priority::Normal {
            self.tags.set_priority(line, priority);
        }
    }

    /// Lets lines with [`Priority::EvictLast`] keep so many bytes of every `whole`.
    pub fn set_aside(&mut self, bytes: u64, whole: u64) {
        let share = bytes.min(whole) * u64::from(Tags::WHOLE_SHARE) / whole.max(1);
        self.tags.kept_share = share as u32;
    }

    /// Gives all lines the normal priority.
    pub fn forget_priorities(&mut self) {
        self.tags.forget_priorities();
    }

    /// Makes some lines unreadable.
    pub fn invalidate_where(&mut self, is_stale: impl Fn(u64) -> bool) {
        self.tags.invalidate_where(is_stale);
    }

    /// Makes sectors unreadable.
    #[inline]
    pub fn invalidate(&mut self, line: u64, sectors: Sectors) {
        self.tags.invalidate(line, sectors);
    }
}

impl Fetch {
    fn of(mshr: MshrId, sectors: Sectors) -> Option<Self> {
        (!sectors.is_empty()).then_some(Self { mshr, sectors })
    }
}
