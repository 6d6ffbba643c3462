//! Keeps the host program's floating-point mode and a kernel's apart.

use std::ffi::c_int;

/// Room for C's `fenv_t` on any host.
#[repr(C, align(16))]
struct Environment([u8; 64]);

/// C's `FE_DFL_ENV`.
const DEFAULT: *const Environment = usize::MAX as *const Environment;

unsafe extern "C" {
    fn fegetenv(environment: *mut Environment) -> c_int;
    fn fesetenv(environment: *const Environment) -> c_int;
}

/// While this lives, the thread rounds to nearest, keeps subnormals and traps on nothing.
pub(crate) struct DefaultFloatMode(Environment);

impl DefaultFloatMode {
    pub fn enter() -> Self {
        let mut saved = Environment([0; 64]);
        // SAFETY: the buffer is large enough, and the default mode is the one that Rust assumes.
        unsafe {
            fegetenv(&mut saved);
            fesetenv(DEFAULT);
        }
        Self(saved)
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        // SAFETY: this is what `fegetenv` gave.
        unsafe { fesetenv(&self.0) };
    }
}
