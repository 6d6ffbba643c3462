//! What the hooks for caches are given, and what they answer.
//!
//! An SM's cache numbers a line by its address over [`crate::LINE_BYTES`]. An L2 slice numbers its own lines
//! consecutively, and sets high bits for those that it keeps copies of.

use crate::List;

/// Stands for an address that a cache does not know: an L2 slice knows only those of lines that were asked for.
pub const NO_ADDRESS: u64 = u64::MAX;

/// A kind of cache.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// An SM's data cache.
    #[default]
    L1,
    /// An SM's constant cache.
    Constant,
    /// An SM's instruction cache.
    Instruction,
    /// A slice of the L2 cache.
    L2,
}

/// One cache.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CacheId {
    /// Its kind.
    pub level: Level,
    /// The number of its SM, or of its slice.
    pub unit: usize,
}

/// What an access does.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AccessKind {
    /// A load or an instruction fetch.
    #[default]
    Read,
    /// A store or a write-back.
    Write,
    /// An atomic.
    Atomic,
}

/// What comes of looking an access up.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lookup {
    /// All of its sectors are there.
    Hit,
    /// An earlier miss is fetching those that are not.
    Pending,
    /// Some are neither there nor on their way.
    #[default]
    Miss,
}

/// A line at its place in a cache.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    /// The cache.
    pub cache: CacheId,
    /// Its number there.
    pub number: u64,
    /// The address of its first byte, or [`NO_ADDRESS`].
    pub address: u64,
    /// Its set.
    pub set: usize,
    /// Its way in that set.
    pub way: usize,
    /// Whether it is being written or, when it is evicted, has been.
    pub is_written: bool,
}

/// A lookup of some sectors of one line.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    /// The line. Its way means something only if it `is_present`.
    pub line: Line,
    /// Whether the line has a way, which it can have without these sectors.
    pub is_present: bool,
    /// A bit for each of the line's four sectors that it touches.
    pub sectors: u8,
    /// What it does.
    pub kind: AccessKind,
    /// What has come of it.
    pub lookup: Lookup,
}

/// One way of a set.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Way {
    /// Whether it holds a line.
    pub is_valid: bool,
    /// That line's number.
    pub number: u64,
}

/// A line that needs a way: a fetch has brought it, or a write makes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct NewLine<'a> {
    /// The line, with no way yet.
    pub line: Line,
    /// What its set holds.
    pub ways: List<'a, Way>,
}

/// Where a new line goes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// In an empty way, or else in that which the configured replacement policy chooses.
    #[default]
    AsUsual,
    /// Likewise, and it is the first of its set to be evicted.
    EvictFirst,
    /// Nowhere. Whatever waits for it has its data, and what it has of writes goes on to the next level.
    Bypass,
    /// In this way, whose line is evicted if it has one.
    Way(usize),
    /// The line of this way is evicted, and the hook is then asked again. So one line can displace several.
    MakeRoom(usize),
}
