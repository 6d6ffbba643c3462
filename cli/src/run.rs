//! `warpstep run`: becomes the program, with warpstep's library in place of CUDA's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::options::Options;

/// The library's own name. CUDA's names are links to it.
const LIBRARY: &str = "libwarpstep_cuda.so";

/// Run an unmodified CUDA program
#[derive(clap::Args)]
#[command(after_help = "Example:\n  warpstep run --stats stats.json -- ./app input.txt")]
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
        let folder = library_folder()?;
        // LD_PRELOAD splits at spaces. A bare name is looked up in LD_LIBRARY_PATH, which does not.
        let preload = if contains(&folder, b" ") { LIBRARY.into() } else { folder.join(LIBRARY) };
        let (program, arguments) = self.command.split_first().context("no program is named")?;
        let error = Command::new(program)
            .args(arguments)
            .envs(self.options.prepare()?.to_environment())
            .env("LD_LIBRARY_PATH", join([Some(folder.into()), env::var_os("LD_LIBRARY_PATH")]))
            // A sanitizer's runtime must stay first.
            .env("LD_PRELOAD", join([env::var_os("LD_PRELOAD"), Some(preload.into())]))
            .exec();
        let is_missing = error.kind() == ErrorKind::NotFound;
        let is_here = is_missing && !contains(program.as_ref(), b"/") && Path::new(program).is_file();
        let hint = if is_here { format!("; did you mean ./{}?", program.display()) } else { String::new() };
        eprintln!("warpstep: cannot run {}: {error}{hint}", program.display());
        Ok(ExitCode::from(if is_missing { 127 } else { 126 }))
    }
}

fn library_folder() -> Result<PathBuf> {
    let executable = env::current_exe().context("cannot find warpstep's own executable")?;
    let folder = executable.ancestors().nth(2).unwrap_or(Path::new("/")).join("lib/warpstep");
    let name = folder.display();
    ensure!(
        folder.join(LIBRARY).is_file(),
        "{name} has no {LIBRARY}; run `cargo xtask install --prefix DIR`"
    );
    ensure!(
        !contains(&folder, b":;"),
        "libraries cannot be loaded from {name}; move it to a path without : or ;"
    );
    Ok(folder)
}

fn contains(path: &Path, any_of: &[u8]) -> bool {
    path.as_os_str().as_encoded_bytes().iter().any(|byte| any_of.contains(byte))
}

/// Leaves out empty parts, which the loader would take for the working directory.
fn join(parts: [Option<OsString>; 2]) -> OsString {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(OsStr::new(":"))
}
