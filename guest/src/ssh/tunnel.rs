//! Connections that a client makes through the box: `ssh -L`, `-D` and `-W`.

use std::io;
use std::time::Duration;

use boxlink_protocol::os::reason;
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
    crate::access::network::connect(&host, port).await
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
