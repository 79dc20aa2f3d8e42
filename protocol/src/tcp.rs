//! Carries a loopback TCP connection on a stream's data lane. Both ends of a forward use it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpStream};

use crate::descriptor::ChunkReader;
use crate::frame::Lane;
use crate::os;
use crate::session::Stream;

/// Takes `HOST[:PORT]` apart. An IPv6 address loses its brackets, which it needs only before a port.
pub fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port.parse().ok()?)),
        _ => (text, None),
    };
    Some((host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host), port))
}

/// Connects to `port` on whichever loopback address has a server.
pub async fn connect(port: u16) -> io::Result<TcpStream> {
    match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Ok(socket) => Ok(socket),
        Err(first) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.map_err(|_| first),
    }
}

/// Listens on one port of 127.0.0.1, and of ::1 where the machine has it.
#[derive(Debug)]
pub struct Listener {
    v4: TcpListener,
    v6: Option<TcpListener>,
    port: u16,
}

impl Listener {
    /// Port 0 takes a free one.
    pub fn bind(port: u16) -> io::Result<Self> {
        let bind = |address: SocketAddr| {
            let socket = if address.is_ipv4() {
                tokio::net::TcpSocket::new_v4()
            } else {
                tokio::net::TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(1024)
        };
        let v4 = bind((Ipv4Addr::LOCALHOST, port).into())?;
        let chosen = v4.local_addr()?.port();
        let v6 = match bind((Ipv6Addr::LOCALHOST, chosen).into()) {
            // Clients of `localhost` would reach that other server instead.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                return if port == 0 { Self::bind(0) } else { Err(error) };
            }
            other => other.ok(),
        };
        Ok(Self { v4, v6, port: chosen })
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The next connection.
    pub async fn accept(&self) -> TcpStream {
        let either = || async {
            tokio::select! {
                accepted = self.v4.accept() => accepted,
                Some(accepted) = async { Some(self.v6.as_ref()?.accept().await) } => accepted,
            }
        };
        os::until_accepted(either).await.0
    }
}

/// Closes a connection in the way that its peer sees as an error, not as the end of the data.
pub fn reset(socket: TcpStream) {
    let _ = socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO));
}

/// Copies both ways until both have ended. Each direction ends by itself, so half-close works.
pub async fn relay(mut socket: TcpStream, stream: &Stream) {
    let _ = socket.set_nodelay(true);
    let (mut sender, mut receiver) = (stream.sender(Lane::Data), stream.receiver(Lane::Data));
    let (reader, mut writer) = socket.split();
    let outward = async {
        let (socket, mut chunks) = (reader.as_ref(), ChunkReader::default());
        loop {
            let bytes = tokio::select! {
                bytes = socket.async_io(Interest::READABLE, || chunks.read(socket.as_fd(), usize::MAX)) => bytes?,
                () = sender.stopped() => return Ok(false),
            };
            if bytes.is_empty() {
                sender.finish();
                return io::Result::Ok(true);
            }
            if sender.send(bytes).await.is_err() {
                return Ok(false);
            }
        }
    };
    let inward = async move {
        while let Some(bytes) = receiver.receive().await? {
            if writer.write_all(&bytes).await.is_err() {
                // What the peer sent before it stopped reading is still to be delivered.
                return Ok(false);
            }
        }
        Ok(writer.shutdown().await.is_ok())
    };
    if !matches!(tokio::try_join!(outward, inward), Ok((true, true))) {
        let _ = tokio::time::timeout(FLUSH_PATIENCE, flushed(&socket)).await;
        reset(socket);
    }
}

/// How long a slow reader gets to take what was written to it before the connection is reset.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

/// A reset discards what the kernel has not sent yet.
async fn flushed(socket: &TcpStream) {
    use std::os::fd::AsRawFd;
    nix::ioctl_read_bad!(unsent, nix::libc::TIOCOUTQ, nix::libc::c_int);
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    let mut has_unsent = || unsafe { unsent(socket.as_raw_fd(), &raw mut count) }.is_ok() && count > 0;
    while socket.peer_addr().is_ok() && has_unsent() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
