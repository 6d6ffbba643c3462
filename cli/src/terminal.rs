//! Where a device in the command's own process writes.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use warpstep_device::Console;

/// The standard streams, and whether a failure has been written to them.
#[derive(Default)]
pub struct Terminal {
    has_failed: AtomicBool,
}

impl Terminal {
    /// A failure if something could not be simulated.
    pub fn exit_code(&self) -> ExitCode {
        if self.has_failed.load(Ordering::Relaxed) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

impl Console for Terminal {
    fn print(&self, text: &[u8]) {
        if let Err(error) = io::stdout().write_all(text) {
            self.fail(&format!("cannot print the kernel's output: {error}"));
        }
    }

    fn fail(&self, message: &str) {
        self.has_failed.store(true, Ordering::Relaxed);
        self.warn(message);
    }
}
