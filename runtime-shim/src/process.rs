//! The process's devices and its messages, and whether it has failed.

use std::collections::BTreeSet;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use warpstep_device::{Console, Device, Settings, Verdict};

use crate::error::{Code, Result};
use crate::modules::MODULES;
use crate::{environment, exit, threads};

/// After this many different messages, further warnings are dropped.
const MAX_MESSAGES: usize = 1000;

static DEVICES: OnceLock<warpstep_device::Result<Vec<Arc<Device>>>> = OnceLock::new();
/// The id of the process in which something could not be simulated. A child inherits the value and not the blame.
static FAILED_IN: AtomicU32 = AtomicU32::new(0);
/// Whether this process has asked for a launch, or has settled at its end whether its run has.
static HAS_LAUNCHED: AtomicBool = AtomicBool::new(false);
/// Where the processes of a `warpstep run` share the blame.
static VERDICT: OnceLock<Option<Verdict>> = OnceLock::new();
/// The id of the process that created the devices.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);
/// Whether this is a child forked after the device was created. As on hardware, it cannot use the device.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
}

/// The devices, created now if need be. Bad settings end the process: few programs survive a CUDA that never starts.
pub fn start() -> Result<&'static [Arc<Device>]> {
    exit::precede_modules();
    if DEVICES.get().is_none() && !is_forked() {
        create_devices();
    }
    started()
}

#[cold]
fn create_devices() {
    // Making the compiler takes the loader's lock, whose holder may be a constructor that is waiting for the devices.
    let prepared = Settings::of_program().and_then(|settings| Ok((settings.compiler()?, settings)));
    let mut is_first = false;
    STARTED_IN.store(std::process::id(), Ordering::Relaxed);
    let devices = DEVICES.get_or_init(|| {
        is_first = true;
        let (compiler, settings) = prepared?;
        let devices = Device::all(&settings, compiler, Arc::new(ProgramConsole))?;
        MODULES
            .all()
            .iter()
            .for_each(|module| module.review(&devices));
        Ok(devices)
    });
    if let (Err(error @ warpstep_device::Error::Settings(_)), true) = (devices, is_first) {
        fail(&error.to_string());
        ProgramConsole.end_program();
    }
}

/// The devices, if they have been created.
pub fn started() -> Result<&'static [Arc<Device>]> {
    match DEVICES.get() {
        Some(devices) if !is_forked() => devices.as_deref().map_err(|error| error.clone().into()),
        _ => Err(Code::NotInitialized.into()),
    }
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

pub fn has_started_here() -> bool {
    STARTED_IN.load(Ordering::Relaxed) == std::process::id()
}

/// Whether something could not be simulated in this process or, if it is the first of a run, in any. It takes no lock.
pub fn has_failed() -> bool {
    if verdict().is_some_and(Verdict::take_failure) {
        FAILED_IN.store(std::process::id(), Ordering::Relaxed);
    }
    FAILED_IN.load(Ordering::Relaxed) == std::process::id()
}

/// Whether to tell the user that no process of the run has launched a kernel. It is true at most once, and takes no lock.
pub fn take_idle_run() -> bool {
    let Some(verdict) = verdict().filter(|verdict| verdict.reports_idle_run()) else {
        return false;
    };
    let has_launched_here = HAS_LAUNCHED.swap(true, Ordering::Relaxed);
    let has_launched_elsewhere = verdict.take_launch();
    !has_launched_here && !has_launched_elsewhere
}

fn verdict() -> Option<&'static Verdict> {
    VERDICT.get()?.as_ref()
}

/// Tells the user something, once however often it happens.
pub fn warn(message: &str) {
    say(message, MAX_MESSAGES);
}

/// Tells the user what could not be simulated, and keeps the exit code from being 0.
pub fn fail(message: &str) {
    let is_new = FAILED_IN.swap(std::process::id(), Ordering::Relaxed) != std::process::id();
    if is_new && let Some(verdict) = verdict() {
        verdict.fail();
    }
    say(message, 2 * MAX_MESSAGES);
}

fn say(message: &str, limit: usize) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_new = || {
        let mut said = SAID.lock();
        said.len() < limit && said.insert(message.into())
    };
    // In a forked child, one of the parent's other threads may have left the lock held.
    if is_forked() && SAID.is_locked() || is_new() {
        ProgramConsole.print_error(format!("warpstep: {message}\n").as_bytes());
    }
}

struct ProgramConsole;

impl Console for ProgramConsole {
    /// Goes through the C library's buffer, to keep its place among the program's own output.
    fn print(&self, text: &[u8]) {
        // SAFETY: the slice is readable, and the C library keeps `stdout` valid.
        unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
            libc::fflush(stdout);
        }
    }

    fn warn(&self, message: &str) {
        warn(message);
    }

    fn fail(&self, message: &str) {
        fail(message);
    }

    fn note_launch(&self) {
        let is_first = !HAS_LAUNCHED.swap(true, Ordering::Relaxed);
        if is_first && let Some(verdict) = verdict() {
            verdict.note_launch();
        }
    }

    /// Runs none of the program's exit handlers, which might wait for the work that this thread is in the middle of.
    fn end_program(&self) -> ! {
        // SAFETY: a null pointer stands for every open file.
        unsafe { libc::fflush(ptr::null_mut()) };
        exit::end_now(exit::FAILURE)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    environment::anchor_paths();
    VERDICT.get_or_init(Verdict::from_environment);
    threads::prepare();
    exit::install_handler();
    // SAFETY: the library is never unloaded, so the handler stays valid.
    unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
}

/// A thread that was creating the devices does not exist in the child, so they count as created.
extern "C" fn in_forked_child() {
    IS_FORKED.store(STARTED_IN.load(Ordering::Relaxed) != 0, Ordering::Relaxed);
}
