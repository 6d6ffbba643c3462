//! The statistics file.
//!
//! Launches are added in batches, each under a file lock and each followed by the closing brackets. So the
//! file is whole JSON between batches, memory use is flat, and all the processes of one run can share it.

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use warpstep_executor::Report;
use warpstep_executor::checker::Finding;

use crate::code::Origin;
use crate::{Error, Gpu, Result};

/// What ends the file until the run has ended, and afterwards. Both have one length.
const CLOSINGS: [&[u8]; 2] = [b"\n],\"partial\":true }\n", b"\n],\"partial\":false}\n"];
/// How long launches are gathered for. A signal or a crash loses at most the launches of one such period.
const BATCH_PERIOD: Duration = Duration::from_millis(5);

/// One launch.
#[derive(Serialize)]
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    pub device: u32,
    pub id: u64,
    pub parent: Option<u64>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub stream: u64,
    pub registers: u32,
    pub shared_bytes: u64,
    pub resources_from: Origin,
    pub warp_instructions: u64,
    pub thread_instructions: u64,
    pub cycles: Option<u64>,
    pub host_seconds: f64,
    pub compile_seconds: f64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub findings: &'a [Finding],
    pub engine: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<&'a Report>,
}

/// Replaces the file at `path` with statistics that have no launches yet.
pub fn start_statistics(path: &Path, gpu: &Gpu) -> Result<()> {
    let replace = || {
        // An earlier file stays until its successor is whole, and a link stays a link.
        let path = path.canonicalize().or_else(|_| path::absolute(path))?;
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is no regular file"));
        }
        let file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.with_file_name(""))?;
        append(file.as_file(), &opening(gpu), b"", true)?;
        Ok(file.persist(path).map(drop)?)
    };
    replace().map_err(|error| explain(path, error))
}

pub(crate) struct Statistics {
    /// Absolute, since the program may change its working directory.
    path: PathBuf,
    opening: String,
    batch: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    /// Entries, each after a comma.
    text: Vec<u8>,
    /// Whether a thread is about to write them.
    is_due: bool,
    /// `None` until the run has ended; then whether it was complete.
    ending: Option<bool>,
    /// What went wrong when that thread wrote.
    failure: Option<Error>,
}

impl Statistics {
    /// Continues the file at `path`, or starts it if there is none.
    pub fn new(path: &Path, gpu: &Gpu) -> Result<Self> {
        let statistics = Self {
            path: path::absolute(path).map_err(|error| explain(path, error))?,
            opening: opening(gpu),
            batch: Mutex::default(),
        };
        statistics.write(&mut statistics.batch.lock())?;
        Ok(statistics)
    }

    pub fn add(self: &Arc<Self>, entry: &Entry) -> Result<()> {
        let mut batch = self.batch.lock();
        batch.text.extend(b",\n");
        serde_json::to_writer(&mut batch.text, entry).map_err(|error| explain(&self.path, error.into()))?;
        let write_soon = || {
            let statistics = self.clone();
            std::thread::Builder::new().spawn(move || {
                std::thread::sleep(BATCH_PERIOD);
                let batch = &mut statistics.batch.lock();
                (batch.is_due, batch.failure) = (false, statistics.write(batch).err());
            })
        };
        batch.is_due = batch.ending.is_none() && (batch.is_due || write_soon().is_ok());
        if batch.is_due { batch.failure.take().map_or(Ok(()), Err) } else { self.write(&mut batch) }
    }

    /// Writes what is gathered and stops gathering: exit handlers can still launch kernels.
    pub fn finish(&self, is_complete: bool) -> Result<()> {
        let mut batch = self.batch.lock();
        batch.ending.get_or_insert(is_complete);
        self.write(&mut batch)
    }

    fn write(&self, batch: &mut Batch) -> Result<()> {
        // No descriptor is kept open, because the program may close or inherit it.
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&self.path);
        let result =
            file.and_then(|file| append(&file, &self.opening, &batch.text, batch.ending == Some(true)));
        batch.text.clear();
        batch.failure.take().map_or(result.map_err(|error| explain(&self.path, error)), Err)
    }
}

/// What a file starts with.
fn opening(gpu: &Gpu) -> String {
    let (name, version, configuration) = (json!(gpu.preset), json!(env!("CARGO_PKG_VERSION")), json!(gpu));
    format!(r#"{{"format":1,"gpu":{name},"version":{version},"configuration":{configuration},"kernels":["#)
}

fn append(file: &File, opening: &str, entries: &[u8], is_complete: bool) -> io::Result<()> {
    // Some cluster file systems have no locks. One process alone needs none.
    let _ = file.lock();
    let mut text = Vec::new();
    let (offset, is_first) = match file.metadata()?.len() {
        0 => {
            text.extend(opening.bytes());
            (0, true)
        }
        length => {
            let mut tail = [0; 1 + CLOSINGS[0].len()];
            let start = length.saturating_sub(tail.len() as u64);
            if file.read_at(&mut tail, start)? < tail.len()
                || !CLOSINGS.iter().any(|closing| tail.ends_with(closing))
            {
                return Err(io::Error::other("it holds something else"));
            }
            (start + 1, tail[0] == b'[')
        }
    };
    text.extend(entries.iter().skip(is_first.into()));
    text.extend(CLOSINGS[usize::from(is_complete)]);
    file.write_all_at(&text, offset).inspect_err(|_| {
        // On a full disk, what was there before stays readable.
        let closing = if offset == 0 { &[] } else { CLOSINGS[0] };
        _ = file.write_all_at(closing, offset).and_then(|()| file.set_len(offset + closing.len() as u64));
    })
}

fn explain(path: &Path, error: io::Error) -> Error {
    Error::Settings(format!(
        "cannot write statistics to {}: {error}; name a regular, writable file",
        path.display()
    ))
}
