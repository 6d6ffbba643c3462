//! Times programs on a GPGPU-Sim library that the user has built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::measure::{Stopwatch, median};
use super::suite::{Program, Size};
use crate::process::Finished;
use crate::toolkit::Toolkit;
use crate::{process, programs};

const CONFIG_FILE: &str = "gpgpusim.config";

/// Where GPGPU-Sim's source tree keeps the configuration that is used by default.
const DEFAULT_CONFIG: &str = "configs/tested-cfgs/SM7_QV100";

/// The line with which GPGPU-Sim ends a run.
const CLOSING_LINE: &str = "GPGPU-Sim: *** exit detected ***";

/// A GPGPU-Sim library that is known to run.
pub struct Peer {
    /// A toolkit whose programs it accepts.
    pub toolkit: Toolkit,
    library: PathBuf,
    config: PathBuf,
    timing: bool,
    /// What an empty program takes. On a small input this would hide the peer's real rate.
    start_up_seconds: f64,
}

/// What was measured of one program beside it.
pub struct Comparison {
    /// Its thread-instructions a second, start-up aside.
    pub rate: f64,
    /// Its whole process's time over warpstep's.
    pub time_ratio: f64,
}

impl Peer {
    /// Finds what the library in `folder` needs, and tries it on an empty program.
    pub fn open(folder: &Path, config: Option<&Path>, timing: bool) -> Result<Self> {
        let library = folder
            .canonicalize()
            .with_context(|| format!("--peer {}", folder.display()))?;
        let config = find_config(&library, config)?;
        let toolkit = matching_toolkit(&library)?;
        let empty = programs::probe(&toolkit, "empty")?.executable;
        let mut peer = Self {
            toolkit,
            library,
            config,
            timing,
            start_up_seconds: 0.0,
        };
        peer.start_up_seconds = peer
            .seconds(&empty, &[])
            .context("the peer cannot run an empty program")?;
        Ok(peer)
    }

    /// Runs a program's small input on it, and on warpstep in its place.
    pub fn compare(&self, program: &Program, stopwatch: &Stopwatch) -> Result<Comparison> {
        let arguments = program.arguments(Size::Small)?;
        // warpstep counts the instructions, so that both rates in a ratio have one definition.
        let (_, totals) = stopwatch.simulator.count(&program.executable, arguments)?;
        let seconds = self.seconds(&program.executable, arguments)?;
        ensure!(
            seconds > 2.0 * self.start_up_seconds,
            "the small input is too short to time; make it larger"
        );
        let own_library = stopwatch.simulator.prefix.join("lib/warpstep");
        let own = median(stopwatch.runs, || {
            self.run(&own_library, &program.executable, arguments)
        })?;
        Ok(Comparison {
            rate: totals.thread_instructions as f64 / (seconds - self.start_up_seconds),
            time_ratio: seconds / own.seconds,
        })
    }

    fn seconds(&self, program: &Path, arguments: &[String]) -> Result<f64> {
        let finished = self.run(&self.library, program, arguments)?;
        ensure!(
            finished.lines()?.any(|line| line.contains(CLOSING_LINE)),
            "{} did not run on GPGPU-Sim; it must be linked with -cudart shared",
            program.display()
        );
        Ok(finished.seconds)
    }

    /// Runs a program with the simulator whose libraries are in a folder, as GPGPU-Sim's users do.
    fn run(&self, library: &Path, program: &Path, arguments: &[String]) -> Result<Finished> {
        // It reads its configuration from the working folder, and leaves files there.
        let scratch = tempfile::tempdir()?;
        for entry in fs::read_dir(&self.config)? {
            let entry = entry?;
            if entry.path().is_file() {
                fs::copy(entry.path(), scratch.path().join(entry.file_name()))?;
            }
        }
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&scratch)
            .env("LD_LIBRARY_PATH", library);
        // warpstep finds its caches empty.
        command.env("XDG_CACHE_HOME", scratch.path());
        command
            .env("CUDA_INSTALL_PATH", &self.toolkit.root)
            .env("PTXAS_CUDA_INSTALL_PATH", &self.toolkit.root);
        command.env("PTX_SIM_MODE_FUNC", if self.timing { "0" } else { "1" });
        // Its setup script exports this placeholder, without which it finds no PTX.
        command.env("CUOBJDUMP_SIM_FILE", "jj");
        process::capture(&mut command)
    }
}

fn find_config(library: &Path, given: Option<&Path>) -> Result<PathBuf> {
    let mut candidates = vec![given.unwrap_or(library).to_owned()];
    if given.is_none() {
        candidates.extend(library.ancestors().map(|tree| tree.join(DEFAULT_CONFIG)));
    }
    let found = candidates
        .iter()
        .find(|folder| folder.join(CONFIG_FILE).is_file());
    found.cloned().with_context(|| {
        format!(
            "{} has no {CONFIG_FILE}; name a folder that has with --peer-config",
            candidates[0].display()
        )
    })
}

/// GPGPU-Sim only runs programs from the major CUDA version that it was built with.
fn matching_toolkit(library: &Path) -> Result<Toolkit> {
    let mut toolkit = Toolkit::find_or_fetch()?;
    if !library.join(toolkit.runtime_library()).exists() && library.join("libcudart.so.12").exists()
    {
        toolkit = Toolkit::find_or_fetch_cuda12()?;
    }
    ensure!(
        library.join(toolkit.runtime_library()).exists(),
        "{} has no {}; set CUDA_INSTALL_PATH to the toolkit that the peer was built with",
        library.display(),
        toolkit.runtime_library()
    );
    Ok(toolkit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_configuration_is_found_in_the_source_tree_unless_one_is_given() {
        let tree = tempfile::tempdir().unwrap();
        let (library, config) = (
            tree.path().join("lib/release"),
            tree.path().join(DEFAULT_CONFIG),
        );
        fs::create_dir_all(&config).unwrap();
        fs::write(config.join(CONFIG_FILE), "").unwrap();
        assert_eq!(find_config(&library, None).unwrap(), config);
        let error = find_config(&library, Some(tree.path())).unwrap_err();
        assert!(error.to_string().contains("--peer-config"), "{error}");
    }
}
