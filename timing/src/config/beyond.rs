//! The keys for address translation, and for memory that is not, or not always, the GPU's own.

use serde::{Deserialize, Serialize};

/// The translation lookaside buffers, and the page walkers behind them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Tlb {
    pub page_bytes: u32,
    pub ways: u32,
    pub sm_entries: u32,
    pub shared_entries: u32,
    pub shared_latency: u32,
    pub walkers: u32,
    pub walk_latency: u32,
    pub cold_walk_latency: u32,
    pub perfect: bool,
}

/// The ways to other memories.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Links {
    pub host: Link,
    pub peer: Link,
}

/// One of them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Link {
    pub mb_per_second: u32,
    pub header_bytes: u32,
    pub write_header_bytes: u32,
    pub latency_ns: u32,
    pub reads: u32,
}

/// How the driver moves managed memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Managed {
    pub page_bytes: u32,
    pub block_bytes: u32,
    pub prefetch_percent: u32,
    pub wake_ns: u32,
    pub interrupt_ns: u32,
    pub batch_faults: u32,
    pub batch_ns: u32,
    pub populate_ns: u32,
    pub mapping_ns: u32,
    pub mb_per_second: u32,
}
