//! Carries packets between units that different host threads may have.
//!
//! A unit puts what it sends into its thread's [`Mailbag`]. In a later phase, each receiver collects its packets from
//! all threads' bags into an [`ArrivalQueue`], which orders them in a way that does not depend on the bags.

use std::collections::VecDeque;

use crate::memory::Packet;
use crate::time::Tick;

/// What one host thread has sent, by receiver.
#[repr(align(128))]
pub(crate) struct Mailbag {
    packets: Vec<Vec<Packet>>,
    /// The receivers that have any.
    receivers: Vec<usize>,
    /// The first arrival among them.
    earliest: Tick,
    /// The thread's room for [`Mail::deliver`].
    pub keys: Vec<SortKey>,
}

impl Mailbag {
    fn new(receivers: usize) -> Self {
        Self {
            packets: vec![Vec::new(); receivers],
            receivers: Vec::new(),
            earliest: Tick::NEVER,
            keys: Vec::new(),
        }
    }

    #[inline]
    pub fn send(&mut self, receiver: usize, packet: Packet) {
        self.earliest = self.earliest.min(packet.arrival);
        let packets = &mut self.packets[receiver];
        if packets.is_empty() {
            self.receivers.push(receiver);
        }
        packets.push(packet);
    }

    fn clear(&mut self) {
        for receiver in self.receivers.drain(..) {
            self.packets[receiver].clear();
        }
        self.earliest = Tick::NEVER;
    }
}

/// The mail for one kind of unit: a bag for each host thread.
pub(crate) struct Mail {
    pub bags: Vec<Mailbag>,
}

impl Mail {
    pub fn new(threads: usize, receivers: usize) -> Self {
        Self {
            bags: (0..threads).map(|_| Mailbag::new(receivers)).collect(),
        }
    }

    /// When its first packet arrives.
    pub fn earliest(&self) -> Tick {
        self.bags
            .iter()
            .map(|bag| bag.earliest)
            .min()
            .unwrap_or(Tick::NEVER)
    }

    /// The units that have packets. Some may come more than once.
    pub fn receivers(&self) -> impl Iterator<Item = usize> {
        self.bags
            .iter()
            .flat_map(|bag| bag.receivers.iter().copied())
    }

    /// Gives one unit's packets to `take`, by arrival and then by rank. `keys` is only room to work in.
    #[inline]
    pub fn deliver(&self, receiver: usize, keys: &mut Vec<SortKey>, mut take: impl FnMut(&Packet)) {
        let packets_in = |bag: usize| &self.bags[bag].packets[receiver];
        // A bag's number takes the low bits of a place, and the position there the rest.
        let bag_bits = self.bags.len().next_power_of_two().trailing_zeros();
        keys.clear();
        for bag in 0..self.bags.len() {
            for (position, packet) in packets_in(bag).iter().enumerate() {
                keys.push(order_of(packet) << 32 | (position << bag_bits | bag) as u128);
            }
        }
        keys.sort_unstable();
        for &key in keys.iter() {
            let place = key as u32 as usize;
            take(&packets_in(place & ((1 << bag_bits) - 1))[place >> bag_bits]);
        }
    }

    /// The same for a unit that works alone, whose packets then leave the mail.
    pub fn take(&mut self, receiver: usize, take: impl FnMut(&Packet)) {
        if self.bags.iter().all(|bag| bag.packets[receiver].is_empty()) {
            return;
        }
        let mut keys = std::mem::take(&mut self.bags[0].keys);
        self.deliver(receiver, &mut keys, take);
        self.bags[0].keys = keys;
        for bag in &mut self.bags {
            bag.packets[receiver].clear();
            bag.receivers.retain(|&other| other != receiver);
        }
    }

    /// Gives every packet to `take`, in no useful order, and empties it.
    pub fn drain(&mut self, mut take: impl FnMut(&Packet)) {
        for bag in &self.bags {
            bag.receivers
                .iter()
                .flat_map(|&receiver| &bag.packets[receiver])
                .for_each(&mut take);
        }
        self.clear();
    }

    /// Empties it, once every receiver has collected its packets.
    pub fn clear(&mut self) {
        self.bags.iter_mut().for_each(Mailbag::clear);
    }
}

/// A packet's order, above its place among all bags.
pub(crate) type SortKey = u128;

fn order_of(packet: &Packet) -> u128 {
    u128::from(packet.arrival.0) << 32 | u128::from(packet.rank)
}

/// Packets that come out by their arrival, and for equal arrivals by their rank.
///
/// They come in sorted batches, a window's at a time, so merging those is much quicker than keeping a heap.
pub(crate) struct ArrivalQueue {
    packets: VecDeque<Packet>,
    /// The packets that the present batch has overtaken so far, latest first.
    overtaken: Vec<Packet>,
    next: Tick,
}

impl Default for ArrivalQueue {
    fn default() -> Self {
        Self {
            packets: VecDeque::new(),
            overtaken: Vec::new(),
            next: Tick::NEVER,
        }
    }
}

impl ArrivalQueue {
    /// Adds the next packet of a sorted batch. [`Self::end_batch`] must follow the last.
    #[inline(always)]
    pub fn push(&mut self, packet: &Packet) {
        let is_last = self
            .packets
            .back()
            .is_none_or(|last| last.arrival < packet.arrival);
        if !is_last || !self.overtaken.is_empty() {
            self.make_way(order_of(packet));
        }
        self.packets.push_back(*packet);
    }

    /// Leaves in the queue just the packets that go before one of this order.
    fn make_way(&mut self, order: u128) {
        while let Some(later) = self.packets.pop_back_if(|last| order_of(last) > order) {
            self.overtaken.push(later);
        }
        while let Some(earlier) = self.overtaken.pop_if(|first| order_of(first) <= order) {
            self.packets.push_back(earlier);
        }
    }

    #[inline(always)]
    pub fn end_batch(&mut self) {
        while let Some(later) = self.overtaken.pop() {
            self.packets.push_back(later);
        }
        self.note_next();
    }

    /// When the first packet arrives.
    #[inline]
    pub fn next(&self) -> Tick {
        self.next
    }

    /// How many packets it has.
    pub fn len(&self) -> usize {
        self.packets.len()
    }

    /// The packet that has so many before it.
    #[inline]
    pub fn peek(&self, ahead: usize) -> Option<&Packet> {
        self.packets.get(ahead)
    }

    /// Takes the first packet. There must be one.
    #[inline]
    pub fn pop(&mut self) -> Packet {
        let packet = self.packets.pop_front().expect("a packet is due");
        self.note_next();
        packet
    }

    #[inline]
    fn note_next(&mut self) {
        self.next = self
            .packets
            .front()
            .map_or(Tick::NEVER, |first| first.arrival);
    }
}
