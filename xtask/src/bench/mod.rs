//! `cargo xtask bench`: what to measure, and in which order. `docs/benchmarks.md` has the method.

mod engines;
mod instructions;
mod measure;
mod peer;
mod probes;
mod ptx;
mod report;
pub mod suite;
mod threads;
mod workflows;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use self::measure::Stopwatch;
use self::peer::Peer;
use self::report::Report;
pub use self::report::geometric_mean;
use self::suite::{Program, Size};
use crate::install::Build;
use crate::simulator::Simulator;
use crate::toolkit::Toolkit;
use crate::{checkout, programs};

/// The names by which `--only` picks the rows that are not programs of the suite.
const START_UP: &str = "empty";
const COMPILE_SCALING: &str = "compile";
const INSTRUCTIONS: &str = "instructions";
const TENSOR_CORES: &str = "tensor";
/// Those that give lists of figures.
const FIGURES: [(&str, Figures); 4] = [
    ("calls", |stopwatch, toolkit| {
        stopwatch.probe(toolkit, "calls")
    }),
    ("textures", |stopwatch, toolkit| {
        stopwatch.probe(toolkit, "textures")
    }),
    ("checks", Stopwatch::checks),
    ("workflows", Stopwatch::workflows),
];

type Figures = fn(&Stopwatch, &Toolkit) -> Result<Vec<(String, f64)>>;

/// How many instructions the generated kernels have.
const KERNEL_LENGTHS: [usize; 3] = [1_000, 10_000, 100_000];

/// The command line.
#[derive(Args)]
pub struct Options {
    /// Only these programs; `empty`, `compile`, `instructions`, `tensor`, `calls`, `textures`, `checks` and `workflows` are the measurements that follow them.
    #[arg(long, value_name = "NAME", value_delimiter = ',', num_args = 1..)]
    only: Vec<String>,
    /// The input size [default: large, or medium with --timing].
    #[arg(long)]
    size: Option<Size>,
    /// Measure cycle-level simulation, on the peer too.
    #[arg(long)]
    timing: bool,
    /// With --timing, also run on one host thread, and give the speed-up and the serial share.
    #[arg(long, requires = "timing")]
    scaling: bool,
    /// Also time a first run on each engine, and a run with cached code.
    #[arg(long)]
    engines: bool,
    /// Run the already built programs that this TOML file lists.
    #[arg(long, value_name = "FILE")]
    suite: Option<PathBuf>,
    /// Also time the small inputs on the GPGPU-Sim library in this folder.
    #[arg(long, value_name = "DIR")]
    peer: Option<PathBuf>,
    /// The folder of the peer's gpgpusim.config [default: DIR, or SM7_QV100 in its source tree].
    #[arg(long, value_name = "DIR", requires = "peer")]
    peer_config: Option<PathBuf>,
    /// Timed runs of each program; the median counts.
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure the warpstep installed here instead of this checkout.
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Where to save the results [default: target/bench.json].
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Further options for `warpstep run`, such as `--threads 1`.
    #[arg(last = true, value_name = "RUN_OPTIONS")]
    run_options: Vec<String>,
}

impl Options {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|wanted| wanted == name)
    }

    fn check_names<'a>(&self, known: impl Iterator<Item = &'a str>) -> Result<()> {
        let known: Vec<_> = known.collect();
        for name in &self.only {
            ensure!(
                known.contains(&name.as_str()),
                "--only {name}: choose from {}",
                known.join(", ")
            );
        }
        Ok(())
    }

    fn stopwatch(&self) -> Result<Stopwatch> {
        let installed =
            Simulator::at_or_install(self.prefix.as_deref(), &Build::product().with_llvm())?;
        let options = self
            .run_options
            .iter()
            .map(String::as_str)
            .chain(self.timing.then_some("--timing"));
        let simulator = options.fold(installed, |simulator, option| simulator.with(option));
        Ok(Stopwatch {
            simulator,
            runs: self.runs.into(),
        })
    }
}

/// Prints a table of measurements and saves them as JSON. A program that fails does not stop the rest.
pub fn bench(options: &Options) -> Result<()> {
    let peer = options.peer.as_deref();
    let peer = peer
        .map(|dir| Peer::open(dir, options.peer_config.as_deref(), options.timing))
        .transpose()?;
    // The toolkit is only for the built-in suite; already built programs need none.
    let (programs, toolkit) = match &options.suite {
        Some(file) => (listed_programs(options, suite::load(file)?)?, None),
        None => {
            let toolkit = peer
                .as_ref()
                .map_or_else(Toolkit::find_or_fetch, |peer| Ok(peer.toolkit.clone()))?;
            (built_in_programs(options, &toolkit)?, Some(toolkit))
        }
    };
    let stopwatch = options.stopwatch()?;
    let size = options.size.unwrap_or(if options.timing {
        Size::Medium
    } else {
        Size::Large
    });

    let mut report = Report::new(size, options.timing, toolkit.as_ref(), &options.run_options);
    for program in &programs {
        let Some(mut row) = report.unless_failed(&program.name, stopwatch.program(program, size))
        else {
            continue;
        };
        if options.scaling {
            let scaling = stopwatch.scaling(program, size, row.seconds);
            row.scaling = report.unless_failed(&format!("{} on one thread", program.name), scaling);
        }
        if options.engines {
            let engines = stopwatch.engines(program, size);
            row.engines =
                report.unless_failed(&format!("{} on each engine", program.name), engines);
        }
        if let Some(peer) = &peer
            && let name = format!("{} on the peer", program.name)
            && let Some(beside) = report.unless_failed(&name, peer.compare(program, &stopwatch))
        {
            row.peer_rate = Some(beside.rate);
            row.peer_ratio = Some(row.rate / beside.rate);
            row.peer_time_ratio = Some(beside.time_ratio);
        }
        report.add_program(row);
    }
    report.summarise();
    if let Some(toolkit) = &toolkit {
        run_probes(options, toolkit, &stopwatch, &mut report);
    }
    report.finish(
        &options
            .json
            .clone()
            .unwrap_or_else(|| checkout::target().join("bench.json")),
    )
}

fn listed_programs(options: &Options, listed: Vec<Program>) -> Result<Vec<Program>> {
    options.check_names(listed.iter().map(|program| program.name.as_str()))?;
    Ok(listed
        .into_iter()
        .filter(|program| options.wants(&program.name))
        .collect())
}

fn built_in_programs(options: &Options, toolkit: &Toolkit) -> Result<Vec<Program>> {
    let names = programs::benchmark_names()?;
    let probes = [START_UP, COMPILE_SCALING, INSTRUCTIONS, TENSOR_CORES]
        .into_iter()
        .chain(FIGURES.map(|(name, _)| name));
    options.check_names(names.iter().map(String::as_str).chain(probes))?;
    names
        .iter()
        .filter(|name| options.wants(name))
        .map(|name| Program::built_in(toolkit, name))
        .collect()
}

fn run_probes(options: &Options, toolkit: &Toolkit, stopwatch: &Stopwatch, report: &mut Report) {
    if options.wants(START_UP)
        && let Some(row) = report.unless_failed(START_UP, stopwatch.start_up(toolkit))
    {
        report.add_start_up(row);
    }
    if options.wants(INSTRUCTIONS)
        && !options.timing
        && let Some(rows) = report.unless_failed(INSTRUCTIONS, stopwatch.instructions(toolkit))
    {
        report.add_instructions(rows);
    }
    if options.wants(TENSOR_CORES)
        && !options.timing
        && let Some(rate) = report.unless_failed(TENSOR_CORES, stopwatch.tensor_cores(toolkit))
    {
        report.add_tensor_cores(rate);
    }
    for (name, measure) in FIGURES
        .into_iter()
        .filter(|(name, _)| options.wants(name) && !options.timing)
    {
        if let Some(rows) = report.unless_failed(name, measure(stopwatch, toolkit)) {
            report.add_figures(rows);
        }
    }
    for length in KERNEL_LENGTHS
        .into_iter()
        .filter(|_| options.wants(COMPILE_SCALING))
    {
        let name = format!("{COMPILE_SCALING} {length}");
        if let Some(row) = report.unless_failed(&name, stopwatch.generated_kernel(toolkit, length))
        {
            report.add_generated_kernel(row);
        }
    }
}
