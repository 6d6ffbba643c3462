//! The process's one device, its messages, and its exit code.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use warpstep_device::{Console, Device, Settings};

use crate::error::{Code, Result};

/// What the exit code becomes, in place of 0, when something could not be simulated.
const FAILURE: c_int = 1;
/// After this many different messages, further warnings are dropped.
const MAX_MESSAGES: usize = 1000;

static DEVICE: OnceLock<warpstep_device::Result<Arc<Device>>> = OnceLock::new();
static HAS_FAILED: AtomicBool = AtomicBool::new(false);
/// Whether this is a child forked after the device was created. As on hardware, it cannot use the device.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The device, created now if need be.
pub fn start() -> Result<&'static Arc<Device>> {
    DEVICE.get_or_init(|| Device::new(&Settings::of_program()?, Arc::new(ProgramConsole)));
    started()
}

/// The device, if it has been created.
pub fn started() -> Result<&'static Arc<Device>> {
    match DEVICE.get() {
        Some(device) if !is_forked() => device.as_ref().map_err(|error| error.clone().into()),
        _ => Err(Code::NotInitialized.into()),
    }
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

/// Tells the user something, once however often it happens.
pub fn warn(message: &str) {
    say(message, MAX_MESSAGES);
}

/// Tells the user what could not be simulated, and keeps the exit code from being 0.
pub fn fail(message: &str) {
    HAS_FAILED.store(true, Ordering::Relaxed);
    say(message, 2 * MAX_MESSAGES);
}

fn say(message: &str, limit: usize) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut said = SAID.lock();
    if said.len() < limit && said.insert(message.into()) {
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
}

/// Runs when the library is loaded, so that its exit handler runs after all of the program's.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = install_handlers;

extern "C" fn install_handlers() {
    // SAFETY: the library is never unloaded, so the handlers stay valid.
    unsafe {
        on_exit(at_exit, ptr::null_mut());
        libc::pthread_atfork(None, None, Some(in_forked_child));
    }
}

extern "C" fn in_forked_child() {
    IS_FORKED.store(DEVICE.get().is_some(), Ordering::Relaxed);
    HAS_FAILED.store(false, Ordering::Relaxed);
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if let Ok(device) = started() {
        device.finish();
    }
    if status & 0xff == 0 && HAS_FAILED.load(Ordering::Relaxed) {
        let message = format!("warpstep: the run is incomplete (see above), so its exit code is {FAILURE}\n");
        ProgramConsole.print_error(message.as_bytes());
        // SAFETY: glibc lets a handler call `exit`. It runs the remaining handlers and uses the later status.
        unsafe { libc::exit(FAILURE) };
    }
}
