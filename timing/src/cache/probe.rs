//! What only some caches do beyond their lookups: they call mechanisms, and tell the reasons for their misses.

use smallvec::SmallVec;
use warpstep_machine_code::Priority;
use warpstep_plugin::{
    Access, AccessKind, CacheId, Level, Line, Lookup, NO_ADDRESS, NewLine, Placement, Way,
};

use super::miss_reasons::MissReasons;
use super::{Cache, Evicted, LINE_BYTES, Read, Sectors, Tags};
use crate::counters::{Kind, Misses};
use crate::hooks::{At, Hook, Hooks};
use crate::{Gpu, LaunchId};

pub(super) struct Probe {
    id: CacheId,
    hooks: Hooks,
    reasons: Option<MissReasons>,
    /// The lines that the latest new one has displaced, and that the cache's owner has not taken yet.
    displaced: Vec<Evicted>,
    /// Room for showing a set.
    ways: Vec<Way>,
}

/// An access that a cache has just looked up.
pub(crate) struct Sighting {
    pub at: At,
    pub kind: Kind,
    /// Its line's number in the cache, and that line's address.
    pub line: u64,
    pub address: u64,
    pub sectors: Sectors,
    pub lookup: Lookup,
}

impl Read {
    /// What mechanisms are told of it; `None` if it will be tried again.
    pub fn lookup(self) -> Option<Lookup> {
        match self {
            Read::Hit => Some(Lookup::Hit),
            Read::Miss(None) => Some(Lookup::Pending),
            Read::Miss(Some(_)) => Some(Lookup::Miss),
            Read::Refused => None,
        }
    }
}

impl<T: Copy> Cache<T> {
    /// Gives it a probe, if there is any use for one.
    pub fn attach(&mut self, gpu: &Gpu, id: CacheId, hooks: &Hooks) {
        let tells_reasons = gpu.statistics.misses && matches!(id.level, Level::L1 | Level::L2);
        if hooks.is_empty() && !tells_reasons {
            return;
        }
        let mut probe = Probe {
            id,
            hooks: hooks.clone(),
            reasons: tells_reasons.then(|| MissReasons::new(id.level)),
            displaced: Vec::new(),
            ways: Vec::new(),
        };
        probe.reset(&self.tags);
        self.probe = Some(Box::new(probe));
    }

    /// Whether [`Self::sight`] has to be called.
    #[inline(always)]
    pub fn has_probe(&self) -> bool {
        self.probe.is_some()
    }

    /// Shows the probe an access. Gives the lines that mechanisms want fetched, if the access `may_prefetch`.
    pub fn sight(&mut self, sighting: Sighting, may_prefetch: bool) -> SmallVec<[u64; 4]> {
        let Some(probe) = &mut self.probe else {
            return SmallVec::new();
        };
        let (set, way) = self.tags.find(sighting.line);
        if let Some(reasons) = &mut probe.reasons {
            reasons.note(&sighting, way.is_some());
        }
        let kind = match sighting.kind {
            Kind::Atomic => AccessKind::Atomic,
            kind if kind.is_write() => AccessKind::Write,
            _ => AccessKind::Read,
        };
        let access = Access {
            line: Line {
                cache: probe.id,
                number: sighting.line,
                address: sighting.address,
                set,
                way: way.unwrap_or(0),
                is_written: kind != AccessKind::Read,
            },
            is_present: way.is_some(),
            sectors: sighting.sectors.bits(),
            kind,
            lookup: sighting.lookup,
        };
        probe.hooks.cache_accessed(&sighting.at, &access);
        if may_prefetch && kind == AccessKind::Read {
            probe.hooks.prefetch(&sighting.at, &access)
        } else {
            SmallVec::new()
        }
    }

    /// See [`Self::install`].
    #[inline(always)]
    pub fn next_displaced(&mut self) -> Option<Evicted> {
        self.probe.as_mut()?.displaced.pop()
    }

    /// Adds what it has noted of a launch's instructions to some totals, and forgets that.
    pub fn take_misses(&mut self, launch: LaunchId, totals: &mut Vec<Misses>) {
        if let Some(reasons) = self.probe.as_mut().and_then(|probe| probe.reasons.as_mut()) {
            reasons.take(launch, totals);
        }
    }
}

impl Probe {
    /// Its cache has been emptied.
    pub fn reset(&mut self, tags: &Tags) {
        if let Some(reasons) = &mut self.reasons {
            reasons.reset(tags.capacity());
        }
    }

    /// Does [`Cache::install`] as the mechanisms decide, and tells them of it.
    #[inline(never)]
    pub fn install(
        &mut self,
        tags: &mut Tags,
        number: u64,
        [valid, dirty]: [Sectors; 2],
        (at, address): (At, u64),
    ) -> Option<Evicted> {
        if let Some(reasons) = &mut self.reasons {
            reasons.note_given(number, valid | dirty);
        }
        let (set, way) = tags.find(number);
        if way.is_some() || tags.capacity() == 0 {
            return tags.install(number, valid, dirty);
        }
        let mut line = Line {
            cache: self.id,
            number,
            address,
            set,
            way: 0,
            is_written: !dirty.is_empty(),
        };
        let placement = self.place(tags, &at, line);
        if placement == Placement::Bypass {
            self.displaced.extend(
                line.is_written
                    .then(|| Evicted::passing(number, valid, dirty)),
            );
            return self.displaced.pop();
        }
        let evicted = match placement {
            Placement::Way(way) => tags.install_in(way, number, valid, dirty),
            _ => tags.install(number, valid, dirty),
        };
        if placement == Placement::EvictFirst {
            tags.set_priority(number, Priority::EvictFirst);
        }
        line.way = tags.find(number).1.expect("it has just been installed");
        if let Some(evicted) = evicted {
            self.displace(&at, line, evicted);
        }
        self.hooks.line_placed(&at, &line);
        self.displaced.pop()
    }

    /// Asks the mechanisms where a line goes, and makes the room that they want first.
    fn place(&mut self, tags: &mut Tags, at: &At, line: Line) -> Placement {
        while self.hooks.has(Hook::PlaceLine) {
            self.ways.clear();
            self.ways.extend(tags.lines_of(line.set).map(|number| Way {
                is_valid: number.is_some(),
                number: number.unwrap_or(0),
            }));
            let ways = self.ways.as_slice().into();
            match self.hooks.place_line(at, &NewLine { line, ways }) {
                Placement::MakeRoom(way) => {
                    self.displace(at, Line { way, ..line }, tags.remove(line.set, way))
                }
                placement => return placement,
            }
        }
        Placement::AsUsual
    }

    /// A line has lost its way, which is that of `place`.
    fn displace(&mut self, at: &At, place: Line, evicted: Evicted) {
        let line = Line {
            number: evicted.line,
            address: match self.id.level {
                Level::L2 => NO_ADDRESS,
                _ => evicted.line * LINE_BYTES,
            },
            is_written: !evicted.dirty.is_empty(),
            ..place
        };
        self.hooks.line_evicted(at, &line);
        self.displaced.push(evicted);
    }
}
