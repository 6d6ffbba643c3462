//! The `warpstep` command: it reads the command line, and leaves the work to the device or its library.

mod argument;
mod compile;
mod element;
mod environment;
mod gpus;
mod inspect;
mod launch;
mod options;
mod run;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// Runs CUDA programs and PTX kernels without a GPU.
#[derive(Parser)]
#[command(name = "warpstep", version)]
enum Command {
    Run(run::Run),
    Launch(launch::Launch),
    Compile(compile::Compile),
    Inspect(inspect::Inspect),
    Gpus(gpus::Gpus),
    Env(environment::Env),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(run) => run.execute(),
        Command::Launch(launch) => launch.execute(),
        Command::Compile(compile) => compile.execute(),
        Command::Inspect(inspect) => inspect.execute(),
        Command::Gpus(gpus) => gpus.execute(),
        Command::Env(env) => env.execute(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("warpstep: {error:#}");
        ExitCode::FAILURE
    })
}
