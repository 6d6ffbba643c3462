//! Tells warpstep's own files from the user's, which no output may replace.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// How much of a file is looked at.
const HEAD_BYTES: u64 = 16 << 10;

/// How one kind of output begins. White space does not count, since users reformat files.
#[derive(Clone, Copy)]
pub struct Signature {
    /// What messages call a file of the kind, as in "a timeline".
    pub name: &'static str,
    /// Its first words.
    pub start: &'static str,
    /// Words that follow soon.
    pub marks: &'static [&'static str],
}

impl Signature {
    /// Fails if writing to `path` would destroy something other than an earlier output of this kind.
    pub fn check(&self, path: &Path) -> io::Result<()> {
        let Some(mut head) = head_of(path)? else { return Ok(()) };
        head.retain(|byte| !byte.is_ascii_whitespace());
        let head = String::from_utf8_lossy(&head);
        let head = head.trim_start_matches('\u{feff}');
        if head.starts_with(self.start) && self.marks.iter().all(|mark| head.contains(mark)) {
            return Ok(());
        }
        let problem =
            format!("it exists and is not {} from warpstep; remove it or name another file", self.name);
        Err(io::Error::new(io::ErrorKind::AlreadyExists, problem))
    }
}

/// The first bytes of a file, unless there is nothing to lose: it is missing or empty, or is a device or a pipe.
pub fn head_of(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if !path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
        return Ok(None);
    }
    let mut head = Vec::new();
    File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(Some(head))
}
