//! Reads, changes and writes one value in the host's memory.

use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

/// Replaces a value with a function of it. If other host threads may be doing so too, the value `is_contended`,
/// and `change` may be called more than once.
///
/// # Safety
/// The pointer must be valid and aligned for `size` bytes.
#[inline(always)]
pub(crate) unsafe fn update(
    pointer: *mut u8,
    size: u32,
    is_contended: bool,
    mut change: impl FnMut(u64) -> u64,
) {
    macro_rules! update_as {
        ($atomic:ty, $word:ty) => {{
            // SAFETY: the caller vouches for the pointer.
            let cell = unsafe { <$atomic>::from_ptr(pointer.cast()) };
            let mut old = cell.load(Ordering::Acquire);
            loop {
                let new = change(old.into()) as $word;
                if !is_contended {
                    cell.store(new, Ordering::Relaxed);
                    break;
                }
                // Leaving a value as it is needs no write, which spares other threads' caches.
                if new == old {
                    break;
                }
                match cell.compare_exchange_weak(old, new, Ordering::SeqCst, Ordering::Acquire) {
                    Ok(_) => break,
                    Err(current) => old = current,
                }
            }
        }};
    }
    match size {
        2 => update_as!(AtomicU16, u16),
        4 => update_as!(AtomicU32, u32),
        _ => update_as!(AtomicU64, u64),
    }
}

/// Asks for a cache line in order to write it. Host atomics wait for one another, but prefetches do not.
#[inline(always)]
pub(crate) fn prefetch_for_writing(pointer: *const u8) {
    // SAFETY: a prefetch has no effect, and is a no-operation on processors that lack it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) pointer, options(nostack, readonly, preserves_flags));
    }
    _ = pointer;
}
