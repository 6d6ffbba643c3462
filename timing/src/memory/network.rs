//! The links of a mesh or a package, which packets cross one after another, on top of the crossbar's own latency.
//!
//! Requests and replies have links of their own, as virtual networks would. A link takes packets in the order in which
//! they come. A packet's head goes on after the link's latency, while the rest of it still keeps the link busy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Packet;
use crate::Gpu;
use crate::cache::SECTOR_BYTES;
use crate::counters::ByLaunch;
use crate::hooks::{self, Hook, Hooks};
use crate::index::grown;
use crate::mail::Mail;
use crate::policy::{Checked, Hop, Interconnect, Trip};
use crate::time::{Port, Tick};

/// Which way a packet goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Request,
    Reply,
}

/// A packet on its way. Its arrival is that at its next link.
struct Transit {
    packet: Packet,
    /// Its links, last first; `None` until it comes to the first.
    hops: Option<Vec<Hop>>,
}

/// The packets that go one way, and their links.
#[derive(Default)]
struct Traffic {
    /// By arrival and then by rank: the positions of the packets.
    agenda: BinaryHeap<Reverse<(Tick, u32, usize)>>,
    transits: Vec<Transit>,
    free_positions: Vec<usize>,
    links: Vec<Port>,
}

pub(crate) struct Network {
    topology: Checked<dyn Interconnect>,
    has_links: bool,
    pub hooks: Hooks,
    /// By [`Way`].
    traffic: [Traffic; 2],
    /// Where the slices put their replies while it is in use.
    pub inbox: Mail,
    /// Empty lists, for packets' links.
    spare_routes: Vec<Vec<Hop>>,
    header_bytes: u32,
    cycle_ticks: u64,
}

impl Network {
    pub fn new(gpu: &Gpu, threads: usize) -> Self {
        let topology = gpu.interconnect.topology.checked(gpu);
        Self {
            has_links: topology.policy.has_links(),
            topology,
            hooks: Hooks::default(),
            traffic: Default::default(),
            inbox: Mail::new(threads, gpu.sms as usize),
            spare_routes: Vec::new(),
            header_bytes: gpu.interconnect.header_bytes,
            cycle_ticks: gpu.ticks(gpu.crossbar.clock_khz, 1),
        }
    }

    /// See [`super::Memory::retime`].
    pub fn retime(&mut self, gpu: &Gpu) {
        self.cycle_ticks = gpu.ticks(gpu.crossbar.clock_khz, 1);
    }

    /// Whether packets have to go through it.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.has_links || self.hooks.has(Hook::Route)
    }

    /// When a packet that goes one way next comes to a link.
    #[inline]
    pub(super) fn next(&self, way: Way) -> Tick {
        let first = self.traffic[way as usize].agenda.peek();
        first.map_or(Tick::NEVER, |&Reverse((arrival, ..))| arrival)
    }

    /// Takes a packet, which comes to its first link at its arrival.
    pub(super) fn add(&mut self, way: Way, packet: &Packet) {
        self.traffic[way as usize].add(packet);
    }

    /// Takes the replies in its inbox.
    pub(super) fn collect_replies(&mut self) {
        self.inbox
            .drain(|reply| self.traffic[Way::Reply as usize].add(reply));
    }

    /// Moves the packets that come to a link before `end`. Each that has no more to cross is given to `deliver`.
    pub(super) fn carry(
        &mut self,
        way: Way,
        end: Tick,
        counters: &mut ByLaunch,
        mut deliver: impl FnMut(Packet),
    ) {
        while self.next(way) < end {
            let traffic = &mut self.traffic[way as usize];
            let Reverse((now, _, position)) = traffic.agenda.pop().expect("a packet is due");
            let Transit { packet, hops } = &mut traffic.transits[position];
            let sectors = match way {
                Way::Request => packet.request_sectors(),
                Way::Reply => packet.reply_sectors(),
            };
            let bytes = self.header_bytes + (sectors * SECTOR_BYTES) as u32;
            let route = hops.get_or_insert_with(|| {
                let trip = Trip {
                    sm: packet.origin.sm.index(),
                    slice: packet.slice.index(),
                    is_request: way == Way::Request,
                    bytes,
                };
                let mut route = self.spare_routes.pop().unwrap_or_default();
                self.hooks
                    .route(hooks::at(now.cycle(), packet.origin), &trip, &mut route);
                if route.is_empty() {
                    self.topology.route(&trip, &mut route);
                }
                route.reverse();
                route
            });

            if let Some(hop) = route.pop() {
                let busy =
                    (u64::from(bytes) * self.cycle_ticks).div_ceil(hop.bytes_per_cycle.into());
                let start = grown(&mut traffic.links, hop.link as usize).occupy(now, busy) - busy;
                packet.arrival = start + u64::from(hop.latency) * self.cycle_ticks;
                let counters = &mut counters.of(packet.origin.launch).interconnect;
                counters.hops += 1;
                counters.bytes += u64::from(bytes);
                counters.queue_cycles += start.cycle() - now.cycle();
            }
            if route.is_empty() {
                deliver(*packet);
                self.spare_routes.extend(hops.take());
                traffic.free_positions.push(position);
            } else {
                traffic
                    .agenda
                    .push(Reverse((packet.arrival, packet.rank, position)));
            }
        }
    }
}

impl Traffic {
    fn add(&mut self, packet: &Packet) {
        let position = self.free_positions.pop().unwrap_or(self.transits.len());
        let transit = Transit {
            packet: *packet,
            hops: None,
        };
        match self.transits.get_mut(position) {
            Some(place) => *place = transit,
            None => self.transits.push(transit),
        }
        self.agenda
            .push(Reverse((packet.arrival, packet.rank, position)));
    }
}
