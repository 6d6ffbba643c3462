//! What an access asks of the caches, beyond its data.

/// How soon a line gives up its place in a cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// When the replacement policy says.
    #[default]
    Normal,
    /// Before any other line of its set.
    EvictFirst,
    /// After the others, as long as there are not too many such lines.
    EvictLast,
}

/// The cache hints of one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// The priority of its lines in the L1 cache.
    pub l1: Priority,
    /// Their priority in the L2 cache.
    pub l2: Priority,
    /// How many in sixteen of its lines are exempt from that.
    pub exempt_sixteenths: u8,
    /// How many whole lines a miss in the L2 cache fetches: 0 for only the usual sectors, 1 or 2.
    pub l2_fetch_lines: u8,
}
