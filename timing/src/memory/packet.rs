//! What goes between SMs and L2 slices. A request comes back as its own reply.

use warpstep_machine_code::Hints;

use crate::counters::Kind;
use crate::event::Origin;
use crate::index::SliceId;
use crate::seed::Chance;
use crate::time::Tick;
use crate::trace::LineAccess;
use crate::{Gpu, SmId};

/// What an SM does with a reply. Each says what [`Packet::tag`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    /// Fills the cache for the request's kind. The tag is the MSHR.
    Fill,
    /// Completes a part of the load that the tag names.
    Load,
    /// Completes a store or reduction of the warp whose slot the tag is.
    Store,
    /// Completes a part of the TMA's load that the tag names.
    Bulk,
    /// Gives the TMA the tensor map that it waits for.
    TensorMap,
    /// Nothing: it was a write-back, a prefetch, or a store of the TMA.
    Nothing,
    /// It goes to no SM: it was for code, during a launch's latency.
    Prefetched,
}

/// What a slice is to a packet. See [`super::AddressMap`] for homes and proxies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The home of its line, in its SM's half.
    Home,
    /// The proxy of that home, in its SM's half.
    Proxy,
    /// The home, to which the proxy has passed it.
    RemoteHome,
    /// Its first slice, if it is a read that has merged with an earlier one, and so costs that slice nothing.
    Merged,
    /// The proxy, to which the home has replied.
    RemoteReply,
    /// The proxy, whose copy a write has made stale.
    Invalidation,
}

/// A request or a reply, on its way to a unit or waiting there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    /// When it reaches that unit.
    pub arrival: Tick,
    /// Decides among the packets that reach one unit at the same time: see [`Sender`].
    pub rank: u32,
    pub access: LineAccess,
    pub kind: Kind,
    pub origin: Origin,
    pub reply: Reply,
    pub tag: u32,
    /// Those of its instruction, with the priority that its own line has in the L2 cache.
    pub hints: Hints,
    /// Whether its page was not in its SM's TLB. It then goes by way of the hub, and its reply brings the entry.
    pub is_untranslated: bool,
    /// The slice that it goes to, what that is to it, and its line's number among those of its home.
    pub slice: SliceId,
    pub role: Role,
    pub slice_line: u64,
}

impl Packet {
    /// Whether it changes its line.
    pub fn modifies(&self) -> bool {
        self.kind.is_write() || self.kind == Kind::Atomic
    }

    /// Whether it only asks its line's home to have that.
    pub fn is_prefetch(&self) -> bool {
        self.reply == Reply::Nothing && !self.modifies()
    }

    /// How many sectors of data it has as a request.
    pub fn request_sectors(&self) -> u64 {
        if self.modifies() {
            self.access.sectors.count()
        } else {
            0
        }
    }

    /// How many it has as a reply.
    pub fn reply_sectors(&self) -> u64 {
        match self.reply {
            Reply::Store | Reply::Nothing => 0,
            _ => self.access.sectors.count(),
        }
    }
}

/// Gives a unit's packets their ranks. A lower unit's come first, and one unit's come in the order of sending.
pub(crate) struct Sender {
    first_rank: u32,
    sent: u32,
}

impl Sender {
    /// A rank's low bits count a unit's packets. Only those that are on their way together must differ.
    const COUNT_BITS: u32 = 14;
    /// Slices come after all SMs.
    const FIRST_SLICE: usize = 1 << 16;

    /// A seed shuffles the order within runs of so many units, which all SMs fit in.
    const SHUFFLED: u64 = 1024;

    fn numbered(number: usize) -> Self {
        Self {
            first_rank: (number as u32) << Self::COUNT_BITS,
            sent: 0,
        }
    }

    fn shuffled(gpu: &Gpu, number: usize) -> Self {
        Self::numbered(number ^ Chance::Ties.draw(gpu.seed, 0, Self::SHUFFLED) as usize)
    }

    pub fn of_sm(gpu: &Gpu, sm: SmId) -> Self {
        Self::shuffled(gpu, sm.index())
    }

    pub fn of_slice(gpu: &Gpu, slice: SliceId) -> Self {
        Self::shuffled(gpu, Self::FIRST_SLICE + slice.index())
    }

    /// That of the front end, which fetches code ahead of launches.
    pub fn of_front_end() -> Self {
        Self::numbered(Self::FIRST_SLICE - 1)
    }

    pub fn of_hub() -> Self {
        Self::numbered(Self::FIRST_SLICE - 2)
    }

    #[inline]
    pub fn next_rank(&mut self) -> u32 {
        self.sent = (self.sent + 1) % (1 << Self::COUNT_BITS);
        self.first_rank | self.sent
    }
}
