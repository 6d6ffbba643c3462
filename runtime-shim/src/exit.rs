//! The end of the process: what becomes of unfinished work, of the statistics and of the exit code.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use crate::{call, library_log, process, stack};

/// What the exit code becomes, in place of 0, when something could not be simulated.
pub const FAILURE: c_int = 1;
/// How long writing the statistics may take: after `_exit`, and once a signal handler has interrupted a call.
const DEADLINE_SECONDS: u32 = 30;
const INTERRUPTED_DEADLINE_SECONDS: u32 = 2;

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static HAS_INTERRUPTED_CALL: AtomicBool = AtomicBool::new(false);
/// Whether a module has registered its exit handler since [`note_exit`] was last registered.
static HAS_NEW_MODULE: AtomicBool = AtomicBool::new(false);
/// The status with which [`at_deadline`] ends the process.
static STATUS_AT_DEADLINE: AtomicI32 = AtomicI32::new(0);

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Called when the library is loaded, so that its exit handler runs after all of the program's.
pub fn install_handler() {
    // SAFETY: the library is never unloaded, so the handler stays valid.
    unsafe { on_exit(at_exit, ptr::null_mut()) };
}

/// Whether `exit` is running its handlers.
pub fn is_exiting() -> bool {
    IS_EXITING.load(Ordering::Relaxed)
}

/// Whether `exit` was called from inside an entry point, which may still hold any lock.
pub fn has_interrupted_call() -> bool {
    HAS_INTERRUPTED_CALL.load(Ordering::Relaxed)
}

pub fn note_new_module() {
    HAS_NEW_MODULE.store(true, Ordering::Relaxed);
}

/// A module is unregistered by one handler, both at `dlclose` and at `exit`. Handlers run latest first, so this
/// registers one after the modules' that tells them which it is.
pub fn precede_modules() {
    if HAS_NEW_MODULE.load(Ordering::Relaxed) && HAS_NEW_MODULE.swap(false, Ordering::Relaxed) {
        // SAFETY: the library is never unloaded, so the handler stays valid.
        unsafe { on_exit(note_exit, ptr::null_mut()) };
    }
}

extern "C" fn note_exit(_: c_int, _: *mut c_void) {
    IS_EXITING.store(true, Ordering::Relaxed);
    HAS_INTERRUPTED_CALL.store(call::is_under_way(), Ordering::Relaxed);
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    finish(status);
    if final_status(status) != status {
        // SAFETY: glibc lets a handler call `exit`. It runs the remaining handlers and uses the later status.
        unsafe { libc::exit(FAILURE) };
    }
}

fn finish(status: c_int) {
    let Ok(devices) = process::started() else {
        return library_log::log_libraries();
    };
    if call::is_under_way() {
        // SAFETY: a null pointer stands for every open file.
        unsafe { libc::fflush(ptr::null_mut()) };
        return finish_interrupted(status);
    }
    write_out(|| {
        devices[0].await_at_exit(status & 0xff == 0);
        devices.iter().for_each(|device| device.close());
    });
}

/// The call that a signal handler has interrupted may hold the queue's lock, so nothing can be waited for.
fn finish_interrupted(status: c_int) {
    set_deadline(INTERRUPTED_DEADLINE_SECONDS, status);
    write_out(|| {
        process::started()
            .unwrap_or_default()
            .iter()
            .for_each(|device| device.flush_partial())
    });
    // SAFETY: the call touches no memory.
    unsafe { libc::alarm(0) };
}

fn write_out(action: impl FnOnce()) {
    let action = std::panic::AssertUnwindSafe(|| {
        library_log::log_libraries();
        action()
    });
    if stack::with_enough(|| std::panic::catch_unwind(action)).is_err() {
        process::fail("the statistics may be incomplete, after the internal error above");
    }
}

/// A signal handler that ends the process may have interrupted the holder of a lock that it then waits for. The
/// statistics stay partial in that case.
fn set_deadline(seconds: u32, status: c_int) {
    STATUS_AT_DEADLINE.store(status, Ordering::Relaxed);
    let mut alarm = MaybeUninit::uninit();
    // SAFETY: the set is filled in before it is read, and the handler makes only system calls.
    unsafe {
        libc::alarm(seconds);
        libc::signal(
            libc::SIGALRM,
            at_deadline as *const () as libc::sighandler_t,
        );
        libc::sigemptyset(alarm.as_mut_ptr());
        libc::sigaddset(alarm.as_mut_ptr(), libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, alarm.as_ptr(), ptr::null_mut());
    }
}

extern "C" fn at_deadline(_signal: c_int) {
    end_now(STATUS_AT_DEADLINE.load(Ordering::Relaxed))
}

/// Ends the process, with none of its exit handlers.
pub fn end_now(status: c_int) -> ! {
    loop {
        // SAFETY: the call touches no memory, and ends the process.
        unsafe { libc::syscall(libc::SYS_exit_group, final_status(status)) };
    }
}

/// Says the run's last words, and gives the status to end with in place of the program's. It takes no lock, so a signal
/// handler can call it.
fn final_status(status: c_int) -> c_int {
    let has_failed = process::has_failed();
    // A failure has been explained already.
    if process::take_idle_run() && !has_failed {
        say(
            "warpstep: no kernel was launched; if you expected some, the program may have fallen back to the CPU\n",
        );
    }
    if !has_failed || status & 0xff != 0 {
        return status;
    }
    say("warpstep: the run has failed (see above), so its exit code is 1\n");
    FAILURE
}

fn say(line: &str) {
    // SAFETY: the text is readable.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

// These three take the place of the C library's, which run no exit handlers.

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    // Python's workers end in this way. A child of `vfork` shares the devices' memory, and must leave them alone.
    if status == 0 && process::has_started_here() {
        if call::is_under_way() {
            finish_interrupted(status);
        } else {
            set_deadline(DEADLINE_SECONDS, status);
            write_out(|| {
                process::started()
                    .unwrap_or_default()
                    .iter()
                    .for_each(|device| device.flush())
            });
        }
    }
    end_now(status)
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

#[unsafe(no_mangle)]
extern "C" fn quick_exit(status: c_int) -> ! {
    finish(status);
    // SAFETY: the name is a C string, and the C library's function of that name has this signature.
    let original: Option<extern "C" fn(c_int) -> !> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"quick_exit".as_ptr())) };
    original.map_or_else(|| _exit(status), |original| original(final_status(status)))
}
