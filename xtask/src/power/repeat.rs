//! Repeats one launch of an unmodified program, with `benches/power/repeat.cpp`, and keeps what a GPU then draws.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::calibrate::parse;
use crate::correlate::recording;
use crate::simulator::{Launch, Simulator};
use crate::toolkit::Toolkit;
use crate::{checkout, process};

/// For how long a GPU repeats each launch.
const SECONDS: &str = "2";

/// One launch of a program.
#[derive(Clone)]
pub struct Subject {
    pub name: String,
    pub set: String,
    pub executable: PathBuf,
    pub arguments: Vec<String>,
    /// Its number among the program's launches.
    pub launch: usize,
    /// Unless the board is watched while the launch is repeated: how often that runs before.
    pub runs_before_idling: Option<u32>,
}

/// What a GPU did while it repeated a launch: a row of a recording.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub program: String,
    /// The whole board's power, and that of its DRAM.
    pub watts: f64,
    pub memory_watts: f64,
    /// The SM clock that NVML reports.
    pub megahertz: f64,
    celsius: f64,
    /// From one launch to the next.
    pub microseconds: Option<f64>,
    /// Whether memory was at the end as it had been after two launches.
    pub settles: Option<bool>,
}

/// A recording, by program.
pub fn read(file: &Path) -> Result<HashMap<String, Row>> {
    let rows: Vec<Row> = recording::read(file)?;
    Ok(rows
        .into_iter()
        .map(|row| (row.program.clone(), row))
        .collect())
}

/// The library that does the repeating.
pub struct Repeater {
    library: PathBuf,
    /// What programs need on `LD_LIBRARY_PATH` to start outside a simulator.
    runtime_folders: OsString,
}

impl Repeater {
    pub fn build(toolkit: &Toolkit) -> Result<Self> {
        let folder = checkout::target().join("benches");
        fs::create_dir_all(&folder)?;
        let library = folder.join("repeat.so");
        let mut compiler = Command::new("g++");
        compiler
            .args(["-O2", "-std=c++17", "-shared", "-fPIC", "-pthread", "-I"])
            .arg(toolkit.root.join("include"))
            .arg(checkout::root().join("benches/power/repeat.cpp"))
            .args(["-ldl", "-o"])
            .arg(&library);
        process::capture(&mut compiler)?;
        Ok(Self {
            library,
            runtime_folders: toolkit.library_path()?,
        })
    }

    /// Measures launches on this machine's GPU. The file keeps what it has of others.
    pub fn record(&self, subjects: &[Subject], file: &Path) -> Result<()> {
        let mut rows: Vec<Row> = match file.exists() {
            true => recording::read(file)?,
            false => Vec::new(),
        };
        for subject in subjects {
            eprintln!("recording {}", subject.name);
            rows.retain(|row| row.program != subject.name);
            // Some launches cannot be repeated, such as one that appends to a list.
            match self.measure(subject) {
                Ok(row) => rows.push(row),
                Err(error) => eprintln!("warning: {} is left out: {error:#}", subject.name),
            }
            recording::write(&rows, file)?;
        }
        Ok(())
    }

    fn measure(&self, subject: &Subject) -> Result<Row> {
        let scratch = tempfile::tempdir()?;
        let mut command = Command::new(&subject.executable);
        command
            .args(&subject.arguments)
            .current_dir(&scratch)
            .env("LD_LIBRARY_PATH", &self.runtime_folders)
            .envs(self.variables(subject, subject.runs_before_idling))
            .env("REPEAT_SECONDS", SECONDS);
        let printed = HashMap::<_, _>::from_iter(parse(process::capture(&mut command)?.lines()?));
        let number = |name: &str| {
            let value = printed.get(name).and_then(|text| text.parse().ok());
            value.context("it did not come to that launch; was it built with `-cudart shared`?")
        };
        Ok(Row {
            program: subject.name.clone(),
            watts: number("watts")?,
            memory_watts: number("memory_watts")?,
            megahertz: number("megahertz")?,
            celsius: number("celsius")?,
            microseconds: number("microseconds").ok(),
            settles: printed.get("settles").map(|text| text == "true"),
        })
    }

    /// Simulates a launch so many times in a row, and gives each.
    pub fn simulate(
        &self,
        simulator: &Simulator,
        subject: &Subject,
        times: u32,
    ) -> Result<Vec<Launch>> {
        let simulator = simulator
            .with(&format!("--time-launches={}-", subject.launch))
            .with("--set=statistics.lines=0")
            .with_variables(self.variables(subject, Some(times)));
        let (_, mut launches) = simulator.launches(&subject.executable, &subject.arguments)?;
        launches.retain(|launch| launch.cycles.is_some());
        ensure!(
            launches.len() == times as usize,
            "{} has no launch {}, or was not built with `-cudart shared`",
            subject.name,
            subject.launch
        );
        Ok(launches)
    }

    fn variables(&self, subject: &Subject, times: Option<u32>) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![
            ("LD_PRELOAD", self.library.clone().into()),
            ("REPEAT_LAUNCH", subject.launch.to_string().into()),
        ];
        variables.extend(times.map(|times| ("REPEAT_TIMES", times.to_string().into())));
        variables
    }
}
