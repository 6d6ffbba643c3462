//! The variables that put warpstep's library in place of CUDA's, and `warpstep env`, which prints them.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use warpstep_device::Settings;

use crate::options::Options;

/// The library's own name. CUDA's names are links to it.
const LIBRARY: &str = "libwarpstep_cuda.so";
/// That, then warpstep's own cuBLAS and its kin, and then what gives those the names of NVIDIA's.
const PRELOADED: [&str; 3] = [LIBRARY, "libwarpstep_libraries.so", "libwarpstep_names.so"];

/// Print the variables that simulate programs with no wrapper
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(warpstep env --threads 4)\"")]
pub struct Env {
    #[command(flatten)]
    options: Options,
}

impl Env {
    pub fn execute(self) -> Result<ExitCode> {
        for (name, value) in variables(&self.options.prepare()?)? {
            let value = shlex::bytes::try_quote(value.as_encoded_bytes())?;
            io::stdout().write_all(&[b"export ", name.as_bytes(), b"=", &value, b"\n"].concat())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// What to change in this process's environment.
pub fn variables(settings: &Settings) -> Result<Vec<(&'static str, OsString)>> {
    let folder = library_folder()?;
    // LD_PRELOAD splits at spaces. A bare name is looked up in LD_LIBRARY_PATH, which does not.
    let preloaded = PRELOADED.map(|name| match contains(&folder, b" ") {
        true => Some(name.into()),
        false => Some(folder.join(name).into()),
    });
    let loader = [
        (
            "LD_LIBRARY_PATH",
            join([Some(folder.into()), env::var_os("LD_LIBRARY_PATH")]),
        ),
        // A sanitizer's runtime must stay first.
        (
            "LD_PRELOAD",
            join([env::var_os("LD_PRELOAD")].into_iter().chain(preloaded)),
        ),
    ];
    Ok(loader
        .into_iter()
        .chain(settings.to_environment())
        .collect())
}

/// The simulator of this installation.
pub fn library() -> Result<PathBuf> {
    Ok(library_folder()?.join(LIBRARY))
}

fn library_folder() -> Result<PathBuf> {
    let executable = env::current_exe().context("cannot find warpstep's own executable")?;
    let folder = executable
        .ancestors()
        .nth(2)
        .unwrap_or(Path::new("/"))
        .join("lib/warpstep");
    let name = folder.display();
    ensure!(
        folder.join(LIBRARY).is_file(),
        "{name} has no {LIBRARY}; use `cargo xtask install --prefix DIR`, or pip without --target"
    );
    ensure!(
        !contains(&folder, b":;"),
        "libraries cannot be loaded from {name}; move it to a path without : or ;"
    );
    Ok(folder)
}

fn contains(path: &Path, any_of: &[u8]) -> bool {
    path.as_os_str()
        .as_encoded_bytes()
        .iter()
        .any(|byte| any_of.contains(byte))
}

/// Leaves out empty parts, which the loader would take for the working directory.
fn join(parts: impl IntoIterator<Item = Option<OsString>>) -> OsString {
    parts
        .into_iter()
        .flatten()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(OsStr::new(":"))
}
