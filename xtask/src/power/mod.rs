//! `cargo xtask power`: how far simulated power and sustained clocks are from a real GPU's. `docs/power.md` has the method.

pub mod fit;
mod plan;
mod repeat;
mod report;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rayon::prelude::*;

use self::plan::Plan;
use self::repeat::{Repeater, Row, Subject};
use self::report::{Compared, Steady};
use crate::checkout;
use crate::correlate::{RECORDED_GPU, RECORDED_TOOLKIT};
use crate::install::Build;
use crate::simulator::{Launch, Simulator};
use crate::toolkit::Toolkit;

const RECORDING: &str = "benches/recordings/h100-power.csv";

/// How often a launch is simulated if the governor has no cause to act: once to warm the caches, and once more.
const PLAIN_REPEATS: u32 = 2;
/// How often otherwise, and how many of the last of those count.
const GOVERNED_REPEATS: u32 = 7;
const COUNTED_REPEATS: usize = 3;

/// The command line.
#[derive(Args)]
pub struct Options {
    /// Only these programs, or these sets of them.
    #[arg(long, value_name = "NAME", value_delimiter = ',', num_args = 1..)]
    only: Vec<String>,
    /// The preset or file that describes the GPU.
    #[arg(long, value_name = "NAME|FILE", default_value = RECORDED_GPU)]
    gpu: String,
    /// What the GPU did [default: benches/recordings/h100-power.csv].
    #[arg(long, value_name = "FILE")]
    recording: Option<PathBuf>,
    /// Only write the recording, from this machine's GPU.
    #[arg(long, requires = "recording")]
    record: bool,
    /// Take the microbenchmarks of benches/power/ in place of programs.
    #[arg(long)]
    micro: bool,
    /// Take the already built programs that this TOML file lists, on their medium inputs.
    #[arg(
        long,
        value_name = "FILE",
        requires = "recording",
        conflicts_with = "micro"
    )]
    suite: Option<PathBuf>,
    /// Only fail if the plan's quick programs are further off than its limits allow.
    #[arg(long, conflicts_with_all = ["only", "gpu", "recording", "micro", "run_options"])]
    check: bool,
    /// Use the warpstep installed here instead of this checkout.
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Further options for `warpstep run`, such as `--machine-code estimate`.
    #[arg(last = true, value_name = "RUN_OPTIONS")]
    run_options: Vec<String>,
}

/// Prints each program's errors.
pub fn power(options: &Options) -> Result<()> {
    let toolkit = Toolkit::find_or_fetch()?;
    let install = || Simulator::at_or_install(options.prefix.as_deref(), &Build::product());
    if options.check {
        return check(&toolkit, &install()?);
    }
    let subjects = subjects(options, &toolkit)?;
    let file = options
        .recording
        .clone()
        .unwrap_or_else(|| checkout::root().join(RECORDING));
    if options.record {
        return Repeater::build(&toolkit)?.record(&subjects, &file);
    }
    let installed = install()?;
    let results = compare_all(
        &subjects,
        &file,
        &toolkit,
        (&installed, &options.gpu),
        &options.run_options,
    )?;
    report::print(&results);
    Ok(())
}

/// Fails if the plan's quick programs are further from the committed recording than its limits allow.
pub fn check(toolkit: &Toolkit, installed: &Simulator) -> Result<()> {
    if !toolkit.version.starts_with(RECORDED_TOOLKIT) {
        eprintln!(
            "warning: the test of power is skipped: its recording is of CUDA {RECORDED_TOOLKIT}*"
        );
        return Ok(());
    }
    let plan = Plan::load()?;
    let subjects = plan.build(toolkit, |name, _| {
        plan.quick.iter().any(|quick| quick == name)
    })?;
    let file = checkout::root().join(RECORDING);
    let results = compare_all(&subjects, &file, toolkit, (installed, RECORDED_GPU), &[])?;
    report::print(&results);
    report::check(&results, &plan.limits)
        .with_context(|| format!("power is further off than {} allows", plan::FILE))
}

fn subjects(options: &Options, toolkit: &Toolkit) -> Result<Vec<Subject>> {
    let is_named = |only: &String, name: &str, set: &str| only == name || only == set;
    let wants = |name: &str, set: &str| {
        options.only.is_empty() || options.only.iter().any(|only| is_named(only, name, set))
    };
    let mut subjects = match &options.suite {
        _ if options.micro => plan::microbenchmarks(toolkit)?,
        Some(file) => plan::listed(file)?,
        None => Plan::load()?.build(toolkit, wants)?,
    };
    subjects.retain(|subject| wants(&subject.name, &subject.set));
    for only in &options.only {
        let is_known = subjects
            .iter()
            .any(|subject| is_named(only, &subject.name, &subject.set));
        ensure!(is_known, "--only {only}: there is no such program or set");
    }
    Ok(subjects)
}

/// Each launch of which a recording has a steady state, with that.
fn recorded<'a>(
    subjects: &'a [Subject],
    rows: &'a HashMap<String, Row>,
) -> Vec<(&'a Subject, &'a Row)> {
    let mut found = Vec::new();
    for subject in subjects
        .iter()
        .filter(|subject| subject.runs_before_idling.is_none())
    {
        match rows.get(&subject.name) {
            Some(row) if row.settles == Some(true) => found.push((subject, row)),
            Some(_) => eprintln!(
                "{} is left out: its repeats went on changing memory",
                subject.name
            ),
            None => eprintln!("{} is left out: it is not in the recording", subject.name),
        }
    }
    found
}

fn compare_all(
    subjects: &[Subject],
    file: &Path,
    toolkit: &Toolkit,
    (installed, gpu): (&Simulator, &str),
    run_options: &[String],
) -> Result<Vec<Compared>> {
    let limit_watts = installed.describe(gpu)?.integer("power.limit_watts")? as f64;
    let simulator = installed
        .timing(gpu, toolkit)?
        .with("--set=power.period_ns=0");
    let simulator = run_options
        .iter()
        .fold(simulator, |simulator, option| simulator.with(option));
    let repeater = Repeater::build(toolkit)?;
    let rows = repeat::read(file)?;
    let compare = |&(subject, row): &(&Subject, &Row)| {
        let mut launches = repeater.simulate(&simulator, subject, PLAIN_REPEATS)?;
        let uses_wgmma = launches[0].count("timing.asynchronous.wgmma_cycles") > 0;
        if uses_wgmma || steady_state(&launches).watts > limit_watts {
            launches = repeater.simulate(&simulator, subject, GOVERNED_REPEATS)?;
            launches.drain(..launches.len() - COUNTED_REPEATS - 1);
        }
        Ok(Compared {
            name: subject.name.clone(),
            set: subject.set.clone(),
            measured: Steady {
                watts: row.watts,
                megahertz: row.megahertz,
                microseconds: row.microseconds.unwrap_or(f64::NAN),
            },
            simulated: steady_state(&launches),
            limit_watts,
        })
    };
    recorded(subjects, &rows)
        .par_iter()
        .with_max_len(1)
        .map(compare)
        .collect()
}

/// The means from the end of the first of some launches to that of the last.
fn steady_state(launches: &[Launch]) -> Steady {
    let end = |launch: &Launch| launch.end_seconds.unwrap_or(f64::NAN);
    let mut joules = 0.0;
    for pair in launches.windows(2) {
        let launch = &pair[1];
        // A launch's own seconds have the latency that passes behind the one before, and no gap after that one.
        let static_watts = launch.static_joules() / launch.seconds.unwrap_or(f64::NAN);
        joules += launch.joules.unwrap_or(f64::NAN) - launch.static_joules();
        joules += static_watts * (end(launch) - end(&pair[0]));
    }
    let counted = &launches[1..];
    let seconds = end(&launches[counted.len()]) - end(&launches[0]);
    let khz: f64 = counted.iter().map(|launch| launch.timing.clock_khz).sum();
    Steady {
        watts: joules / seconds,
        megahertz: khz / 1e3 / counted.len() as f64,
        microseconds: seconds * 1e6 / counted.len() as f64,
    }
}
