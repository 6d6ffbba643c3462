//! Where a device writes.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

/// Where a device's output and messages go.
pub trait Console: Send + Sync {
    /// What kernels printed, for the program's standard output.
    fn print(&self, text: &[u8]);
    /// What kernels printed for the program's standard error.
    fn print_error(&self, text: &[u8]) {
        // There is nowhere to report that standard error is closed.
        let _ = io::stderr().write_all(text);
    }
    /// A message from warpstep about something that hardware would have done too.
    fn warn(&self, message: &str) {
        self.print_error(format!("warpstep: {message}\n").as_bytes());
    }
    /// A message from warpstep after which the run must not count as a success.
    fn fail(&self, message: &str);
    /// The program has asked for a launch, which may yet be refused.
    fn note_launch(&self) {}
    /// Ends the process, which must not go on with the results of a kernel that was cut short.
    fn end_program(&self) -> ! {
        std::process::exit(1)
    }
}

/// The standard streams, and whether a failure has been written to them.
#[derive(Default)]
pub struct Terminal {
    has_failed: AtomicBool,
}

impl Terminal {
    /// A failure if something could not be simulated.
    pub fn exit_code(&self) -> ExitCode {
        if self.has_failed.load(Ordering::Relaxed) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        }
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
