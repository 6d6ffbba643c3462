//! A JSON file with one list that grows during a run.
//!
//! Items are added in batches, each under a file lock and each followed by the closing brackets. So the file is whole
//! JSON between batches, memory use is flat, and all the processes of one run can share it.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::replace_file;
use crate::{Error, Result};

/// How long items are gathered for. A signal or a crash loses at most those of one such period.
const BATCH_PERIOD: Duration = Duration::from_millis(5);

/// The text around the list's items.
pub(super) struct Layout {
    /// What messages call them.
    pub contents: &'static str,
    /// It ends with the list's bracket.
    pub opening: String,
    /// What ends the file while so many processes have started on it and not finished. It always has one length, and no
    /// digits but that number's.
    pub closing: fn(u32) -> String,
}

impl Layout {
    /// Replaces the file at `path` with one that has no items yet.
    pub fn start(&self, path: &Path) -> Result<()> {
        let result = match path.metadata() {
            Ok(found) if !found.is_file() => Err(io::Error::other("it is no regular file")),
            _ => replace_file(path, (self.opening.clone() + &(self.closing)(0)).as_bytes()),
        };
        result.map_err(|error| self.explain(path, error))
    }

    /// `items` has a comma before each. `change` is added to the number of unfinished processes.
    fn append(&self, file: &File, items: &[u8], change: i32) -> io::Result<()> {
        // Some cluster file systems have no locks. One process alone needs none.
        let _ = file.lock();
        let (mut text, length) = (Vec::new(), file.metadata()?.len());
        let (offset, is_first, unfinished) = if length == 0 {
            text.extend(self.opening.bytes());
            (0, true, 0)
        } else {
            let mut tail = vec![0; 1 + (self.closing)(0).len()];
            let start = length.saturating_sub(tail.len() as u64);
            file.read_at(&mut tail, start)?;
            let digits: String =
                tail.iter().map(|&byte| char::from(byte)).filter(char::is_ascii_digit).collect();
            let unfinished = digits.parse().unwrap_or(0);
            if !tail.ends_with((self.closing)(unfinished).as_bytes()) {
                return Err(io::Error::other("it holds something else"));
            }
            (start + 1, tail[0] == b'[', unfinished)
        };
        text.extend(items.iter().skip(is_first.into()));
        text.extend((self.closing)(unfinished.saturating_add_signed(change)).bytes());
        file.write_all_at(&text, offset).inspect_err(|_| {
            // On a full disk, what was there before stays readable.
            let closing = if offset == 0 { String::new() } else { (self.closing)(unfinished.max(1)) };
            _ = file
                .write_all_at(closing.as_bytes(), offset)
                .and_then(|()| file.set_len(offset + closing.len() as u64));
        })
    }

    fn explain(&self, path: &Path, error: io::Error) -> Error {
        let (contents, path) = (self.contents, path.display());
        Error::Settings(format!("cannot write {contents} to {path}: {error}; name a regular, writable file"))
    }
}

pub(super) struct Journal {
    /// Absolute, since the program may change its working directory.
    path: PathBuf,
    layout: Layout,
    batch: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    /// Items, each after a comma.
    text: Vec<u8>,
    /// Whether a thread is about to write them.
    is_due: bool,
    /// `None` until the run has ended; then whether it was complete.
    ending: Option<bool>,
    /// Once items have been lost, the file must never look complete.
    has_gap: bool,
    /// Whether the file counts this process as unfinished.
    is_counted: bool,
    /// What went wrong when that thread wrote.
    failure: Option<Error>,
}

impl Journal {
    /// Continues the file at `path`, or starts it if there is none.
    pub fn open(path: &Path, layout: Layout) -> Result<Arc<Self>> {
        let path = path::absolute(path).map_err(|error| layout.explain(path, error))?;
        let journal = Self { path, layout, batch: Mutex::default() };
        journal.write(&mut journal.batch.lock())?;
        Ok(Arc::new(journal))
    }

    pub fn add(self: &Arc<Self>, items: impl IntoIterator<Item: Serialize>) -> Result<()> {
        let mut batch = self.batch.lock();
        for item in items {
            batch.text.extend(b",\n");
            serde_json::to_writer(&mut batch.text, &item)
                .map_err(|error| self.layout.explain(&self.path, error.into()))?;
        }
        let write_soon = || {
            let journal = self.clone();
            std::thread::Builder::new().spawn(move || {
                std::thread::sleep(BATCH_PERIOD);
                let batch = &mut journal.batch.lock();
                (batch.is_due, batch.failure) = (false, journal.write(batch).err());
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
        let is_unfinished = batch.ending != Some(true) || batch.has_gap;
        let change =
            i32::from(is_unfinished) - i32::from(std::mem::replace(&mut batch.is_counted, is_unfinished));
        let result = file.and_then(|file| self.layout.append(&file, &batch.text, change));
        batch.text.clear();
        batch.has_gap |= result.is_err();
        batch.failure.take().map_or(result.map_err(|error| self.layout.explain(&self.path, error)), Err)
    }
}
