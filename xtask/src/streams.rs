//! `cargo xtask streams`: how far the times that events measure are from a real GPU's. `docs/calibration.md` has the method.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rayon::prelude::*;

use crate::calibrate::parse;
use crate::correlate::{RECORDED_GPU, RECORDED_TOOLKIT, error};
use crate::install::Build;
use crate::programs::Arch;
use crate::simulator::Simulator;
use crate::toolkit::Toolkit;
use crate::{checkout, process, programs};

/// The programs of `benches/streams/`. The second has the scenarios whose names start with [`CHILD`].
const PROGRAMS: [&str; 2] = ["streams", "children"];
const CHILD: &str = "child.";
/// A recording has the median of this many runs.
const RECORDED_RUNS: &str = "31";

/// The error, in percent, that no scenario may exceed but for those of [`KNOWN_MISSES`], nor the mean of either set.
const LIMIT: f64 = 15.0;
/// Scenarios that are further off, with the error that each may not exceed. `docs/calibration.md` says why.
const KNOWN_MISSES: &[(&str, f64)] = &[
    ("priority.urgent", 25.0),
    ("copy.within.8m", 45.0),
    ("pageable.in.64k", 35.0),
    ("graph.copies_and_launch.8", 30.0),
    ("trip.copy_in.16", 35.0),
    ("mixed.uneven_streams", 25.0),
    ("mixed.temporaries", 25.0),
    ("child.of_blocks.16", 25.0),
];

/// The command line.
#[derive(Args)]
pub struct Options {
    /// Only the scenarios whose names start with one of these.
    #[arg(long, value_name = "NAME", value_delimiter = ',', num_args = 1..)]
    only: Vec<String>,
    /// The preset or file that describes the GPU.
    #[arg(long, value_name = "NAME|FILE", default_value = RECORDED_GPU)]
    gpu: String,
    /// What the GPU took [default: benches/recordings/h100-streams.txt].
    #[arg(long, value_name = "FILE")]
    recording: Option<PathBuf>,
    /// Only write the recording, from this machine's GPU.
    #[arg(long, requires = "recording")]
    record: bool,
    /// Fail if the h100 preset is further off than it may be, or has a key that changes nothing.
    #[arg(long, conflicts_with_all = ["only", "gpu", "recording", "run_options"])]
    check: bool,
    /// Use the warpstep installed here instead of this checkout.
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Further options for `warpstep run`, such as `--set host.launch_ns=2000`.
    #[arg(last = true, value_name = "RUN_OPTIONS")]
    run_options: Vec<String>,
}

/// One scenario's microseconds.
struct Comparison {
    name: String,
    measured: f64,
    simulated: f64,
    /// Whether the h100 preset names it as the source of a value.
    is_fitted: bool,
}

impl Comparison {
    fn error(&self) -> f64 {
        error(self.simulated, self.measured)
    }
}

/// The built [`PROGRAMS`].
struct Scenarios(Vec<PathBuf>);

impl Scenarios {
    fn build(toolkit: &Toolkit, arch: Arch) -> Result<Self> {
        let build = |name| Ok(programs::build(toolkit, "streams", name, arch)?.executable);
        PROGRAMS
            .into_par_iter()
            .map(build)
            .collect::<Result<_>>()
            .map(Self)
    }

    fn simulate(&self, simulator: &Simulator, name: &str) -> Result<f64> {
        let program = &self.0[usize::from(name.starts_with(CHILD))];
        let printed = parse(simulator.run(program, &["1", name])?.lines()?);
        let (_, time) = printed
            .first()
            .with_context(|| format!("{name} printed nothing"))?;
        Ok(time.parse()?)
    }

    /// Simulates the scenarios of a recording that are wanted.
    fn compare(
        &self,
        simulator: &Simulator,
        recording: &Path,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Comparison>> {
        let text = fs::read_to_string(recording)
            .with_context(|| format!("cannot read {}", recording.display()))?;
        let mut recorded = parse(text.lines());
        recorded.retain(|(name, _)| is_wanted(name));
        ensure!(
            !recorded.is_empty(),
            "{} has no such scenario",
            recording.display()
        );
        let preset = preset()?;
        let compare = |(name, measured): (String, String)| {
            Ok(Comparison {
                measured: measured
                    .parse()
                    .with_context(|| format!("{name} has no time"))?,
                simulated: self.simulate(simulator, &name)?,
                is_fitted: preset.contains(&format!("[{name}]")),
                name,
            })
        };
        recorded.into_par_iter().map(compare).collect()
    }
}

fn preset() -> Result<String> {
    Ok(fs::read_to_string(
        checkout::root().join("timing/presets/h100.toml"),
    )?)
}

fn committed_recording() -> PathBuf {
    checkout::root().join("benches/recordings/h100-streams.txt")
}

/// Records this machine's GPU, or prints how far timed runs are from a recording.
pub fn streams(options: &Options) -> Result<()> {
    let toolkit = Toolkit::find_or_fetch()?;
    let recording = options
        .recording
        .clone()
        .unwrap_or_else(committed_recording);
    if options.record {
        return record(&toolkit, &recording);
    }
    let installed = Simulator::at_or_install(options.prefix.as_deref(), &Build::product())?;
    if options.check {
        return check(&toolkit, &installed);
    }
    let capability = installed.describe(&options.gpu)?.integer("capability")?;
    let mut simulator = installed.timing(&options.gpu, &toolkit)?;
    for option in &options.run_options {
        simulator = simulator.with(option);
    }
    let is_wanted = |name: &str| {
        options.only.is_empty() || options.only.iter().any(|start| name.starts_with(start))
    };
    let scenarios = Scenarios::build(&toolkit, Arch::Sm(capability))?;
    let results = scenarios.compare(&simulator, &recording, is_wanted)?;
    println!("| scenario | measured µs | simulated | error | |\n|---|--:|--:|--:|---|");
    for result in &results {
        let Comparison {
            name,
            measured,
            simulated,
            ..
        } = result;
        let note = if result.is_fitted { "fitted" } else { "" };
        println!(
            "| {name} | {measured:.1} | {simulated:.1} | {:+.0}% | {note} |",
            result.error()
        );
    }
    summarise(&results);
    Ok(())
}

fn record(toolkit: &Toolkit, file: &Path) -> Result<()> {
    let mut text = String::new();
    for program in Scenarios::build(toolkit, Arch::Native)?.0 {
        let mut command = Command::new(program);
        command
            .arg(RECORDED_RUNS)
            .env("LD_LIBRARY_PATH", toolkit.library_path()?);
        let finished = process::capture(&mut command).context("this needs a GPU")?;
        text.extend(finished.lines()?.map(|line| line + "\n"));
    }
    fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

/// Prints the sizes of the errors of the fitted scenarios and of the others, and gives the larger mean.
fn summarise(results: &[Comparison]) -> f64 {
    println!(
        "\n| scenarios | count | mean | median | worst | within {LIMIT}% |\n|---|--:|--:|--:|--:|--:|"
    );
    let mut larger_mean = 0.0;
    for (set, is_fitted) in [("fitted", true), ("not fitted", false)] {
        let members = results
            .iter()
            .filter(|result| result.is_fitted == is_fitted);
        let mut sizes: Vec<f64> = members.map(|result| result.error().abs()).collect();
        sizes.sort_by(f64::total_cmp);
        let Some(worst) = sizes.last() else {
            continue;
        };
        let count = sizes.len();
        let mean = sizes.iter().sum::<f64>() / count as f64;
        let within = sizes.partition_point(|&size| size <= LIMIT);
        println!(
            "| {set} | {count} | {mean:.1}% | {:.1}% | {worst:.0}% | {within} |",
            sizes[count / 2]
        );
        larger_mean = mean.max(larger_mean);
    }
    larger_mean
}

/// Fails if the h100 preset is further from its recording than it may be.
pub fn check(toolkit: &Toolkit, installed: &Simulator) -> Result<()> {
    if !toolkit.version.starts_with(RECORDED_TOOLKIT) {
        eprintln!(
            "warning: the test of streams is skipped: its recording is of CUDA {RECORDED_TOOLKIT}*"
        );
        return Ok(());
    }
    let capability = installed.describe(RECORDED_GPU)?.integer("capability")?;
    let scenarios = Scenarios::build(toolkit, Arch::Sm(capability))?;
    let simulator = installed.timing(RECORDED_GPU, toolkit)?;
    let results = scenarios.compare(&simulator, &committed_recording(), |_| true)?;
    let mean = summarise(&results);
    ensure!(
        mean <= LIMIT,
        "the scenarios of streams are {mean:.1}% off on average"
    );
    let limits = BTreeMap::from_iter(KNOWN_MISSES.iter().copied());
    let misses: Vec<_> = results
        .iter()
        .filter(|result| result.error().abs() > *limits.get(&*result.name).unwrap_or(&LIMIT))
        .map(|result| format!("{} by {:+.0}%", result.name, result.error()))
        .collect();
    ensure!(
        misses.is_empty(),
        "scenarios are off: {}",
        misses.join(", ")
    );
    check_keys(&scenarios, &simulator, &results)
}

/// Fails unless each key of the timeline changes the scenario that the preset names as its source.
fn check_keys(scenarios: &Scenarios, simulator: &Simulator, results: &[Comparison]) -> Result<()> {
    let text = preset()?;
    let values: toml::Table = text.parse()?;
    for table in ["stream", "host"] {
        let (_, lines) = text
            .split_once(&format!("\n[{table}]\n"))
            .context("the preset lacks a table")?;
        let keys = Vec::from_iter(values[table].as_table().into_iter().flatten());
        keys.into_par_iter().try_for_each(|(key, value)| {
            let line = lines
                .lines()
                .find(|line| line.starts_with(&format!("{key} ")));
            let is_source = |result: &&Comparison| {
                line.is_some_and(|line| line.ends_with(&format!("[{}]", result.name)))
            };
            let source = results
                .iter()
                .find(is_source)
                .with_context(|| format!("{table}.{key} names no scenario"))?;
            let half = value.as_integer().unwrap_or(0) / 2;
            let changed = simulator.with(&format!("--set={table}.{key}={half}"));
            let time = scenarios.simulate(&changed, &source.name)?;
            ensure!(
                time != source.simulated,
                "{table}.{key} does not change {}",
                source.name
            );
            Ok(())
        })?;
    }
    Ok(())
}
