//! `cargo xtask correlate`: how far timed runs are from a real GPU. `docs/accuracy.md` has the method.

mod plan;
mod plot;
pub mod recording;
mod report;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rayon::prelude::*;

use self::plan::Plan;
pub use self::plan::PlanName;
use self::recording::Row;
pub use self::report::error;
use self::report::{Compared, Comparison};
use crate::bench::suite::{self, Size};
use crate::checkout;
use crate::install::Build;
use crate::simulator::{Launch, Simulator, dram_reads, l2_reads, machine_instructions};
use crate::toolkit::Toolkit;

/// The GPU of the committed recordings.
pub const RECORDED_GPU: &str = "h100";
/// How the version of their toolkit starts.
pub const RECORDED_TOOLKIT: &str = "13.0.";
/// The set of the programs that `--suite` lists.
const LISTED: &str = "listed";

/// The command line.
#[derive(Args)]
pub struct Options {
    /// Which programs to compare, and how.
    #[arg(long, value_enum, default_value_t)]
    plan: PlanName,
    /// Only these programs, or these sets of them.
    #[arg(long, value_name = "NAME", value_delimiter = ',', num_args = 1..)]
    only: Vec<String>,
    /// The preset or file that describes the GPU.
    #[arg(long, value_name = "NAME|FILE", default_value = RECORDED_GPU)]
    gpu: String,
    /// What the GPU did [default: the plan's file in benches/recordings/].
    #[arg(long, value_name = "FILE")]
    recording: Option<PathBuf>,
    /// First write the recording, from this machine's GPU.
    #[arg(long, requires = "recording")]
    record: bool,
    /// Stop after that.
    #[arg(long, requires = "record")]
    no_compare: bool,
    /// Record and compare only each program's first N launches, with the caches as it leaves them.
    #[arg(long, value_name = "N", requires = "suite")]
    launches: Option<NonZeroUsize>,
    /// Run the already built programs that this TOML file lists, on their medium inputs.
    #[arg(long, value_name = "FILE", requires = "recording")]
    suite: Option<PathBuf>,
    /// Only fail if the plan's quick programs are further off than its limits allow.
    #[arg(long, conflicts_with_all = ["only", "gpu", "recording", "run_options"])]
    check: bool,
    /// Leave out the second run of each program, which counts sectors with empty caches.
    #[arg(long)]
    no_sectors: bool,
    /// Also print the cycles of each kernel.
    #[arg(long)]
    kernels: bool,
    /// Where to draw simulated against measured cycles [default: target/correlation.svg].
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Use the warpstep installed here instead of this checkout.
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Further options for `warpstep run`, such as `--set core.scheduler=lrr`.
    #[arg(last = true, value_name = "RUN_OPTIONS")]
    run_options: Vec<String>,
}

/// A program with its input.
#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub set: String,
    pub executable: PathBuf,
    pub arguments: Vec<String>,
    /// What it needs on `LD_LIBRARY_PATH` to start outside a simulator.
    pub libraries: Option<OsString>,
    /// Whether it does its work twice, of which the first time only warms the caches and is not compared.
    warms_up: bool,
    /// How many of its launches count, unless all do.
    launches: Option<NonZeroUsize>,
}

/// Prints each program's errors and draws the plot.
pub fn correlate(options: &Options) -> Result<()> {
    let installed = Simulator::at_or_install(options.prefix.as_deref(), &Build::product())?;
    let wants = |name: &str, set: &str| {
        options.only.is_empty() || options.only.iter().any(|only| only == name || only == set)
    };
    let toolkit = Toolkit::find_or_fetch()?;
    if options.check {
        return check(options.plan, &toolkit, &installed);
    }
    let mut plan = Plan::default();
    let cases = match &options.suite {
        Some(file) => listed(file, options, wants)?,
        None => {
            plan = Plan::load(options.plan)?;
            plan.build(&toolkit, &installed, &options.gpu, wants)?
        }
    };
    let is_known = |only: &&String| {
        cases
            .iter()
            .any(|case| case.name == **only || case.set == **only)
    };
    let unknown = options.only.iter().find(|only| !is_known(only));
    ensure!(
        unknown.is_none(),
        "--only {}: there is no such program or set",
        unknown.map_or("", String::as_str)
    );

    let file = options
        .recording
        .clone()
        .unwrap_or_else(|| options.plan.recording());
    if options.record {
        recording::record(&cases, &file)?;
    }
    if options.no_compare {
        return Ok(());
    }
    let simulator = installed.timing(&options.gpu, &toolkit)?;
    let simulator = options
        .run_options
        .iter()
        .fold(simulator, |simulator, option| simulator.with(option));
    let results = compare_all(
        &cases,
        &recording::read(&file)?,
        &simulator,
        !options.no_sectors,
    )?;
    report::print(&results, &plan.pairs, options.kernels);
    report::print_rankings(&results, &plan.rankings);
    let plot = options
        .plot
        .clone()
        .unwrap_or_else(|| checkout::target().join("correlation.svg"));
    fs::write(&plot, plot::draw(&results))
        .with_context(|| format!("cannot write {}", plot.display()))?;
    println!("The plot is in {}", plot.display());
    Ok(())
}

/// Fails if a plan's quick programs are further from the committed recording than its limits allow.
pub fn check(name: PlanName, toolkit: &Toolkit, installed: &Simulator) -> Result<()> {
    if !toolkit.version.starts_with(RECORDED_TOOLKIT) {
        eprintln!(
            "warning: the test of accuracy is skipped: its recording is of CUDA {RECORDED_TOOLKIT}*"
        );
        return Ok(());
    }
    let plan = Plan::load(name)?;
    let quick = plan.quick_programs()?;
    let cases = plan.build(toolkit, installed, RECORDED_GPU, |name, _| {
        quick.iter().any(|quick| quick == name)
    })?;
    let results = compare_all(
        &cases,
        &recording::read(&name.recording())?,
        &installed.timing(RECORDED_GPU, toolkit)?,
        false,
    )?;
    report::print(&results, &plan.pairs, false);
    plan.limits
        .check(&results, &plan.pairs)
        .with_context(|| format!("accuracy is worse than {} allows", name.file()))
}

fn listed(file: &Path, options: &Options, wants: impl Fn(&str, &str) -> bool) -> Result<Vec<Case>> {
    let case = |program: suite::Program| {
        let arguments = program
            .arguments(Size::Medium)
            .with_context(|| program.name.clone())?
            .to_vec();
        Ok(Case {
            name: program.name,
            set: LISTED.into(),
            executable: program.executable,
            arguments,
            libraries: None,
            warms_up: options.plan.warms_up(),
            launches: options.launches,
        })
    };
    suite::load(file)?
        .into_iter()
        .filter(|program| wants(&program.name, LISTED))
        .map(case)
        .collect()
}

fn compare_all(
    cases: &[Case],
    recorded: &[Row],
    simulator: &Simulator,
    sectors: bool,
) -> Result<Vec<Compared>> {
    let one = |case: &Case| {
        let rows: Vec<&Row> = recorded
            .iter()
            .filter(|row| row.program == case.name)
            .collect();
        compare(case, &rows, simulator, sectors)
            .with_context(|| format!("cannot compare {}", case.name))
    };
    cases.par_iter().with_max_len(1).map(one).collect()
}

fn compare(case: &Case, rows: &[&Row], simulator: &Simulator, sectors: bool) -> Result<Compared> {
    ensure!(!rows.is_empty(), "it is not in the recording");
    let first_compared = if case.warms_up { rows.len() / 2 } else { 0 };
    let run = |simulator: &Simulator| {
        let simulator = match case.launches {
            Some(count) => &simulator.with(&format!("--time-launches=0-{}", count.get() - 1)),
            None => simulator,
        };
        let (_, mut launches) = simulator.launches(&case.executable, &case.arguments)?;
        launches.truncate(case.launches.map_or(usize::MAX, NonZeroUsize::get));
        ensure!(
            launches.len() == rows.len(),
            "it makes {} launches, and the recording has {}",
            launches.len(),
            rows.len()
        );
        Ok(launches.split_off(first_compared))
    };
    let rows = &rows[first_compared..];
    let warm = run(simulator)?;
    let cold = if sectors && rows[0].cold_l2_read_sectors.is_some() {
        run(&simulator.with("--set=launch.flushes_l2=true"))?
    } else {
        Vec::new()
    };
    // Sums over the launches for which there are both.
    let sum =
        |launches: &[Launch], measured: fn(&Row) -> Option<u64>, simulated: fn(&Launch) -> u64| {
            let both = rows
                .iter()
                .zip(launches)
                .filter_map(|(row, launch)| Some((measured(row)?, simulated(launch))));
            both.map(|(measured, simulated)| Comparison {
                measured,
                simulated,
            })
            .reduce(Comparison::add)
        };
    let mut kernels = BTreeMap::<String, Comparison>::new();
    for (row, launch) in rows.iter().zip(&warm) {
        let kernel = kernels.entry(row.kernel.clone()).or_default();
        *kernel = kernel.add(Comparison {
            measured: row.cycles,
            simulated: launch.cycles.unwrap_or(0),
        });
    }
    Ok(Compared {
        name: case.name.clone(),
        set: case.set.clone(),
        cycles: kernels
            .values()
            .copied()
            .fold(Comparison::default(), Comparison::add),
        counters: [
            sum(
                &warm,
                |row| row.sass_warp_instructions,
                machine_instructions,
            ),
            sum(&cold, |row| row.cold_l2_read_sectors, l2_reads),
            sum(&cold, |row| row.cold_dram_read_sectors, dram_reads),
        ],
        kernels,
        unmodelled: warm
            .into_iter()
            .flat_map(|launch| launch.unmodelled.unwrap_or_default())
            .collect(),
    })
}
