//! One slice of the L2 cache.
//!
//! A slice serves its requests in order. It writes back, and allocates on a write without fetching: a sector that
//! is only partly written is fetched if it is read or evicted, or has stayed so for too long.
//!
//! A slice only ever waits for its DRAM channel, never for the other half, so the halves cannot wait for each other.

use smallvec::SmallVec;
use warpstep_machine_code::{Hints, Priority};
use warpstep_plugin::{self as plugin, Level, Lookup, NO_ADDRESS};

use super::address_map::Slices;
use super::atomic_unit::AtomicUnit;
use super::dram::Channel;
use super::partial_lines::PartialLines;
use super::read_merger::ReadMerger;
use super::{Flits, Latencies, Packet, Reply, Role, Sender};
use crate::cache::{Cache, Evicted, Fetch, LINE_BYTES, MayMiss, Read, Sectors, Sighting};
use crate::counters::{ByLaunch, Kind, Lookups, Misses};
use crate::event::{CacheId, Event, EventLog, Origin};
use crate::hooks::{self, At, Hooks};
use crate::index::{MshrId, SliceId};
use crate::mail::{ArrivalQueue, Mailbag};
use crate::time::{Port, Tick};
use crate::trace::LineAccess;
use crate::{Gpu, LaunchId};

/// Tells a proxy's copy from the slice's own line of that number.
const COPY: u64 = 1 << 52;
/// How many requests ahead the host is asked to load a request's set, and then its tag.
const SET_AHEAD: usize = 6;
const TAG_AHEAD: usize = 2;

/// Where a host thread puts what slices send.
pub(crate) struct Outbox<'a> {
    pub to_sms: &'a mut Mailbag,
    pub to_slices: &'a mut Mailbag,
    /// The launch of each [`Reply::Prefetched`].
    pub prefetched: &'a mut Vec<LaunchId>,
}

/// What a slice needs of its partition.
pub(super) struct Surroundings<'a, 'b> {
    pub channel: &'a mut Channel,
    pub log: &'a mut EventLog,
    pub outbox: &'a mut Outbox<'b>,
}

pub(super) struct L2Slice {
    pub counters: ByLaunch,
    requests: ArrivalQueue,
    /// Replies and invalidations from the other half, which do not queue behind requests.
    remote: ArrivalQueue,
    /// When it can start on the next request; never while it waits for room in the channel.
    free: Tick,
    /// Its port for requests from the crossbar.
    request_port: Port,
    /// What waits in an MSHR is the request itself.
    cache: Cache<Packet>,
    bytes: u32,
    partial_lines: PartialLines,
    merger: ReadMerger,
    atomics: AtomicUnit,
    output: Output,
    /// Its number within its partition, and how many slices that has. They share the channel's lines in turn.
    position: u64,
    siblings: u64,
    pace: Pace,
}

/// How fast a slice works.
struct Pace {
    /// The ticks of one of its cycles, and those that its data port takes for a sector.
    cycle_ticks: u64,
    sector_ticks: u64,
    request_flits: Flits,
}

impl Pace {
    fn new(gpu: &Gpu) -> Self {
        let cycle_ticks = gpu.ticks(gpu.l2.clock_khz, 1);
        Self {
            cycle_ticks,
            sector_ticks: cycle_ticks / u64::from(gpu.l2.sectors_per_cycle),
            request_flits: Flits::new(gpu, gpu.l2.clock_khz, gpu.crossbar.request_flit_bytes),
        }
    }
}

fn reply_flits(gpu: &Gpu) -> Flits {
    let crossbar = &gpu.crossbar;
    Flits::new(gpu, crossbar.clock_khz, crossbar.response_flit_bytes)
}

/// A slice's ports to the crossbar and to the other half.
struct Output {
    id: SliceId,
    sender: Sender,
    to_sms: Port,
    to_other_half: Port,
    flits: Flits,
    latencies: Latencies,
    slices: Slices,
}

impl Output {
    /// Replies to a request, by the way that it came.
    #[inline]
    fn reply(&mut self, now: Tick, request: &Packet, outbox: &mut Outbox) {
        let ticks = u64::from(self.flits.of_reply(request)) * self.flits.ticks;
        // The latency counts from a reply's first flit.
        let sent = match request.role {
            Role::RemoteHome => {
                let sent = self.to_other_half.occupy(now, ticks) - ticks;
                return self.send_across(
                    sent,
                    Packet {
                        role: Role::RemoteReply,
                        ..*request
                    },
                    outbox,
                );
            }
            Role::Merged => now,
            _ => self.to_sms.occupy(now, ticks) - ticks,
        };
        if request.reply == Reply::Prefetched {
            return outbox.prefetched.push(request.origin.launch);
        }
        let reply = Packet {
            arrival: sent + self.latencies.reply,
            rank: self.sender.next_rank(),
            ..*request
        };
        outbox.to_sms.send(request.origin.sm.index(), reply);
    }

    /// Has the proxy drop its copy of a line that the home has evicted, and so could no longer keep coherent. On an H100,
    /// data that the SMs read again and again stays in the cache only if it fits together with its copies.
    #[inline]
    fn recall(&mut self, now: Tick, slice_line: u64, origin: Origin, outbox: &mut Outbox) {
        let invalidation = Packet {
            arrival: now,
            rank: 0,
            access: LineAccess::whole(0, Sectors::ALL),
            kind: Kind::GlobalWrite,
            origin,
            reply: Reply::Nothing,
            tag: 0,
            hints: Hints::default(),
            is_untranslated: false,
            slice: self.id,
            role: Role::Invalidation,
            slice_line,
        };
        self.send_across(now, invalidation, outbox);
    }

    /// Sends a packet to the other slice that can hold its line.
    #[inline]
    fn send_across(&mut self, sent: Tick, mut packet: Packet, outbox: &mut Outbox) {
        packet.arrival = sent
            + self
                .latencies
                .across
                .expect("only a cache with halves has proxies");
        packet.rank = self.sender.next_rank();
        packet.slice = self.slices.counterpart(self.id, packet.slice_line);
        outbox
            .to_slices
            .send(self.slices.partition_of(packet.slice), packet);
    }
}

impl L2Slice {
    pub fn new(gpu: &Gpu, id: SliceId) -> Self {
        let l2 = &gpu.l2;
        let mut slice = Self {
            counters: ByLaunch::default(),
            requests: ArrivalQueue::default(),
            remote: ArrivalQueue::default(),
            free: Tick(0),
            request_port: Port::default(),
            cache: Cache::new(&l2.cache),
            bytes: l2.cache.bytes / gpu.l2_slices(),
            partial_lines: PartialLines::new(l2.partial_lines),
            merger: ReadMerger::new(gpu),
            atomics: AtomicUnit::new(gpu),
            output: Output {
                id,
                sender: Sender::of_slice(gpu, id),
                to_sms: Port::default(),
                to_other_half: Port::default(),
                flits: reply_flits(gpu),
                latencies: Latencies::new(gpu),
                slices: Slices::new(gpu),
            },
            position: id.index() as u64 % u64::from(l2.slices_per_channel),
            siblings: l2.slices_per_channel.into(),
            pace: Pace::new(gpu),
        };
        slice.flush();
        slice
    }

    /// Gives it its mechanisms, of which there may be none.
    pub fn attach(&mut self, gpu: &Gpu, hooks: &Hooks) {
        let id = plugin::CacheId {
            level: Level::L2,
            unit: self.output.id.index(),
        };
        self.cache.attach(gpu, id, hooks);
    }

    /// See [`Cache::take_misses`].
    pub fn take_misses(&mut self, launch: LaunchId, totals: &mut Vec<Misses>) {
        self.cache.take_misses(launch, totals);
    }

    /// See [`super::Memory::retime`].
    pub fn retime(&mut self, gpu: &Gpu) {
        self.pace = Pace::new(gpu);
        self.output.flits = reply_flits(gpu);
        self.atomics.retime(gpu);
    }

    /// Takes a packet that is on its way here. [`Self::end_arrivals`] must follow.
    #[inline]
    pub fn accept(&mut self, packet: &Packet) {
        match packet.role {
            Role::RemoteReply | Role::Invalidation => self.remote.push(packet),
            _ => self.requests.push(packet),
        }
    }

    pub fn end_arrivals(&mut self) {
        self.requests.end_batch();
        self.remote.end_batch();
        if self.requests.len() + self.remote.len() > SET_AHEAD {
            self.cache.expect_window();
        }
    }

    /// When it next has work.
    #[inline]
    pub fn next(&self) -> Tick {
        self.requests.next().max(self.free).min(self.remote.next())
    }

    /// If it waits for the channel, lets it try again.
    #[inline]
    pub fn retry(&mut self, now: Tick) {
        if self.free == Tick::NEVER {
            self.free = now;
        }
    }

    /// Does the thing that is due now.
    #[inline]
    pub fn step(&mut self, now: Tick, around: &mut Surroundings) {
        if self.remote.next() <= now {
            self.take_remote(now, around);
        } else {
            self.serve(now, around);
        }
    }

    /// Serves the oldest request, unless it must wait for the channel.
    fn serve(&mut self, now: Tick, around: &mut Surroundings) {
        if let Some(later) = self.requests.peek(SET_AHEAD) {
            self.cache
                .expect_set(cached_line(later.slice_line, later.role));
            self.merger.expect(later);
        }
        if let Some(soon) = self.requests.peek(TAG_AHEAD) {
            self.cache
                .expect_tag(cached_line(soon.slice_line, soon.role));
        }
        let mut request = *self.requests.peek(0).expect("a request is due");
        let role = request.role;
        let is_sms_read = role != Role::RemoteHome
            && request.kind != Kind::Atomic
            && matches!(request.reply, Reply::Fill | Reply::Load | Reply::Bulk);
        if is_sms_read && around.channel.has_room() && self.merger.merges(now, &request) {
            request.role = Role::Merged;
        }

        let mut takes_data_port = true;
        if role == Role::Proxy {
            takes_data_port = self.serve_as_proxy(now, &request, around);
        } else if !self.serve_as_home(now, &request, around) {
            let full = &mut self.counters.of(request.origin.launch).full_queues;
            if around.channel.has_room() {
                full.l2_mshrs += 1;
            } else {
                full.dram += 1;
            }
            self.free = Tick::NEVER;
            return;
        }
        self.requests.pop();
        if request.role == Role::Merged {
            self.free = now;
            return;
        }

        let queued = now.cycle() - request.arrival.cycle();
        self.counters
            .of(request.origin.launch)
            .latencies
            .l2_queue
            .note(queued);
        self.free = if request.kind == Kind::Atomic && role != Role::Proxy {
            self.atomics.execute(now, request.access)
        } else {
            // A read that the proxy passes on takes only its tags. An H100 so reads about 2,300 bytes in a cycle of
            // lines that are only in their homes.
            let sectors = u64::from(takes_data_port) * request.access.sectors.count();
            now + (sectors * self.pace.sector_ticks).max(self.pace.cycle_ticks)
        };
        // The data of a write enters by the port of its home, from whichever half it comes. So an H100 takes twice as long
        // over a few lines that all SMs write as it would if the proxies shared that.
        let port_passed_by = if request.kind.is_write() {
            Role::Proxy
        } else {
            Role::RemoteHome
        };
        if role != port_passed_by {
            let ticks = u64::from(self.pace.request_flits.of_request(&request))
                * self.pace.request_flits.ticks;
            self.free = self
                .free
                .max(self.request_port.occupy(request.arrival, ticks));
        }
    }

    /// Serves a request for a line of its own. Tells whether there was room for what that needs of the channel.
    #[inline]
    fn serve_as_home(&mut self, now: Tick, request: &Packet, around: &mut Surroundings) -> bool {
        let line = request.slice_line;
        let has_room = around.channel.has_room();
        if request.kind.is_write() {
            if !has_room {
                return false;
            }
            let was_valid = self.look_up_write(now, line, request, around);
            self.output.reply(now, request, around.outbox);
            let valid = if was_valid {
                request.access.whole
            } else {
                self.partial_lines.write(line, request.access)
            };
            self.modify(now, request, valid, around);
            if let Some((overdue, sectors)) = self.partial_lines.take_overdue() {
                self.fetch_missing(now, overdue, sectors, request.origin, around);
            }
            return true;
        }

        let read = self.look_up_read(now, line, request, MayMiss::if_room(has_room), around);
        match read {
            Read::Refused => return false,
            Read::Hit => {
                self.cache.prioritise(line, request.hints.l2);
                self.output.reply(now, request, around.outbox)
            }
            Read::Miss(Some(fetch)) => {
                around
                    .channel
                    .read(now, self.channel_line(line), fetch, request.origin)
            }
            Read::Miss(None) => {}
        }
        if request.kind == Kind::Atomic {
            // With no cache the result goes straight to DRAM, from which the operand is already being read.
            let valid = if self.cache.exists() {
                Sectors::NONE
            } else {
                request.access.sectors
            };
            self.modify(now, request, valid, around);
            return true;
        }
        if request.hints.l2_fetch_lines > 0 && matches!(read, Read::Miss(Some(_))) {
            self.fetch_whole_lines(now, request, around);
        }
        for ahead in self.cache.suggestions(line, read) {
            self.prefetch(now, ahead, request.origin, around);
        }
        true
    }

    /// Fetches a line that nothing waits for, unless the slice has it or there is no room for that.
    #[inline]
    fn prefetch(&mut self, now: Tick, line: u64, origin: Origin, around: &mut Surroundings) {
        if around.channel.has_room()
            && let Some(fetch) = self.cache.prefetch(line)
        {
            around
                .channel
                .read(now, self.channel_line(line), fetch, origin);
        }
    }

    /// Fetches the aligned lines round a miss that its instruction has asked for.
    #[inline(never)]
    fn fetch_whole_lines(&mut self, now: Tick, request: &Packet, around: &mut Surroundings) {
        let count = u64::from(request.hints.l2_fetch_lines);
        let first = request.slice_line / count * count;
        for line in first..first + count {
            if around.channel.has_room() {
                self.fetch_missing(now, line, Sectors::ALL, request.origin, around);
            }
        }
    }

    /// Fetches those of some sectors that it lacks, though no request waits for them.
    fn fetch_missing(
        &mut self,
        now: Tick,
        line: u64,
        sectors: Sectors,
        origin: Origin,
        around: &mut Surroundings,
    ) {
        if let Some(fetch) = self.cache.complete(line, sectors) {
            around
                .channel
                .read(now, self.channel_line(line), fetch, origin);
        }
    }

    /// Makes the sectors of a write or an atomic dirty, and has the proxy drop its copy of them.
    #[inline]
    fn modify(&mut self, now: Tick, request: &Packet, valid: Sectors, around: &mut Surroundings) {
        if self.output.slices.has_halves && request.role == Role::Home {
            self.output.send_across(
                now,
                Packet {
                    role: Role::Invalidation,
                    ..*request
                },
                around.outbox,
            );
        }
        let cause = || cause_of(now, request);
        let evicted = self
            .cache
            .install(request.slice_line, valid, request.access.sectors, cause);
        self.cache.prioritise(request.slice_line, request.hints.l2);
        self.evict(now, evicted, request.origin, around);
    }

    /// Replies to a read from the copy if it can, and passes all else on to the home. Tells whether that takes the
    /// slice's data port, which a read that misses does not.
    #[inline]
    fn serve_as_proxy(&mut self, now: Tick, request: &Packet, around: &mut Surroundings) -> bool {
        let line = request.slice_line | COPY;
        let mut passed_on = Packet {
            role: Role::RemoteHome,
            ..*request
        };
        if request.kind == Kind::Atomic {
            self.cache.invalidate(line, request.access.sectors);
        } else if request.is_prefetch() {
            self.output.send_across(now, passed_on, around.outbox);
            return false;
        } else if request.kind.is_write() {
            self.look_up_write(now, line, request, around);
            if !request.access.whole.is_empty() {
                let cause = || cause_of(now, request);
                let evicted = self
                    .cache
                    .install(line, request.access.whole, Sectors::NONE, cause);
                self.cache.prioritise(line, request.hints.l2);
                self.evict(now, evicted, request.origin, around);
            }
        } else {
            let Read::Miss(fetch) = self.look_up_read(now, line, request, MayMiss::Always, around)
            else {
                self.cache.prioritise(line, request.hints.l2);
                self.output.reply(now, request, around.outbox);
                return true;
            };
            let wants_line = fetch.is_some() && request.hints.l2_fetch_lines > 0;
            let rest = if wants_line {
                self.cache.complete(line, Sectors::ALL)
            } else {
                None
            };
            for fetch in [fetch, rest].into_iter().flatten() {
                // The request itself waits here, so its tag is free for this slice's MSHR.
                passed_on.access = LineAccess::whole(request.access.line, fetch.sectors);
                passed_on.tag = fetch.mshr.index() as u32;
                self.output.send_across(now, passed_on, around.outbox);
            }
            return false;
        }
        self.output.send_across(now, passed_on, around.outbox);
        true
    }

    /// Takes the home's reply to a request that this proxy has passed on, or its news of a write.
    fn take_remote(&mut self, now: Tick, around: &mut Surroundings) {
        if let Some(later) = self.remote.peek(TAG_AHEAD) {
            self.cache.expect_set(later.slice_line | COPY);
        }
        let packet = self.remote.pop();
        let sectors = packet.access.sectors;
        if packet.role == Role::Invalidation {
            self.drop_copy(packet.slice_line, sectors);
        } else if packet.modifies() || packet.is_prefetch() {
            self.output.reply(now, &packet, around.outbox);
        } else {
            // Writing the copy takes the slice's data port.
            self.free =
                Tick::NEVER.min(now.max(self.free) + sectors.count() * self.pace.sector_ticks);
            let fetch = Fetch {
                mshr: MshrId::new(packet.tag as usize),
                sectors,
            };
            self.fill(now, packet.slice_line | COPY, fetch, packet.origin, around);
        }
    }

    /// Takes sectors from DRAM or from the home, and replies to the requests that waited for them.
    #[inline]
    pub fn fill(
        &mut self,
        now: Tick,
        line: u64,
        fetch: Fetch,
        origin: Origin,
        around: &mut Surroundings,
    ) {
        let cache = self.id();
        let mut priority = Priority::Normal;
        let mut address = NO_ADDRESS;
        let reply = |request: &Packet| {
            priority = request.hints.l2;
            address = request.access.line * LINE_BYTES;
            self.output.reply(now, request, around.outbox);
        };
        self.cache.end_fetch(fetch, reply);
        let cause = || (hooks::at(now.cycle(), origin), address);
        let evicted = self
            .cache
            .install(line, fetch.sectors, Sectors::NONE, cause);
        self.cache.prioritise(line, priority);
        let event = Event::Fill {
            cache,
            line,
            sectors: fetch.sectors.bits(),
        };
        around.log.emit(now.cycle(), origin, event);
        self.evict(now, evicted, origin, around);
    }

    /// Deals with the first line that a new one has displaced, and with any others.
    #[inline]
    fn evict(
        &mut self,
        now: Tick,
        mut evicted: Option<Evicted>,
        origin: Origin,
        around: &mut Surroundings,
    ) {
        while let Some(line) = evicted {
            self.write_back(now, line, origin, around);
            evicted = self.cache.next_displaced();
        }
    }

    /// A write-back never waits for room: each comes of a fill or a write that was let through.
    #[inline]
    fn write_back(
        &mut self,
        now: Tick,
        evicted: Evicted,
        origin: Origin,
        around: &mut Surroundings,
    ) {
        let event = Event::Eviction {
            cache: self.id(),
            line: evicted.line,
            dirty: evicted.dirty.bits(),
        };
        around.log.emit(now.cycle(), origin, event);
        if self.output.slices.has_halves && evicted.line & COPY == 0 {
            self.output.recall(now, evicted.line, origin, around.outbox);
        }
        if !evicted.dirty.is_empty() {
            self.partial_lines.forget(evicted.line);
            around.channel.write_back(
                now,
                Evicted {
                    line: self.channel_line(evicted.line),
                    ..evicted
                },
                origin,
            );
        }
    }

    #[inline]
    fn look_up_read(
        &mut self,
        now: Tick,
        line: u64,
        request: &Packet,
        may_miss: MayMiss,
        around: &mut Surroundings,
    ) -> Read {
        // Hardware's slice never sees a read that has merged, so it is not counted.
        let mut uncounted = Lookups::default();
        let count = match request.role {
            Role::Merged => &mut uncounted,
            _ => &mut self.counters.of(request.origin.launch).l2[request.kind],
        };
        let read = self
            .cache
            .read(line, request.access.sectors, request, may_miss, count);
        if request.role != Role::Merged
            && let Some(lookup) = read.lookup()
        {
            self.tell_of_access(now, line, request, lookup, around);
        }
        read
    }

    /// Tells whether all of the write's sectors could be read already.
    #[inline]
    fn look_up_write(
        &mut self,
        now: Tick,
        line: u64,
        request: &Packet,
        around: &mut Surroundings,
    ) -> bool {
        let count = &mut self.counters.of(request.origin.launch).l2[request.kind];
        let hits = self.cache.count_write(line, request.access.sectors, count);
        let lookup = if hits { Lookup::Hit } else { Lookup::Miss };
        self.tell_of_access(now, line, request, lookup, around);
        hits
    }

    /// Tells observers and the cache's probe of a lookup.
    #[inline(always)]
    fn tell_of_access(
        &mut self,
        now: Tick,
        line: u64,
        request: &Packet,
        lookup: Lookup,
        around: &mut Surroundings,
    ) {
        let event = Event::CacheAccess {
            cache: self.id(),
            kind: request.kind,
            line: request.access.line,
            sectors: request.access.sectors.bits(),
            hits: lookup == Lookup::Hit,
        };
        around.log.emit(now.cycle(), request.origin, event);
        if self.cache.has_probe() {
            self.sight(now, line, request, lookup, around);
        }
    }

    /// Shows the probe an access, and fetches what mechanisms then want. Only a home can fetch.
    #[cold]
    fn sight(
        &mut self,
        now: Tick,
        line: u64,
        request: &Packet,
        lookup: Lookup,
        around: &mut Surroundings,
    ) {
        let (at, address) = cause_of(now, request);
        let sighting = Sighting {
            at,
            kind: request.kind,
            line,
            address,
            sectors: request.access.sectors,
            lookup,
        };
        for ahead in self.cache.sight(sighting, line & COPY == 0) {
            self.prefetch(now, ahead, request.origin, around);
        }
    }

    fn id(&self) -> CacheId {
        CacheId::L2(self.output.id.index() as u16)
    }

    /// A line's number among those of the channel.
    pub fn channel_line(&self, line: u64) -> u64 {
        line * self.siblings + self.position
    }

    /// Installs sectors of a line in no time, and forgets what that displaces. Gives the lines of its own among
    /// that. `cause` is as for [`Cache::install`].
    #[inline]
    pub fn warm(
        &mut self,
        line: u64,
        role: Role,
        [valid, dirty]: [Sectors; 2],
        cause: impl FnOnce() -> (At, u64),
    ) -> SmallVec<[u64; 1]> {
        let mut own_lines = SmallVec::new();
        let mut evicted = self
            .cache
            .install(cached_line(line, role), valid, dirty, cause);
        while let Some(displaced) = evicted {
            if !displaced.dirty.is_empty() {
                self.partial_lines.forget(displaced.line);
            }
            if displaced.line & COPY == 0 {
                own_lines.push(displaced.line);
            }
            evicted = self.cache.next_displaced();
        }
        own_lines
    }

    /// The sectors of which a proxy has a copy, which counts as used.
    pub fn touch_copy(&mut self, line: u64) -> Sectors {
        self.cache.touch(line | COPY)
    }

    pub fn drop_copy(&mut self, line: u64, sectors: Sectors) {
        self.cache.invalidate(line | COPY, sectors);
    }

    /// Lets persisting lines keep so many of the whole L2 cache's bytes, and makes them normal ones if `resets`.
    pub fn set_aside(&mut self, bytes: u64, l2_bytes: u64, resets: bool) {
        self.cache.set_aside(bytes, l2_bytes);
        if resets {
            self.cache.forget_priorities();
        }
    }

    /// Empties it, in no time.
    pub fn flush(&mut self) {
        self.cache.reset(self.bytes);
        self.partial_lines.clear();
    }
}

/// The number under which a slice keeps a line.
#[inline]
fn cached_line(line: u64, role: Role) -> u64 {
    line | (u64::from(role == Role::Proxy) * COPY)
}

/// What mechanisms are told of a request: its origin, and its line's address.
#[inline]
fn cause_of(now: Tick, request: &Packet) -> (At, u64) {
    (
        hooks::at(now.cycle(), request.origin),
        request.access.line * LINE_BYTES,
    )
}
