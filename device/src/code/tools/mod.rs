//! NVIDIA's tools. They run with no shell, in a folder of their own that is removed afterwards.

mod cache;
mod cuobjdump;
mod ptxas;

use std::ffi::OsStr;
use std::path::{self, PathBuf};
use std::process::Command;
use std::{fs, io};

use warpstep_executor::jit::own_file;

pub(super) use cuobjdump::Cuobjdump;
pub(super) use ptxas::{Assemble, Ptxas, Source};

/// The file of machine code that ptxas writes, and that nvdisasm reads.
const CUBIN: &str = "module.cubin";

/// One of the toolkit's programs.
struct Tool {
    name: &'static str,
    /// The toolkits to look in before `PATH`, after which come NVIDIA's wheels.
    toolkits: Vec<PathBuf>,
}

/// What a tool that succeeded wrote.
struct Output {
    results: String,
    messages: String,
    /// The file [`CUBIN`]; empty if there is none.
    cubin: Vec<u8>,
}

impl Tool {
    fn find(&self) -> Option<PathBuf> {
        let in_toolkits = self
            .toolkits
            .iter()
            .map(|root| root.join("bin").join(self.name));
        let in_wheels = wheel_toolkits().map(|root| root.join("bin").join(self.name));
        let mut candidates = in_toolkits.chain([self.name.into()]).chain(in_wheels);
        let found = candidates.find_map(|candidate| which::which(candidate).ok())?;
        path::absolute(found).ok()
    }

    /// Runs the tool beside `files`, each a name and its bytes. The error has the command line and the tool's own words.
    fn run(
        &self,
        arguments: &[impl AsRef<OsStr>],
        files: &[(&str, &[u8])],
    ) -> Result<Output, String> {
        let found = self.find();
        let mut command = Command::new(found.as_deref().unwrap_or(self.name.as_ref()));
        command.args(arguments);
        let line = format!("{command:?}");
        if found.is_none() {
            return Err(format!(
                "cannot run {line}: {} is not in $CUDA_INSTALL_PATH/bin or on PATH; set CUDA_INSTALL_PATH to a toolkit",
                self.name
            ));
        }
        let (output, cubin) = run_in_scratch(command, files)
            .map_err(|error| format!("cannot run {line}: {error}"))?;
        let results = String::from_utf8_lossy(&output.stdout).into_owned();
        let messages = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            let words = if messages.trim().is_empty() {
                &results
            } else {
                &messages
            };
            return Err(format!(
                "{line} failed ({}): {}",
                output.status,
                words.trim()
            ));
        }
        Ok(Output {
            results,
            messages,
            cubin,
        })
    }
}

/// Where pip puts NVIDIA's tools, if warpstep's own wheel is in the same environment. That has this library in
/// `lib/warpstep/`, beside `lib/python3.N/`.
fn wheel_toolkits() -> impl Iterator<Item = PathBuf> {
    let siblings = std::iter::once_with(|| own_file()?.parent()?.parent()?.read_dir().ok());
    let pythons = siblings.flatten().flatten().flatten();
    let pythons =
        pythons.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    pythons.flat_map(|python| {
        ["site-packages", "dist-packages"]
            .map(|packages| python.path().join(packages).join("nvidia/cu13"))
    })
}

fn run_in_scratch(
    mut command: Command,
    files: &[(&str, &[u8])],
) -> io::Result<(std::process::Output, Vec<u8>)> {
    let folder = tempfile::tempdir()?;
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes)?;
    }
    let output = warpstep_executor::jit::child::output(command.current_dir(&folder), &[])?;
    Ok((
        output,
        fs::read(folder.path().join(CUBIN)).unwrap_or_default(),
    ))
}
