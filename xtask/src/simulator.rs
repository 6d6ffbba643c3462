//! Runs programs under an installed warpstep, and reads its statistics.

use std::ffi::OsStr;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::{self, Finished};
use crate::{checkout, install};

/// An installation, with the options that it gives to `warpstep run`.
#[derive(Clone)]
pub struct Simulator {
    /// The folder that holds `bin/warpstep`.
    pub prefix: PathBuf,
    options: Vec<String>,
}

/// Sums over all of a run's launches.
pub struct Totals {
    /// How many kernels were launched.
    pub launches: usize,
    /// PTX instructions times their active lanes.
    pub thread_instructions: u64,
    /// Simulated cycles, in a timing run.
    pub cycles: Option<u64>,
    /// Host time spent compiling kernels.
    pub compile_seconds: f64,
    /// Host time spent in launches, apart from that.
    pub running_seconds: f64,
}

#[derive(Deserialize)]
struct Statistics {
    kernels: Vec<Launch>,
}

#[derive(Deserialize)]
struct Launch {
    thread_instructions: u64,
    cycles: Option<u64>,
    host_seconds: f64,
    compile_seconds: f64,
}

impl Simulator {
    /// The installation under `prefix`.
    pub fn at(prefix: &Path) -> Result<Self> {
        Ok(Self { prefix: std::path::absolute(prefix)?, options: Vec::new() })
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

    /// Runs a program in an empty folder, which is removed afterwards.
    pub fn run(&self, program: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Finished> {
        let scratch = tempfile::tempdir()?;
        let mut command = Command::new(self.prefix.join("bin/warpstep"));
        command.current_dir(&scratch).arg("run").args(&self.options).arg("--").arg(program).args(arguments);
        process::capture(&mut command)
    }

    /// Runs a program with statistics.
    pub fn count(&self, program: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<(Finished, Totals)> {
        let file = tempfile::NamedTempFile::new()?;
        let finished = self.with("--stats").with(&file.path().to_string_lossy()).run(program, arguments)?;
        let Statistics { kernels } = serde_json::from_reader(BufReader::new(File::open(&file)?))
            .with_context(|| format!("cannot read the statistics of {}", program.display()))?;
        let totals = Totals {
            launches: kernels.len(),
            thread_instructions: kernels.iter().map(|launch| launch.thread_instructions).sum(),
            cycles: kernels.iter().map(|launch| launch.cycles).sum(),
            compile_seconds: kernels.iter().map(|launch| launch.compile_seconds).sum(),
            running_seconds: kernels.iter().map(|launch| launch.host_seconds - launch.compile_seconds).sum(),
        };
        Ok((finished, totals))
    }
}
