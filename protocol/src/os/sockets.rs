//! Listening on, reaching and sizing sockets.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use nix::libc;

/// Calls `act` with a name for the socket at `path` that fits in a socket address.
pub fn at_socket<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    const FITS: usize = 100;
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if cfg!(target_os = "linux") && path.as_os_str().len() > FITS => {
            let folder = File::open(folder)?;
            act(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => act(path),
    }
}

/// Listens at `path` with the given mode, in place of a socket that nobody serves any more.
pub fn listen(path: &Path, mode: u32) -> io::Result<UnixListener> {
    at_socket(path, |path| {
        let stale =
            UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
        if stale && fs::symlink_metadata(path)?.file_type().is_socket() {
            fs::remove_file(path)?;
        }
        let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None)?;
        socket.bind(&socket2::SockAddr::unix(path)?)?;
        // Nobody can connect before `listen`, so the mode has no moment in which it is too wide.
        fs::set_permissions(path, Permissions::from_mode(mode))?;
        socket.listen(libc::SOMAXCONN)?;
        Ok(OwnedFd::from(socket).into())
    })
}

/// Lets a local socket hold two whole frames, so that the two ends can work at the same time.
///
/// Any more would only stand in front of the next small message. The system doubles the size.
pub fn enlarge_socket(socket: &impl AsFd) {
    // The system caps the size, and any size works.
    let _ = socket2::SockRef::from(socket).set_send_buffer_size(crate::frame::MAX_PAYLOAD);
}

/// Lets a vsock hold a lane's whole window. Some kernels reset a connection whose buffer overflows.
#[cfg(target_os = "linux")]
pub fn enlarge_vsock(socket: &impl AsFd) {
    const BUFFER_MAX_SIZE: libc::c_int = 2;
    const BUFFER_SIZE: libc::c_int = 0;
    let (fd, size) = (socket.as_fd().as_raw_fd(), crate::link::limits::MAX_DISTANT_WINDOW as u64);
    for option in [BUFFER_MAX_SIZE, BUFFER_SIZE] {
        // SAFETY: the pointer is to a live `u64`, whose size is given. Any size works, so failure is ignored.
        unsafe { libc::setsockopt(fd, libc::AF_VSOCK, option, (&raw const size).cast(), 8) };
    }
}

/// Retries `accept`, whose failures pass: a client that left early, or no descriptor to spare.
pub async fn until_accepted<T, F: Future<Output = io::Result<T>>>(mut accept: impl FnMut() -> F) -> T {
    const PAUSE: Duration = Duration::from_millis(100);
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}
