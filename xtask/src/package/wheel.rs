//! Packs an installation as a wheel, which pip unpacks into the `bin/` and `lib/` of an environment.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use goblin::elf::Elf;
use sha2::{Digest, Sha256};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::{LICENCES, VERSION};
use crate::install::{CUDA_NAMES, LIBRARY, SETUP_SCRIPT};
use crate::{checkout, process};

/// `pip install "warpstep[sass]"` also brings ptxas and nvdisasm, from NVIDIA's own wheels.
const SASS_EXTRA: &str = "Provides-Extra: sass\n\
    Requires-Dist: nvidia-cuda-nvcc>=13,<14; extra == 'sass'\n\
    Requires-Dist: nvidia-cuda-nvdisasm>=13,<14; extra == 'sass'\n";

/// Gives the wheel's path.
pub fn write(prefix: &Path, folder: &Path) -> Result<PathBuf> {
    let (data, about) = (
        format!("warpstep-{VERSION}.data"),
        format!("warpstep-{VERSION}.dist-info"),
    );
    let mut files = vec![(
        format!("{data}/scripts/warpstep"),
        fs::read(prefix.join("bin/warpstep"))?,
    )];
    let (libraries, filter) = (
        prefix.join("lib/warpstep"),
        filter(&prefix.join("lib/warpstep").join(LIBRARY))?,
    );
    for entry in libraries.read_dir()? {
        let name = entry?.file_name().display().to_string();
        let bytes = if CUDA_NAMES.contains(&name.as_str()) {
            filter.clone()
        } else {
            fs::read(libraries.join(&name))?
        };
        files.push((format!("{data}/data/lib/warpstep/{name}"), bytes));
    }
    let programs = files.len();
    let binaries = files
        .iter()
        .filter(|(name, _)| !name.ends_with(SETUP_SCRIPT));
    let glibc = binaries
        .map(|(_, bytes)| glibc_needed(bytes))
        .collect::<Result<Vec<_>>>()?;
    let tag = format!(
        "py3-none-manylinux_2_{}_x86_64",
        glibc.into_iter().max().unwrap_or(0)
    );

    let (readme, licence) = (
        fs::read_to_string(checkout::root().join("README.md"))?,
        env!("CARGO_PKG_LICENSE"),
    );
    let metadata = format!(
        "Metadata-Version: 2.1\nName: warpstep\nVersion: {VERSION}\nSummary: Runs CUDA programs without a GPU\n\
         License: {licence}\n{SASS_EXTRA}Description-Content-Type: text/markdown\n\n{readme}"
    );
    files.push((format!("{about}/METADATA"), metadata.into()));
    files.push((
        format!("{about}/WHEEL"),
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n")
            .into(),
    ));
    for name in LICENCES {
        files.push((
            format!("{about}/{name}"),
            fs::read(checkout::root().join(name))?,
        ));
    }
    let line = |(name, bytes): &(String, Vec<u8>)| {
        format!(
            "{name},sha256={},{}\n",
            BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes)),
            bytes.len()
        )
    };
    let record = files.iter().map(line).collect::<String>() + &format!("{about}/RECORD,,\n");
    files.push((format!("{about}/RECORD"), record.into()));

    let path = folder.join(format!("warpstep-{VERSION}-{tag}.whl"));
    let mut zip = ZipWriter::new(File::create(&path)?);
    for (position, (name, bytes)) in files.into_iter().enumerate() {
        zip.start_file(
            name,
            SimpleFileOptions::default().unix_permissions(if position < programs {
                0o755
            } else {
                0o644
            }),
        )?;
        zip.write_all(&bytes)?;
    }
    zip.finish()?;
    Ok(path)
}

/// A wheel cannot hold links, and copies of the library would each be a GPU of their own. So each of CUDA's names
/// is this ELF filter, for whose symbols the loader takes the library's.
fn filter(library: &Path) -> Result<Vec<u8>> {
    let (scratch, bytes) = (tempfile::tempdir()?, fs::read(library)?);
    let elf = Elf::parse(&bytes)?;
    let names = elf
        .dynsyms
        .iter()
        .filter(|symbol| symbol.st_shndx != 0)
        .filter_map(|symbol| elf.dynstrtab.get_at(symbol.st_name));
    let names: BTreeSet<_> = names
        .filter(|name| name.trim_start_matches('_').starts_with("cu"))
        .collect();
    let mut source: String = names
        .iter()
        .map(|name| format!("void {name}(void) {{}}\n"))
        .collect();
    // Accel-Sim's scripts look for this text, as in the library itself.
    source += &format!("const char build[] = \"gpgpu-sim_git-commit-warpstep-{VERSION}\";\n");
    fs::write(scratch.path().join("filter.c"), source)?;
    fs::copy(
        checkout::root().join("runtime-shim/versions.map"),
        scratch.path().join("versions.map"),
    )?;
    let mut cc = Command::new("cc");
    cc.current_dir(&scratch).args([
        "-shared",
        "-fPIC",
        "-nostdlib",
        "filter.c",
        "-o",
        "filter.so",
    ]);
    process::capture(cc.arg(format!(
        "-Wl,--filter={LIBRARY},-rpath,$ORIGIN,--version-script=versions.map"
    )))?;
    Ok(fs::read(scratch.path().join("filter.so"))?)
}

/// The minor version of the oldest glibc that a program or a library runs with.
fn glibc_needed(bytes: &[u8]) -> Result<u32> {
    let (elf, mut newest) = (
        Elf::parse(bytes).context("an installation's binaries are ELF files")?,
        0,
    );
    for library in elf.verneed.iter().flatten() {
        let names = library
            .iter()
            .filter_map(|version| elf.dynstrtab.get_at(version.vna_name));
        let minors = names.filter_map(|name| {
            name.strip_prefix("GLIBC_2.")?
                .split('.')
                .next()?
                .parse()
                .ok()
        });
        newest = minors.fold(newest, u32::max);
    }
    Ok(newest)
}
