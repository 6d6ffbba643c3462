//! The cycles of one step of a model: those of stock PyTorch on a real GPU, and the simulated ones beside them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::script;
use crate::checkout;
use crate::correlate::{error, recording};
use crate::nsight::{self, CYCLES, Caches};
use crate::simulator::Simulator;

/// The steps that `models.py --profile` has.
const STEPS: [&str; 4] = ["gpt2", "bert", "vit", "resnet50"];

/// One launch of a step.
#[derive(Serialize, Deserialize)]
struct Row {
    step: String,
    kernel: String,
    cycles: u64,
}

fn recorded_file() -> PathBuf {
    checkout::root().join("benches/recordings/h100-steps.csv")
}

fn arguments(step: &str) -> [String; 3] {
    [
        script("models").display().to_string(),
        "--profile".into(),
        step.into(),
    ]
}

/// Writes the recording, from this machine's GPU and its own PyTorch.
pub fn record() -> Result<()> {
    let mut rows = Vec::new();
    for step in STEPS {
        let program = (Path::new("python3"), &arguments(step)[..]);
        let (_, launches) = nsight::profile(program, None, &[CYCLES], Caches::WarmWhileProfiled)?;
        for launch in launches {
            rows.push(Row {
                step: step.into(),
                kernel: launch.kernel(),
                cycles: launch.count(CYCLES)?,
            });
        }
    }
    recording::write(&rows, &recorded_file())
}

/// Prints each step's recorded and simulated cycles.
pub fn compare(simulator: &Simulator, python: &Path) -> Result<()> {
    let rows: Vec<Row> = recording::read(&recorded_file())?;
    let simulator = simulator.with("--time-profiled").with("--warm");
    println!(
        "| step | launches | simulated | cycles | simulated | error |\n|---|--:|--:|--:|--:|--:|"
    );
    for step in STEPS {
        let measured = Vec::from_iter(
            rows.iter()
                .filter(|row| row.step == step)
                .map(|row| row.cycles),
        );
        let (_, launches) = simulator.launches(python, &arguments(step))?;
        let simulated = Vec::from_iter(launches.iter().filter_map(|launch| launch.cycles));
        let [real, own] = [&measured, &simulated].map(|cycles| cycles.iter().sum::<u64>());
        let percent = error(own as f64, real as f64);
        println!(
            "| {step} | {} | {} | {real} | {own} | {percent:+.1}% |",
            measured.len(),
            simulated.len()
        );
    }
    Ok(())
}
