//! Reads a statistics file, one launch at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::run::{Kernel, Line, Lookups, Part, Peaks, Run, SLOTS, Sums};

const FORMAT: u32 = 1;

#[derive(Deserialize)]
struct File {
    #[serde(rename = "format", deserialize_with = "known_format")]
    _format: (),
    gpu: String,
    peaks: Option<Peaks>,
    kernels: Kernels,
    #[serde(default)]
    partial: bool,
}

#[derive(Deserialize)]
struct Launch<'a> {
    name: String,
    #[serde(default)]
    id: u64,
    warp_instructions: u64,
    thread_instructions: u64,
    host_seconds: f64,
    cycles: Option<u64>,
    estimated_cycles: Option<u64>,
    #[serde(default, borrow)]
    timing: Timing<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Timing<'a> {
    overlapped_cycles: u64,
    occupancy: f64,
    #[serde(borrow)]
    slots: BTreeMap<&'a str, u64>,
    l1: BTreeMap<&'a str, Lookups>,
    l2: BTreeMap<&'a str, Lookups>,
    dram: BTreeMap<&'a str, u64>,
    lines: Vec<Line>,
}

impl Run {
    /// Reads a file that `--stats` wrote.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(fs::metadata(path)?.is_file(), "it is no regular file");
            let bytes = fs::read(path)?;
            let file: File =
                serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))?;
            Ok(Self {
                gpu: file.gpu,
                is_partial: file.partial,
                peaks: file.peaks,
                kernels: file.kernels.list,
            })
        };
        read().with_context(|| format!("cannot read statistics from {}", path.display()))
    }
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    match u32::deserialize(deserializer)? {
        FORMAT => Ok(()),
        other => Err(Error::custom(format!("format {other} needs a newer warpstep"))),
    }
}

impl Launch<'_> {
    fn sums(&self) -> Sums {
        let Self { warp_instructions, thread_instructions, host_seconds, ref timing, .. } = *self;
        let part = |cycles: Option<u64>| {
            cycles.map_or(Part::default(), |cycles| Part { launches: 1, thread_instructions, cycles })
        };
        let all = |kinds: &BTreeMap<&str, Lookups>| {
            let mut all = Lookups::default();
            kinds.values().for_each(|&lookups| all += lookups);
            all
        };
        let count = |counts: &BTreeMap<&str, u64>, name| counts.get(name).copied().unwrap_or(0);
        Sums {
            launches: 1,
            warp_instructions,
            thread_instructions,
            host_seconds,
            timed: part(self.cycles),
            estimated: part(self.estimated_cycles),
            // Sweeps store this, so it must never change.
            choice: self
                .cycles
                .or(self.estimated_cycles)
                .map_or(0, |_| self.id.wrapping_add(1).wrapping_pow(5)),
            overlapped_cycles: timing.overlapped_cycles,
            slots: SLOTS.map(|slot| count(&timing.slots, slot)),
            occupied_cycles: timing.occupancy * self.cycles.unwrap_or(0) as f64,
            l1: all(&timing.l1),
            l2: all(&timing.l2),
            dram_read_sectors: count(&timing.dram, "read_sectors"),
            dram_write_sectors: count(&timing.dram, "write_sectors"),
        }
    }
}

/// The list of launches, which is summed as it is read.
#[derive(Default)]
struct Kernels {
    list: Vec<Kernel>,
    /// Positions in the list by name, and among a kernel's lines by function and line.
    by_name: FxHashMap<String, usize>,
    by_line: FxHashMap<(usize, Option<String>, u32), usize>,
}

impl Kernels {
    fn add(&mut self, launch: Launch) {
        let sums = launch.sums();
        let position = *self.by_name.entry(launch.name).or_insert_with_key(|name| {
            self.list.push(Kernel { name: name.clone(), sums: Sums::default(), lines: Vec::new() });
            self.list.len() - 1
        });
        let kernel = &mut self.list[position];
        kernel.sums += sums;
        for line in launch.timing.lines {
            let at = *self
                .by_line
                .entry((position, line.function.clone(), line.line))
                .or_insert(kernel.lines.len());
            match kernel.lines.get_mut(at) {
                Some(sum) => {
                    (sum.issued, sum.stalled) = (sum.issued + line.issued, sum.stalled + line.stalled)
                }
                None => kernel.lines.push(line),
            }
        }
    }
}

impl<'de> Deserialize<'de> for Kernels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Kernels {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of launches")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut launches: A) -> Result<Self, A::Error> {
        while let Some(launch) = launches.next_element()? {
            self.add(launch);
        }
        Ok(self)
    }
}
