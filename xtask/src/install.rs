//! Builds warpstep and lays it out under a prefix.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::{aliases, checkout, llvm, process};

/// The simulator.
pub const LIBRARY: &str = "libwarpstep_cuda.so";

/// The names that programs ask for. They are links to one file, so a process gets one instance under all of them.
pub const CUDA_NAMES: [&str; 6] = [
    "libcudart.so",
    "libcudart.so.11.0",
    "libcudart.so.12",
    "libcudart.so.13",
    "libcuda.so.1",
    "libcuda.so",
];

/// The script that users of GPGPU-Sim source.
pub const SETUP_SCRIPT: &str = "setup_environment";

const LLVM_ENGINE: &str = "warpstep-llvm";

/// What cargo is to build.
pub struct Build {
    targets: &'static [&'static str],
    /// The folder of the LLVM to build that engine with.
    pub llvm: Option<PathBuf>,
}

impl Build {
    /// What an installation needs, without the LLVM engine.
    pub fn product() -> Self {
        Self {
            targets: &[
                "-pwarpstep",
                "-pwarpstep-runtime-shim",
                "-pwarpstep-libraries",
                "-pwarpstep-llvm",
            ],
            llvm: None,
        }
    }

    /// Tests too. Building them with the product compiles each dependency once.
    pub fn everything() -> Self {
        Self {
            targets: &["--workspace", "--all-targets"],
            llvm: None,
        }
    }

    /// Adds the LLVM engine, where LLVM is to be had.
    pub fn with_llvm(self) -> Self {
        let warn = |error: &anyhow::Error| {
            eprintln!("warning: building without the LLVM engine: {error:#}")
        };
        Self {
            llvm: llvm::find_or_fetch().inspect_err(warn).ok(),
            ..self
        }
    }

    /// A cargo command, such as `build`, for the release profile.
    pub fn cargo(&self, action: &str) -> Command {
        let mut command = checkout::cargo(&[action, "--release"]);
        command.args(self.targets);
        if let Some(prefix) = &self.llvm {
            command
                .arg("--features=warpstep-llvm/engine")
                .env(llvm::PREFIX, prefix);
        }
        command
    }
}

/// Where an installation has its LLVM engine.
pub fn llvm_engine(prefix: &Path) -> PathBuf {
    prefix.join("lib/warpstep").join(LLVM_ENGINE)
}

/// Writes `bin/warpstep` and `lib/warpstep/` under `prefix`. Neither refers to the prefix, so it can be moved.
pub fn install(prefix: &Path, build: &Build) -> Result<()> {
    process::run(&mut build.cargo("build"))?;
    let (built, libraries) = (
        checkout::target().join("release"),
        prefix.join("lib/warpstep"),
    );
    replace(&prefix.join("bin"), "warpstep", |path| {
        fs::copy(built.join("warpstep"), path).map(drop)
    })?;
    replace(&libraries, LIBRARY, |path| {
        fs::copy(built.join(LIBRARY), path).map(drop)
    })?;
    let staging = tempfile::tempdir()?;
    fs::copy(
        built.join(aliases::LIBRARIES),
        staging.path().join(aliases::LIBRARIES),
    )?;
    for name in [aliases::LIBRARIES]
        .into_iter()
        .chain(aliases::make(staging.path())?)
    {
        replace(&libraries, name, |path| {
            fs::copy(staging.path().join(name), path).map(drop)
        })?;
    }
    replace(&libraries, SETUP_SCRIPT, |path| {
        fs::write(path, include_str!("setup_environment"))
    })?;
    if build.llvm.is_some() {
        replace(&libraries, LLVM_ENGINE, |path| {
            fs::copy(built.join(LLVM_ENGINE), path).map(drop)
        })?;
    } else if llvm_engine(prefix).exists() {
        // That of another build would misread this one's code.
        fs::remove_file(llvm_engine(prefix))?;
    }
    CUDA_NAMES
        .iter()
        .try_for_each(|name| replace(&libraries, name, |path| symlink(LIBRARY, path)))
}

/// Makes a file beside its place and renames it, so that running simulations keep the one that they have open.
fn replace(folder: &Path, name: &str, make: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
    let path = folder.join(name);
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().make_in(folder, make))
        .and_then(|made| Ok(made.persist(&path)?))
        .with_context(|| format!("cannot write {}", path.display()))
}
