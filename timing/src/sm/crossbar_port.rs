//! An SM's two ports of the crossbar, with its TLB and the write buffer in which its stores merge.

use std::collections::VecDeque;

use warpstep_machine_code::Hints;

use super::accounts::Accounts;
use super::priorities;
use crate::cache::{SECTOR_BYTES, Sectors};
use crate::counters::Kind;
use crate::event::{Event, Origin};
use crate::hooks;
use crate::mail::{ArrivalQueue, Mail, Mailbag, SortKey};
use crate::memory::{AddressMap, Flits, Latencies, Packet, Reply, Sender, half_of_sm};
use crate::time::{Port, Tick};
use crate::tlb::Tlb;
use crate::trace::LineAccess;
use crate::{Cycle, Gpu, LaunchId, Place, SmId};

/// What a unit of the SM asks of the L2 cache. See [`Packet`].
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub access: LineAccess,
    pub kind: Kind,
    pub origin: Origin,
    pub reply: Reply,
    pub tag: u32,
    pub hints: Hints,
}

/// A store that has passed the port, and that later ones can still merge with.
struct BufferedStore {
    packet: Packet,
    /// When it left the port.
    sent: Tick,
    /// How many requests the port had passed before it.
    number: u64,
}

pub(super) struct CrossbarPort {
    sm: SmId,
    /// The half of the L2 cache that it reaches.
    half: usize,
    outward: Port,
    request_flits: Flits,
    sender: Sender,
    tlb: Tlb,
    pub map: AddressMap,
    /// Whether its requests may have links to cross, which they do from the hub.
    pub uses_network: bool,
    latencies: Latencies,
    /// Oldest first. They are posted once nothing can merge with them.
    write_buffer: VecDeque<BufferedStore>,
    /// Among how many of the latest requests a store can merge.
    write_buffer_reach: u64,
    combining_reach: u64,
    /// By the hash of a line: how many of the buffered stores have it, which spares most searches.
    buffered_lines: [u8; 256],
    requests: u64,

    inward: Port,
    reply_flits: Flits,
    bulk_reply_flits: Flits,
    replies: ArrivalQueue,
    /// Flow control: the requests that have had no reply, and how many there may be.
    unanswered: u32,
    credits: u32,
}

fn hash_of(line: u64) -> usize {
    (line.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize
}

impl CrossbarPort {
    pub fn new(gpu: &Gpu, sm: SmId) -> Self {
        let crossbar = &gpu.crossbar;
        let latencies = Latencies::new(gpu);
        Self {
            sm,
            half: half_of_sm(sm.index() as u32, gpu.sms),
            outward: Port::default(),
            request_flits: Flits::new(gpu, crossbar.clock_khz, crossbar.request_flit_bytes),
            sender: Sender::of_sm(gpu, sm),
            tlb: Tlb::new(&gpu.tlb, gpu.tlb.sm_entries),
            map: AddressMap::new(gpu),
            uses_network: false,
            latencies,
            write_buffer: VecDeque::new(),
            write_buffer_reach: gpu.l1.write_buffer.into(),
            combining_reach: gpu.l1.write_combining.into(),
            buffered_lines: [0; 256],
            requests: 0,
            inward: Port::default(),
            reply_flits: Flits::new(gpu, crossbar.clock_khz, crossbar.response_flit_bytes),
            bulk_reply_flits: Flits::new(gpu, crossbar.clock_khz, gpu.tma.response_flit_bytes),
            replies: ArrivalQueue::default(),
            unanswered: 0,
            credits: crossbar.requests_per_sm,
        }
    }

    /// Whether an access may send a request. Instruction fetches and write-backs need not ask.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.unanswered < self.credits
    }

    /// Whether every request has had its reply.
    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }

    /// When the requests so far are through the port.
    pub fn all_sent(&self) -> Cycle {
        self.outward.free().cycle()
    }

    /// Takes so many lines of another SM's multicast. The last arrives `now`, and the others at best one after another
    /// before it. Gives the cycle in which they are through the port.
    pub fn receive_multicast(&mut self, now: Cycle, lines: u32) -> Cycle {
        let ticks = u64::from(lines * self.bulk_reply_flits.of_line()) * self.reply_flits.ticks;
        self.inward
            .occupy(now.tick() - ticks, ticks)
            .cycle()
            .max(now)
    }

    /// Passes a request through the port, from cycle `at` on, and posts it to its slice.
    #[inline]
    pub fn send(
        &mut self,
        at: Cycle,
        request: Request,
        accounts: &mut Accounts,
        mail: &mut Mailbag,
    ) {
        let Request {
            access,
            kind,
            origin,
            reply,
            tag,
            mut hints,
        } = request;
        let tenant = accounts.tenant(origin.launch);
        tenant.unanswered += 1;
        hints.l2 = priorities::in_l2(access.line, hints, tenant.window.as_ref());
        let is_untranslated =
            Place::is_global(access.line) && !self.tlb.has(self.tlb.page_of(access.line));
        let home = self
            .map
            .home(Place::line_within(access.line), || hooks::at(at, origin));
        let (slice, role) = self.map.route(self.half, home);
        let rank = self.sender.next_rank();
        let mut packet = Packet {
            arrival: Tick(0),
            rank,
            access,
            kind,
            origin,
            reply,
            tag,
            hints,
            is_untranslated,
            slice,
            role,
            slice_line: home.line,
        };
        let flits = self.request_flits.of_request(&packet);
        let sent = self
            .outward
            .occupy(at.tick(), u64::from(flits) * self.request_flits.ticks);
        packet.arrival = sent + self.latencies.request;

        self.unanswered += 1;
        let counters = &mut accounts.of(origin.launch).crossbar;
        counters.requests += 1;
        counters.request_bytes += packet.request_sectors() * SECTOR_BYTES;
        accounts.log.emit(
            sent.cycle(),
            origin,
            Event::Flits {
                is_request: true,
                count: flits,
            },
        );

        let number = self.requests;
        self.requests += 1;
        if !self.write_buffer.is_empty() {
            self.make_way(access.line, mail);
        }
        if kind == Kind::GlobalWrite && self.latencies.merge_cycles > 0 {
            self.buffered_lines[hash_of(access.line)] += 1;
            self.write_buffer.push_back(BufferedStore {
                packet,
                sent,
                number,
            });
        } else {
            self.post(packet, mail);
        }
    }

    /// Posts the stores that a new request puts out of reach: the oldest, and one to the same line.
    fn make_way(&mut self, line: u64, mail: &mut Mailbag) {
        let reach = self.write_buffer_reach;
        while let Some(store) = self
            .write_buffer
            .pop_front_if(|store| store.number + reach < self.requests)
        {
            self.post_buffered(store, mail);
        }
        if let Some(store) = self
            .position_of(line)
            .and_then(|position| self.write_buffer.remove(position))
        {
            self.post_buffered(store, mail);
        }
    }

    #[inline]
    fn position_of(&self, line: u64) -> Option<usize> {
        if self.buffered_lines[hash_of(line)] == 0 {
            return None;
        }
        self.write_buffer
            .iter()
            .rposition(|store| store.packet.access.line == line)
    }

    #[inline]
    fn post_buffered(&mut self, store: BufferedStore, mail: &mut Mailbag) {
        self.buffered_lines[hash_of(store.packet.access.line)] -= 1;
        self.post(store.packet, mail);
    }

    #[inline]
    fn post(&self, packet: Packet, mail: &mut Mailbag) {
        let slices = self.map.slices;
        if packet.is_untranslated
            || self.uses_network
            || Place::of_line(packet.access.line) != Place::Device
        {
            mail.send(slices.hub(), packet);
        } else {
            mail.send(slices.partition_of(packet.slice), packet);
        }
    }

    /// Makes a store part of a recent one that has its sectors, if there is one. Tells whether there is.
    pub fn merge_store(&mut self, at: Cycle, access: LineAccess, launch: LaunchId) -> bool {
        let Some(position) = self.position_of(access.line) else {
            return false;
        };
        let store = &mut self.write_buffer[position];
        let earlier = &mut store.packet.access;
        let is_recent = at < store.sent.cycle() + self.latencies.merge_cycles;
        let has_sectors = access.sectors.without(earlier.sectors).is_empty();
        let has_words = access.words != 0 && access.words & !earlier.words == 0;
        // It adds other bytes only to one of the very latest requests. On an H100, scattered parts of words are not combined.
        let can_combine = access.words != 0 || access.sectors.count() == 1;
        let is_near = can_combine && self.requests - store.number <= self.combining_reach;
        let merges = is_recent
            && has_sectors
            && (has_words || is_near)
            && store.packet.origin.launch == launch;
        if merges {
            earlier.words |= access.words;
            earlier.whole = earlier.whole | access.whole | Sectors::filled_by(earlier.words);
        }
        merges
    }

    /// The last cycle before the oldest buffered store must be posted.
    pub fn next_posting(&self) -> Cycle {
        let oldest = self.write_buffer.front();
        oldest.map_or(Cycle::NEVER, |store| {
            store.sent.cycle_within() + self.latencies.merge_cycles
        })
    }

    /// Posts the stores that nothing from cycle `end` on can merge with.
    pub fn post_stores(&mut self, end: Cycle, mail: &mut Mailbag) {
        while self.next_posting() < end
            && let Some(store) = self.write_buffer.pop_front()
        {
            self.post_buffered(store, mail);
        }
    }

    /// Takes the replies that are on their way here, and tells how many it then has.
    pub fn collect(&mut self, mail: &Mail, keys: &mut Vec<SortKey>) -> usize {
        mail.deliver(self.sm.index(), keys, |reply| self.replies.push(reply));
        self.replies.end_batch();
        self.replies.len()
    }

    /// The cycle in which the port starts on the next reply.
    #[inline]
    pub fn next_reply(&self) -> Cycle {
        self.replies.next().max(self.inward.free()).cycle()
    }

    /// A reply that the port has started on by `now`, with the cycle in which it is through.
    #[inline]
    pub fn receive(&mut self, now: Cycle, accounts: &mut Accounts) -> Option<(Cycle, Packet)> {
        if self.next_reply() > now {
            return None;
        }
        let reply = self.replies.pop();
        let flits = match reply.reply {
            Reply::Bulk => self.bulk_reply_flits.of_reply(&reply),
            _ => self.reply_flits.of_reply(&reply),
        };
        let through = self
            .inward
            .occupy(reply.arrival, u64::from(flits) * self.reply_flits.ticks)
            .cycle();

        if reply.is_untranslated {
            self.tlb.insert(self.tlb.page_of(reply.access.line));
        }

        let launch = reply.origin.launch;
        self.unanswered -= 1;
        accounts.tenant(launch).unanswered -= 1;
        accounts.extend(launch, now);
        let counters = &mut accounts.of(launch).crossbar;
        counters.responses += 1;
        counters.response_bytes += reply.reply_sectors() * SECTOR_BYTES;
        accounts.log.emit(
            through,
            reply.origin,
            Event::Flits {
                is_request: false,
                count: flits,
            },
        );
        Some((through, reply))
    }
}

/// The way out of the SM, as its caches see it.
pub(super) struct Uplink<'a> {
    pub port: &'a mut CrossbarPort,
    pub accounts: &'a mut Accounts,
    pub mail: &'a mut Mailbag,
}

impl Uplink<'_> {
    #[inline]
    pub fn send(&mut self, at: Cycle, request: Request) {
        self.port.send(at, request, self.accounts, self.mail);
    }
}
