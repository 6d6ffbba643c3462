//! The hub: what a request passes that cannot go straight from its SM to an L2 slice.
//!
//! One whose page its SM's TLB lacks is translated here. One for the host's or a peer's memory takes a link. One for
//! managed memory may have to wait for its page. The hub hears only from the SMs, so it can work ahead of the slices.
//! It also holds the links of a mesh or a package, which all packets then pass in one order.

use super::address_map::Slices;
use super::fault_handler::FaultHandler;
use super::link::Link;
use super::network::{Network, Way};
use super::translation::Translator;
use super::{Latencies, Packet, Sender};
use crate::cache::SECTOR_BYTES;
use crate::counters::ByLaunch;
use crate::hooks::{self, Hooks};
use crate::mail::{ArrivalQueue, Mail};
use crate::time::Tick;
use crate::{Gpu, PageTable, Place};

pub(crate) struct Hub {
    pub counters: ByLaunch,
    pub hooks: Hooks,
    pub network: Network,
    requests: ArrivalQueue,
    translator: Translator,
    host: Link,
    peer: Link,
    table: PageTable,
    faults: FaultHandler,
    sender: Sender,
    slices: Slices,
    reply_latency: u64,
}

impl Hub {
    /// That of the GPU with this ordinal.
    pub(super) fn new(gpu: &Gpu, threads: usize, table: PageTable, ordinal: u32) -> Self {
        Self {
            counters: ByLaunch::default(),
            hooks: Hooks::default(),
            network: Network::new(gpu, threads),
            requests: ArrivalQueue::default(),
            translator: Translator::new(gpu),
            host: Link::new(gpu, gpu.links.host),
            peer: Link::new(gpu, gpu.links.peer),
            table,
            faults: FaultHandler::new(gpu, ordinal),
            sender: Sender::of_hub(),
            slices: Slices::new(gpu),
            reply_latency: Latencies::new(gpu).reply,
        }
    }

    /// A launch starts.
    pub(super) fn welcome(&mut self) {
        self.translator.forget_upper_levels();
        self.faults.fall_asleep();
    }

    /// See [`super::Memory::retime`].
    pub(super) fn retime(&mut self, gpu: &Gpu) {
        self.host.retime(gpu);
        self.peer.retime(gpu);
        self.faults.retime(gpu);
        self.network.retime(gpu);
    }

    /// When it next has work, apart from its mail.
    pub(super) fn next(&self) -> Tick {
        // The slices are through with a time once they have sent the replies that come to their links this much later.
        let replies = match self.network.next(Way::Reply) {
            Tick::NEVER => Tick::NEVER,
            next => next - self.reply_latency,
        };
        self.next_request()
            .min(self.network.next(Way::Request))
            .min(replies)
    }

    fn next_request(&self) -> Tick {
        self.requests.next().min(self.faults.next())
    }

    /// Collects its requests from `mail`, and does all that is due for them before `end`.
    pub(super) fn advance(&mut self, end: Tick, mail: &mut Mail, replies: &mut Mail) {
        mail.take(self.slices.hub(), |packet| self.requests.push(packet));
        self.requests.end_batch();
        if self.next_request() < end {
            self.serve(end, mail, replies);
        }
        self.network
            .carry(Way::Request, end, &mut self.counters, |request| {
                mail.bags[0].send(self.slices.partition_of(request.slice), request);
            });
    }

    /// Takes the replies that the slices have sent before `end` over their links.
    pub(super) fn carry_replies(&mut self, end: Tick, replies: &mut Mail) {
        self.network.collect_replies();
        self.network.carry(
            Way::Reply,
            end + self.reply_latency,
            &mut self.counters,
            |reply| {
                replies.bags[0].send(reply.origin.sm.index(), reply);
            },
        );
    }

    fn serve(&mut self, end: Tick, mail: &mut Mail, replies: &mut Mail) {
        let table = self.table.clone();
        let pages = &mut *table.lock();
        loop {
            let now = self.next_request();
            if now >= end {
                return;
            }
            if self.faults.next() == now {
                for request in self
                    .faults
                    .step(now, pages, &mut self.counters, &mut self.hooks)
                {
                    // Later faults of its batch may have evicted its page again, but a request must get through.
                    let mapping = self.faults.mapping(&request, pages);
                    self.send_on(
                        now,
                        request,
                        mapping.unwrap_or(Place::Device),
                        mail,
                        replies,
                    );
                }
                continue;
            }
            let request = self.requests.pop();
            let place = match Place::of_line(request.access.line) {
                Place::Managed => self.faults.mapping(&request, pages),
                place => Some(place),
            };
            match place {
                Some(place) => self.send_on(now, request, place, mail, replies),
                None => self.faults.raise(now, request, pages),
            }
        }
    }

    /// Sends a request to the memory that has its line.
    fn send_on(
        &mut self,
        now: Tick,
        mut request: Packet,
        place: Place,
        mail: &mut Mail,
        replies: &mut Mail,
    ) {
        let counters = self.counters.of(request.origin.launch);
        let (link, bytes) = match place {
            Place::Host => (&mut self.host, &mut counters.links.host_bytes),
            Place::Peer => (&mut self.peer, &mut counters.links.peer_bytes),
            Place::Device | Place::Managed => {
                request.arrival = now;
                if request.is_untranslated {
                    let hooks = (&mut self.hooks, hooks::at(now.cycle(), request.origin));
                    request.arrival = self.translator.translate(
                        now,
                        request.access.line,
                        &mut counters.tlb,
                        hooks,
                    );
                }
                if self.network.is_in_use() {
                    return self.network.add(Way::Request, &request);
                }
                return mail.bags[0].send(self.slices.partition_of(request.slice), request);
            }
        };
        *bytes += request.access.sectors.count() * SECTOR_BYTES;
        request.arrival = link.access(now, &request) + self.reply_latency;
        request.rank = self.sender.next_rank();
        replies.bags[0].send(request.origin.sm.index(), request);
    }
}
