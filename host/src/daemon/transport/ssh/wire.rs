//! The byte stream under an SSH session.

use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use boxlink_protocol::session::Connection;
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::Unreached;
use super::config::Hop;
use super::session::WINDOW;
use crate::daemon::proxy::outside;

use crate::daemon::lock;

/// A server that keeps to the window cannot send this much before we next read.
const MAX_READ_AHEAD: usize = 2 * WINDOW as usize;
const READ_AHEAD_STEP: usize = 64 << 10;

/// Connects to whichever of the host's addresses answers first.
pub async fn dial(hop: &Hop) -> Result<TcpStream, Unreached> {
    let race = async { outside::race(lookup_host((hop.host.as_str(), hop.port)).await?).await };
    let silent = |_| Unreached::Failed(format!("no answer within {:?}", hop.timeout));
    Ok(timeout(hop.timeout, race).await.map_err(silent)??)
}

struct Shared {
    connection: Option<Connection>,
    waiting: Option<Waker>,
}

/// Dropping this drops the connection. russh's own task would keep it for as long as the server stalls.
pub struct Plug(Arc<Mutex<Shared>>);

impl Drop for Plug {
    fn drop(&mut self) {
        let mut shared = lock(&self.0);
        shared.connection = None;
        shared.waiting.take().into_iter().for_each(Waker::wake);
    }
}

/// russh does not read while it waits to write, so two such ends that both send in bulk would wait for each other
/// for good. This reads ahead meanwhile.
pub struct Wire {
    shared: Arc<Mutex<Shared>>,
    ahead: BytesMut,
    /// How the input ended, if that was met while reading ahead.
    end: Option<io::Result<()>>,
}

impl Wire {
    pub fn new(connection: Connection) -> (Self, Plug) {
        let shared = Arc::new(Mutex::new(Shared { connection: Some(connection), waiting: None }));
        (Self { shared: shared.clone(), ahead: BytesMut::new(), end: None }, Plug(shared))
    }

    fn read_ahead(&mut self, cx: &mut Context<'_>) {
        while self.end.is_none() && self.ahead.len() < MAX_READ_AHEAD {
            self.ahead.reserve(READ_AHEAD_STEP);
            match poll(&self.shared, cx, |from, cx| pin!(from.read_buf(&mut self.ahead)).poll(cx)) {
                Poll::Pending => return,
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(end) => self.end = Some(end.map(drop)),
            }
        }
    }
}

fn poll<T>(
    shared: &Mutex<Shared>,
    cx: &mut Context<'_>,
    act: impl FnOnce(&mut Connection, &mut Context<'_>) -> Poll<io::Result<T>>,
) -> Poll<io::Result<T>> {
    let mut shared = lock(shared);
    let polled = act(shared.connection.as_mut().ok_or(io::ErrorKind::ConnectionAborted)?, cx);
    if polled.is_pending() {
        shared.waiting = Some(cx.waker().clone());
    }
    polled
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.ahead.is_empty() {
            let count = self.ahead.len().min(into.remaining());
            into.put_slice(&self.ahead[..count]);
            self.ahead.advance(count);
            return Poll::Ready(Ok(()));
        }
        match self.end.take() {
            Some(end) => Poll::Ready(end),
            None => poll(&self.shared, cx, |from, cx| Pin::new(from).poll_read(cx, into)),
        }
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match poll(&self.shared, cx, |to, cx| Pin::new(to).poll_write(cx, bytes)) {
            Poll::Pending => {
                self.read_ahead(cx);
                Poll::Pending
            }
            // The other end has gone, and the next read tells why: a proxy's complaint, or the server's.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                Poll::Ready(Ok(bytes.len()))
            }
            written => written,
        }
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        poll(&self.shared, cx, |to, cx| Pin::new(to).poll_flush(cx))
    }

    /// Closing is the plug's job, and a failure here would make russh drop the reason why the session ended.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
