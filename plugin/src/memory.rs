//! What the hooks for the interconnect, DRAM and pages are given, and what they answer.

use crate::{List, Origin};

/// One item of a list that a hook is given.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    /// The one that the model would take.
    #[default]
    AsUsual,
    /// The one at this position.
    Position(usize),
}

/// The L2 slice of a line, which also decides its DRAM channel.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Home {
    /// That of `l2.slice_hash`.
    #[default]
    AsUsual,
    /// That of the same hash, among the slices of one of the `interconnect.chips`.
    Chip(usize),
    /// One slice.
    Slice {
        /// The slice's number.
        slice: usize,
        /// The line's number there, which is below 2^48 and which no other line may have. Neighbours share DRAM rows.
        line: u64,
    },
}

/// A packet's way between an SM and an L2 slice.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Trip {
    /// The SM.
    pub sm: usize,
    /// The slice.
    pub slice: usize,
    /// Whether it goes to the slice, and not from it.
    pub is_request: bool,
    /// Its size, with its header.
    pub bytes: u32,
}

/// A link that a packet crosses. Packets take it in the order in which they come, and wait in buffers with no bound.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hop {
    /// Any number below 2^20. Requests and replies each have a link of that number.
    pub link: u32,
    /// The crossbar's cycles from when a packet starts on it until it can start on the next, up to 2^20.
    pub latency: u32,
    /// What it carries in each of those cycles, which is at least 1.
    pub bytes_per_cycle: u32,
}

/// A line in DRAM.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct DramLine {
    /// Its channel.
    pub channel: usize,
    /// Its number among the lines of that channel.
    pub number: u64,
}

/// Where in its channel a line lies.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DramPlace {
    /// Where `dram.bank_hash` puts it.
    #[default]
    AsUsual,
    /// In one row.
    Row {
        /// The bank, which is below `dram.banks`.
        bank: usize,
        /// The row of that bank.
        row: u64,
    },
}

/// A read or a write that waits for a bank.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct DramRequest {
    /// The access that has caused it, with the cycle in which it came.
    pub origin: Origin,
    /// Its row.
    pub row: u64,
    /// Whether it writes.
    pub writes: bool,
}

/// A DRAM bank that has served a request, and has more.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Bank<'a> {
    /// Its channel.
    pub channel: usize,
    /// Its number there.
    pub number: usize,
    /// The row that it has open.
    pub open_row: u64,
    /// Oldest first.
    pub requests: List<'a, DramRequest>,
}

/// An access whose page is not in its SM's TLB.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct TlbMiss {
    /// The address of its line.
    pub address: u64,
    /// That over `tlb.page_bytes`.
    pub page: u64,
}

/// How a page is translated.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Translation {
    /// By the shared TLB, or else by a page walk.
    #[default]
    AsUsual,
    /// By the mechanism, in so many SM cycles. Neither the shared TLB nor a walker sees it.
    After(u32),
    /// As usual, while this other page is walked for too and put in the shared TLB.
    Prefetch(u64),
}

/// A page of managed memory that the driver takes up. Pages are numbered by `managed.page_bytes`, and lie in blocks of
/// `managed.block_bytes`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Fault {
    /// The page.
    pub page: u64,
    /// Its block.
    pub block: u64,
    /// Whether an access that waits for it writes.
    pub writes: bool,
}

/// What the driver does about a fault.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Migration {
    /// It follows the program's advice, and prefetches as `managed.prefetch_percent` says.
    #[default]
    AsUsual,
    /// It brings the page, and those of these that lie in the same block.
    Pages {
        /// The first.
        first: u64,
        /// How many.
        count: u64,
    },
    /// It leaves the page where it is, and the GPU reaches it over a link. A page that nobody has, or that is advised to be
    /// mostly read, comes all the same.
    MapRemotely,
}
