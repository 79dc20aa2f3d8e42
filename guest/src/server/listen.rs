//! Where the guest waits for the host.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, fs, io};

use boxlink_protocol::os;
use nix::libc;
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, VsockAddr, bind, getsockopt, listen, socket, sockopt,
};
use tokio_vsock::VsockListener;

use super::{Guest, link};
use crate::{Serve, bridge, ssh};

#[derive(Debug, Clone)]
pub enum Address {
    Unix(PathBuf),
    /// A unix socket that was bound outside the box, where nothing inside can replace it.
    Inherited(RawFd),
    Vsock(u32),
    Ssh(SocketAddr),
    /// The unix socket that `bridge` looks for when it is given this box id.
    Bridge(String),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some(("fd", number)) => number.parse().map(Self::Inherited).map_err(|_| "fd: takes a number"),
            Some(("vsock", port)) => port.parse().map(Self::Vsock).map_err(|_| "vsock: takes a port"),
            Some(("ssh", at)) => at.parse().map(Self::Ssh).map_err(|_| "ssh: takes an IP address and a port"),
            Some(("bridge", id)) => Ok(Self::Bridge(id.into())),
            _ => Err("expected unix:PATH, vsock:PORT, ssh:ADDR:PORT or fd:N"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Inherited(fd) => write!(f, "fd:{fd}"),
            Self::Vsock(port) => write!(f, "vsock:{port}"),
            Self::Ssh(at) => write!(f, "ssh:{at}"),
            Self::Bridge(id) => write!(f, "bridge:{id}"),
        }
    }
}

impl Address {
    /// Removes what [`Listener::bind`] left in the file system.
    pub fn release(&self) {
        let _ = match self {
            Self::Unix(path) => fs::remove_file(path),
            Self::Bridge(id) => bridge::socket(id).and_then(fs::remove_file),
            _ => Ok(()),
        };
    }
}

pub enum Listener {
    Unix(UnixListener),
    Vsock { socket: OwnedFd, peer: u32 },
    Ssh(ssh::Listener),
}

impl Listener {
    pub fn bind(options: &Serve) -> io::Result<Self> {
        match &options.listen {
            Address::Bridge(id) => os::listen(&bridge::socket(id)?, 0o600).map(Self::Unix),
            Address::Ssh(at) => ssh::Listener::bind(*at, &options.ssh).map(Self::Ssh),
            Address::Vsock(port) => {
                let socket = socket(
                    AddressFamily::Vsock,
                    SockType::Stream,
                    SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
                    None,
                )?;
                os::enlarge_vsock(&socket);
                bind(socket.as_raw_fd(), &VsockAddr::new(tokio_vsock::VMADDR_CID_ANY, *port))?;
                listen(&socket, Backlog::MAXCONN)?;
                Ok(Self::Vsock { socket, peer: options.peer_cid })
            }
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
            Self::Ssh(listener) => listener.serve(guest).await,
            Self::Vsock { socket, peer } => {
                // SAFETY: it is an open, listening vsock socket, and its ownership moves here.
                let listener = unsafe { VsockListener::from_raw_fd(socket.into_raw_fd()) };
                loop {
                    let (socket, from) = os::until_accepted(|| listener.accept()).await;
                    // Any process in the box can connect over vsock's loopback.
                    if from.cid() == peer {
                        crate::task::spawn(link::admit(guest.clone(), Box::new(socket)));
                    }
                }
            }
            Self::Unix(listener) => {
                listener.set_nonblocking(true)?;
                let listener = tokio::net::UnixListener::from_std(listener)?;
                loop {
                    let (socket, _) = os::until_accepted(|| listener.accept()).await;
                    os::enlarge_socket(&socket);
                    crate::task::spawn(link::admit(guest.clone(), Box::new(socket)));
                }
            }
        }
    }
}
