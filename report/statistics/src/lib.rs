//! Reads a file that `--stats` wrote, one launch at a time. `docs/statistics.md` defines the fields.
//!
//! Invariants: the files of every release open. No counter is listed here, so one that the model gains is read as it is.

#![forbid(unsafe_code)]

mod counters;
mod launch;
mod line;

use std::marker::PhantomData;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub use self::launch::{Launch, Timing};
pub use self::line::{Line, LineAccesses, MachineInstruction, Misses};

const FORMAT: u32 = 1;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A statistics file. `Launches` takes each launch as it is read: a `Vec` keeps them, and another type can sum them.
#[derive(Deserialize)]
#[serde(bound = "Launches: Default + Extend<Launch>")]
pub struct Statistics<Launches> {
    /// The number of its format, which is one that this build knows.
    #[serde(deserialize_with = "known_format")]
    pub format: u32,
    /// That of the warpstep that wrote it.
    pub version: Option<String>,
    /// The preset or file of its first GPU.
    pub gpu: String,
    /// That GPU's values.
    pub configuration: Option<Configuration>,
    /// That GPU's peaks.
    pub peaks: Option<Peaks>,
    /// What has been made of its launches.
    #[serde(rename = "kernels", deserialize_with = "one_at_a_time")]
    pub launches: Launches,
    /// Whether a process was cut short.
    #[serde(default)]
    pub partial: bool,
}

/// What readers need of a GPU's configuration.
#[derive(Deserialize)]
pub struct Configuration {
    /// The clock by which cycles are counted.
    pub sm_clock_khz: Option<f64>,
    /// Older files have none.
    pub energy: Option<Energies>,
}

/// What readers need of its `[energy]`.
#[derive(Deserialize)]
pub struct Energies {
    /// Whether they have not been fitted to hardware.
    pub is_estimate: bool,
}

/// The most that a GPU can do in a cycle.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Peaks {
    /// Micro-operations issued.
    pub issued: f64,
    /// Bytes from the L2 cache to the SMs.
    pub l2_bytes: f64,
    /// Bytes from DRAM to the SMs.
    pub dram_bytes: f64,
    /// Older files have none.
    pub flops: Option<Flops>,
}

/// Floating-point operations by kind, of which a multiply-add is two. A kind that the GPU lacks has 0.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "docs/statistics.md defines each field")]
pub struct Flops {
    pub fp16: f64,
    pub fp32: f64,
    pub fp64: f64,
    pub tensor: f64,
}

impl Flops {
    /// Each under the name of its counter in `timing.flops`.
    pub fn by_kind(self) -> [(&'static str, f64); 4] {
        [
            ("fp16", self.fp16),
            ("fp32", self.fp32),
            ("fp64", self.fp64),
            ("tensor", self.tensor),
        ]
    }
}

impl<Launches: Default + Extend<Launch>> Statistics<Launches> {
    /// Reads a file, also as an editor may have saved it.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(fs::metadata(path)?.is_file(), "it is no regular file");
            let bytes = fs::read(path)?;
            let json = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
            Ok(serde_json::from_slice(json)?)
        };
        read().with_context(|| format!("cannot read statistics from {}", path.display()))
    }
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        FORMAT => Ok(FORMAT),
        other => Err(Error::custom(format!(
            "format {other} needs a newer warpstep"
        ))),
    }
}

fn one_at_a_time<'de, D, Launches>(deserializer: D) -> Result<Launches, D::Error>
where
    D: Deserializer<'de>,
    Launches: Default + Extend<Launch>,
{
    deserializer.deserialize_seq(LaunchVisitor(PhantomData))
}

struct LaunchVisitor<Launches>(PhantomData<Launches>);

impl<'de, Launches: Default + Extend<Launch>> Visitor<'de> for LaunchVisitor<Launches> {
    type Value = Launches;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of launches")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Launches, A::Error> {
        let mut launches = Launches::default();
        while let Some(launch) = list.next_element()? {
            launches.extend([launch]);
        }
        Ok(launches)
    }
}
