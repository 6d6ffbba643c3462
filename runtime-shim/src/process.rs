//! The process's devices, its messages, and its exit code.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use warpstep_device::{Console, Device, Settings};

use crate::error::{Code, Result};
use crate::modules::MODULES;

/// What the exit code becomes, in place of 0, when something could not be simulated.
const FAILURE: c_int = 1;
/// After this many different messages, further warnings are dropped.
const MAX_MESSAGES: usize = 1000;
/// How long `_exit` may take to write the statistics.
const FLUSH_SECONDS: u32 = 30;

static DEVICES: OnceLock<warpstep_device::Result<Vec<Arc<Device>>>> = OnceLock::new();
/// The id of the process in which something could not be simulated. A child inherits the value and not the blame.
static FAILED_IN: AtomicU32 = AtomicU32::new(0);
/// The id of the process that created the devices.
static STARTED_IN: AtomicU32 = AtomicU32::new(0);
/// Whether this is a child forked after the device was created. As on hardware, it cannot use the device.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// The devices, created now if need be. Bad settings end the process: few programs survive a CUDA that never starts.
pub fn start() -> Result<&'static [Arc<Device>]> {
    let mut is_first = false;
    let devices = DEVICES.get_or_init(|| {
        is_first = true;
        STARTED_IN.store(std::process::id(), Ordering::Relaxed);
        let devices = Device::all(&Settings::of_program()?, Arc::new(ProgramConsole))?;
        MODULES.all().iter().for_each(|module| module.review(&devices));
        Ok(devices)
    });
    if let (Err(error @ warpstep_device::Error::Settings(_)), true) = (devices, is_first) {
        fail(&error.to_string());
        ProgramConsole.end_program();
    }
    started()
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

/// Tells the user something, once however often it happens.
pub fn warn(message: &str) {
    say(message, MAX_MESSAGES);
}

/// Tells the user what could not be simulated, and keeps the exit code from being 0.
pub fn fail(message: &str) {
    FAILED_IN.store(std::process::id(), Ordering::Relaxed);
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

    /// Runs none of the program's exit handlers, which might wait for the work that this thread is in the middle of.
    fn end_program(&self) -> ! {
        // SAFETY: a null pointer stands for every open file.
        unsafe { libc::fflush(ptr::null_mut()) };
        _exit(FAILURE)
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
    IS_FORKED.store(DEVICES.get().is_some(), Ordering::Relaxed);
}

fn with_each_device(action: fn(&Device)) {
    crate::library_log::log_libraries();
    let all = || started().unwrap_or_default().iter().for_each(|device| action(device));
    if std::panic::catch_unwind(all).is_err() {
        fail("the statistics may be incomplete, after the internal error above");
    }
}

/// The status to end with in place of the program's. It takes no lock, so a signal handler can call it.
fn final_status(status: c_int) -> c_int {
    const MESSAGE: &[u8] = b"warpstep: the run has failed (see above), so its exit code is 1\n";
    if status & 0xff != 0 || FAILED_IN.load(Ordering::Relaxed) != std::process::id() {
        return status;
    }
    // SAFETY: the message is readable.
    unsafe { libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len()) };
    FAILURE
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    with_each_device(Device::finish);
    if final_status(status) != status {
        // SAFETY: glibc lets a handler call `exit`. It runs the remaining handlers and uses the later status.
        unsafe { libc::exit(FAILURE) };
    }
}

// These three take the place of the C library's, which run no exit handlers.

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    // Python's workers end in this way. A child of `vfork` shares the devices' memory, and must leave them alone.
    if status == 0 && STARTED_IN.load(Ordering::Relaxed) == std::process::id() {
        // SAFETY: neither call touches memory. They end the process if this is a signal handler that waits for a lock.
        unsafe {
            libc::signal(libc::SIGALRM, libc::SIG_DFL);
            libc::alarm(FLUSH_SECONDS);
        }
        with_each_device(Device::flush);
    }
    loop {
        // SAFETY: the call touches no memory, and ends the process.
        unsafe { libc::syscall(libc::SYS_exit_group, final_status(status)) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

#[unsafe(no_mangle)]
extern "C" fn quick_exit(status: c_int) -> ! {
    with_each_device(Device::finish);
    // SAFETY: the name is a C string, and the C library's function of that name has this signature.
    let original: Option<extern "C" fn(c_int) -> !> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"quick_exit".as_ptr())) };
    original.map_or_else(|| _exit(status), |original| original(final_status(status)))
}
