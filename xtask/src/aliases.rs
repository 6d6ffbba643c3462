//! Makes warpstep's own libraries answer to the names of NVIDIA's.
//!
//! The loader takes an object that is already loaded for any request of its SONAME, whatever RPATH the request has. So each
//! name is an empty library with that SONAME and symbol version, which depends on the one with the functions.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process;

/// The library with the functions.
pub const LIBRARIES: &str = "libwarpstep_libraries.so";
/// An empty one that depends on all of the names, so that preloading it loads them.
const ALL_NAMES: &str = "libwarpstep_names.so";

const NAMES: [&str; 16] = [
    "libcublas.so.11",
    "libcublas.so.12",
    "libcublas.so.13",
    "libcublasLt.so.11",
    "libcublasLt.so.12",
    "libcublasLt.so.13",
    "libcudnn.so.9",
    "libcurand.so.10",
    "libnvidia-ml.so.1",
    "libcufft.so.11",
    "libcufft.so.12",
    "libcusparse.so.12",
    "libcusolver.so.11",
    "libcusolver.so.12",
    "libcupti.so.12",
    "libcupti.so.13",
];

/// Makes the empty libraries in a folder that has [`LIBRARIES`], and gives their names.
pub fn make(folder: &Path) -> Result<Vec<&'static str>> {
    for name in NAMES {
        link(folder, name, &[LIBRARIES])?;
    }
    link(folder, ALL_NAMES, &NAMES)?;
    Ok([&NAMES[..], &[ALL_NAMES]].concat())
}

fn link(folder: &Path, name: &str, needed: &[&str]) -> Result<()> {
    // A version's name cannot have a hyphen, and NVML's symbols have no version.
    fs::write(
        folder.join("versions.map"),
        format!("{} {{}};", name.replace('-', "_")),
    )?;
    let mut cc = Command::new("cc");
    cc.current_dir(folder);
    cc.args([
        "-shared",
        "-nostdlib",
        "-o",
        name,
        "-Wl,--version-script=versions.map",
    ]);
    cc.arg(format!(
        "-Wl,-soname,{name},--no-as-needed,--enable-new-dtags,-rpath,$ORIGIN"
    ));
    // Each further segment would cost every process a mapping.
    cc.arg("-Wl,-z,noseparate-code,-z,norelro");
    process::capture(cc.args(needed)).map(drop)
}
