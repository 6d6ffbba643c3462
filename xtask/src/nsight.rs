//! Reads a real GPU's counters, launch by launch, with Nsight Compute.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{self, Finished};

/// What `cycles` means in warpstep's statistics.
pub const CYCLES: &str = "gpc__cycles_elapsed.max";

/// What is in the caches when a launch starts.
#[derive(Clone, Copy)]
pub enum Caches {
    /// What the program has left there. Only one pass is true to that, so ask for few metrics.
    Warm,
    /// The same, and only this many launches are measured.
    WarmAtFirst(NonZeroUsize),
    /// The same, and only those between `cudaProfilerStart` and `cudaProfilerStop` are.
    WarmWhileProfiled,
    /// Nothing. Only this many launches are measured.
    Cold(usize),
}

/// One launch: the text of each column.
pub struct Launch(HashMap<String, String>);

impl Launch {
    /// Its kernel's name, without types.
    pub fn kernel(&self) -> String {
        self.0.get("Kernel Name").cloned().unwrap_or_default()
    }

    /// A metric that counts something.
    pub fn count(&self, metric: &str) -> Result<u64> {
        let number = self
            .0
            .get(metric)
            .and_then(|text| text.replace(',', "").parse::<f64>().ok());
        Ok(number.with_context(|| format!("ncu gives no {metric} for this GPU"))? as u64)
    }
}

/// Runs a program on the GPU, with its clocks left alone. `libraries` is what it needs on `LD_LIBRARY_PATH`.
pub fn profile(
    (program, arguments): (&Path, &[String]),
    libraries: Option<&OsStr>,
    metrics: &[&str],
    caches: Caches,
) -> Result<(Finished, Vec<Launch>)> {
    let scratch = tempfile::tempdir()?;
    let (log, mut ncu) = (scratch.path().join("ncu.csv"), Command::new("ncu"));
    ncu.current_dir(&scratch)
        .envs(libraries.map(|path| ("LD_LIBRARY_PATH", path)));
    ncu.args([
        "--csv",
        "--page=raw",
        "--print-units=base",
        "--print-kernel-base=function",
        "--clock-control=none",
    ]);
    match caches {
        Caches::Warm => ncu.arg("--cache-control=none"),
        Caches::WarmAtFirst(launches) => ncu.args([
            "--cache-control=none",
            &format!("--launch-count={launches}"),
        ]),
        Caches::WarmWhileProfiled => ncu.args(["--cache-control=none", "--profile-from-start=off"]),
        Caches::Cold(launches) => {
            ncu.args(["--cache-control=all", &format!("--launch-count={launches}")])
        }
    };
    ncu.arg("--metrics")
        .arg(metrics.join(","))
        .arg("--log-file")
        .arg(&log)
        .arg(program)
        .args(arguments);
    let finished = process::capture(&mut ncu);
    let text = fs::read_to_string(log).unwrap_or_default();
    let problems: String = text
        .split_inclusive('\n')
        .filter(|line| line.starts_with("==ERROR=="))
        .collect();
    let finished = finished
        .with_context(|| format!("{problems}this needs a GPU, and Nsight Compute's ncu on PATH"))?;
    let launches = parse(&text)?;
    ensure!(
        !launches.is_empty(),
        "{problems}ncu saw no launch in {}",
        program.display()
    );
    Ok((finished, launches))
}

/// The table lies among messages, and its first row has units.
fn parse(log: &str) -> Result<Vec<Launch>> {
    let table: String = log
        .split_inclusive('\n')
        .filter(|line| line.starts_with('"'))
        .collect();
    csv::Reader::from_reader(table.as_bytes())
        .deserialize()
        .skip(1)
        .map(|row| Ok(Launch(row?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_units_and_separators_are_left_out() {
        let log = "==PROF== Connected\n\"ID\",\"Kernel Name\",\"c\"\n\"\",\"\",\"cycle\"\n\"0\",\"k\",\"16,085\"\n";
        let launches = parse(log).unwrap();
        assert_eq!(
            (
                launches.len(),
                launches[0].kernel(),
                launches[0].count("c").unwrap()
            ),
            (1, "k".into(), 16085)
        );
        assert!(
            launches[0]
                .count("absent")
                .unwrap_err()
                .to_string()
                .contains("absent")
        );
    }
}
