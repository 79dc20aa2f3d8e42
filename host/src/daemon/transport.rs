//! Opens a connection to a guest.

use std::io;
use std::path::Path;

use boxlink::Address;
use boxlink_protocol::os;
use boxlink_protocol::session::Connection;
use socket2::{Domain, SockAddr, Socket, Type};

pub async fn dial(address: &Address) -> io::Result<Connection> {
    match address {
        Address::Unix(path) => Ok(Box::new(unix(path)?)),
    }
}

/// A unix socket connects at once or not at all.
pub fn unix(path: &Path) -> io::Result<tokio::net::UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    os::at_socket(path, |path| socket.connect(&SockAddr::unix(path)?))?;
    os::enlarge_socket(&socket);
    tokio::net::UnixStream::from_std(std::os::fd::OwnedFd::from(socket).into())
}

/// Whether a failed dial shows that nothing listens, as opposed to a passing lack of resources.
pub fn means_not_running(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}
