//! Builds the CUDA programs in `benches/`, and keeps them in `target/benches/`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::toolkit::Toolkit;
use crate::{checkout, process};

const FLAGS: [&str; 6] = [
    "-O3",
    "-std=c++17",
    "-cudart",
    "shared",
    "-Xcompiler",
    "-fopenmp,-march=native",
];

/// The groups whose headers others include.
const SHARED_HEADERS: [&str; 2] = ["programs", "ai"];

/// Starts a line with which a source asks for one more option.
const OWN_FLAG: &str = "// nvcc: ";

/// What a program is built for.
#[derive(Clone, Copy)]
pub enum Arch {
    /// nvcc's default. GPGPU-Sim runs little that is newer than CUDA 12's.
    Default,
    /// This machine's GPU.
    Native,
    /// A capability, as in 90.
    Sm(i64),
}

/// A program that nvcc has built.
pub struct Built {
    /// The program itself.
    pub executable: PathBuf,
    /// The PTX inside it.
    pub ptx: PathBuf,
}

/// The names of the benchmarks, in alphabetical order.
pub fn benchmark_names() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(checkout::root().join("benches/programs"))? {
        names.extend(
            entry?
                .file_name()
                .to_string_lossy()
                .strip_suffix(".cu")
                .map(str::to_owned),
        );
    }
    names.sort();
    Ok(names)
}

/// Builds `benches/programs/NAME.cu`.
pub fn benchmark(toolkit: &Toolkit, name: &str) -> Result<Built> {
    build(toolkit, "programs", name, Arch::Default)
}

/// Builds `benches/probes/NAME.cu`.
pub fn probe(toolkit: &Toolkit, name: &str) -> Result<Built> {
    build(toolkit, "probes", name, Arch::Default)
}

/// The contents of a folder's files with one extension, in an order that is the same on every file system.
pub fn read_all(folder: &Path, extension: &str) -> Result<Vec<Vec<u8>>> {
    let mut contents = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == extension) {
            contents.push(fs::read(path)?);
        }
    }
    contents.sort();
    Ok(contents)
}

/// Whether a file exists, and its stamp says that it was built from the inputs with this hash.
pub fn is_current(built: &Path, stamp: &Path, inputs: [u8; 8]) -> bool {
    built.exists() && fs::read(stamp).is_ok_and(|recorded| recorded == inputs)
}

/// Builds `benches/GROUP/NAME.cu`.
pub fn build(toolkit: &Toolkit, group: &str, name: &str, arch: Arch) -> Result<Built> {
    let benches = checkout::root().join("benches");
    let source = benches.join(group).join(name).with_extension("cu");
    let (text, mut hasher) = (fs::read_to_string(&source)?, DefaultHasher::new());
    (FLAGS, &text).hash(&mut hasher);
    for folder in SHARED_HEADERS.into_iter().chain([group]) {
        read_all(&benches.join(folder), "h")?.hash(&mut hasher);
    }
    let arch = match arch {
        Arch::Default => None,
        Arch::Native => Some("native".to_owned()),
        Arch::Sm(capability) => Some(format!("sm_{capability}")),
    };
    let inputs = hasher.finish().to_le_bytes();

    let folder = checkout::target()
        .join("benches")
        .join(format!("cuda-{}", toolkit.version));
    let folder = folder.join(arch.as_deref().unwrap_or_default());
    let executable = folder.join(name);
    let built = Built {
        ptx: executable.with_extension("ptx"),
        executable,
    };
    let stamp = built.executable.with_extension("inputs");
    if is_current(&built.executable, &stamp, inputs) {
        return Ok(built);
    }

    fs::create_dir_all(&folder)?;
    let scratch = tempfile::tempdir_in(&folder)?;
    let mut nvcc = toolkit.nvcc();
    nvcc.current_dir(&scratch)
        .args(FLAGS)
        .arg("--keep")
        .arg(source)
        .args(["-ldl", "-o", name]);
    nvcc.args(text.lines().filter_map(|line| line.strip_prefix(OWN_FLAG)));
    nvcc.args(arch.map(|arch| format!("-arch={arch}")));
    process::capture(&mut nvcc)
        .with_context(|| format!("cannot build {name}; nvcc needs g++ on PATH"))?;
    fs::rename(scratch.path().join(name), &built.executable)?;
    fs::rename(scratch.path().join(name).with_extension("ptx"), &built.ptx)?;
    fs::write(stamp, inputs)?;
    Ok(built)
}
