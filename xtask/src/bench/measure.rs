//! Times programs under warpstep. Counting and timing are separate runs, because statistics cost
//! time and memory of their own.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::engines::Engines;
use super::ptx;
use super::suite::{Harness, Program, Size};
use super::threads::Scaling;
use crate::process::{self, Finished};
use crate::programs;
use crate::simulator::Simulator;
use crate::toolkit::Toolkit;

/// Starting and ending is so short that its median needs more runs than a program's.
const START_UP_RUNS: usize = 21;

/// What was measured of one program of the suite.
#[derive(Serialize)]
pub struct ProgramRow {
    /// The program.
    pub name: String,
    /// How many kernels it launched.
    pub launches: usize,
    /// PTX instructions times their active lanes.
    pub thread_instructions: u64,
    /// Simulated cycles, with `--timing`.
    pub cycles: Option<u64>,
    /// The whole process's wall-clock time.
    pub seconds: f64,
    /// Thread-instructions a second.
    pub rate: f64,
    /// The time spent compiling its kernels.
    pub compile_seconds: f64,
    /// The length of its kernels, where known.
    pub ptx_instructions: Option<usize>,
    /// The process's largest resident set.
    pub peak_bytes: u64,
    /// The most that its own host and device buffers held, where it says.
    pub buffer_bytes: Option<u64>,
    /// Its time over that of its CPU version.
    pub cpu_ratio: Option<f64>,
    /// The peer's thread-instructions a second.
    pub peer_rate: Option<f64>,
    /// `rate` over `peer_rate`.
    pub peer_ratio: Option<f64>,
    /// The peer's time over warpstep's, for whole processes with the same input and configuration file.
    pub peer_time_ratio: Option<f64>,
    /// With `--scaling`.
    pub scaling: Option<Scaling>,
    /// With `--engines`.
    pub engines: Option<Engines>,
}

impl ProgramRow {
    /// What `peer_ratio` is for one of the runs of `--engines`.
    pub fn peer_ratio_of(&self, seconds: fn(Engines) -> f64) -> Option<f64> {
        Some(self.peer_ratio? * self.seconds / seconds(self.engines?))
    }

    /// What `cpu_ratio` is for a run with cached code.
    pub fn cached_cpu_ratio(&self) -> Option<f64> {
        Some(self.cpu_ratio? * self.engines?.cached / self.seconds)
    }
}

/// The cost of a program that launches one empty kernel.
#[derive(Serialize)]
pub struct StartUpRow {
    /// The whole process's wall-clock time.
    pub seconds: f64,
    /// The process's largest resident set.
    pub peak_bytes: u64,
}

/// The cost of loading and launching one generated kernel.
#[derive(Serialize)]
pub struct KernelRow {
    /// The kernel's length.
    pub ptx_instructions: usize,
    /// The time spent compiling it.
    pub compile_seconds: f64,
    /// The whole process's wall-clock time, which includes parsing.
    pub seconds: f64,
    /// The process's largest resident set.
    pub peak_bytes: u64,
}

/// Takes the measurements.
pub struct Stopwatch {
    /// What is measured.
    pub simulator: Simulator,
    /// How many timed runs each figure is the median of.
    pub runs: usize,
}

impl Stopwatch {
    /// Measures one program. One that can check itself does so first, so a wrong result has no speed.
    pub fn program(&self, program: &Program, size: Size) -> Result<ProgramRow> {
        let arguments = program.arguments(size)?;
        let checking = [size.name(), "check".to_owned()];
        let counted = if program.harness.is_some() {
            &checking
        } else {
            arguments
        };
        let (_, totals) = self.simulator.count(&program.executable, counted)?;
        ensure!(
            totals.launches > 0,
            "it launched no kernel; check its arguments"
        );

        let run = median(self.runs, || {
            self.simulator.run(&program.executable, arguments)
        })?;
        let on_cpu = program
            .harness
            .as_ref()
            .map(|harness| self.on_cpu(program, harness, size))
            .transpose()?;
        Ok(ProgramRow {
            name: program.name.clone(),
            launches: totals.launches,
            thread_instructions: totals.thread_instructions,
            cycles: totals.cycles,
            seconds: run.seconds,
            rate: totals.thread_instructions as f64 / run.seconds,
            compile_seconds: totals.compile_seconds,
            ptx_instructions: program
                .harness
                .as_ref()
                .and_then(|harness| harness.ptx_instructions),
            peak_bytes: run.peak_bytes,
            buffer_bytes: run
                .lines()?
                .find_map(|line| line.strip_prefix("buffer_bytes = ")?.parse().ok()),
            cpu_ratio: on_cpu.map(|on_cpu| run.seconds / on_cpu.seconds),
            peer_rate: None,
            peer_ratio: None,
            peer_time_ratio: None,
            scaling: None,
            engines: None,
        })
    }

    fn on_cpu(&self, program: &Program, harness: &Harness, size: Size) -> Result<Finished> {
        let mut command = Command::new(&program.executable);
        command
            .args([&size.name(), "cpu"])
            .env("LD_LIBRARY_PATH", &harness.library_path);
        median(self.runs, || process::capture(&mut command))
    }

    /// Measures an empty program.
    pub fn start_up(&self, toolkit: &Toolkit) -> Result<StartUpRow> {
        let empty = programs::probe(toolkit, "empty")?.executable;
        let run = median(self.runs.max(START_UP_RUNS), || {
            self.simulator.run(&empty, &[] as &[&str])
        })?;
        Ok(StartUpRow {
            seconds: run.seconds,
            peak_bytes: run.peak_bytes,
        })
    }

    /// Measures a generated kernel of this many instructions. Its PTX stays beside the built programs.
    pub fn generated_kernel(
        &self,
        toolkit: &Toolkit,
        ptx_instructions: usize,
    ) -> Result<KernelRow> {
        let loader = programs::probe(toolkit, "run_ptx")?.executable;
        let file = loader.with_file_name(format!("generated-{ptx_instructions}.ptx"));
        fs::write(&file, ptx::generate(ptx_instructions))?;
        let (_, totals) = self.simulator.count(&loader, &[&file])?;
        let run = median(self.runs, || self.simulator.run(&loader, &[&file]))?;
        Ok(KernelRow {
            ptx_instructions,
            compile_seconds: totals.compile_seconds,
            seconds: run.seconds,
            peak_bytes: run.peak_bytes,
        })
    }
}

/// Of several runs, the one whose time is in the middle.
pub fn median(runs: usize, mut run: impl FnMut() -> Result<Finished>) -> Result<Finished> {
    let mut finished = (0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
    finished.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(finished.swap_remove(runs / 2))
}
