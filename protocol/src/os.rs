//! Operating-system plumbing that both ends need.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use bytes::BytesMut;
use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{FileStat, SFlag};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// An argument, a variable or a path: bytes that need not be UTF-8.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OsBytes(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl OsBytes {
    /// The bytes as the standard library's type.
    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    /// The bytes as a path.
    pub fn as_path(&self) -> &Path {
        self.as_os_str().as_ref()
    }
}

impl<T: AsRef<OsStr> + ?Sized> From<&T> for OsBytes {
    fn from(text: &T) -> Self {
        Self(text.as_ref().as_bytes().to_vec())
    }
}

impl From<OsString> for OsBytes {
    fn from(text: OsString) -> Self {
        Self(text.into_vec())
    }
}

impl From<PathBuf> for OsBytes {
    fn from(path: PathBuf) -> Self {
        path.into_os_string().into()
    }
}

impl fmt::Display for OsBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_os_str().display().fmt(f)
    }
}

impl fmt::Debug for OsBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_os_str().fmt(f)
    }
}

/// An error's text as a shell would print it, without Rust's "(os error 2)".
pub fn reason(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |code| Errno::from_raw(code).desc().to_owned())
}

/// The wall clock, since 1970.
pub fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Appends up to `most` bytes from `fd` to `buffer`, without zeroing the space first.
pub fn read_into(fd: impl AsFd, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
    buffer.reserve(most);
    loop {
        let space = buffer.spare_capacity_mut().as_mut_ptr();
        // SAFETY: `space` has room for `most` bytes, which is all that `read` may write.
        let count = unsafe { libc::read(fd.as_fd().as_raw_fd(), space.cast(), most) };
        match usize::try_from(count) {
            Ok(count) => {
                // SAFETY: the kernel has initialised that many bytes past the old length.
                unsafe { buffer.set_len(buffer.len() + count) };
                return Ok(count);
            }
            Err(_) if Errno::last() == Errno::EINTR => {}
            Err(_) => return Err(io::Error::last_os_error()),
        }
    }
}

/// Allows this process as many descriptors as it may have, and returns the old soft and hard limits.
pub fn raise_descriptor_limit() -> io::Result<(libc::rlim_t, libc::rlim_t)> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    // macOS reports no hard limit, and refuses more than this.
    let most = if cfg!(target_os = "macos") { hard.min(10_240) } else { hard };
    setrlimit(Resource::RLIMIT_NOFILE, most.max(soft), hard)?;
    Ok((soft, hard))
}

/// Gives `path`, or the file that it links to, new content in one step that survives a crash.
pub fn replace_file(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut staged = tempfile::NamedTempFile::new_in(path.parent().ok_or(Errno::EINVAL)?)?;
    staged.as_file_mut().write_all(content)?;
    staged.as_file().set_permissions(Permissions::from_mode(mode))?;
    staged.as_file().sync_data()?;
    Ok(staged.persist(&path).map(drop)?)
}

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

/// Lets a local socket hold a few whole frames, so that the two ends can work at the same time.
pub fn enlarge_socket(socket: &impl AsFd) {
    // The system caps the size, and any size works.
    let _ = socket2::SockRef::from(socket).set_send_buffer_size(1 << 20);
}

/// Lets a vsock hold a lane's whole window. Some kernels reset a connection whose buffer overflows.
#[cfg(target_os = "linux")]
pub fn enlarge_vsock(socket: &impl AsFd) {
    const BUFFER_MAX_SIZE: libc::c_int = 2;
    const BUFFER_SIZE: libc::c_int = 0;
    let (fd, size) = (socket.as_fd().as_raw_fd(), crate::link::limits::MAX_WINDOW as u64);
    for option in [BUFFER_MAX_SIZE, BUFFER_SIZE] {
        // SAFETY: the pointer is to a live `u64`, whose size is given. Any size works, so failure is ignored.
        unsafe { libc::setsockopt(fd, libc::AF_VSOCK, option, (&raw const size).cast(), 8) };
    }
}

/// Has tokio watch `fd`.
pub fn register(fd: impl Into<Arc<OwnedFd>>, interest: Interest) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: an `OwnedFd` is the same open descriptor for as long as it exists, and no caller swaps it.
    Ok(unsafe { AsyncFd::register_with_interest(fd.into(), interest) }?)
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

/// The runtime of the guest and of the daemon: one thread for the links, and one for each blocking job.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    crate::memory::keep_spare();
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Looking for new events often keeps small calls quick while bulk keeps the thread busy.
        .event_interval(7)
        // A job that waits for a stalled reader must not keep another from starting.
        .max_blocking_threads(4 * crate::link::limits::MAX_HOST_STREAMS)
        .build()
}

/// Whether `stat` is of a file, a folder, a link or something else.
pub fn kind_of(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

/// The permission bits of `stat`.
#[allow(clippy::useless_conversion, reason = "the field is narrower on macOS")]
pub fn mode_of(stat: &FileStat) -> u32 {
    u32::from(stat.st_mode) & 0o7777
}
