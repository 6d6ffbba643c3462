//! Builds warpstep and lays it out under a prefix.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::{checkout, process};

const LIBRARY: &str = "libwarpstep_cuda.so";

/// The names that programs ask for. They are links to one file, so a process gets one instance under all of them.
const CUDA_NAMES: [&str; 5] =
    ["libcudart.so.11.0", "libcudart.so.12", "libcudart.so.13", "libcuda.so.1", "libcuda.so"];

/// Writes `bin/warpstep` and `lib/warpstep/` under `prefix`. Neither refers to the prefix, so it can be moved.
pub fn install(prefix: &Path) -> Result<()> {
    process::run(checkout::cargo(&["build", "--release"]).args(["-pwarpstep", "-pwarpstep-runtime-shim"]))?;
    let (built, libraries) = (checkout::target().join("release"), prefix.join("lib/warpstep"));
    replace(&prefix.join("bin"), "warpstep", |path| fs::copy(built.join("warpstep"), path).map(drop))?;
    replace(&libraries, LIBRARY, |path| fs::copy(built.join(LIBRARY), path).map(drop))?;
    CUDA_NAMES.iter().try_for_each(|name| replace(&libraries, name, |path| symlink(LIBRARY, path)))
}

/// Makes a file beside its place and renames it, so that running simulations keep the one that they have open.
fn replace(folder: &Path, name: &str, make: impl Fn(&Path) -> io::Result<()>) -> Result<()> {
    let path = folder.join(name);
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().make_in(folder, make))
        .and_then(|made| Ok(made.persist(&path)?))
        .with_context(|| format!("cannot write {}", path.display()))
}
