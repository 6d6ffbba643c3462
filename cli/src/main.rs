//! The `warpstep` command: it reads the command line, and leaves the work to the device or its library.

#![forbid(unsafe_code)]

mod argument;
mod compile;
mod completions;
mod element;
mod environment;
mod gpus;
mod inspect;
mod launch;
mod new;
mod options;
mod report;
mod run;
mod sweep;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

const HELP: &str = "Examples:
  warpstep run -- ./app
  warpstep run --timing --stats stats.json -- ./app && warpstep report stats.json
  warpstep sweep study.toml && warpstep report study.toml";

/// Runs CUDA programs and PTX kernels without a GPU.
#[derive(Parser)]
#[command(name = "warpstep", version, after_help = HELP)]
enum Command {
    Run(run::Run),
    Sweep(sweep::Sweep),
    Report(report::Report),
    New(new::New),
    Launch(launch::Launch),
    Compile(compile::Compile),
    Inspect(inspect::Inspect),
    Gpus(gpus::Gpus),
    Env(environment::Env),
    Completions(completions::Completions),
    #[command(name = warpstep_sweep::TASK_COMMAND, hide = true)]
    SweepTask(sweep::Task),
    #[command(name = warpstep_sweep::GUARD_COMMAND, hide = true)]
    SweepGuard,
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(run) => run.execute(),
        Command::Sweep(sweep) => sweep.execute(),
        Command::Report(report) => report.execute(),
        Command::New(new) => new.execute(),
        Command::Launch(launch) => launch.execute(),
        Command::Compile(compile) => compile.execute(),
        Command::Inspect(inspect) => inspect.execute(),
        Command::Gpus(gpus) => gpus.execute(),
        Command::Env(env) => env.execute(),
        Command::Completions(completions) => completions.execute(Command::command()),
        Command::SweepTask(task) => task.execute(),
        Command::SweepGuard => {
            warpstep_sweep::stand_guard();
            Ok(ExitCode::FAILURE)
        }
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::FAILURE;
        }
        eprintln!("warpstep: {error:#}");
        ExitCode::FAILURE
    })
}
