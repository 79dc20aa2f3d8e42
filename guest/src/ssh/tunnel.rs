//! Connections that a client makes through the box: `ssh -L`, `-D` and `-W`.

use std::io;
use std::time::Duration;

use boxlink_protocol::os::reason;
use boxlink_protocol::tcp;
use bytes::BytesMut;
use russh::server::{ChannelOpenHandle, Msg};
use russh::{Channel, ChannelMsg, ChannelOpenFailure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const READ_SIZE: usize = 32 << 10;

/// `SSH_OPEN_CONNECT_FAILED`. russh's own variant for it cannot carry a reason.
const CONNECT_FAILED: u32 = 2;

pub async fn connect(host: String, port: u32) -> io::Result<TcpStream> {
    let port = u16::try_from(port).map_err(|_| io::Error::other("there is no such port"))?;
    // An image need not have an /etc/hosts.
    let socket = if host.eq_ignore_ascii_case("localhost") {
        tcp::connect(port).await?
    } else {
        use_built_in_resolvers()?;
        TcpStream::connect((host, port)).await?
    };
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// A static glibc crashes if the image's nsswitch.conf makes it load a module.
#[cfg(target_env = "gnu")]
fn use_built_in_resolvers() -> io::Result<()> {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    static CONFIGURED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        // SAFETY: both are C strings, and every look-up waits for this one call.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) == 0 }
    });
    if *CONFIGURED { Ok(()) } else { Err(io::Error::other("host names cannot be looked up")) }
}

#[cfg(not(target_env = "gnu"))]
fn use_built_in_resolvers() -> io::Result<()> {
    Ok(())
}

/// Confirms the channel only once the connection is made, and then relays it.
pub async fn open<S: AsyncRead + AsyncWrite>(
    connecting: impl Future<Output = io::Result<S>>,
    channel: Channel<Msg>,
    reply: ChannelOpenHandle,
) {
    match timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
        Ok(socket) => {
            reply.accept().await;
            relay(socket, channel).await;
        }
        Err(error) => {
            reply.reject(ChannelOpenFailure::Other { code: CONNECT_FAILED, reason: reason(&error) }).await;
        }
    }
}

/// Each direction ends by itself, so half-close works.
async fn relay(socket: impl AsyncRead + AsyncWrite, channel: Channel<Msg>) {
    let (mut reader, mut writer) = tokio::io::split(socket);
    let (mut from_client, to_client) = channel.split();
    let inward_ended = Notify::new();
    // This reads on after its end, to see the channel close. What came before the close is delivered.
    let inward = async {
        loop {
            match from_client.wait().await {
                Some(ChannelMsg::Data { data }) => {
                    if writer.write_all(&data).await.is_err() {
                        inward_ended.notify_one();
                    }
                }
                Some(ChannelMsg::Eof) => {
                    let _ = writer.shutdown().await;
                    inward_ended.notify_one();
                }
                Some(ChannelMsg::Close) | None => return,
                Some(_) => {}
            }
        }
    };
    let outward = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(READ_SIZE);
            if reader.read_buf(&mut buffer).await.ok()? == 0 {
                to_client.eof().await.ok()?;
                inward_ended.notified().await;
                return Some(());
            }
            to_client.data_bytes(buffer.split()).await.ok()?;
        }
    };
    tokio::select! {
        () = inward => {}
        _ = outward => {}
    }
    drop(from_client);
    let _ = to_client.close().await;
}
