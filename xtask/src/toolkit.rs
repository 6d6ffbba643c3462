//! Finds a CUDA toolkit, or fetches one into `target/toolkits/`.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{checkout, process};

const CUDA_13_WHEELS: [&str; 3] = [
    "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,nvtx,profiler]==13.0.*",
    "nvidia-cuda-cuobjdump==13.*",
    "nvidia-cuda-nvdisasm==13.*",
];

const CUDA_11_WHEELS: [&str; 2] = [
    "nvidia-cuda-runtime-cu11==11.8.*",
    "nvidia-cuda-nvcc-cu11==11.8.*",
];

const CUDA_12_PACKAGES: [&str; 7] = [
    "cuda-version=12.4",
    "cuda-nvcc-tools",
    "cuda-nvcc-impl",
    "cuda-cudart-dev",
    "cuda-cudart-static",
    "cuda-cuobjdump",
    "cuda-driver-dev",
];

/// A CUDA toolkit whose nvcc starts.
#[derive(Clone)]
pub struct Toolkit {
    /// The folder that holds `bin/nvcc`.
    pub root: PathBuf,
    /// nvcc's version, as in `13.0.88`.
    pub version: String,
}

impl Toolkit {
    /// The toolkit at `CUDA_INSTALL_PATH`, else the one on `PATH`, else CUDA 13 from PyPI.
    pub fn find_or_fetch() -> Result<Self> {
        if let Some(toolkit) = Self::named_by("CUDA_INSTALL_PATH")? {
            return Ok(toolkit);
        }
        if let Ok(nvcc) = which::which("nvcc") {
            return Self::at(&nvcc.canonicalize()?.with_file_name(".."));
        }
        let folder = fetch_once("cuda-13.0", install_wheels).context(
            "cannot fetch nvcc; install Python with pip, or set CUDA_INSTALL_PATH to a toolkit",
        )?;
        Self::at(&wheel_root(&folder))
    }

    /// The toolkit at `WARPSTEP_CUDA12`, else CUDA 12.4 from conda-forge. PyPI has no nvcc before 13.
    pub fn find_or_fetch_cuda12() -> Result<Self> {
        match Self::named_by("WARPSTEP_CUDA12")? {
            Some(toolkit) => Ok(toolkit),
            None => Self::at(
                &fetch_once("cuda-12.4", |folder| install_from_conda(folder, &CUDA_12_PACKAGES)).context(
                    "cannot fetch CUDA 12.4; put micromamba on PATH, or set WARPSTEP_CUDA12 to a toolkit",
                )?,
            ),
        }
    }

    fn named_by(variable: &str) -> Result<Option<Self>> {
        let root = env::var_os(variable).filter(|root| !root.is_empty());
        root.map(|root| Self::at(Path::new(&root)))
            .transpose()
            .with_context(|| format!("{variable} must name a folder that holds bin/nvcc"))
    }

    fn at(root: &Path) -> Result<Self> {
        let nvcc = root.join("bin/nvcc");
        let version = process::capture(Command::new(&nvcc).arg("--version"))?
            .lines()?
            .find_map(|line| Some(line.split_once(", V")?.1.to_owned()))
            .with_context(|| format!("{} does not state its version", nvcc.display()))?;
        Ok(Self {
            root: root.canonicalize()?,
            version,
        })
    }

    /// A command for its compiler.
    pub fn nvcc(&self) -> Command {
        Command::new(self.root.join("bin/nvcc"))
    }

    /// The `LD_LIBRARY_PATH` with which a program finds NVIDIA's own runtime library.
    pub fn library_path(&self) -> Result<OsString> {
        Ok(env::join_paths([
            self.root.join("lib64"),
            self.root.join("lib"),
        ])?)
    }

    /// The name under which the programs that it builds ask for the runtime library.
    pub fn runtime_library(&self) -> String {
        match self.version.split('.').next().unwrap_or_default() {
            "11" => "libcudart.so.11.0".to_owned(),
            major => format!("libcudart.so.{major}"),
        }
    }
}

/// Fills `target/toolkits/NAME` unless an earlier call got to the end of doing so.
pub fn fetch_once(name: &str, install: fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = checkout::target().join("toolkits").join(name);
    let complete = folder.join(".complete");
    if !complete.exists() {
        eprintln!("Fetching {name} into {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        install(&folder)?;
        fs::write(complete, "")?;
    }
    Ok(folder)
}

fn wheel_root(folder: &Path) -> PathBuf {
    folder.join("nvidia/cu13")
}

/// The folder of CUDA 11.8's wheels, which have its headers and runtime but no nvcc.
pub fn fetch_cuda11() -> Result<PathBuf> {
    fetch_once("cuda-11.8", |folder| pip_install(folder, &CUDA_11_WHEELS))
}

/// Installs wheels into a folder of their own.
pub fn pip_install(folder: &Path, wheels: &[&str]) -> Result<()> {
    let mut pip = Command::new("python3");
    process::capture(
        pip.args(["-m", "pip", "install", "--target"])
            .arg(folder)
            .args(wheels),
    )
    .map(drop)
}

fn install_wheels(folder: &Path) -> Result<()> {
    pip_install(folder, &CUDA_13_WHEELS)?;
    // Wheels cannot hold links, and nvcc needs these two.
    symlink("lib", wheel_root(folder).join("lib64"))?;
    symlink(
        "libcudart.so.13",
        wheel_root(folder).join("lib/libcudart.so"),
    )?;
    Ok(())
}

/// Makes an environment of conda-forge's packages.
pub fn install_from_conda(folder: &Path, packages: &[&str]) -> Result<()> {
    let mut micromamba = Command::new("micromamba");
    // Builds for CUDA install only where it takes a driver to be.
    micromamba.env("CONDA_OVERRIDE_CUDA", "12.9");
    micromamba.args([
        "create",
        "--yes",
        "--override-channels",
        "--channel",
        "conda-forge",
    ]);
    micromamba
        .arg("--root-prefix")
        .arg(folder.with_file_name("micromamba"));
    process::capture(micromamba.arg("--prefix").arg(folder).args(packages))?;
    Ok(())
}
