//! `cargo xtask frameworks`: runs conda-forge's PyTorch and llama.cpp under warpstep, and compares them with the CPU.

mod hardware;
mod steps;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::install::Build;
use crate::simulator::Simulator;
use crate::toolkit::{Toolkit, fetch_once, install_from_conda};
use crate::{checkout, process};

/// The command line.
#[derive(Args)]
pub struct Options {
    /// Only these builds of PyTorch. Each takes about 4 GB to fetch, and twice that on disk.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "2.5,2.10")]
    torch: Vec<Torch>,
    /// Only these comparisons.
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "calls,models,llama,operators,cycles,speed"
    )]
    only: Vec<Part>,
    /// Use this machine's GPU and its own `python3` instead: check and time the libraries, and record the steps' cycles.
    #[arg(long, conflicts_with = "torch")]
    real_gpu: bool,
    /// Use the warpstep installed here instead of this checkout.
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Arguments for the comparison's script, such as the names of models.
    #[arg(last = true, requires = "only")]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Torch {
    /// It has PTX for the H100.
    #[value(name = "2.5")]
    Hopper,
    /// It has PTX for the RTX 5090, as has the llama.cpp beside it.
    #[value(name = "2.10")]
    Blackwell,
}

/// A comparison.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Random calls of the libraries.
    Calls,
    /// Whole models.
    Models,
    /// llama.cpp in f16.
    Llama,
    /// PyTorch's operator database.
    Operators,
    /// The cycles of a step of four models, beside stock PyTorch's on an H100.
    Cycles,
    /// With `--real-gpu`: the libraries' times beside NVIDIA's.
    Speed,
}

impl Torch {
    fn gpu(self) -> &'static str {
        match self {
            Self::Hopper => "h100",
            Self::Blackwell => "rtx5090",
        }
    }

    /// The folder of its environment's programs.
    fn fetch(self) -> Result<PathBuf> {
        let folder = match self {
            Self::Hopper => fetch_once("pytorch-2.5", |folder| {
                install(folder, &["pytorch=2.5.1=cuda126*"], "transformers==4.46.3")
            }),
            Self::Blackwell => fetch_once("pytorch-2.10", |folder| {
                install(
                    folder,
                    &["pytorch=2.10=cuda129*", "llama.cpp=7880=cuda129*"],
                    "transformers==4.57.1",
                )
            }),
        };
        Ok(folder?.join("bin"))
    }
}

/// `torch.compile` builds against CUDA's headers.
fn install(folder: &Path, packages: &[&str], transformers: &str) -> Result<()> {
    install_from_conda(folder, &[packages, &["pip", "cuda-cudart-dev"]].concat())?;
    let mut pip = Command::new(folder.join("bin/python"));
    process::run(pip.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        transformers,
        "expecttest",
        "gguf",
    ]))
}

/// A script of `benches/frameworks/`.
fn script(name: &str) -> PathBuf {
    checkout::root().join(format!("benches/frameworks/{name}.py"))
}

/// Runs a script under warpstep.
fn run_script(simulator: &Simulator, torch: Torch, name: &str, arguments: &[String]) -> Result<()> {
    let programs = torch.fetch()?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(
        [programs.clone()]
            .into_iter()
            .chain(env::split_paths(&inherited)),
    )?;
    println!("== {name} on {}", torch.gpu());

    let mut command = simulator.command();
    command.args(["run", "--gpu", torch.gpu(), "--"]);
    command
        .arg(programs.join("python"))
        .arg(script(name))
        .args(arguments);
    // Triton must find the environment's own ptxas, under both of the names that it tries.
    command
        .env("PATH", path)
        .env("TRITON_PTXAS_BLACKWELL_PATH", programs.join("ptxas"));
    // OpenBLAS's threads do not mix with PyTorch's, which work out the references.
    process::run(command.env("OPENBLAS_NUM_THREADS", "1"))
}

fn simulate(simulator: &Simulator, torch: Torch, part: Part, arguments: &[String]) -> Result<()> {
    match (part, torch) {
        (Part::Calls, _) => run_script(simulator, torch, "calls", arguments),
        (Part::Models, _) => run_script(simulator, torch, "models", arguments),
        (Part::Operators, _) => run_script(simulator, torch, "operators", arguments),
        (Part::Llama, Torch::Blackwell) => run_script(simulator, torch, "llama", arguments),
        (Part::Cycles, Torch::Hopper) => {
            let timing = simulator.timing(torch.gpu(), &Toolkit::find_or_fetch()?)?;
            steps::compare(&timing, &torch.fetch()?.join("python"))
        }
        (Part::Llama | Part::Cycles | Part::Speed, _) => Ok(()),
    }
}

fn use_real_gpu(simulator: &Simulator, part: Part) -> Result<()> {
    match part {
        Part::Calls => hardware::check_calls(&simulator.prefix),
        Part::Speed => hardware::compare_speed(&simulator.prefix),
        Part::Cycles => steps::record(),
        Part::Models | Part::Llama | Part::Operators => Ok(()),
    }
}

/// Runs each comparison, and fails if any does.
pub fn frameworks(options: &Options) -> Result<()> {
    let simulator =
        Simulator::at_or_install(options.prefix.as_deref(), &Build::product().with_llvm())?;
    let mut outcomes = Vec::new();
    for &part in &options.only {
        if options.real_gpu {
            outcomes.push(use_real_gpu(&simulator, part));
        } else {
            outcomes.extend(
                options
                    .torch
                    .iter()
                    .map(|&torch| simulate(&simulator, torch, part, &options.arguments)),
            );
        }
    }
    let errors = Vec::from_iter(
        outcomes
            .into_iter()
            .filter_map(|outcome| Some(format!("{:#}", outcome.err()?))),
    );
    ensure!(errors.is_empty(), errors.join("\n"));
    Ok(())
}

/// Fails unless a small model trains and replays on PyTorch as it does on the CPU.
pub fn check(simulator: &Simulator) -> Result<()> {
    if let Err(error) = Torch::Hopper.fetch() {
        eprintln!("warning: the test that needs PyTorch is skipped: {error:#}");
        return Ok(());
    }
    run_script(
        simulator,
        Torch::Hopper,
        "models",
        &["resnet18_training".into(), "graph".into()],
    )
}
