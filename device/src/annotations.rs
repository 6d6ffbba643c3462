//! What a program says about its own calls, for profilers: its NVTX ranges, and which part it wants profiled.

use std::sync::Arc;

use serde::{Serialize, Serializer};

/// What held on a host thread when it submitted some work.
#[derive(Clone, Default)]
pub struct Annotations {
    /// The ranges that were open, in the order in which they were opened.
    pub ranges: Arc<[NvtxRange]>,
    /// Whether the call came between `cudaProfilerStart` and `cudaProfilerStop`.
    pub is_profiled: bool,
}

/// A stretch of a program that it has given a name.
#[derive(Clone)]
pub struct NvtxRange {
    /// Tells it from other ranges of the same name. One that was opened later has a greater number.
    pub id: u64,
    /// The program's text.
    pub name: Arc<str>,
}

/// The statistics have only the name.
impl Serialize for NvtxRange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name)
    }
}
