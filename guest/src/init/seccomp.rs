//! Puts the guest, and all that it starts, under a seccomp program that the host has made.

use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;

pub fn load(file: &Path) -> io::Result<()> {
    let step = |bytes: &[u8]| libc::sock_filter {
        code: u16::from_ne_bytes([bytes[0], bytes[1]]),
        jt: bytes[2],
        jf: bytes[3],
        k: u32::from_ne_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]),
    };
    let mut steps: Vec<_> = fs::read(file)?.chunks_exact(size_of::<libc::sock_filter>()).map(step).collect();
    let program = libc::sock_fprog {
        len: steps.len().try_into().map_err(io::Error::other)?,
        filter: steps.as_mut_ptr(),
    };
    prctl::set_no_new_privs()?;
    // SAFETY: the program outlives the call, which copies it.
    Errno::result(unsafe {
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program)
    })?;
    Ok(())
}
