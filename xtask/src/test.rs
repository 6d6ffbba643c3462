//! `cargo xtask test`: everything that a change must pass.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::checkout::{cargo, root, target};
use crate::correlate::PlanName;
use crate::install::{Build, llvm_engine};
use crate::simulator::Simulator;
use crate::toolkit::{Toolkit, fetch_cuda11, fetch_once, pip_install};
use crate::{apt, correlate, frameworks, package, power, process, programs, readme, streams};

/// Programs that tests use, and Debian's packages for them.
const TEST_TOOLS: [(&str, &[&str]); 2] = [
    ("chromium", &["chromium"]),
    ("sbatch", &["slurm-wlm", "munge"]),
];

/// Runs the format check, the lints, the README's commands, the tests, the benchmarks' self-checks, a small model on PyTorch, and the tests of accuracy.
///
/// Every cargo command uses the release profile, so that they share what they build.
pub fn test() -> Result<()> {
    process::run(&mut cargo(&["fmt", "--all", "--check"]))?;
    lint_python()?;
    let toolkit = Toolkit::find_or_fetch()?;
    let build = Build::everything().with_llvm();
    process::run(build.cargo("clippy").args([
        "--features=warpstep-fuzz/targets",
        "--",
        "-Dwarnings",
    ]))?;
    let simulator = Simulator::install(&build)?;

    // Its commands also make the packages, which the tests install.
    readme::check(&toolkit, &build)?;
    for (program, packages) in TEST_TOOLS
        .into_iter()
        .filter(|(program, _)| which::which(program).is_err())
    {
        if let Err(error) = apt::install(packages) {
            eprintln!("warning: the tests that need {program} are skipped: {error:#}");
        }
    }

    let mut tests = build.cargo("test");
    tests
        .arg("--no-fail-fast")
        .env("XDG_CACHE_HOME", target().join("cache"));
    match build.llvm {
        Some(_) => tests.env("WARPSTEP_LLVM", llvm_engine(&simulator.prefix)),
        None => tests.env_remove("WARPSTEP_LLVM"),
    };
    tests
        .env("WARPSTEP_PREFIX", &simulator.prefix)
        .env("CUDA_INSTALL_PATH", &toolkit.root);
    tests.env("WARPSTEP_PACKAGES", package::default_folder());
    match usable_cuda12() {
        Ok(cuda12) => tests.env("WARPSTEP_CUDA12", cuda12.root),
        Err(error) => {
            eprintln!("warning: the tests that need CUDA 12 are skipped: {error:#}");
            tests.env_remove("WARPSTEP_CUDA12")
        }
    };
    match fetch_cuda11() {
        Ok(wheels) => _ = tests.env("WARPSTEP_CUDA11", wheels),
        Err(error) => eprintln!("warning: the test that needs CUDA 11.8 is skipped: {error:#}"),
    }
    process::run(&mut tests)?;
    check_benchmarks(&toolkit, &simulator)?;
    frameworks::check(&simulator)?;
    correlate::check(PlanName::General, &toolkit, &simulator)?;
    correlate::check(PlanName::Ai, &toolkit, &simulator)?;
    power::check(&toolkit, &simulator)?;
    streams::check(&toolkit, &simulator)
}

fn lint_python() -> Result<()> {
    let tools = fetch_once("python-lints", |folder| {
        pip_install(folder, &["ruff==0.14.*", "mypy==1.*"])
    })?;
    for arguments in [["check", "--quiet"], ["format", "--check"]] {
        process::run(
            Command::new(tools.join("bin/ruff"))
                .args(arguments)
                .current_dir(root()),
        )?;
    }
    process::run(
        Command::new("python3")
            .args(["-m", "mypy"])
            .env("PYTHONPATH", tools)
            .current_dir(root()),
    )
}

/// nvcc 12.4 refuses recent host compilers, which only building something reveals.
fn usable_cuda12() -> Result<Toolkit> {
    let toolkit = Toolkit::find_or_fetch_cuda12()?;
    programs::probe(&toolkit, "empty")?;
    Ok(toolkit)
}

fn check_benchmarks(toolkit: &Toolkit, functional: &Simulator) -> Result<()> {
    let timing = functional.with("--timing");
    let mut failures = 0;
    for name in programs::benchmark_names()? {
        let program = programs::benchmark(toolkit, &name)?.executable;
        for (mode, simulator) in [("functional", functional), ("timing", &timing)] {
            match simulator.run(&program, &["small", "check"]) {
                Ok(_) => println!("benchmark {name} ({mode}) ... ok"),
                Err(error) => {
                    println!("benchmark {name} ({mode}) ... FAILED\n{error:#}");
                    failures += 1;
                }
            }
        }
    }
    ensure!(
        failures == 0,
        "{failures} of the benchmarks' self-checks failed"
    );
    Ok(())
}
