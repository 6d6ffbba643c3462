//! What is known of a kernel's machine code before it runs.

use std::ops::Range;

/// Stands for no route, or no visit.
pub(crate) const NONE: u32 = u32::MAX;

/// Tells which machine code goes with which PTX. See [`crate::Follower`].
pub struct Guide {
    pub(crate) pieces: Vec<PieceGuide>,
    /// The first is empty, and is where warps start.
    pub(crate) units: Vec<Unit>,
    /// The most copies that one of them has.
    pub(crate) most_copies: usize,
    /// A block of one instruction that does nothing.
    pub(crate) filler: u32,
    /// By PTX instruction.
    pub(crate) stand_ins: Vec<Option<StandIn>>,
    /// See [`Self::reloaded_pieces`].
    pub(crate) reloaded: Vec<u32>,
    /// By micro-operation.
    pub(crate) texts: Vec<Box<str>>,
}

impl Guide {
    /// A micro-operation as nvdisasm prints it.
    pub fn text(&self, op: usize) -> &str {
        &self.texts[op]
    }

    /// The pieces, in ascending order, whose latest visits a warp must keep for [`crate::Sink::reload`].
    #[inline]
    pub fn reloaded_pieces(&self) -> &[u32] {
        &self.reloaded
    }

    /// What makes a PTX instruction's accesses and gives its commands if no machine instruction has been found to. They
    /// take time, and other warps may be waiting for them.
    #[inline]
    pub fn stand_in(&self, instruction: u32) -> Option<StandIn> {
        *self.stand_ins.get(instruction as usize)?
    }
}

/// A block of one machine instruction.
#[derive(Clone, Copy)]
pub struct StandIn {
    /// The block.
    pub block: u32,
    /// The number under which a step record has that instruction's accesses.
    pub number: u32,
}

/// What is known of a piece of PTX.
#[derive(Clone, Default)]
pub(crate) struct PieceGuide {
    /// The units that cover it. There are none if ptxas has left nothing of it that can be recognised.
    pub units: Vec<u32>,
    /// How much machine code one copy of it is, in votes.
    pub weight: u32,
    /// Whether it is only a little arithmetic, which ptxas may have done elsewhere.
    pub is_light: bool,
}

/// A stretch of machine code that a warp issues whole.
#[derive(Default)]
pub(crate) struct Unit {
    /// By ascending piece.
    pub covers: Vec<Cover>,
    /// Those of each cover in turn.
    pub copies: Vec<PieceCopy>,
    /// In the order in which they issue.
    pub segments: Vec<Segment>,
    pub slots: Vec<Slot>,
    /// Whether a warp can pause within it.
    pub has_pause: bool,
    /// See [`crate::flow::Stretch`].
    pub reconverges: bool,
    /// Whether a thread can go through it more than once.
    pub repeats: bool,
    /// By ascending unit.
    pub routes: Vec<Route>,
    /// The position of the route to the nearest unit in which lanes can end; [`NONE`] if they can in this one.
    pub exit: u32,
}

impl Unit {
    /// The position of its cover of a piece.
    #[inline]
    pub fn cover_of(&self, piece: u32) -> Option<usize> {
        self.covers
            .binary_search_by_key(&piece, |cover| cover.piece)
            .ok()
    }

    /// The position of its route to a unit.
    #[inline]
    pub fn route_to(&self, unit: u32) -> Option<usize> {
        self.routes
            .binary_search_by_key(&unit, |route| route.unit)
            .ok()
    }

    /// The weight of the work that a warp cannot go through it without.
    pub fn required_weight(&self) -> u32 {
        let required = self.covers.iter().filter(|cover| cover.is_required);
        required
            .map(|cover| cover.weight.saturating_mul(cover.copies.into()))
            .fold(0, u32::saturating_add)
    }
}

/// A unit does the work of a piece, so many times.
#[derive(Clone, Copy)]
pub(crate) struct Cover {
    pub piece: u32,
    pub copies: u16,
    /// The position of the first of those in [`Unit::copies`].
    pub first_copy: u32,
    /// See [`PieceGuide::weight`].
    pub weight: u32,
    /// Whether every warp that enters the unit goes through the piece, which is not so for one that is predicated.
    pub is_required: bool,
}

/// One of those times.
#[derive(Clone, Default)]
pub(crate) struct PieceCopy {
    /// How many of the unit's segments have issued when a warp pauses after it.
    pub due: u32,
    /// How many must be due already for that to hold. A piece that follows a barrier at a unit's end can also come first.
    pub due_after: u32,
    /// The segments that have its slots, from the first to the last.
    pub slot_segments: Range<u32>,
}

/// A part of a unit that lies together in memory, and has no pause within it.
pub(crate) struct Segment {
    /// Its block of the machine code.
    pub block: u32,
    /// Its part of [`Unit::slots`].
    pub slots: Range<u32>,
    /// If it is a predicated fence: the copy without which that does nothing. Otherwise [`NONE`].
    pub condition: u32,
    /// What some lanes may go through after it.
    pub detour: Option<Box<Detour>>,
}

/// Code within that of one PTX instruction, which the values of its operands call for.
pub(crate) struct Detour {
    pub kind: DetourKind,
    /// The number of that instruction, and the copy of its piece.
    pub instruction: u32,
    pub copy: u32,
    pub blocks: Vec<u32>,
}

#[derive(Clone, Copy)]
pub(crate) enum DetourKind {
    /// The routine for a division or a root whose result is no normal number.
    SlowPath,
    /// Another turn of a loop round a compare-and-swap, in which one lane for each bank succeeds.
    Retry,
}

/// A machine instruction that makes an access or gives a command.
pub(crate) struct Slot {
    /// The number under which a step record has that, and the number of its PTX instruction.
    pub number: u32,
    pub instruction: u32,
    pub source: Source,
    pub segment: u32,
    /// A block with nothing else, for when ptxas has moved it past a pause.
    pub own_block: u32,
}

/// Where a slot's addresses come from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// From the visit that this copy stands for.
    Copy(u32),
    /// From the nearest visit to this piece, out of which ptxas has moved it.
    Elsewhere(u32),
    /// From the latest visit to this piece, whose load ptxas makes anew in a loop instead of keeping its value.
    Earlier(u32),
}

/// The best way from one unit to another.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub unit: u32,
    /// The weight of the work that the units between them require, which a warp on this way has not done.
    pub penalty: u32,
    /// The last of those units, or [`NONE`].
    pub via: u32,
}
