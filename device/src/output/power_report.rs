//! Writes AccelWattch's report, for the GPUs that have `statistics.accelwattch`.

use std::fs::File;
use std::io::{self, Write};

use warpstep_gpgpusim::accelwattch::{FILE, Totals};

use super::Entry;

/// As with AccelWattch, a process replaces the file.
#[derive(Default)]
pub(super) struct PowerReport {
    file: Option<File>,
    totals: Totals,
}

impl PowerReport {
    /// Adds a launch, if it was timed. An error is a message for the user.
    pub fn add(&mut self, entry: &Entry) -> Result<(), String> {
        let (Some(report), Some(seconds)) = (entry.timing, entry.seconds) else {
            return Ok(());
        };
        let text = self
            .totals
            .after(entry.id, entry.name, &report.consumption.energy, seconds);
        self.write(&text)
            .map_err(|error| format!("cannot write {FILE}: {error}"))
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::create(FILE)?),
        };
        file.write_all(text.as_bytes())
    }
}
