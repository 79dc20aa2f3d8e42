//! What a process that serves links runs on.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The wall clock, since 1970.
pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Allows this process as many descriptors as it may have, and returns the old soft and hard limits.
pub fn raise_descriptor_limit() -> io::Result<(libc::rlim_t, libc::rlim_t)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // macOS reports no hard limit, and refuses more than this.
    let most = if cfg!(target_os = "macos") { hard.min(10_240) } else { hard };
    setrlimit(Resource::RLIMIT_NOFILE, most.max(soft), hard)?;
    Ok((soft, hard))
}

/// Has tokio watch `fd`.
pub fn register(fd: impl Into<Arc<OwnedFd>>, interest: Interest) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: an `OwnedFd` is the same open descriptor for as long as it exists, and no caller swaps it.
    Ok(unsafe { AsyncFd::register_with_interest(fd.into(), interest) }?)
}

/// The runtime of the guest and of the daemon: one thread for the links, and one for each blocking job.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    super::memory::keep_spare();
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Looking for new events after each task keeps small calls quick while bulk keeps the thread busy.
        .event_interval(1)
        // A job that waits for a stalled reader must not keep another from starting.
        .max_blocking_threads(4 * crate::link::limits::MAX_HOST_STREAMS)
        .build()
}
