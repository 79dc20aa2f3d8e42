//! Where the guest waits for the host.

use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, fs, io};

use boxlink_protocol::os;
use nix::libc;
use nix::sys::socket::{getsockopt, sockopt};

use super::{Guest, link};

#[derive(Debug, Clone)]
pub enum Address {
    Unix(PathBuf),
    /// A unix socket that was bound outside the box, where nothing inside can replace it.
    Inherited(RawFd),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some(("fd", number)) => number.parse().map(Self::Inherited).map_err(|_| "fd: takes a number"),
            _ => Err("expected unix:PATH or fd:N"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Inherited(fd) => write!(f, "fd:{fd}"),
        }
    }
}

impl Address {
    /// Removes what [`Listener::bind`] left in the file system.
    pub fn release(&self) {
        if let Self::Unix(path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

#[derive(Debug)]
pub enum Listener {
    Unix(UnixListener),
}

impl Listener {
    pub fn bind(address: &Address) -> io::Result<Self> {
        match address {
            // Whoever holds the link can run commands as any user that the guest can.
            Address::Unix(path) => os::listen(path, 0o600).map(Self::Unix),
            Address::Inherited(fd) => {
                // SAFETY: this only sets a flag, and fails on a number that is not open.
                nix::Error::result(unsafe { libc::fcntl(*fd, libc::F_SETFD, libc::FD_CLOEXEC) })?;
                // SAFETY: it is open, and the command line hands it to us alone.
                let listener = unsafe { UnixListener::from_raw_fd(*fd) };
                let listens = getsockopt(&listener, sockopt::AcceptConn)?;
                if listens { Ok(Self::Unix(listener)) } else { Err(io::Error::other("it is not listening")) }
            }
        }
    }

    /// Hands each connection to the link. Returns only if it cannot start.
    pub async fn serve(self, guest: Arc<Guest>) -> io::Result<()> {
        match self {
            Self::Unix(listener) => {
                listener.set_nonblocking(true)?;
                let listener = tokio::net::UnixListener::from_std(listener)?;
                loop {
                    let (socket, _) = os::until_accepted(|| listener.accept()).await;
                    os::enlarge_socket(&socket);
                    tokio::spawn(link::admit(guest.clone(), Box::new(socket)));
                }
            }
        }
    }
}
