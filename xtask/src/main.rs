//! Automation for a checkout. Everything that it fetches, builds or measures goes under `target/`.

#![forbid(unsafe_code)]

mod aliases;
mod apt;
mod bench;
mod calibrate;
mod checkout;
mod correlate;
mod demo;
mod frameworks;
mod fuzz;
mod install;
mod llvm;
mod nsight;
mod package;
#[path = "../../tests/src/planted.rs"]
mod planted;
mod power;
mod process;
mod programs;
mod readme;
mod sanitize;
mod simulator;
mod streams;
mod test;
mod toolkit;
mod triton;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Automation for a warpstep checkout.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build a CUDA program and run it, functionally and with timing.
    Demo,
    /// Check formatting and lints, then run every test.
    Test,
    /// Measure speed, compile time and memory on a suite of programs.
    Bench(bench::Options),
    /// Describe this machine's GPU for the timing model, from microbenchmarks.
    Calibrate(calibrate::Options),
    /// Compare timed runs with what a real GPU did.
    Correlate(correlate::Options),
    /// Compare the power and the sustained clock of timed runs with a real GPU's.
    Power(power::Options),
    /// Compare what events measure in timed runs with a real GPU: launch gaps, streams, graphs and copies.
    Streams(streams::Options),
    /// Run PyTorch and llama.cpp from conda-forge, and compare their results with the CPU's.
    Frameworks(frameworks::Options),
    /// Record what this machine's GPU gives for the PTX tests.
    #[command(disable_help_flag = true)]
    Record {
        /// See `cargo xtask record --help`.
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Fuzz the parsers.
    Fuzz(fuzz::Options),
    /// Record what compute-sanitizer finds among the planted bugs, on this machine's GPU.
    Sanitize,
    /// Write DIR/bin/warpstep and the libraries in DIR/lib/warpstep/.
    Install {
        /// Where to install; the folder can be moved afterwards.
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
    },
    /// Make a relocatable archive and a wheel.
    Package {
        /// Where to put them [default: target/packages].
        #[arg(long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo => demo::demo(&install::Build::product()),
        Task::Test => test::test(),
        Task::Bench(options) => bench::bench(&options),
        Task::Calibrate(options) => calibrate::calibrate(&options),
        Task::Correlate(options) => correlate::correlate(&options),
        Task::Power(options) => power::power(&options),
        Task::Streams(options) => streams::streams(&options),
        Task::Frameworks(options) => frameworks::frameworks(&options),
        Task::Record { arguments } => process::run(
            checkout::cargo(&[
                "run",
                "--release",
                "--package=warpstep-tests",
                "--bin=record",
                "--",
            ])
            .args(arguments),
        ),
        Task::Fuzz(options) => fuzz::fuzz(&options),
        Task::Sanitize => sanitize::sanitize(),
        Task::Install { prefix } => {
            install::install(&prefix, &install::Build::product().with_llvm())
        }
        Task::Package { output } => package::package(
            &output.unwrap_or_else(package::default_folder),
            &install::Build::product().with_llvm(),
        ),
    };
    // Returning the error would bury its message under a backtrace wherever RUST_BACKTRACE is set.
    result
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
