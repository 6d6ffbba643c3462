//! Puts warpstep's own libraries in place of NVIDIA's on a real GPU, under the PyTorch that the machine has.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::script;
use crate::bench::geometric_mean;
use crate::{aliases, process};

/// The libraries' own runs of a script.
fn with_own_libraries(prefix: &Path, name: &str) -> Result<Command> {
    // NVIDIA's cuSOLVER needs private functions of its cuBLAS, so it must go too. NVML stays.
    let names = [
        aliases::LIBRARIES,
        "libcublas.so.13",
        "libcublasLt.so.13",
        "libcudnn.so.9",
        "libcusolver.so.12",
    ];
    let mut python = Command::new("python3");
    python.arg(script(name));
    python.env(
        "LD_PRELOAD",
        env::join_paths(names.map(|name| prefix.join("lib/warpstep").join(name)))?,
    );
    python.env("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK", "1");
    Ok(python)
}

/// Fails unless random calls give the right results.
pub fn check_calls(prefix: &Path) -> Result<()> {
    process::run(&mut with_own_libraries(prefix, "calls")?)
}

/// The microseconds that `speed.py` prints, by kind of work and by shape.
fn times(command: &mut Command) -> Result<BTreeMap<(String, String), f64>> {
    let parse = |line: String| match line.split(',').collect::<Vec<_>>()[..] {
        [kind, shape, time] => Some(((kind.into(), shape.into()), time.parse().ok()?)),
        _ => None,
    };
    Ok(process::capture(command)?
        .lines()?
        .filter_map(parse)
        .collect())
}

/// Prints how many times as long the libraries take as NVIDIA's: for each shape, and as geometric means.
pub fn compare_speed(prefix: &Path) -> Result<()> {
    let stock = times(Command::new("python3").arg(script("speed")))?;
    let own = times(&mut with_own_libraries(prefix, "speed")?)?;
    let mut ratios = BTreeMap::<&str, Vec<f64>>::new();
    println!("| kind | shape | NVIDIA's µs | warpstep's | ratio |\n|---|---|--:|--:|--:|");
    for (work @ (kind, shape), stock_time) in &stock {
        let own_time = own
            .get(work)
            .with_context(|| format!("{shape} has no time"))?;
        let ratio = own_time / stock_time;
        println!("| {kind} | {shape} | {stock_time} | {own_time} | {ratio:.2} |");
        ratios.entry(kind).or_default().push(ratio);
        ratios.entry("all").or_default().push(ratio);
    }
    for (kind, ratios) in ratios {
        println!(
            "| **{kind}** | {} shapes | | | **{:.2}** |",
            ratios.len(),
            geometric_mean(&ratios)
        );
    }
    Ok(())
}
