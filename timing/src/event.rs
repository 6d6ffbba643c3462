//! What happens inside the model, as typed events for [`Observer`]s.
//!
//! Each unit writes its own log, on whichever host thread has it. After each epoch the logs are merged by cycle and
//! given to the observers, on one thread and in the same order in every run. A kind of event that no observer wants
//! costs one test of a bit.

use enumset::{EnumSet, EnumSetType};
use warpstep_machine_code::Class;

use crate::counters::{Kind, Stall};
use crate::{CtaSlot, Cycle, LaunchId, SmId};

/// Where a request or an event comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The launch.
    pub launch: LaunchId,
    /// The SM.
    pub sm: SmId,
    /// The low 32 bits of the block's number in its grid.
    pub block: u32,
    /// The warp's number in its block.
    pub warp: u8,
    /// See [`warpstep_machine_code::MicroOp::instruction`]. [`Origin::NO_INSTRUCTION`] for code that is fetched
    /// ahead of a launch, and for a block's start and end.
    pub instruction: u32,
}

impl Origin {
    /// Stands for no instruction.
    pub const NO_INSTRUCTION: u32 = u32::MAX;
}

/// One of the GPU's caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheId {
    /// The data cache of the origin's SM.
    L1,
    /// Its constant cache.
    Constant,
    /// Its instruction cache.
    Instruction,
    /// The L2 slice with this number.
    L2(u16),
}

/// What a DRAM channel sends to a bank. A precharge is part of the activation that needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DramCommand {
    /// Opens a row.
    Activate,
    /// Reads the open row.
    Read,
    /// Writes it.
    Write,
}

/// Something that a unit does. A `line` is an address divided by [`crate::LINE_BYTES`], and `sectors` has a bit for
/// each of its four. In a fill or an eviction, an L2 slice gives the line's number among its own, as its policies see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// A block starts in a CTA slot.
    BlockStart { slot: CtaSlot },
    /// A block ends there, which had started in cycle `since`.
    BlockEnd { slot: CtaSlot, since: Cycle },
    /// A warp issues the micro-operation at position `op` of its code, for a mask of `lanes`. It has `stalled` for so many
    /// cycles, of which most were for one `reason`.
    Issue {
        class: Class,
        op: u32,
        lanes: u32,
        stalled: u64,
        reason: Stall,
    },
    /// The micro-operation that issues in this cycle has waited so many cycles for one reason.
    Stall { reason: Stall, cycles: u64 },
    /// A cache looks up sectors of a line, and `hits` if it has them all.
    CacheAccess {
        cache: CacheId,
        kind: Kind,
        line: u64,
        sectors: u8,
        hits: bool,
    },
    /// A cache takes sectors that it has fetched.
    Fill {
        cache: CacheId,
        line: u64,
        sectors: u8,
    },
    /// A line loses its place, and its `dirty` sectors are written back. The origin is that of the access that
    /// displaces it.
    Eviction {
        cache: CacheId,
        line: u64,
        dirty: u8,
    },
    /// A packet of so many flits passes an SM's port of the crossbar, outwards if it `is_request`.
    Flits { is_request: bool, count: u32 },
    /// A channel sends a command to a bank.
    Dram {
        channel: u16,
        bank: u8,
        row: u64,
        command: DramCommand,
    },
}

/// The kinds of [`Event`].
#[derive(Debug, EnumSetType)]
#[expect(missing_docs, reason = "each is named after its event")]
pub enum EventKind {
    BlockStart,
    BlockEnd,
    Issue,
    Stall,
    CacheAccess,
    Fill,
    Eviction,
    Flits,
    Dram,
}

/// Some kinds of event.
pub type EventKinds = EnumSet<EventKind>;

/// An event, with when it happens and what for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// The SM cycle.
    pub cycle: Cycle,
    /// What caused it.
    pub origin: Origin,
    /// What happens.
    pub event: Event,
}

/// A counter of an observer's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedCounter {
    /// Its name.
    pub name: String,
    /// What it counts, such as `cycles` or `bytes`.
    pub unit: &'static str,
    /// The count.
    pub value: u64,
}

/// Something that watches the model, and cannot change it.
pub trait Observer: Send {
    /// The kinds of event that it is to be given.
    fn wants(&self) -> EventKinds;

    /// Takes an event. Those of one unit come in the order of that unit's work. Between units, cycles can be out of
    /// order by about a round trip to the L2 cache.
    fn observe(&mut self, record: &Record);

    /// Gives its counters for a launch that has ended, whose id may be used again from now on.
    fn end_launch(&mut self, _launch: LaunchId) -> Vec<NamedCounter> {
        Vec::new()
    }
}

/// The events of one unit that the observers have not been given yet.
#[derive(Default)]
pub(crate) struct EventLog {
    pub wanted: EventKinds,
    pub records: Vec<Record>,
}

impl Event {
    /// Which kind it is.
    #[inline(always)]
    pub fn kind(&self) -> EventKind {
        match self {
            Self::BlockStart { .. } => EventKind::BlockStart,
            Self::BlockEnd { .. } => EventKind::BlockEnd,
            Self::Issue { .. } => EventKind::Issue,
            Self::Stall { .. } => EventKind::Stall,
            Self::CacheAccess { .. } => EventKind::CacheAccess,
            Self::Fill { .. } => EventKind::Fill,
            Self::Eviction { .. } => EventKind::Eviction,
            Self::Flits { .. } => EventKind::Flits,
            Self::Dram { .. } => EventKind::Dram,
        }
    }
}

impl EventLog {
    /// Once this is inlined, an event that is not wanted is not even built.
    #[inline(always)]
    pub fn emit(&mut self, cycle: Cycle, origin: Origin, event: Event) {
        if self.wanted.contains(event.kind()) {
            std::hint::cold_path();
            self.records.push(Record {
                cycle,
                origin,
                event,
            });
        }
    }
}
