//! `cargo xtask frameworks`: runs conda-forge's PyTorch and llama.cpp under warpstep, and compares them with the CPU.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::install::Build;
use crate::simulator::Simulator;
use crate::toolkit::{fetch_once, install_from_conda};
use crate::{checkout, process};

/// The command line.
#[derive(Args)]
pub struct Options {
    /// Only these builds of PyTorch. Each takes about 4 GB to fetch, and twice that on disk.
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Torch::value_variants())]
    torch: Vec<Torch>,
    /// Only these comparisons.
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Part::value_variants())]
    only: Vec<Part>,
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

/// Each is a script of `benches/frameworks/`.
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

/// Runs each comparison, and fails if any does.
pub fn frameworks(options: &Options) -> Result<()> {
    let simulator = (options.prefix.as_deref()).map_or_else(
        || Simulator::install(&Build::product().with_llvm()),
        Simulator::at,
    )?;
    let mut failures = 0;
    for &torch in &options.torch {
        let programs = torch.fetch()?;
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(
            [programs.clone()]
                .into_iter()
                .chain(env::split_paths(&inherited)),
        )?;
        for part in options
            .only
            .iter()
            .filter(|&&part| part != Part::Llama || torch == Torch::Blackwell)
        {
            let name = part.to_possible_value().expect("none is hidden");
            let script =
                checkout::root().join(format!("benches/frameworks/{}.py", name.get_name()));
            println!("== {} on {}", name.get_name(), torch.gpu());
            let mut command = simulator.command();
            command
                .args(["run", "--gpu", torch.gpu(), "--"])
                .arg(programs.join("python"))
                .arg(script)
                .args(&options.arguments);
            // Triton must find the environment's own ptxas, under both of the names that it tries.
            command
                .env("PATH", &path)
                .env("TRITON_PTXAS_BLACKWELL_PATH", programs.join("ptxas"));
            // OpenBLAS's threads do not mix with PyTorch's, which work out the references.
            command.env("OPENBLAS_NUM_THREADS", "1");
            if let Err(error) = process::run(&mut command) {
                eprintln!("{error:#}");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of the comparisons failed");
    Ok(())
}
