//! A cache within an SM, which fetches what it misses through the crossbar.
//!
//! An SM has three: for data, for constants and for instructions. They are not coherent, so a launch finds them empty.

use warpstep_machine_code::Hints;
use warpstep_plugin::Lookup;

use super::crossbar_port::{Request, Uplink};
use crate::cache::{Cache, Evicted, Fetch, LINE_BYTES, MayMiss, Read, Sectors, Sighting};
use crate::counters::Kind;
use crate::event::{CacheId, Event, Origin};
use crate::hooks;
use crate::index::MshrId;
use crate::memory::{Packet, Reply};
use crate::trace::LineAccess;
use crate::{Cycle, Place, config};

/// `T` is what waits for a miss: a load, or a warp that fetches instructions.
pub(super) struct L1Cache<T> {
    id: CacheId,
    pub lines: Cache<T>,
    /// Whether it has taken any line since global memory's were last invalidated.
    has_new_lines: bool,
}

impl<T: Copy> L1Cache<T> {
    pub fn new(id: CacheId, config: &config::Cache) -> Self {
        Self {
            id,
            lines: Cache::new(config),
            has_new_lines: false,
        }
    }

    /// Drops its copies of global memory, which nothing keeps coherent with other SMs' stores.
    pub fn invalidate_global_lines(&mut self) {
        if std::mem::take(&mut self.has_new_lines) {
            self.lines.invalidate_where(Place::is_global);
        }
    }

    /// Looks up a read in cycle `at`. Sends for what it misses, and for what the prefetcher then wants.
    #[inline]
    pub fn read(&mut self, at: Cycle, request: &Request, waiter: T, uplink: &mut Uplink) -> Read {
        let LineAccess { line, sectors, .. } = request.access;
        let has_credit = request.kind == Kind::Instruction || uplink.port.has_room();
        let counters = uplink.accounts.of(request.origin.launch);
        let read = self.lines.read(
            line,
            sectors,
            &waiter,
            MayMiss::if_room(has_credit),
            &mut counters.l1[request.kind],
        );
        match read {
            Read::Refused => {
                counters.full_queues.l1_mshrs += u64::from(has_credit);
                counters.full_queues.crossbar += u64::from(!has_credit);
                return read;
            }
            Read::Miss(Some(fetch)) => send_for(at, line, fetch, request, uplink),
            Read::Miss(None) => {}
            Read::Hit => self.lines.prioritise(line, request.hints.l1),
        }
        self.log_access(at, request, matches!(read, Read::Hit), uplink);
        for ahead in self.lines.suggestions(line, read) {
            self.prefetch(at, ahead, request, uplink);
        }
        if self.lines.has_probe()
            && let Some(lookup) = read.lookup()
        {
            self.sight(at, request, lookup, uplink);
        }
        read
    }

    /// Sends for a line because of a read, unless the cache has it or there is no room for that.
    #[inline]
    fn prefetch(&mut self, at: Cycle, line: u64, read: &Request, uplink: &mut Uplink) {
        if uplink.port.has_room()
            && let Some(fetch) = self.lines.prefetch(line)
        {
            send_for(at, line, fetch, read, uplink);
        }
    }

    /// Shows the cache's probe an access, and sends for what mechanisms then want.
    #[cold]
    fn sight(&mut self, at: Cycle, request: &Request, lookup: Lookup, uplink: &mut Uplink) {
        let LineAccess { line, sectors, .. } = request.access;
        let sighting = Sighting {
            at: hooks::at(at, request.origin),
            kind: request.kind,
            line,
            address: line * LINE_BYTES,
            sectors,
            lookup,
        };
        for ahead in self.lines.sight(sighting, true) {
            self.prefetch(at, ahead, request, uplink);
        }
    }

    /// Counts a write, which changes no line yet.
    #[inline]
    pub fn look_up_write(&mut self, at: Cycle, request: &Request, uplink: &mut Uplink) {
        let count = &mut uplink.accounts.of(request.origin.launch).l1[request.kind];
        let hits = self
            .lines
            .count_write(request.access.line, request.access.sectors, count);
        self.log_access(at, request, hits, uplink);
        if self.lines.has_probe() {
            let lookup = if hits { Lookup::Hit } else { Lookup::Miss };
            self.sight(at, request, lookup, uplink);
        }
    }

    /// Makes sectors of a write's line readable or dirty.
    #[inline]
    pub fn install(
        &mut self,
        at: Cycle,
        request: &Request,
        valid: Sectors,
        dirty: Sectors,
        uplink: &mut Uplink,
    ) {
        let line = request.access.line;
        let cause = || (hooks::at(at, request.origin), line * LINE_BYTES);
        let evicted = self.lines.install(line, valid, dirty, cause);
        self.has_new_lines = true;
        self.lines.prioritise(line, request.hints.l1);
        self.evict(at, evicted, request.origin, uplink);
    }

    /// Takes the reply to a miss, and gives each waiter that now has all of its sectors to `done`.
    #[inline]
    pub fn fill(&mut self, now: Cycle, reply: &Packet, uplink: &mut Uplink, done: impl FnMut(&T)) {
        let LineAccess { line, sectors, .. } = reply.access;
        let fetch = Fetch {
            mshr: MshrId::new(reply.tag as usize),
            sectors,
        };
        self.lines.end_fetch(fetch, done);
        let cause = || (hooks::at(now, reply.origin), line * LINE_BYTES);
        let evicted = self.lines.install(line, sectors, Sectors::NONE, cause);
        self.has_new_lines = true;
        self.lines.prioritise(line, reply.hints.l1);
        uplink.accounts.log.emit(
            now,
            reply.origin,
            Event::Fill {
                cache: self.id,
                line,
                sectors: sectors.bits(),
            },
        );
        self.evict(now, evicted, reply.origin, uplink);
    }

    /// Deals with the first line that a new one has displaced, and with any others.
    #[inline]
    fn evict(
        &mut self,
        at: Cycle,
        mut evicted: Option<Evicted>,
        origin: Origin,
        uplink: &mut Uplink,
    ) {
        while let Some(line) = evicted {
            self.write_back(at, line, origin, uplink);
            evicted = self.lines.next_displaced();
        }
    }

    /// Only local memory is ever dirty here.
    #[inline]
    fn write_back(&self, at: Cycle, evicted: Evicted, origin: Origin, uplink: &mut Uplink) {
        let Evicted { line, dirty, .. } = evicted;
        uplink.accounts.log.emit(
            at,
            origin,
            Event::Eviction {
                cache: self.id,
                line,
                dirty: dirty.bits(),
            },
        );
        if !dirty.is_empty() {
            let access = LineAccess::whole(line, dirty);
            uplink.send(
                at,
                Request {
                    access,
                    kind: Kind::LocalWrite,
                    origin,
                    reply: Reply::Nothing,
                    tag: 0,
                    hints: Hints::default(),
                },
            );
        }
    }

    #[inline(always)]
    fn log_access(&self, at: Cycle, request: &Request, hits: bool, uplink: &mut Uplink) {
        let event = Event::CacheAccess {
            cache: self.id,
            kind: request.kind,
            line: request.access.line,
            sectors: request.access.sectors.bits(),
            hits,
        };
        uplink.accounts.log.emit(at, request.origin, event);
    }
}

/// Asks the L2 cache for sectors of a line, because of a read.
#[inline]
fn send_for(at: Cycle, line: u64, fetch: Fetch, read: &Request, uplink: &mut Uplink) {
    let access = LineAccess::whole(line, fetch.sectors);
    uplink.send(
        at,
        Request {
            access,
            reply: Reply::Fill,
            tag: fetch.mshr.index() as u32,
            ..*read
        },
    );
}
