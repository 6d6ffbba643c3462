//! Runs programs under an installed warpstep, and reads its statistics.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
pub use warpstep_statistics::Launch;
use warpstep_statistics::Statistics;

use crate::process::{self, Finished};
use crate::toolkit::Toolkit;
use crate::{checkout, install};

/// An installation, with the options that it gives to `warpstep run`.
#[derive(Clone)]
pub struct Simulator {
    /// The folder that holds `bin/warpstep`.
    pub prefix: PathBuf,
    options: Vec<String>,
    /// The toolkit whose ptxas it asks about registers, unless it is to find one.
    toolkit: Option<PathBuf>,
    /// Further variables for it and its program.
    variables: Vec<(&'static str, OsString)>,
}

/// Sums over all of a run's launches.
pub struct Totals {
    /// How many kernels were launched.
    pub launches: usize,
    /// PTX instructions times their active lanes.
    pub thread_instructions: u64,
    /// Simulated or estimated cycles, in a timing run.
    pub cycles: Option<u64>,
    /// Host time spent compiling kernels.
    pub compile_seconds: f64,
    /// Host time spent in launches, apart from that.
    pub running_seconds: f64,
}

/// The micro-operations that a launch issued.
pub fn machine_instructions(launch: &Launch) -> u64 {
    launch.count("timing.slots.issued")
}

/// The sectors that a launch looked up in the L2 cache for loads and fetches.
pub fn l2_reads(launch: &Launch) -> u64 {
    let mut sectors = 0;
    for kind in ["global_read", "local_read", "constant", "instruction"] {
        for outcome in ["hits", "pending", "misses"] {
            sectors += launch.count(&format!("timing.l2.{kind}.{outcome}"));
        }
    }
    sectors
}

/// The sectors that a launch read from DRAM.
pub fn dram_reads(launch: &Launch) -> u64 {
    launch.count("timing.dram.read_sectors")
}

/// Every value of a GPU's configuration.
pub struct Description(toml::Value);

impl Description {
    /// That of a key such as `l2.latency`.
    pub fn integer(&self, key: &str) -> Result<i64> {
        let value = key
            .split('.')
            .try_fold(&self.0, |table, part| table.get(part));
        value
            .and_then(toml::Value::as_integer)
            .with_context(|| format!("a GPU has no number `{key}`"))
    }
}

impl Simulator {
    /// The installation under `prefix`.
    pub fn at(prefix: &Path) -> Result<Self> {
        Ok(Self {
            prefix: std::path::absolute(prefix)?,
            options: Vec::new(),
            toolkit: None,
            variables: Vec::new(),
        })
    }

    /// The installation under `prefix` if one is named, else a fresh one of this checkout.
    pub fn at_or_install(prefix: Option<&Path>, build: &install::Build) -> Result<Self> {
        prefix.map_or_else(|| Self::install(build), Self::at)
    }

    /// Installs this checkout into `target/install`.
    pub fn install(build: &install::Build) -> Result<Self> {
        let prefix = checkout::target().join("install");
        install::install(&prefix, build)?;
        Self::at(&prefix)
    }

    /// The same installation with one more option.
    pub fn with(&self, option: &str) -> Self {
        let mut simulator = self.clone();
        simulator.options.push(option.to_owned());
        simulator
    }

    /// The same installation with more variables.
    pub fn with_variables(&self, variables: Vec<(&'static str, OsString)>) -> Self {
        let mut simulator = self.clone();
        simulator.variables.extend(variables);
        simulator
    }

    /// The same installation, timing a preset or a file.
    pub fn timing(&self, gpu: &str, toolkit: &Toolkit) -> Result<Self> {
        // Programs run in another folder.
        let gpu = if Path::new(gpu).is_file() {
            std::path::absolute(gpu)?.display().to_string()
        } else {
            gpu.into()
        };
        Ok(Self {
            toolkit: Some(toolkit.root.clone()),
            ..self.with("--timing").with("--gpu").with(&gpu)
        })
    }

    /// Its command, with no arguments yet.
    pub fn command(&self) -> Command {
        Command::new(self.prefix.join("bin/warpstep"))
    }

    /// Resolves a preset or a file.
    pub fn describe(&self, gpu: &str) -> Result<Description> {
        let finished = process::capture(self.command().args(["gpus", gpu]))?;
        Ok(Description(toml::from_str(
            &finished.lines()?.collect::<Vec<_>>().join("\n"),
        )?))
    }

    /// Runs a program in an empty folder, which is removed afterwards.
    pub fn run(&self, program: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Finished> {
        let scratch = tempfile::tempdir()?;
        let mut command = self.command();
        command
            .current_dir(&scratch)
            .arg("run")
            .args(&self.options)
            .arg("--")
            .arg(program)
            .args(arguments)
            .envs(self.variables.iter().cloned());
        process::capture(command.envs(self.toolkit.iter().map(|root| ("CUDA_INSTALL_PATH", root))))
    }

    /// Runs a program with statistics.
    pub fn launches(
        &self,
        program: &Path,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<(Finished, Vec<Launch>)> {
        let file = tempfile::NamedTempFile::new()?;
        let finished = self
            .with("--stats")
            .with(&file.path().to_string_lossy())
            .run(program, arguments)?;
        let statistics = Statistics::read(file.path())
            .with_context(|| format!("after a run of {}", program.display()))?;
        Ok((finished, statistics.launches))
    }

    /// The same, and adds them up.
    pub fn count(
        &self,
        program: &Path,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<(Finished, Totals)> {
        let (finished, kernels) = self.launches(program, arguments)?;
        let totals = Totals {
            launches: kernels.len(),
            thread_instructions: kernels
                .iter()
                .map(|launch| launch.thread_instructions)
                .sum(),
            cycles: kernels
                .iter()
                .map(|launch| launch.cycles.or(launch.estimated_cycles))
                .sum(),
            compile_seconds: kernels.iter().map(|launch| launch.compile_seconds).sum(),
            running_seconds: kernels
                .iter()
                .map(|launch| launch.host_seconds - launch.compile_seconds)
                .sum(),
        };
        Ok((finished, totals))
    }
}
