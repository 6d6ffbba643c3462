//! Sums a statistics file by kernel, one launch at a time.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use warpstep_statistics::{Launch, Statistics};

use crate::counters::CounterIndex;
use crate::ranges::ByPath;
use crate::run::{Kernel, Lookups, Part, Run, SLOTS, Sums, share};

const FIRST_RELEASE: &str = "0.1.0";

impl Run {
    /// Reads a file that `--stats` wrote.
    pub fn read(path: &Path) -> Result<Self> {
        let file = Statistics::<Kernels>::read(path)?;
        let kernels = file.launches;
        let has_other_gpus = kernels.gpus.iter().any(|&(_, differs)| differs);
        let gpu = if has_other_gpus {
            kernels.name_gpus(&file.gpu)
        } else {
            file.gpu
        };
        let counter_names = kernels
            .counters
            .into_names()
            .with_context(|| format!("cannot sum {}", path.display()))?;
        let energies = file
            .configuration
            .as_ref()
            .and_then(|gpu| gpu.energy.as_ref());
        let mut run = Self {
            gpu,
            is_partial: file.partial || kernels.has_reached_limit,
            has_seconds: !kernels.lacks_seconds,
            has_data_caches: true,
            has_caveats: file.version.as_deref() != Some(FIRST_RELEASE),
            has_estimated_energies: energies.is_some_and(|energies| energies.is_estimate),
            peaks: file.peaks.filter(|_| !has_other_gpus),
            counter_names,
            kernels: kernels.list,
            stacks: kernels.stacks.list,
        };
        if !run.has_seconds
            && let Some(clock) = file.configuration.and_then(|gpu| gpu.sm_clock_khz)
        {
            run.derive_seconds(clock);
        }
        Ok(run)
    }
}

/// The sums of one launch alone.
fn sums_of(launch: &Launch) -> Sums {
    let part = |cycles: Option<u64>, seconds: Option<f64>, joules: Option<f64>| match cycles {
        Some(cycles) => Part {
            launches: 1,
            thread_instructions: launch.thread_instructions,
            cycles,
            seconds: seconds.unwrap_or(0.0),
            joules: joules.unwrap_or(0.0),
        },
        None => Part::default(),
    };
    let timed = part(launch.cycles, launch.seconds, launch.joules);
    let overlapped_cycles = launch.count("timing.overlapped_cycles");
    let overlapped_share = share(overlapped_cycles as f64, timed.cycles).unwrap_or(0.0);
    let has_cycles = launch.cycles.or(launch.estimated_cycles).is_some();
    let has_unmodelled = launch
        .unmodelled
        .as_ref()
        .is_some_and(|used| !used.is_empty());
    let mut sums = Sums {
        launches: 1,
        own_library_launches: launch.own_library.into(),
        warp_instructions: launch.warp_instructions,
        thread_instructions: launch.thread_instructions,
        host_seconds: launch.host_seconds,
        timed,
        estimated: part(
            launch.estimated_cycles,
            launch.estimated_seconds,
            launch.estimated_joules,
        ),
        // Sweeps store this hash, so it must never change.
        choice: if has_cycles {
            launch.id.wrapping_add(1).wrapping_pow(5)
        } else {
            0
        },
        unmodelled_launches: has_unmodelled.into(),
        sass_launches: (launch.machine_code.as_deref() == Some("sass")).into(),
        overlapped_cycles,
        overlapped_seconds: overlapped_share * timed.seconds,
        overlapped_joules: launch.overlapped_joules(),
        occupied_cycles: launch.timing.occupancy * timed.cycles as f64,
        dram_read_sectors: launch.count("timing.dram.read_sectors"),
        dram_write_sectors: launch.count("timing.dram.write_sectors"),
        ..Sums::default()
    };
    for (name, cycles) in launch.counts_under("timing.slots.") {
        if let Some(slot) = SLOTS.iter().position(|&slot| slot == name) {
            sums.slots[slot] = cycles;
        }
    }
    // Code and constants have caches of their own in an SM. All other kinds of access are of data.
    for (kind, lookups) in lookups_under(launch, "timing.l1.") {
        match kind {
            "instruction" => sums.instruction_cache += lookups,
            "constant" => sums.constant_cache += lookups,
            _ => sums.l1 += lookups,
        }
    }
    for (kind, lookups) in lookups_under(launch, "timing.l2.") {
        if !matches!(kind, "instruction" | "constant") {
            sums.l2 += lookups;
        }
    }
    sums
}

/// Each counter of a cache's lookups, with its kind of access.
fn lookups_under<'a>(launch: &'a Launch, cache: &str) -> impl Iterator<Item = (&'a str, Lookups)> {
    launch.counts_under(cache).filter_map(|(path, sectors)| {
        let (kind, outcome) = path.split_once('.')?;
        let mut lookups = Lookups::default();
        match outcome {
            "hits" => lookups.hits = sectors,
            "pending" => lookups.pending = sectors,
            "misses" => lookups.misses = sectors,
            _ => return None,
        }
        Some((kind, lookups))
    })
}

/// The list of launches, which is summed as it is read.
#[derive(Default)]
struct Kernels {
    list: Vec<Kernel>,
    /// Positions in the list by name, and among a kernel's lines by function and line.
    by_name: FxHashMap<String, usize>,
    by_line: FxHashMap<(usize, Option<String>, u32), usize>,
    /// The launches that were in any range, by their whole stack of ranges.
    stacks: ByPath,
    /// Whether a launch has cycles and no `seconds`, as all have in the first release's files.
    lacks_seconds: bool,
    has_reached_limit: bool,
    counters: CounterIndex,
    /// The name of each launch's GPU, and whether that differs from the file's.
    gpus: BTreeSet<(Option<String>, bool)>,
}

impl Kernels {
    fn name_gpus(&self, of_file: &str) -> String {
        let name =
            |(name, differs): &(Option<String>, bool)| match name.as_deref().unwrap_or(of_file) {
                name if *differs && name == of_file => format!("{name} (changed)"),
                name => name.into(),
            };
        self.gpus.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    /// Where the kernel with this name is in the list, to which it is added if need be.
    fn position_of(&mut self, name: &str) -> usize {
        if let Some(&position) = self.by_name.get(name) {
            return position;
        }
        let position = self.list.len();
        self.by_name.insert(name.into(), position);
        self.list.push(Kernel {
            name: name.into(),
            ..Kernel::default()
        });
        position
    }

    fn add(&mut self, launch: Launch) {
        let sums = sums_of(&launch);
        if !launch.ranges.is_empty() {
            let unmodelled = launch.unmodelled.iter().flatten();
            self.stacks.add(&launch.ranges, sums, unmodelled);
        }
        let position = self.position_of(&launch.name);
        let kernel = &mut self.list[position];
        if launch.cycles.is_some() {
            self.counters.add(&launch, &mut kernel.counters);
        }
        self.gpus
            .insert((launch.gpu, launch.configuration.is_some()));
        kernel.sums += sums;
        kernel
            .unmodelled
            .extend(launch.unmodelled.unwrap_or_default());
        self.lacks_seconds |= sums.covered().cycles > 0 && sums.covered().time().is_none();
        if launch.timing.stopped_at_limit {
            // The configuration asks for the program's beginning alone, and its figures are true of that.
            self.has_reached_limit = true;
        } else if let Some(error) = launch.error {
            *kernel.errors.entry(error).or_default() += 1;
        }
        for line in launch.timing.lines {
            let at = *self
                .by_line
                .entry((position, line.function.clone(), line.line))
                .or_insert(kernel.lines.len());
            match kernel.lines.get_mut(at) {
                Some(sum) => sum.add(line),
                None => kernel.lines.push(line),
            }
        }
    }
}

impl Extend<Launch> for Kernels {
    fn extend<Launches: IntoIterator<Item = Launch>>(&mut self, launches: Launches) {
        for launch in launches {
            self.add(launch);
        }
    }
}
