//! Gives each call enough stack to parse, compile and run a kernel, however small its caller's is.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr;

use corosensei::stack::DefaultStack;
use parking_lot::Mutex;

/// A call stays on its thread's stack if that has this much left, as one of the usual 8 MiB has.
const ENOUGH_BYTES: usize = 6 << 20;
const SPARE_BYTES: usize = 8 << 20;

/// The spare stacks that no call is using.
static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

struct Spare(DefaultStack);

// SAFETY: a stack that is not in use is plain memory.
unsafe impl Send for Spare {}

thread_local! {
    /// The lowest address of the thread's own stack and its size, once they are known.
    static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// Runs `body` on the calling thread, on a spare stack if need be.
#[inline]
pub fn with_enough<T>(body: impl FnOnce() -> T) -> T {
    let mut body = Some(body);
    let mut result = None;
    run(&mut || result = body.take().map(|body| body()));
    result.expect("the body has run")
}

/// This is never inlined, so that the body's frame is no part of its caller's.
#[inline(never)]
fn run(body: &mut dyn FnMut()) {
    if bytes_left() >= ENOUGH_BYTES {
        return body();
    }
    // Waiting for the lock could hang a signal handler or a forked child.
    let kept = SPARES.try_lock().and_then(|mut spares| spares.pop());
    let Some(mut spare) = kept.or_else(|| DefaultStack::new(SPARE_BYTES).ok().map(Spare)) else {
        return body();
    };
    corosensei::on_stack(&mut spare.0, body);
    if let Some(mut spares) = SPARES.try_lock() {
        spares.push(spare);
    }
}

/// 0 on a stack that is not the thread's own, such as a fibre's.
fn bytes_left() -> usize {
    let (lowest, size) = BOUNDS.get().unwrap_or_else(find_bounds);
    let here = (&raw const lowest).addr();
    let left = here.wrapping_sub(lowest);
    if left < size { left } else { 0 }
}

#[cold]
fn find_bounds() -> (usize, usize) {
    let mut attributes = MaybeUninit::uninit();
    let mut lowest = ptr::null_mut();
    let mut size = 0;
    // SAFETY: the attributes are read only if they have been filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    BOUNDS.set(Some((lowest.addr(), size)));
    (lowest.addr(), size)
}
