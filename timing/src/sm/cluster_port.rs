//! An SM's port of the network within its GPC, over which a cluster's blocks signal each other and reach each other's
//! shared memory.
//!
//! No message takes less than `cluster.latency`, and no epoch is longer than that while a launch has clusters. So an SM
//! has all of an epoch's messages before the epoch starts.

use std::collections::VecDeque;

use crate::cache::LINE_BYTES;
use crate::index::LoadId;
use crate::memory::Sender;
use crate::time::{Port, Tick};
use crate::{Cycle, Gpu, LaunchId, Signal, SmId};

/// A block, wherever it is and whether or not it has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct BlockId {
    pub launch: LaunchId,
    /// Its number in the grid.
    pub number: u64,
}

/// A block, and the SM that has it.
#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub sm: SmId,
    pub block: BlockId,
}

#[derive(Clone, Copy)]
pub(super) enum Content {
    Signal(Signal),
    /// The last of a multicast's data, which had so many lines.
    Multicast(Signal, u32),
    /// An access of so many passes through shared memory. If it has a result, that is for a load of another SM.
    Access(u32, Option<(SmId, LoadId)>),
    /// That result.
    Data(LoadId),
}

#[derive(Clone, Copy)]
pub(crate) struct Message {
    pub(super) to: Peer,
    pub(super) content: Content,
    pub(super) arrival: Cycle,
    /// Decides among the messages that arrive in one cycle.
    rank: u32,
}

impl Message {
    pub fn receiver(&self) -> SmId {
        self.to.sm
    }

    pub fn arrival(&self) -> Cycle {
        self.arrival
    }

    fn order(&self) -> impl Ord + use<> {
        let block = self.to.block;
        (self.arrival, self.rank, block.launch, block.number)
    }
}

pub(super) struct ClusterPort {
    sender: Sender,
    latency: u32,
    /// The accesses that it makes and those that it serves, each with its ticks for a line.
    outward: Port,
    outward_ticks: u64,
    inward: Port,
    inward_ticks: u64,
    /// What it has sent, until the window ends.
    pub outbox: Vec<Message>,
    /// In the order of arrival.
    inbox: VecDeque<Message>,
}

impl ClusterPort {
    pub fn new(gpu: &Gpu, sm: SmId) -> Self {
        let line_ticks =
            |bytes_per_cycle| LINE_BYTES * Tick::PER_CYCLE / u64::from(bytes_per_cycle);
        Self {
            sender: Sender::of_sm(gpu, sm),
            latency: gpu.cluster.latency,
            outward: Port::default(),
            outward_ticks: line_ticks(gpu.cluster.sent_bytes_per_cycle),
            inward: Port::default(),
            inward_ticks: line_ticks(gpu.cluster.served_bytes_per_cycle),
            outbox: Vec::new(),
            inbox: VecDeque::new(),
        }
    }

    /// Takes its own turn at the network for so many lines, from `at` on. Gives the cycle in which they are through.
    pub fn transmit(&mut self, at: Cycle, lines: u32) -> Cycle {
        let ticks = u64::from(lines) * self.outward_ticks;
        self.outward.occupy(at.tick(), ticks).cycle()
    }

    /// The same, for another SM's access.
    pub fn serve(&mut self, at: Cycle, lines: u32) -> Cycle {
        let ticks = u64::from(lines) * self.inward_ticks;
        self.inward.occupy(at.tick(), ticks).cycle()
    }

    /// Sends a message in a cycle, and gives that of its arrival.
    pub fn send(&mut self, at: Cycle, to: Peer, content: Content) -> Cycle {
        let rank = self.sender.next_rank();
        self.post(at, rank, to, content)
    }

    /// Tells a block that its cluster's barrier became complete in a cycle. Which SM learns that first depends on the
    /// host's threads, so the message must not show who sent it.
    pub fn send_release(&mut self, at: Cycle, to: Peer) {
        self.post(at, u32::MAX, to, Content::Signal(Signal::ClusterRelease));
    }

    fn post(&mut self, at: Cycle, rank: u32, to: Peer, content: Content) -> Cycle {
        let arrival = at + self.latency;
        self.outbox.push(Message {
            to,
            content,
            arrival,
            rank,
        });
        arrival
    }

    /// Takes a message that is on its way here.
    pub fn expect(&mut self, message: Message) {
        let place = self
            .inbox
            .partition_point(|other| other.order() <= message.order());
        self.inbox.insert(place, message);
    }

    #[inline]
    pub fn next_arrival(&self) -> Cycle {
        self.inbox.front().map_or(Cycle::NEVER, Message::arrival)
    }

    /// A message that has arrived by `now`.
    pub fn receive(&mut self, now: Cycle) -> Option<Message> {
        self.inbox.pop_front_if(|message| message.arrival <= now)
    }

    /// Drops the messages for a launch that has ended.
    pub fn forget(&mut self, launch: LaunchId) {
        self.inbox
            .retain(|message| message.to.block.launch != launch);
    }
}
