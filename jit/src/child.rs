//! Runs another program where the simulated one cannot see it.
//!
//! An ordinary child raises `SIGCHLD` and can be collected by the program's own `wait`, or by the kernel if the program
//! ignores that signal. A child that is cloned with no exit signal does neither, but only until it calls `exec`. So
//! such a clone stands in between: it starts the other program as its own child, and waits for it.

use std::ffi::{c_int, c_void};
use std::io::{self, Seek, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Output};
use std::{ptr, thread};

use memmap2::MmapMut;

const STACK_BYTES: usize = 1 << 20;

/// What the clone is to do, and what came of it.
struct Request<'a> {
    command: &'a mut Command,
    input: &'a [u8],
    output: io::Result<Output>,
}

/// Like [`Command::output`], with these bytes as standard input. The program does not load warpstep's library.
pub fn output(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    command.env_remove("LD_PRELOAD").env_remove("LD_AUDIT");
    let killed = io::Error::other("the process that waits for it was killed");
    let mut request = Request { command, input, output: Err(killed) };
    // The thread that clones is suspended meanwhile, and the caller's may have to take the program's signals.
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || clone_and_wait(&mut request))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    request.output
}

fn clone_and_wait(request: &mut Request) -> io::Result<()> {
    let mut stack = MmapMut::map_anon(STACK_BYTES)?;
    let top = stack.as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: this thread is suspended until the clone has ended. So the clone has the stack, the request and this
    // thread's thread-local storage to itself, and can do whatever this thread could.
    let clone = unsafe { libc::clone(serve, top, flags, ptr::from_mut(request).cast()) };
    if clone == -1 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call is given no memory to write.
    unsafe { libc::waitpid(clone, ptr::null_mut(), libc::__WCLONE) };
    Ok(())
}

/// The clone shares the program's memory, and has its own copies of its descriptors and signal handlers.
extern "C" fn serve(request: *mut c_void) -> c_int {
    // SAFETY: the pointer is the one that `clone_and_wait` passed, and the calls change only the clone's copies.
    let request = unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        // Holding the program's pipes open would keep their readers waiting.
        libc::syscall(libc::SYS_close_range, libc::STDERR_FILENO + 1, u32::MAX, 0);
        &mut *request.cast::<Request>()
    };
    if let Ok(output) = catch_unwind(AssertUnwindSafe(|| run(request.command, request.input))) {
        request.output = output;
    }
    0
}

fn run(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    // A file never blocks its writer, as a pipe would while the program's output is not being read.
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    let output = command.stdin(file).output();
    // The descriptor is the clone's, so it must be closed here and not where the command is dropped.
    command.stdin(std::process::Stdio::null());
    output
}
