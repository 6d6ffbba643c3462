//! `warpstep run`: becomes the program, with warpstep's library in place of CUDA's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use warpstep_device::{DEFAULT_PRESET, GPGPUSIM_CONFIG, Settings, Verdict};

use crate::environment;
use crate::options::Options;

/// Where `exec` looks for a program when `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

const HELP: &str = "Examples:
  warpstep run -- ./app input.txt
  warpstep run --check all -- ./app
  warpstep run --timing --gpu a100 --set core.scheduler=lrr --stats stats.json -- ./app
  warpstep run --time-launches 100-109 --warm --timeline trace.json -- ./app";

/// Run an unmodified CUDA program
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

impl Run {
    /// Returns only if the program cannot be started, with the code that a shell would give.
    pub fn execute(self) -> Result<ExitCode> {
        let (program, arguments) = self.command.split_first().context("no program is named")?;
        let mut settings = match can_start(program) {
            true => self.options.prepare()?,
            // A slip of the pen must not cost the earlier statistics.
            false => self.options.over(Settings::from_environment()?)?,
        };
        if settings.gpu.is_none() {
            // Naming the default keeps the library from reading a file that happens to be where the program runs.
            settings.gpu = Some(DEFAULT_PRESET.into());
            if Path::new(GPGPUSIM_CONFIG).exists() {
                eprintln!(
                    "warpstep: simulating {DEFAULT_PRESET}; to use the file here, add --gpu {GPGPUSIM_CONFIG}"
                );
            }
        }
        // A run around this one hears of none of its launches, and must not say that there were none.
        if let Some(outer_run) = Verdict::from_environment() {
            outer_run.note_launch();
        }
        let mut command = Command::new(program);
        command
            .args(arguments)
            .envs(environment::variables(&settings)?)
            .envs([Verdict::new_variable(settings.talks)?]);
        let start = Instant::now();
        let mut error = command.exec();
        // A test runner that copies programs on several threads leaves them open in its other children for a moment.
        while error.kind() == ErrorKind::ExecutableFileBusy
            && start.elapsed() < Duration::from_secs(1)
        {
            std::thread::sleep(Duration::from_millis(10));
            error = command.exec();
        }
        let (is_missing, path) = (error.kind() == ErrorKind::NotFound, Path::new(program));
        let is_here = is_missing && path.file_name() == Some(program) && path.is_file();
        let hint = if is_here {
            format!("; did you mean ./{}?", path.display())
        } else {
            String::new()
        };
        eprintln!("warpstep: cannot run {}: {error}{hint}", path.display());
        Ok(ExitCode::from(if is_missing { 127 } else { 126 }))
    }
}

fn can_start(program: &OsStr) -> bool {
    let folders = env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    which::which_in(program, Some(folders), ".").is_ok()
}
