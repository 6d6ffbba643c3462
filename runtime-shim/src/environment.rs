//! Makes the paths in warpstep's variables absolute, before the program or its children change directory.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use warpstep_device::Settings;

unsafe extern "C" {
    static environ: *mut *mut c_char;
}

/// Changes the C library's list itself, since shells replace `setenv` with one that does not work before `main`.
pub fn anchor_paths() {
    // SAFETY: the list is null, or holds C strings and then a null pointer. Each entry is replaced by one store, with
    // a string that is never freed, so a thread that is reading the list sees either.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            if let Some(anchored) = anchored(CStr::from_ptr(*entry).to_bytes()) {
                *entry = anchored.into_raw();
            }
            entry = entry.add(1);
        }
    }
}

/// What takes the place of an entry `NAME=VALUE`, if anything does.
fn anchored(entry: &[u8]) -> Option<CString> {
    let equals = entry.iter().position(|&byte| byte == b'=')?;
    let name = str::from_utf8(&entry[..equals]).ok()?;
    let value = Settings::anchored(name, OsStr::from_bytes(&entry[equals + 1..]))?;
    CString::new([&entry[..=equals], value.as_bytes()].concat()).ok()
}
