//! Reaches a virtual machine's vsock, directly or through its monitor's unix socket.

use std::io;
use std::path::Path;

use boxlink_protocol::session::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// `OK `, a port number and a newline.
const MAX_GREETING: usize = 32;

#[cfg(target_os = "linux")]
pub async fn direct(cid: u32, port: u32) -> io::Result<Connection> {
    let socket = tokio_vsock::VsockStream::connect(tokio_vsock::VsockAddr::new(cid, port)).await?;
    boxlink_protocol::os::enlarge_vsock(&socket);
    Ok(Box::new(socket))
}

#[cfg(not(target_os = "linux"))]
pub async fn direct(_: u32, _: u32) -> io::Result<Connection> {
    Err(io::Error::other("vsock: needs a Linux host; use the unix socket of the VM's monitor"))
}

/// Anything that is sent before the monitor's `OK` is lost, and what follows it is the guest's.
pub async fn hybrid(path: &Path, port: u32) -> io::Result<Connection> {
    let mut socket = super::unix(path)?;
    socket.write_all(format!("CONNECT {port}\n").as_bytes()).await?;
    let mut greeting = Vec::new();
    while !greeting.ends_with(b"\n") && greeting.len() < MAX_GREETING {
        let refused = |_| io::Error::other(format!("nothing in the VM listens on vsock port {port}"));
        greeting.push(socket.read_u8().await.map_err(refused)?);
    }
    if !(greeting.starts_with(b"OK ") && greeting.ends_with(b"\n")) {
        return Err(io::Error::other("it is not the vsock of a VM's monitor"));
    }
    Ok(Box::new(socket))
}
