//! `cargo xtask calibrate`: describes this machine's GPU from microbenchmarks.
//!
//! A microbenchmark measures more than one key: a chain of loads also has its address arithmetic, for example. So
//! each is also simulated, and its key is moved until the two agree.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rayon::prelude::*;

use crate::correlate::{RECORDED_GPU, error};
use crate::install::Build;
use crate::nsight::{self, CYCLES, Caches};
use crate::process::Finished;
use crate::simulator::Simulator;
use crate::toolkit::Toolkit;
use crate::{checkout, power, programs};

/// Each microbenchmark that decides keys, which all get one value. None depends much on a key of a later row.
type Keys = &'static [(&'static str, &'static [&'static str])];

/// Keys that are what one microbenchmark takes more than another, in cycles. Fitting would load them with the error in
/// what the two have in common.
const DIFFERENCES: [(&str, &str, &str); 2] = [
    ("tlb.walk_latency", "pages.16.after_copy", "l2.after_copy"),
    (
        "tma.parameter_map_latency",
        "tma.tensor.first",
        "tma.bulk.first",
    ),
];

/// Those of `micro.cu`.
const KEYS: Keys = &[
    ("int.interval", &["operations.int.interval"]),
    ("int.latency", &["operations.int.latency"]),
    (
        "int_multiply.interval",
        &["operations.int_multiply.interval"],
    ),
    ("int_multiply.latency", &["operations.int_multiply.latency"]),
    (
        "multiply_high.interval",
        &["operations.wide_multiply.interval"],
    ),
    ("fp16.interval", &["operations.fp16.interval"]),
    ("fp16.latency", &["operations.fp16.latency"]),
    ("fp32.interval", &["operations.fp32.interval"]),
    ("fp32.latency", &["operations.fp32.latency"]),
    ("fp64.interval", &["operations.fp64.interval"]),
    ("fp64.latency", &["operations.fp64.latency"]),
    ("sfu.interval", &["operations.sfu.interval"]),
    ("sfu.latency", &["operations.sfu.latency"]),
    ("tensor.interval", &["operations.tensor.interval"]),
    ("tensor.latency", &["operations.tensor.latency"]),
    ("shuffle.latency", &["operations.shuffle.latency"]),
    ("loop.1", &["core.jump_latency"]),
    ("divide.latency", &["operations.reconverge.latency"]),
    ("branch.apart", &["core.divergence_latency"]),
    ("barrier.1", &["operations.barrier.latency"]),
    ("barrier.32", &["core.barrier_interval"]),
    ("fence.latency", &["operations.fence.latency"]),
    ("shared.latency", &["operations.shared.latency"]),
    (
        "shared_atomic.latency",
        &["operations.shared_atomic.latency"],
    ),
    ("constant.latency", &["operations.constant.latency"]),
    (
        "l1.latency",
        &[
            "operations.load.latency",
            "operations.strong_load.latency",
            "operations.store.latency",
            "operations.atomic.latency",
            "operations.async_copy.latency",
        ],
    ),
    ("shared.store.conflicts.one_warp", &["core.pass_interval"]),
    ("l1.lines", &["l1.lines_per_cycle"]),
    ("atomic.one_line", &["l2.clock_khz"]),
    ("atomic.one_float", &["l2.atomic_latency"]),
    ("sm.scatter", &["crossbar.mask_flits"]),
    ("l2.near", &["l2.latency"]),
    ("l2.after_copy", &["l2.far_latency"]),
    ("dram.latency", &["dram.latency"]),
    ("dram.gather", &["dram.timing.rrd"]),
    ("dram.slowest_of_8", &["dram.timing.rfc"]),
    ("dram.latency", &["dram.latency"]),
    ("launch.waves.32", &["launch.block_latency"]),
    ("launch.waves.1024", &["launch.warp_interval"]),
    ("launch.store", &["launch.latency"]),
    ("l2.one_word.write", &["l1.write_merge_cycles"]),
    ("launch.blocks.128", &["launch.clock_khz"]),
];

/// Those of textures, first-level caches, TLBs and memory beyond the GPU, which a recording can lack.
const MEMORY_KEYS: Keys = &[
    ("fence.system", &["subclasses.system_fence.latency"]),
    ("constant.16k.warm", &["first_levels.constant_latency"]),
    ("code.64k.warm", &["first_levels.instruction_latency"]),
    ("shared_float.warps.8", &["l1.swap_cycles"]),
    ("texture.fetch.latency", &["operations.texture.latency"]),
    (
        "texture.point.latency",
        &["subclasses.texture_sample.latency"],
    ),
    ("texture.linear.16.interval", &["l1.texel_bytes_per_cycle"]),
    ("pinned.latency", &["links.host.latency_ns"]),
    ("pinned.read", &["links.host.mb_per_second"]),
    ("pinned.write", &["links.host.write_header_bytes"]),
    ("pinned.gather", &["links.host.reads"]),
    ("managed.chase", &["managed.batch_ns"]),
    ("managed.read.256k", &["managed.wake_ns"]),
    ("managed.read.8192k", &["managed.mb_per_second"]),
    ("managed.untouched.32768k", &["managed.populate_ns"]),
    ("managed.prefers_host", &["managed.mapping_ns"]),
];

/// Those of `hopper.cu`, which are fitted after the others.
const HOPPER_KEYS: Keys = &[
    ("mma.f16.k8.interval", &["subclasses.tensor_half.interval"]),
    ("mma.f16.k8.latency", &["subclasses.tensor_half.latency"]),
    ("mma.f64.interval", &["subclasses.tensor_fp64.interval"]),
    ("mma.f64.latency", &["subclasses.tensor_fp64.latency"]),
    ("wgmma.shared.n256.interval", &["wgmma.step_cycles"]),
    ("wgmma.registers.n8.interval", &["wgmma.least_cycles"]),
    (
        "wgmma.registers.n128.latency",
        &["operations.wgmma.latency"],
    ),
    ("wgmma.shared.n128.latency", &["wgmma.fetch_latency"]),
    ("wgmma.issue.shared.16", &["wgmma.queue"]),
    ("wgmma.shared.beside_add", &["wgmma.register_percent"]),
    ("fence.proxy.shared", &["operations.block_fence.latency"]),
    (
        "setmaxnreg.round_trip",
        &["operations.set_registers.latency"],
    ),
    ("nanosleep.in_a_row.0", &["operations.sleep.latency"]),
    ("mbarrier.passed", &["operations.mbarrier.latency"]),
    ("mbarrier.round_trip", &["core.wake_latency"]),
    ("mbarrier.time_limit", &["core.try_wait_ns"]),
    ("tma.store.read.16", &["operations.bulk_copy.latency"]),
    // The latency of a copy of one line depends on which slice has that.
    ("tma.bulk.latency.1024", &["tma.completion_latency"]),
    ("tma.tensor.rate.32", &["tma.interval"]),
    ("tma.issue.60", &["tma.response_flit_bytes"]),
    ("tma.issue.16", &["tma.queue"]),
    // A barrier is one message and little else, so it cannot also decide `operations.cluster_barrier.latency`.
    ("cluster.barrier.relaxed.2", &["cluster.latency"]),
    ("cluster.load.latency.2", &["cluster.access_latency"]),
    ("cluster.load.from_one", &["cluster.served_bytes_per_cycle"]),
];

/// The only capability that `hopper.cu` runs on.
const HOPPER: i64 = 90;

/// The preset to start from, by the least capability that it suits.
const BASES: [(i64, &str); 6] = [
    (120, "rtx5090"),
    (90, "h100"),
    (86, "rtx3070"),
    (80, "a100"),
    (75, "rtx2060"),
    (0, "v100"),
];

/// What starts the names of the driver's own facts.
const DEVICE: &str = "device.";
/// The most simulations for one key, and the error in percent that is good enough to stop at.
const MOST_TRIES: usize = 8;
const CLOSE_ENOUGH: f64 = 0.3;

/// The command line.
#[derive(Args)]
#[command(group = clap::ArgGroup::new("recordings").multiple(true))]
pub struct Options {
    /// Where to write the GPU's description [default: target/calibrated.toml].
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take the measurements from this file, such as benches/recordings/h100-micro.txt, and need no GPU.
    #[arg(long, value_name = "FILE", group = "recordings")]
    recording: Option<PathBuf>,
    /// The same for power, such as benches/recordings/h100-power.csv. With one of the two, the other's keys stay the preset's.
    #[arg(long, value_name = "FILE", group = "recordings")]
    power_recording: Option<PathBuf>,
    /// Only measure, and write the recordings that are named.
    #[arg(long, requires = "recordings")]
    record: bool,
    /// Use the warpstep installed here instead of this checkout.
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
}

/// Names, each with the text of its value.
type Measurements = Vec<(String, String)>;

/// Reads lines of the form `name = value`.
pub fn parse(lines: impl Iterator<Item = impl AsRef<str>>) -> Measurements {
    let split = |line: &str| {
        line.split_once('=').map(|(name, value)| {
            (
                name.trim_matches([' ', '\t', '\u{feff}']).into(),
                value.trim().into(),
            )
        })
    };
    lines.filter_map(|line| split(line.as_ref())).collect()
}

/// What the program has printed, with the cycles in place of each reference to a launch.
fn resolve(finished: &Finished, cycles: &[u64]) -> Result<Measurements> {
    let mut measurements = parse(finished.lines()?);
    for (name, value) in &mut measurements {
        if let Some(launch) = value.strip_prefix("launch ") {
            *value = cycles
                .get(launch.parse::<usize>()?)
                .with_context(|| format!("{name} was not timed"))?
                .to_string();
        }
    }
    Ok(measurements)
}

fn number_of(measurements: &Measurements, wanted: &str) -> Result<f64> {
    let found = measurements.iter().find(|(name, _)| name == wanted);
    found
        .and_then(|(_, value)| value.parse().ok())
        .with_context(|| format!("the measurements have no number for {wanted}"))
}

/// The rows of keys that the measurements decide. A recording needs only those of [`KEYS`].
fn rows_to_fit(measurements: &Measurements) -> Vec<(&'static str, &'static [&'static str])> {
    let is_measured = |row: &&(&str, _)| number_of(measurements, row.0).is_ok();
    let optional = MEMORY_KEYS.iter().chain(HOPPER_KEYS).filter(is_measured);
    KEYS.iter().chain(optional).copied().collect()
}

/// Builds `hopper.cu`, which names its own target.
fn build_hopper(toolkit: &Toolkit) -> Result<PathBuf> {
    Ok(programs::build(toolkit, "micro", "hopper", programs::Arch::Default)?.executable)
}

/// Runs every microbenchmark that this machine's GPU can.
fn measure(toolkit: &Toolkit) -> Result<Measurements> {
    let micro = programs::build(toolkit, "micro", "micro", programs::Arch::Native)?.executable;
    let mut measurements = profile(toolkit, &micro)?;
    if number_of(&measurements, "device.capability")? as i64 == HOPPER {
        measurements.extend(profile(toolkit, &build_hopper(toolkit)?)?);
    }
    Ok(measurements)
}

fn profile(toolkit: &Toolkit, program: &Path) -> Result<Measurements> {
    let libraries = toolkit.library_path()?;
    let (finished, launches) =
        nsight::profile((program, &[]), Some(&libraries), &[CYCLES], Caches::Warm)?;
    resolve(
        &finished,
        &launches
            .iter()
            .map(|launch| launch.count(CYCLES))
            .collect::<Result<Vec<_>>>()?,
    )
}

/// Writes a description of the GPU.
pub fn calibrate(options: &Options) -> Result<()> {
    let toolkit = Toolkit::find_or_fetch()?;
    if options.record {
        return record(options, &toolkit);
    }
    let installed = Simulator::at_or_install(options.prefix.as_deref(), &Build::product())?;
    let output = options
        .output
        .clone()
        .unwrap_or_else(|| checkout::target().join("calibrated.toml"));
    let mut power_recording = options.power_recording.clone();
    let mut file = match (&options.recording, &options.power_recording) {
        (Some(file), _) => {
            let text = fs::read_to_string(file)
                .with_context(|| format!("cannot read {}", file.display()))?;
            fit_cycles(&parse(text.lines()), &toolkit, &installed)?
        }
        (None, Some(_)) => GpuFile {
            base: RECORDED_GPU,
            keys: BTreeMap::new(),
        },
        (None, None) => {
            let measurements = measure(&toolkit)?;
            if number_of(&measurements, "device.capability")? as i64 == HOPPER {
                power::fit::record(
                    &toolkit,
                    power_recording.insert(output.with_extension("power.csv")),
                )?;
            }
            fit_cycles(&measurements, &toolkit, &installed)?
        }
    };
    file.write(&output)?;
    if let Some(recording) = power_recording {
        let gpu = output.to_string_lossy();
        let simulator = installed.timing(&gpu, &toolkit)?;
        let keys = power::fit::fit(&toolkit, &recording, &simulator, &installed.describe(&gpu)?)?;
        file.keys.extend(
            keys.into_iter()
                .map(|(key, value)| (key, (value, "benches/power"))),
        );
        file.write(&output)?;
    }
    println!(
        "\nUse it with: warpstep run --timing --gpu {}",
        output.display()
    );
    Ok(())
}

fn record(options: &Options, toolkit: &Toolkit) -> Result<()> {
    if let Some(file) = &options.recording {
        let line = |(name, value): &(String, String)| format!("{name} = {value}\n");
        let text: String = measure(toolkit)?.iter().map(line).collect();
        fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?;
    }
    if let Some(file) = &options.power_recording {
        power::fit::record(toolkit, file)?;
    }
    Ok(())
}

/// Fits the keys that decide cycles, and prints how well they predict each microbenchmark.
fn fit_cycles(
    measurements: &Measurements,
    toolkit: &Toolkit,
    installed: &Simulator,
) -> Result<GpuFile> {
    let number = |wanted: &str| number_of(measurements, wanted);
    let capability = number("device.capability")? as i64;
    let (_, base) = BASES
        .into_iter()
        .find(|&(least, _)| capability >= least)
        .context("the capability is negative")?;
    let start = installed.describe(base)?;
    let micro = programs::build(toolkit, "micro", "micro", programs::Arch::Sm(capability))?;
    let mut executables = vec![micro.executable];
    if capability == HOPPER {
        executables.push(build_hopper(toolkit)?);
    }
    let simulator = installed.timing(base, toolkit)?;
    let mut draft = Draft {
        programs: programs_by_benchmark(&simulator, &executables)?,
        simulator,
        keys: BTreeMap::new(),
    };
    for (key, value) in measurements
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(DEVICE)?, value)))
    {
        let (key, value) = match key {
            "memory_bus_bits" => (
                "dram.channels",
                (value.parse::<i64>()? / start.integer("dram.channel_bits")?).to_string(),
            ),
            _ => (key, value.clone()),
        };
        draft.keys.insert(key.into(), (value, "the driver"));
    }
    draft.keys.insert(
        "crossbar.clock_khz".into(),
        (number("device.sm_clock_khz")?.to_string(), "the driver"),
    );
    // A file that gives its clock would otherwise have no governor.
    draft.set(
        &["power.limit_watts"],
        start.integer("power.limit_watts")?,
        "the preset",
    );
    // Lines that a copy has left are in their homes alone, so with halves they take longer than those that were read.
    let has_halves = number("l2.after_copy")? > 1.1 * number("l2.near")?;
    draft.keys.insert(
        "l2.halves".into(),
        (has_halves.to_string(), "l2.after_copy"),
    );
    // A stream from DRAM takes a fixed time, so its cycles are in proportion to the SM clock.
    if let (Ok(with), Ok(without)) = (number("clock.with_mma"), number("clock.without_mma")) {
        let percent = (100.0 * with / without).round().min(100.0);
        draft.set(
            &["core.tensor_clock_percent"],
            percent as i64,
            "clock.with_mma",
        );
    }
    for (key, longer, shorter) in DIFFERENCES {
        if let (Ok(more), Ok(less)) = (number(longer), number(shorter)) {
            draft.set(&[key], (more - less).round().max(0.0) as i64, longer);
        }
    }
    let rows = rows_to_fit(measurements);
    for &(name, keys) in &rows {
        eprintln!("fitting {} to {name}", keys[0]);
        let mut simulate = |value: i64| {
            draft.set(keys, value, name);
            draft.simulate(name)
        };
        let best = fit(start.integer(keys[0])?, number(name)?, &mut simulate)?;
        draft.set(keys, best, name);
    }
    let names: Vec<_> = measurements
        .iter()
        .map(|(name, _)| name)
        .filter(|name| !name.starts_with(DEVICE))
        .collect();
    let simulated: Vec<f64> = names
        .par_iter()
        .map(|name| draft.simulate(name))
        .collect::<Result<_>>()?;
    println!("| microbenchmark | measured | simulated | error | |\n|---|--:|--:|--:|---|");
    for (name, simulated) in names.into_iter().zip(simulated) {
        let (measured, note) = (
            number(name)?,
            if rows.iter().any(|row| row.0 == name) {
                "fitted"
            } else {
                ""
            },
        );
        println!(
            "| {name} | {measured:.1} | {simulated:.1} | {:+.0}% | {note} |",
            error(simulated, measured)
        );
    }
    Ok(GpuFile {
        base,
        keys: draft.keys,
    })
}

/// Asks each program which microbenchmarks it has.
fn programs_by_benchmark(
    simulator: &Simulator,
    programs: &[PathBuf],
) -> Result<BTreeMap<String, PathBuf>> {
    let mut found = BTreeMap::new();
    for program in programs {
        for name in simulator.run(program, &["--list"])?.lines()? {
            found.insert(name, program.clone());
        }
    }
    Ok(found)
}

/// A preset with changes.
struct Draft {
    simulator: Simulator,
    /// By the name of a microbenchmark: the program that has it.
    programs: BTreeMap<String, PathBuf>,
    /// Each value, and where it is from.
    keys: BTreeMap<String, (String, &'static str)>,
}

impl Draft {
    fn set(&mut self, keys: &[&str], value: i64, source: &'static str) {
        self.keys.extend(
            keys.iter()
                .map(|&key| (key.into(), (value.to_string(), source))),
        );
    }

    fn simulate(&self, name: &str) -> Result<f64> {
        let changes = self
            .keys
            .iter()
            .map(|(key, (value, _))| format!("--set={key}={value}"));
        let simulator = changes.fold(self.simulator.clone(), |simulator, change| {
            simulator.with(&change)
        });
        let program = self
            .programs
            .get(name)
            .with_context(|| format!("there is no microbenchmark {name} for this GPU"))?;
        let (finished, launches) = simulator.launches(program, &[name])?;
        let printed = resolve(
            &finished,
            &launches
                .iter()
                .filter_map(|launch| launch.cycles)
                .collect::<Vec<_>>(),
        )?;
        Ok(printed
            .iter()
            .find(|(printed, _)| printed == name)
            .with_context(|| format!("{name} printed nothing"))?
            .1
            .parse()?)
    }
}

/// A description of a GPU: a preset, and each value that differs with where it is from.
struct GpuFile {
    base: &'static str,
    keys: BTreeMap<String, (String, &'static str)>,
}

impl GpuFile {
    fn write(&self, file: &Path) -> Result<()> {
        let lines = self.keys.iter().map(|(key, (value, source))| {
            format!("{:<48}# {source}\n", format!("{key} = {value} "))
        });
        let head = format!(
            "# Written by `cargo xtask calibrate`. Each value names its source.\nextends = \"{}\"\n\n",
            self.base
        );
        fs::write(file, head + &lines.collect::<String>())
            .with_context(|| format!("cannot write {}", file.display()))
    }
}

/// The whole number for which `simulate` comes closest to `wanted`, by the secant method. Of equally good ones the
/// first counts, so a key that makes no difference stays at `start`. Steps are kept to about half or double.
fn fit(start: i64, wanted: f64, simulate: &mut dyn FnMut(i64) -> Result<f64>) -> Result<i64> {
    ensure!(wanted > 0.0, "a measurement is {wanted}");
    let mut tries = vec![(start, error(simulate(start)?, wanted))];
    while tries.len() < MOST_TRIES && tries[0].1.abs() > CLOSE_ENOUGH {
        let ((best, miss), second) = (
            tries[0],
            tries.get(1).filter(|second| second.1 != tries[0].1),
        );
        let step = second.map_or(1.0 + best as f64 / 8.0, |&(other, other_miss)| {
            miss * (best - other) as f64 / (other_miss - miss)
        });
        let next = (best + step.round() as i64).clamp((best + 1) / 2, 2 * best + 64);
        if tries.iter().any(|&(tried, _)| tried == next) {
            break;
        }
        tries.push((next, error(simulate(next)?, wanted)));
        tries.sort_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
    }
    Ok(tries[0].0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_from_either_side_whether_it_adds_or_divides() {
        for start in [1, 40, 300] {
            assert_eq!(
                fit(start, 110.0, &mut |latency| Ok(10.0 + 2.0 * latency as f64)).unwrap(),
                50,
                "from {start}"
            );
        }
        let clock = fit(1_000_000, 50.0, &mut |clock| Ok(80e6 / clock as f64)).unwrap();
        assert!((1_590_000..1_610_000).contains(&clock), "{clock}");
        assert_eq!(fit(7, 50.0, &mut |_| Ok(20.0)).unwrap(), 7);
    }

    #[test]
    fn the_recording_has_every_microbenchmark_that_decides_a_key() {
        let recorded = parse(include_str!("../../benches/recordings/h100-micro.txt").lines());
        for (name, _) in KEYS.iter().chain(MEMORY_KEYS).chain(HOPPER_KEYS) {
            number_of(&recorded, name).unwrap();
        }
    }

    #[test]
    fn hopper_s_keys_are_fitted_only_if_they_were_measured() {
        assert_eq!(rows_to_fit(&parse(["device.capability = 90"].iter())), KEYS);
        let rows = rows_to_fit(&parse(["tma.issue.16 = 80"].iter()));
        assert_eq!(rows[KEYS.len()..], [("tma.issue.16", &["tma.queue"][..])]);
    }
}
