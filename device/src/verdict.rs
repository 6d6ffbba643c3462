//! Tells the first process of a run what the others have done: that one could not be simulated, since a script may
//! ignore its exit code, and that one has launched a kernel.
//!
//! A variable names that process and, for each piece of news, a file that does not exist. A process with news creates
//! the file, and the first one removes it when it ends.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path};
use std::{env, io, process};

use crate::variables::variable;

/// Its value is `PROCESS:TALKS:STEM`. The files' names are the stem with an ending each.
const VERDICT: &str = "WARPSTEP_VERDICT";

/// Where the processes of one run note a failure, or a launch.
pub struct Verdict {
    first_process: u32,
    /// Whether the run is to say so if it launches nothing.
    talks: bool,
    failure_file: CString,
    launch_file: CString,
}

impl Verdict {
    /// The variable for a run whose first process is this one. `talks` is as in [`Settings`](crate::Settings).
    pub fn new_variable(talks: bool) -> io::Result<(&'static str, OsString)> {
        let unguessable = RandomState::new().hash_one(process::id());
        let stem = env::temp_dir().join(format!("warpstep-{unguessable:016x}"));
        let mut value = OsString::from(format!("{}:{talks}:", process::id()));
        value.push(path::absolute(stem)?);
        Ok((VERDICT, value))
    }

    /// The verdict of the run which this process is part of.
    pub fn from_environment() -> Option<Self> {
        let value = variable(VERDICT)?.into_vec();
        let mut parts = value.splitn(3, |&byte| byte == b':');
        let first_process = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
        let talks = parts.next()? == b"true";
        let stem = parts.next()?;
        let file = |ending: &str| CString::new([stem, ending.as_bytes()].concat()).ok();
        Some(Self {
            first_process,
            talks,
            failure_file: file(".failed")?,
            launch_file: file(".launched")?,
        })
    }

    /// Notes a failure.
    pub fn fail(&self) {
        self.create(&self.failure_file);
    }

    /// In the first process, whether a failure has been noted since the last call. A signal handler can call this.
    pub fn take_failure(&self) -> bool {
        self.is_first_process() && remove(&self.failure_file)
    }

    /// Notes a launch. The first process knows of its own, and so leaves no file behind if it is killed.
    pub fn note_launch(&self) {
        if self.talks && !self.is_first_process() {
            self.create(&self.launch_file);
        }
    }

    /// Whether it is for this process to say so if the run has launched nothing.
    pub fn reports_idle_run(&self) -> bool {
        self.talks && self.is_first_process()
    }

    /// In that process, whether another has noted a launch since the last call. A signal handler can call this.
    pub fn take_launch(&self) -> bool {
        self.is_first_process() && remove(&self.launch_file)
    }

    fn is_first_process(&self) -> bool {
        process::id() == self.first_process
    }

    /// Creates a file, unless the first process has gone and would never remove it.
    fn create(&self, file: &CStr) {
        if Path::new(&format!("/proc/{}", self.first_process)).exists() {
            // Another process may have made it already.
            let _ = File::create_new(OsStr::from_bytes(file.to_bytes()));
        }
    }
}

/// Removes a file, and tells whether it was there.
fn remove(file: &CStr) -> bool {
    // SAFETY: the name is a C string.
    unsafe { libc::unlink(file.as_ptr()) == 0 }
}
