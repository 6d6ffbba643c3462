//! The libraries and programs that a run turned out to load. Its result holds only while they stay the same.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::program::Program;
use crate::watched::Hashes;

const OWN_LIBRARIES: &str = "libwarpstep_libraries.so";

/// Where a run's processes log what they load, and where its folder keeps the outcome.
const LOG: &str = "libraries.log";
const LIST: &str = "libraries.json";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// Seconds and nanoseconds, by the clock of a file system.
type FileTime = (i64, i64);

/// When a path's file or link last changed. Unlike the time of modification, no tool can set this back.
fn changed_at(path: &Path) -> Option<FileTime> {
    let both = [path.metadata().ok()?, path.symlink_metadata().ok()?];
    both.iter()
        .map(|about| (about.ctime(), about.ctime_nsec()))
        .max()
}

/// All that one run loaded.
#[derive(Serialize, Deserialize)]
struct Libraries {
    started: FileTime,
    /// Whether it ran on a cluster's node, whose system libraries need not be those of the machine that asks.
    is_remote: bool,
    files: Vec<Library>,
}

#[derive(Serialize, Deserialize)]
struct Library {
    /// Relative if it is within the sweep file's folder, which can be moved.
    path: PathBuf,
    /// Whether the path leads through a link. The file at its end is listed too.
    is_link: bool,
    /// Of its contents; `None` if they changed during the run, which may have seen either.
    hash: Option<u64>,
    /// That of the file of its name on `LD_LIBRARY_PATH`, which would take its place.
    on_search_path: Option<u64>,
}

/// The log of a run that is under way.
pub(crate) struct LibraryLog {
    pub path: PathBuf,
    /// The run's folder.
    attempt: PathBuf,
    started: FileTime,
}

impl LibraryLog {
    /// Makes an empty one, just before its run starts.
    pub fn start(attempt: &Path) -> Result<Self> {
        let path = attempt.join(LOG);
        fs::write(&path, "")?;
        let started = changed_at(&path).context("its folder is gone")?;
        Ok(Self {
            path,
            attempt: attempt.into(),
            started,
        })
    }

    /// Replaces it with the list that [`are_unchanged`] reads. That leaves out files which are gone already, and those
    /// in the folders of the run and of the `simulator`, which the run's name accounts for.
    pub fn finish(
        self,
        program: &Program,
        simulator: &Path,
        is_remote: bool,
        hashes: &Hashes,
    ) -> Result<()> {
        let log = fs::read(&self.path)?;
        let paths: BTreeSet<&Path> = log
            .split(|&byte| byte == 0)
            .map(|path| OsStr::from_bytes(path).as_ref())
            .collect();
        let own_folders = [
            self.attempt.canonicalize()?,
            simulator.with_file_name("").canonicalize()?,
        ];
        let here = program.here.canonicalize()?;
        let mut files = Vec::new();
        for path in paths.into_iter().filter(|path| path.is_file()) {
            let real = path.canonicalize()?;
            let is_own = path.starts_with(&own_folders[0])
                || own_folders.iter().any(|folder| real.starts_with(folder));
            // The kernels of warpstep's own cuBLAS can change while the simulator does not.
            if is_own && !real.ends_with(OWN_LIBRARIES) {
                continue;
            }
            let relative = path
                .strip_prefix(&here)
                .or_else(|_| path.strip_prefix(&program.here));
            files.push(Library {
                path: relative.unwrap_or(path).into(),
                is_link: real != path,
                hash: hashes
                    .of(path)
                    .filter(|_| changed_at(path) <= Some(self.started)),
                on_search_path: search(program, path).and_then(|found| hashes.of(&found)),
            });
        }
        let libraries = Libraries {
            started: self.started,
            is_remote,
            files,
        };
        fs::write(self.attempt.join(LIST), serde_json::to_vec(&libraries)?)?;
        Ok(fs::remove_file(&self.path)?)
    }
}

/// The first file with a library's name on the program's `LD_LIBRARY_PATH`.
fn search(program: &Program, library: &Path) -> Option<PathBuf> {
    let folders = program
        .environment
        .get(SEARCH_PATH)
        .map(Into::into)
        .or_else(|| env::var_os(SEARCH_PATH))?;
    let name = library.file_name()?;
    let absolute = env::split_paths(&folders).filter(|folder| folder.is_absolute());
    absolute
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// Whether the run in this folder would load the same code again. That holds of a run that has not been made.
pub(crate) fn are_unchanged(run: &Path, program: &Program, hashes: &Hashes) -> bool {
    let Ok(list) = fs::read(run.join(LIST)) else {
        return true;
    };
    let Ok(Libraries {
        started,
        is_remote,
        files,
    }) = serde_json::from_slice(&list)
    else {
        return false;
    };
    let is_unchanged = |library: &Library| {
        let path = program.here.join(&library.path);
        let rival = search(program, &path);
        let is_same = match hashes.of(&path) {
            Some(hash) => library.hash == Some(hash),
            None => library.is_link,
        };
        // A node may have its own file at this path, so only a change since the run can be told.
        let is_nodes_own = is_remote
            && library.hash.is_some()
            && library.path.is_absolute()
            && changed_at(&path) <= Some(started);
        let has_same_rival = rival.and_then(|rival| hashes.of(&rival)) == library.on_search_path;
        is_nodes_own || is_same && has_same_rival
    };
    files.iter().all(is_unchanged)
}
