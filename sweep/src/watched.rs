//! The files that a run's result depends on.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// A file as it was when a plan was made.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Watched {
    path: PathBuf,
    stamp: (u64, SystemTime),
    /// Of its contents.
    pub hash: u64,
}

fn stamp(path: &Path) -> io::Result<(u64, SystemTime)> {
    let about = fs::metadata(path)?;
    if about.is_file() {
        Ok((about.len(), about.modified()?))
    } else {
        Err(io::Error::other("it is no regular file"))
    }
}

/// A hash of a file's contents.
pub(crate) fn hash(path: &Path) -> io::Result<u64> {
    let mut hasher = Xxh3::new();
    io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(path)?), &mut hasher)?;
    Ok(hasher.digest())
}

impl Watched {
    pub fn new(path: &Path) -> Result<Self> {
        let read = || io::Result::Ok(Self { path: path.into(), stamp: stamp(path)?, hash: hash(path)? });
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Fails if it is no longer the same: a result from it would be filed as that of the old one.
    pub fn check(&self) -> Result<()> {
        let is_same = stamp(&self.path)
            .is_ok_and(|now| now == self.stamp || hash(&self.path).is_ok_and(|now| now == self.hash));
        ensure!(is_same, "{} has changed since the sweep started; start it again", self.path.display());
        Ok(())
    }
}
