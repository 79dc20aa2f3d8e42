//! Answers the one run-time symbol look-up that matters in a static program. See `build.rs`.

use std::ffi::{CStr, c_char, c_void};

/// Without this the `getrandom` crate falls back on /dev/urandom, which an empty root lacks.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_dlsym(_library: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: callers of `dlsym` pass a C string.
    let wanted = unsafe { CStr::from_ptr(name) } == c"getrandom";
    if wanted { nix::libc::getrandom as *mut c_void } else { std::ptr::null_mut() }
}
