//! The statistics file.
//!
//! Launches are added in batches, each under a file lock and each followed by the closing brackets. So the
//! file is whole JSON between batches, memory use is flat, and all the processes of one run can share it.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use warpstep_executor::Report;

use crate::code::Origin;
use crate::{Error, Gpu, Result};

const CLOSING: &[u8] = b"\n]}\n";
/// How long launches are gathered for. It bounds what a crash can lose to the launches of one such period.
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
    pub engine: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<&'a Report>,
}

/// Replaces the file at `path` with statistics that have no launches yet.
pub fn start_statistics(path: &Path, gpu: &Gpu) -> Result<()> {
    File::create(path)
        .and_then(|file| append(&file, &opening(gpu), b""))
        .map_err(|error| explain(path, error))
}

pub(crate) struct Statistics {
    /// Absolute, since the program may change its working directory.
    path: PathBuf,
    opening: String,
    batch: Mutex<Batch>,
}

struct Batch {
    /// Entries, each after a comma.
    text: Vec<u8>,
    started: Instant,
    period: Duration,
}

impl Statistics {
    /// Continues the file at `path`, or starts it if there is none.
    pub fn new(path: &Path, gpu: &Gpu) -> Result<Self> {
        let statistics = Self {
            path: path::absolute(path).map_err(|error| explain(path, error))?,
            opening: opening(gpu),
            batch: Mutex::new(Batch { text: Vec::new(), started: Instant::now(), period: BATCH_PERIOD }),
        };
        statistics.write(&mut statistics.batch.lock())?;
        Ok(statistics)
    }

    pub fn add(&self, entry: &Entry) -> Result<()> {
        let mut batch = self.batch.lock();
        batch.text.extend(b",\n");
        serde_json::to_writer(&mut batch.text, entry).map_err(|error| explain(&self.path, error.into()))?;
        if batch.started.elapsed() >= batch.period { self.write(&mut batch) } else { Ok(()) }
    }

    /// Writes what is gathered and stops gathering: exit handlers can still launch kernels.
    pub fn finish(&self) -> Result<()> {
        let mut batch = self.batch.lock();
        batch.period = Duration::ZERO;
        self.write(&mut batch)
    }

    fn write(&self, batch: &mut Batch) -> Result<()> {
        // No descriptor is kept open, because the program may close or inherit it.
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&self.path);
        let result = file.and_then(|file| append(&file, &self.opening, &batch.text));
        batch.text.clear();
        batch.started = Instant::now();
        result.map_err(|error| explain(&self.path, error))
    }
}

/// What a file starts with.
fn opening(gpu: &Gpu) -> String {
    let (name, version, configuration) = (json!(gpu.preset), json!(env!("CARGO_PKG_VERSION")), json!(gpu));
    format!(r#"{{"format":1,"gpu":{name},"version":{version},"configuration":{configuration},"kernels":["#)
}

fn append(file: &File, opening: &str, entries: &[u8]) -> io::Result<()> {
    // Some cluster file systems have no locks. One process alone needs none.
    let _ = file.lock();
    let mut text = Vec::new();
    let (offset, is_first) = match file.metadata()?.len() {
        0 => {
            text.extend(opening.bytes());
            (0, true)
        }
        length => {
            let mut tail = [0; 1 + CLOSING.len()];
            let start = length.saturating_sub(tail.len() as u64);
            if file.read_at(&mut tail, start)? < tail.len() || !tail.ends_with(CLOSING) {
                return Err(io::Error::other("it holds something else"));
            }
            (start + 1, tail[0] == b'[')
        }
    };
    text.extend(entries.iter().skip(is_first.into()));
    text.extend(CLOSING);
    file.write_all_at(&text, offset)
}

fn explain(path: &Path, error: io::Error) -> Error {
    Error::Settings(format!(
        "cannot write statistics to {}: {error}; name a regular, writable file",
        path.display()
    ))
}
