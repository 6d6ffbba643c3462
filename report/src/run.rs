//! The sums of one run. Sweeps store them, so a field that is added needs a default.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use warpstep_common::demangle;
use warpstep_statistics::{Line, Peaks};

use crate::counters::{CounterNames, CounterSums};
use crate::ranges::RangeSums;

/// What a sub-core can do with a cycle, as the statistics name it.
pub(crate) const SLOTS: [&str; 8] = [
    "issued",
    "memory_queue",
    "pipe",
    "dependency",
    "memory",
    "fetch",
    "barrier",
    "idle",
];
pub(crate) const SECTOR_BYTES: u64 = 32;
/// The most kernels and errors that a failure names.
const MOST_CAUSES: usize = 3;

/// One statistics file, summed by kernel.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// The preset or file of its GPU.
    pub gpu: String,
    /// Whether the program was cut short.
    pub is_partial: bool,
    /// Whether its sums have simulated time. Those that the first release stored have only cycles.
    #[serde(default)]
    pub has_seconds: bool,
    /// Whether its cache figures are of data alone. Those that the first release stored count code and constants too.
    #[serde(default)]
    pub(crate) has_data_caches: bool,
    /// Whether it would show a launch that failed or used something unmodelled. The first release recorded neither.
    #[serde(default)]
    pub(crate) has_caveats: bool,
    /// Whether its GPU's energies have not been fitted to hardware.
    #[serde(default)]
    pub(crate) has_estimated_energies: bool,
    pub(crate) peaks: Option<Peaks>,
    #[serde(default)]
    pub(crate) counter_names: CounterNames,
    /// In the order of their first launches.
    pub(crate) kernels: Vec<Kernel>,
    /// Its launches that were in any NVTX range, by their whole stack of ranges, in the same order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) stacks: Vec<RangeSums>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Kernel {
    /// Mangled.
    pub name: String,
    pub sums: Sums,
    /// Those of its timed launches.
    #[serde(default)]
    pub counters: CounterSums,
    pub lines: Vec<Line>,
    /// What its launches used that the model does not time.
    #[serde(default)]
    pub unmodelled: BTreeSet<String>,
    /// How many of its launches failed, by the name of their CUDA error.
    #[serde(default)]
    pub errors: BTreeMap<String, u64>,
}

/// Some launches, added up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sums {
    pub launches: u64,
    /// Those of kernels from warpstep's own libraries.
    pub own_library_launches: u64,
    pub warp_instructions: u64,
    pub thread_instructions: u64,
    pub host_seconds: f64,
    pub timed: Part,
    pub estimated: Part,
    /// A hash of the numbers of those two parts' launches.
    pub choice: u64,
    // The rest is known only of the timed launches.
    /// Those that used something that the model does not time.
    pub unmodelled_launches: u64,
    /// Those that were timed by real machine code. Releases before 0.4.0 had only the estimate.
    pub sass_launches: u64,
    /// The time that they shared with earlier launches.
    pub overlapped_cycles: u64,
    pub overlapped_seconds: f64,
    /// What boards drew for doing nothing while an earlier launch was under way on the same one.
    pub overlapped_joules: f64,
    pub slots: [u64; SLOTS.len()],
    /// Occupancy times cycles.
    pub occupied_cycles: f64,
    /// Lookups of data.
    pub l1: Lookups,
    pub l2: Lookups,
    pub instruction_cache: Lookups,
    pub constant_cache: Lookups,
    pub dram_read_sectors: u64,
    pub dram_write_sectors: u64,
}

/// Those of the launches that have cycles from one source.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Part {
    pub launches: u64,
    pub thread_instructions: u64,
    pub cycles: u64,
    #[serde(default)]
    pub seconds: f64,
    /// 0 in what releases before 0.6.0 have stored.
    #[serde(default)]
    pub joules: f64,
}

/// Sectors.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Lookups {
    pub hits: u64,
    pub pending: u64,
    pub misses: u64,
}

impl Kernel {
    /// Its name on a page.
    pub fn label(&self) -> String {
        let name = demangle(&self.name);
        if self.sums.own_library_launches == 0 {
            return name;
        }
        format!("{name} (warpstep's own)")
    }
}

impl Run {
    /// How many kernels it launched.
    pub fn launches(&self) -> u64 {
        self.total().launches
    }

    /// How many of them were timed.
    pub fn timed_launches(&self) -> u64 {
        self.total().timed.launches
    }

    /// Says which of its launches faulted, were refused or were stopped, if any were.
    pub fn failure(&self) -> Option<String> {
        let failed: u64 = self
            .kernels
            .iter()
            .flat_map(|kernel| kernel.errors.values())
            .sum();
        let mut causes = Vec::new();
        for kernel in &self.kernels {
            causes.extend(
                kernel
                    .errors
                    .keys()
                    .map(|error| format!("{error} in {}", demangle(&kernel.name))),
            );
        }
        if causes.len() > MOST_CAUSES {
            causes.splice(MOST_CAUSES.., ["...".into()]);
        }
        (failed > 0).then(|| {
            format!(
                "{failed} of {} launches failed: {}",
                self.launches(),
                causes.join("; ")
            )
        })
    }

    /// Works out its simulated time from its cycles.
    pub fn derive_seconds(&mut self, sm_clock_khz: f64) {
        let seconds = |cycles: u64| cycles as f64 / (1000.0 * sm_clock_khz);
        for Kernel { sums, .. } in &mut self.kernels {
            sums.timed.seconds = seconds(sums.timed.cycles);
            sums.estimated.seconds = seconds(sums.estimated.cycles);
            sums.overlapped_seconds = seconds(sums.overlapped_cycles);
        }
        self.has_seconds = true;
    }

    /// What its launches used that the model does not time.
    pub(crate) fn unmodelled(&self) -> BTreeSet<String> {
        self.kernels
            .iter()
            .flat_map(|kernel| kernel.unmodelled.clone())
            .collect()
    }

    /// The counters of all its timed launches.
    pub(crate) fn total_counters(&self) -> CounterSums {
        let mut total = CounterSums::default();
        for kernel in &self.kernels {
            total.add_all(&kernel.counters);
        }
        total
    }

    /// A cycle in which several launches were under way counts once.
    pub(crate) fn total(&self) -> Sums {
        let mut total = Sums::default();
        self.kernels.iter().for_each(|kernel| total += kernel.sums);
        total.with_overlaps_once()
    }
}

/// A ratio, unless there is nothing to divide by.
pub(crate) fn share(part: f64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part / whole as f64)
}

impl Sums {
    /// The same sums, less the time that their launches shared with earlier ones.
    pub fn with_overlaps_once(mut self) -> Self {
        if let Some(repeated) = share(self.overlapped_cycles as f64, self.timed.cycles) {
            self.timed.cycles = self.timed.cycles.saturating_sub(self.overlapped_cycles);
            self.timed.seconds -= self.overlapped_seconds;
            self.timed.joules -= self.overlapped_joules;
            self.occupied_cycles *= 1.0 - repeated;
            // Each launch took the others' sub-cores for idle.
            let surplus = (repeated * self.slots.iter().sum::<u64>() as f64).round() as u64;
            let [.., idle] = &mut self.slots;
            *idle = idle.saturating_sub(surplus);
        }
        self
    }

    /// Where its timed launches' instructions came from: `sass`, `estimate` or `mixed`. `None` if it has no such launch.
    pub fn machine_code(&self) -> Option<&'static str> {
        match (self.timed.launches, self.sass_launches) {
            (0, _) => None,
            (_, 0) => Some("estimate"),
            (timed, sass) if timed == sass => Some("sass"),
            _ => Some("mixed"),
        }
    }

    /// The launches that have cycles, timed or estimated.
    pub fn covered(&self) -> Part {
        let mut covered = self.timed;
        covered += self.estimated;
        covered
    }

    pub fn is_covered(&self) -> bool {
        self.covered().launches == self.launches
    }

    /// Over the launches that have cycles.
    pub fn ipc(&self) -> Option<f64> {
        share(
            self.covered().thread_instructions as f64,
            self.covered().cycles,
        )
    }

    pub fn occupancy(&self) -> Option<f64> {
        share(self.occupied_cycles, self.timed.cycles)
    }

    pub fn dram_bytes(&self) -> u64 {
        SECTOR_BYTES * (self.dram_read_sectors + self.dram_write_sectors)
    }

    /// Each slot's share of the timed cycles.
    pub fn slot_shares(&self) -> [f64; SLOTS.len()] {
        self.slots
            .map(|slot| share(slot as f64, self.slots.iter().sum()).unwrap_or(0.0))
    }
}

impl Part {
    /// Its simulated time, if it has any and its clock is known.
    pub fn time(&self) -> Option<f64> {
        Some(self.seconds).filter(|&seconds| seconds > 0.0)
    }

    /// Its energy, if that is known.
    pub fn energy(&self) -> Option<f64> {
        Some(self.joules).filter(|&joules| joules > 0.0)
    }

    pub fn watts(&self) -> Option<f64> {
        Some(self.energy()? / self.time()?)
    }

    /// The energy-delay product.
    pub fn joule_seconds(&self) -> Option<f64> {
        Some(self.energy()? * self.time()?)
    }
}

impl Lookups {
    pub fn bytes(&self) -> u64 {
        SECTOR_BYTES * (self.hits + self.pending + self.misses)
    }

    pub fn hit_rate(&self) -> Option<f64> {
        share(self.hits as f64, self.hits + self.pending + self.misses)
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.launches += other.launches;
        self.own_library_launches += other.own_library_launches;
        self.warp_instructions += other.warp_instructions;
        self.thread_instructions += other.thread_instructions;
        self.host_seconds += other.host_seconds;
        self.timed += other.timed;
        self.estimated += other.estimated;
        self.choice = self.choice.wrapping_add(other.choice);
        self.unmodelled_launches += other.unmodelled_launches;
        self.sass_launches += other.sass_launches;
        self.overlapped_cycles += other.overlapped_cycles;
        self.overlapped_seconds += other.overlapped_seconds;
        self.overlapped_joules += other.overlapped_joules;
        self.slots = std::array::from_fn(|slot| self.slots[slot] + other.slots[slot]);
        self.occupied_cycles += other.occupied_cycles;
        self.l1 += other.l1;
        self.l2 += other.l2;
        self.instruction_cache += other.instruction_cache;
        self.constant_cache += other.constant_cache;
        self.dram_read_sectors += other.dram_read_sectors;
        self.dram_write_sectors += other.dram_write_sectors;
    }
}

impl AddAssign for Part {
    fn add_assign(&mut self, other: Self) {
        self.launches += other.launches;
        self.thread_instructions += other.thread_instructions;
        self.cycles += other.cycles;
        self.seconds += other.seconds;
        self.joules += other.joules;
    }
}

impl AddAssign for Lookups {
    fn add_assign(&mut self, other: Self) {
        self.hits += other.hits;
        self.pending += other.pending;
        self.misses += other.misses;
    }
}
