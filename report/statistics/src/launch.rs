//! One launch of a statistics file.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Number;

use crate::Line;
use crate::counters::Counters;

/// One launch. Each of its numbers that is not a field here is a [counter](Self::counters).
#[derive(Deserialize)]
#[expect(missing_docs, reason = "docs/statistics.md defines each field")]
pub struct Launch {
    pub name: String,
    #[serde(default)]
    pub own_library: bool,
    #[serde(default)]
    pub id: u64,
    pub device: Option<u32>,
    pub parent: Option<u64>,
    pub stream: Option<u64>,
    #[serde(default)]
    pub ranges: Vec<String>,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub registers: Option<u32>,
    pub shared_bytes: Option<u64>,
    pub warp_instructions: u64,
    pub thread_instructions: u64,
    pub host_seconds: f64,
    #[serde(default)]
    pub compile_seconds: f64,
    pub error: Option<String>,
    pub cycles: Option<u64>,
    pub seconds: Option<f64>,
    pub joules: Option<f64>,
    pub start_seconds: Option<f64>,
    pub end_seconds: Option<f64>,
    pub estimated_cycles: Option<u64>,
    pub estimated_seconds: Option<f64>,
    pub estimated_joules: Option<f64>,
    pub unmodelled: Option<Vec<String>>,
    pub machine_code: Option<String>,
    pub gpu: Option<String>,
    /// Only if its GPU is not the file's.
    pub configuration: Option<IgnoredAny>,
    #[serde(default)]
    pub timing: Timing,
    #[serde(flatten, deserialize_with = "counters_of_launch")]
    counters: Counters,
}

/// What a timed launch's `timing` has besides counters: the numbers here do not add up over launches.
#[derive(Default, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "docs/statistics.md defines each field")]
pub struct Timing {
    pub start_cycle: u64,
    pub stopped_at_limit: bool,
    pub ipc: f64,
    pub occupancy: f64,
    pub clock_khz: f64,
    pub lines: Vec<Line>,
    #[serde(flatten, deserialize_with = "counters_of_timing")]
    counters: Counters,
}

impl Launch {
    /// Its counters in the file's order, each under its dotted path, such as `timing.dram.row_hits`. A list has none.
    pub fn counters(&self) -> impl Iterator<Item = (&str, &Number)> {
        self.counters.iter().chain(self.timing.counters.iter())
    }

    /// The whole counters whose paths start with `prefix`, each under the rest of its path.
    pub fn counts_under(&self, prefix: &str) -> impl Iterator<Item = (&str, u64)> {
        self.counters()
            .filter_map(move |(path, value)| Some((path.strip_prefix(prefix)?, value.as_u64()?)))
    }

    /// A whole counter, or 0 if it has none with this path.
    pub fn count(&self, path: &str) -> u64 {
        self.counter(path).and_then(Number::as_u64).unwrap_or(0)
    }

    /// The part of its `joules` that the board would have drawn with no work.
    pub fn static_joules(&self) -> f64 {
        let parts = ["timing.energy.idle", "timing.energy.leakage"];
        parts
            .into_iter()
            .filter_map(|path| self.counter(path)?.as_f64())
            .sum()
    }

    /// The part of that which an earlier launch on its GPU has too.
    pub fn overlapped_joules(&self) -> f64 {
        let joules = self.counter("timing.overlapped_joules");
        joules.and_then(Number::as_f64).unwrap_or(0.0)
    }

    fn counter(&self, path: &str) -> Option<&Number> {
        let (_, value) = self.counters().find(|&(own, _)| own == path)?;
        Some(value)
    }
}

fn counters_of_launch<'de, D: Deserializer<'de>>(fields: D) -> Result<Counters, D::Error> {
    Counters::read("", fields)
}

fn counters_of_timing<'de, D: Deserializer<'de>>(fields: D) -> Result<Counters, D::Error> {
    Counters::read("timing.", fields)
}
