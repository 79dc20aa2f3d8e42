//! The one channel of a session, as a transport.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelWriteHalf};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Unreached;
use super::session::Session;

/// How much of the end of a command's stderr is kept.
const MAX_COMPLAINT: usize = 500;

/// How long what was written last gets to arrive once the channel is dropped.
const LINGER: Duration = Duration::from_secs(1);

/// At the end of its output, a read fails with what the command said on stderr. Dropping it ends the session.
pub struct Channel {
    /// `None` only while it is being dropped.
    open: Option<Open>,
    writer: Pin<Box<dyn AsyncWrite + Send>>,
    unread: Bytes,
    complaint: Vec<u8>,
    ended: bool,
}

struct Open {
    session: Session,
    input: ChannelReadHalf,
    output: ChannelWriteHalf<Msg>,
}

impl Channel {
    /// One on which a subsystem or a command is yet to be started.
    pub async fn for_program(session: Session) -> Result<Self, Unreached> {
        let opened = session.handle.channel_open_session().await;
        Self::new(session, opened)
    }

    /// A TCP connection that the server makes.
    pub async fn to_port(session: Session, host: &str, port: u16) -> Result<Self, Unreached> {
        let opened = session.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0).await;
        Self::new(session, opened)
    }

    fn new(session: Session, opened: Result<russh::Channel<Msg>, russh::Error>) -> Result<Self, Unreached> {
        let (input, output) = match opened {
            Ok(channel) => channel.split(),
            Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::AdministrativelyProhibited)) => {
                return Err(Unreached::Refused("the server's configuration forbids it".into()));
            }
            Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::ConnectFailed)) => {
                return Err(Unreached::Failed("the server could not connect".into()));
            }
            Err(error @ russh::Error::ChannelOpenFailure(_)) => return Err(error.into()),
            Err(_) => return Err(session.lost().into()),
        };
        let writer = Box::pin(output.make_writer());
        let open = Some(Open { session, input, output });
        Ok(Self { open, writer, unread: Bytes::new(), complaint: Vec::new(), ended: false })
    }

    fn open(&mut self) -> io::Result<&mut Open> {
        self.open.as_mut().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Says whether the server has it. If not, the channel can still start something else.
    pub async fn start_subsystem(&mut self, name: &str) -> Result<bool, Unreached> {
        let open = self.open()?;
        open.output.request_subsystem(true, name).await?;
        Ok(open.granted().await?)
    }

    /// Says whether the server allows it.
    pub async fn start_command(&mut self, command: &str) -> Result<bool, Unreached> {
        let open = self.open()?;
        open.output.exec(true, command).await?;
        Ok(open.granted().await?)
    }
}

impl Open {
    async fn granted(&mut self) -> io::Result<bool> {
        loop {
            match self.input.wait().await {
                Some(ChannelMsg::Success) => return Ok(true),
                Some(ChannelMsg::Failure) => return Ok(false),
                Some(ChannelMsg::Close) | None => return Err(self.session.lost()),
                Some(_) => {}
            }
        }
    }

    /// The other end's own end of output shows that it has read all of ours.
    async fn finish(mut self) {
        if self.output.eof().await.is_ok() {
            while !matches!(self.input.wait().await, Some(ChannelMsg::Eof | ChannelMsg::Close) | None) {}
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if let (Some(open), Ok(runtime), false) =
            (self.open.take(), tokio::runtime::Handle::try_current(), self.ended)
        {
            runtime.spawn(async { tokio::time::timeout(LINGER, open.finish()).await });
        }
    }
}

impl AsyncRead for Channel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() && !self.ended {
            let message = ready!(pin!(self.open()?.input.wait()).poll(cx));
            match message {
                Some(ChannelMsg::Data { data }) => self.unread = data,
                Some(ChannelMsg::ExtendedData { data, .. }) => {
                    self.complaint.extend_from_slice(&data);
                    let excess = self.complaint.len().saturating_sub(MAX_COMPLAINT);
                    self.complaint.drain(..excess);
                }
                Some(ChannelMsg::Eof | ChannelMsg::Close) => {
                    self.ended = true;
                    let complaint = String::from_utf8_lossy(&self.complaint);
                    let words: Vec<_> = complaint.split_whitespace().collect();
                    if !words.is_empty() {
                        return Poll::Ready(Err(io::Error::other(words.join(" "))));
                    }
                }
                Some(_) => {}
                None => {
                    self.ended = true;
                    return Poll::Ready(Err(self.open()?.session.lost()));
                }
            }
        }
        let count = self.unread.len().min(into.remaining());
        into.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Channel {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        // russh takes an empty write for a mistake.
        if bytes.is_empty() { Poll::Ready(Ok(0)) } else { self.writer.as_mut().poll_write(cx, bytes) }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.as_mut().poll_shutdown(cx)
    }
}
