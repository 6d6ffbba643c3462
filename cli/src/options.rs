//! The options that say what to simulate, and how. Each wins over its variable in the environment.

use std::num::NonZeroUsize;
use std::path::{self, PathBuf};
use std::str::FromStr;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;
use warpstep_device::{
    Checks, Engine, Extractor, Focus, MachineCode, Ranges, Settings, Vigilance, start_files,
};

/// The options that decide which GPU is simulated and which PTX it gets.
#[derive(clap::Args)]
#[command(next_help_heading = "GPU")]
pub struct Selection {
    /// A preset or a configuration file; repeat it for several GPUs [default: h100]
    #[arg(long, value_name = "NAME|FILE")]
    gpu: Vec<String>,
    /// Override one configuration value; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Add the mechanisms of a crate from `warpstep new`, or of the library that it built; repeatable; implies --timing
    #[arg(long, value_name = "DIR|FILE")]
    plugin: Vec<PathBuf>,
    /// The highest PTX target to select, as in 80; 0 for no cap [default: the GPU's own]
    #[arg(long, value_name = "N")]
    max_capability: Option<u32>,
    /// What reads embedded PTX [default: builtin]
    #[arg(long, value_parser = by_name::<Extractor>())]
    extractor: Option<Extractor>,
    /// Give cuobjdump and ptxas their flags for dynamic parallelism [default: when the program needs them]
    #[arg(long)]
    cdp: bool,
}

/// The options of a simulation.
#[derive(clap::Args)]
#[command(next_help_heading = "Simulation")]
pub struct Options {
    /// Simulate cycles as well as results
    #[arg(long)]
    timing: bool,
    /// Where timed instructions come from: ptxas, or an estimate [default: auto]
    #[arg(long, value_parser = by_name::<MachineCode>())]
    machine_code: Option<MachineCode>,
    /// The code generator [default: auto]
    #[arg(long, value_parser = by_name::<Engine>())]
    engine: Option<Engine>,
    /// Run the code in a folder or library that `warpstep compile` made
    #[arg(long, value_name = "PATH")]
    code: Option<PathBuf>,
    /// Host threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// How many GPUs the program sees [default: as many as --gpu names]
    #[arg(long, value_name = "N")]
    gpus: Option<NonZeroUsize>,
    /// Write statistics for each launch as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// Write each timed launch's issues, cache accesses and DRAM commands as Parquet; implies --timing
    #[arg(long, value_name = "DIR")]
    trace: Option<PathBuf>,
    /// Trace only the launches with these numbers, as in 3,10-20
    #[arg(long, value_name = "LIST")]
    trace_launches: Option<Ranges>,
    /// Show no progress and no closing summary
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    focusing: Focusing,
    #[command(flatten)]
    watching: Watching,
    #[command(flatten)]
    selection: Selection,
}

/// The options that time only some launches.
#[derive(clap::Args)]
#[command(next_help_heading = "Fast-forward and sampling (these imply --timing)")]
struct Focusing {
    /// Time only the launches with these numbers, counted from 0, as in 3,10-20,90-
    #[arg(long, value_name = "LIST")]
    time_launches: Option<Ranges>,
    /// Time only the kernels whose name contains this; repeatable
    #[arg(long, value_name = "TEXT")]
    time_kernels: Vec<String>,
    /// Time only the launches between cudaProfilerStart and cudaProfilerStop
    #[arg(long)]
    time_profiled: bool,
    /// Let the launches that are not timed leave their data in the L2 cache
    #[arg(long)]
    warm: bool,
    /// Time a few of each kernel's launches, and estimate the cycles of the rest
    #[arg(long)]
    sample: bool,
}

impl Focusing {
    fn over(self, old: Focus) -> Focus {
        Focus {
            launches: self.time_launches.or(old.launches),
            kernels: if self.time_kernels.is_empty() {
                old.kernels
            } else {
                self.time_kernels
            },
            only_profiled: self.time_profiled || old.only_profiled,
            warms: self.warm || old.warms,
            samples: self.sample || old.samples,
        }
    }
}

/// The options that find bugs and stop runaway kernels.
#[derive(clap::Args)]
#[command(next_help_heading = "Checks and limits")]
struct Watching {
    /// Find bugs in kernels: all, or any of memory,init,race,sync
    #[arg(long, value_name = "CHECKS")]
    check: Option<Checks>,
    /// Also write the findings as SARIF
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Run blocks and warps in an order that follows from this number
    #[arg(long, value_name = "N")]
    schedule_seed: Option<u64>,
    /// Stop once kernels have executed so many thread instructions
    #[arg(long, value_name = "N")]
    max_instructions: Option<u64>,
    /// Stop a timed run at this cycle
    #[arg(long, value_name = "N")]
    max_cycles: Option<u64>,
    /// Stop a kernel that is running this long after CUDA was started
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
}

impl Watching {
    fn over(self, old: Vigilance) -> Result<Vigilance> {
        Ok(Vigilance {
            checks: self.check.or(old.checks),
            sarif: absolute(self.sarif)?.or(old.sarif),
            schedule_seed: self.schedule_seed.or(old.schedule_seed),
            max_instructions: self.max_instructions.or(old.max_instructions),
            max_cycles: self.max_cycles.or(old.max_cycles),
            timeout: self.timeout.or(old.timeout),
        })
    }
}

pub fn by_name<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse())
}

impl Selection {
    pub fn settings(&self) -> Result<Settings> {
        self.over(Settings::from_environment()?)
    }

    fn over(&self, mut settings: Settings) -> Result<Settings> {
        if !self.plugin.is_empty() {
            settings.plugins.clone_from(&self.plugin);
            settings.timing = true;
        }
        // A crate is built once here, and not by each process of the program.
        for plugin in &mut settings.plugins {
            *plugin = warpstep_plugin_loader::library_of(plugin)?;
        }
        if let Some((first, others)) = self.gpu.split_first() {
            (settings.gpu, settings.other_gpus) = (Some(first.clone()), others.to_vec());
        }
        settings.overrides.extend_from_slice(&self.set);
        settings.max_capability = self.max_capability.or(settings.max_capability);
        settings.extractor = self.extractor.or(settings.extractor);
        settings.cdp |= self.cdp;
        Ok(settings)
    }
}

impl Options {
    /// Checks the settings, and starts the files that these options name.
    pub fn prepare(self) -> Result<Settings> {
        let mut named = Settings {
            stats: self.stats.clone(),
            timeline: self.timeline.clone(),
            trace: self.trace.clone(),
            ..Settings::default()
        };
        named.vigilance.sarif.clone_from(&self.watching.sarif);
        let settings = self.over(Settings::from_environment()?)?;
        let shared = start_files(&named, &settings.resolve_all()?[0].1)?;
        for path in shared {
            eprintln!(
                "warpstep: adding to {}, which a run beside this one has started",
                path.display()
            );
        }
        Ok(settings)
    }

    /// Changes some settings, and checks that they go together.
    pub fn over(self, settings: Settings) -> Result<Settings> {
        let mut settings = self.selection.over(settings)?;
        settings.focus = self.focusing.over(settings.focus);
        settings.timing |= self.timing || settings.focus.is_narrow() || self.trace.is_some();
        settings.machine_code = self.machine_code.or(settings.machine_code);
        settings.engine = self.engine.or(settings.engine);
        settings.threads = self.threads.or(settings.threads);
        settings.code = absolute(self.code)?.or(settings.code);
        settings.vigilance = self.watching.over(settings.vigilance)?;
        settings.gpus = self.gpus.or(settings.gpus);
        settings.stats = absolute(self.stats)?.or(settings.stats);
        settings.timeline = absolute(self.timeline)?.or(settings.timeline);
        settings.trace = absolute(self.trace)?.or(settings.trace);
        settings.trace_launches = self.trace_launches.or(settings.trace_launches);
        settings.talks &= !self.quiet;
        settings.compiler()?;
        settings.check()?;
        Ok(settings)
    }
}

/// The program may change its working directory.
fn absolute(path: Option<PathBuf>) -> Result<Option<PathBuf>> {
    Ok(path.map(path::absolute).transpose()?)
}
