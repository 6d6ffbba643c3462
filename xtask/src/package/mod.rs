//! `cargo xtask package`: an archive that works wherever it is unpacked, and a wheel.

mod wheel;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::install::{Build, install};
use crate::{checkout, process};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

/// Where the packages go unless another folder is named.
pub fn default_folder() -> PathBuf {
    checkout::target().join("packages")
}

/// Writes both into a folder.
pub fn package(folder: &Path, build: &Build) -> Result<()> {
    let (scratch, name) = (tempfile::tempdir()?, format!("warpstep-{VERSION}"));
    let (prefix, archive) = (
        scratch.path().join(&name),
        folder.join(format!("{name}-x86_64-linux.tar.gz")),
    );
    install(&prefix, build)?;
    fs::create_dir_all(folder)?;
    let wheel = wheel::write(&prefix, folder)?;

    let mut copy = Command::new("cp");
    copy.current_dir(checkout::root())
        .arg("--recursive")
        .arg("--parents")
        .args(LICENCES);
    process::run(
        copy.args([
            "README.md",
            "CHANGELOG.md",
            "docs",
            "examples/heat.cu",
            "examples/study.toml",
            "examples/mechanisms",
            "timing/presets",
            "gpgpusim/src/options/unmapped.txt",
            "device/examples",
        ])
        .arg(&prefix),
    )?;
    let mut tar = Command::new("tar");
    tar.args([
        "--create",
        "--gzip",
        "--owner=0",
        "--group=0",
        "--force-local",
        "--file",
    ])
    .arg(&archive);
    process::run(tar.arg("--directory").arg(scratch.path()).arg(name))?;
    println!("{}\n{}", archive.display(), wheel.display());
    Ok(())
}
