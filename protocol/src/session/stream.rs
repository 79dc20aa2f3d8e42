//! Handles on a stream and its lanes.

use std::future::poll_fn;
use std::io;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Error, Interest, Session};
use crate::codec::{self, Message, PREFIX_LEN};
use crate::frame::{Lane, MAX_PAYLOAD, StreamId};
use crate::link::Read;

#[derive(Debug)]
struct Handle {
    session: Session,
    id: StreamId,
}

impl Handle {
    fn close(&self) {
        self.session.with(|state| {
            state.link.streams.close(self.id);
            state.ready.extend(state.waiting.remove(&self.id).into_iter().flat_map(|all| all.0).flatten());
        });
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}

/// A stream. It closes when it, its clones and all handles on its lanes are dropped.
#[derive(Debug, Clone)]
pub struct Stream(Arc<Handle>);

impl Stream {
    pub(super) fn new(session: Session, id: StreamId) -> Self {
        Self(Arc::new(Handle { session, id }))
    }

    /// The writing end of a lane. Take it once.
    pub fn sender(&self, lane: Lane) -> Sender {
        Sender { stream: self.0.clone(), lane, unsent: Bytes::new() }
    }

    /// The reading end of a lane. Take it once.
    pub fn receiver(&self, lane: Lane) -> Receiver {
        Receiver { stream: self.0.clone(), lane, partial: Vec::new(), message_bytes: 0 }
    }

    /// Both ends of the control lane. Take them once.
    pub fn control(&self) -> Control {
        Control { sender: self.sender(Lane::Control), receiver: self.receiver(Lane::Control) }
    }

    /// Both ends of the data lane, as one transport.
    pub fn duplex(&self) -> tokio::io::Join<Receiver, Sender> {
        tokio::io::join(self.receiver(Lane::Data), self.sender(Lane::Data))
    }

    /// Closes the stream now, which fails every call on its lanes, on any thread.
    pub fn close(&self) {
        self.0.close();
    }

    /// Waits until either end closes the stream or the session is lost. One task at a time may call this.
    pub async fn closed(&self) {
        let Handle { session, id } = &*self.0;
        poll_fn(|cx| {
            session.with(|state| {
                let closed = state.lost.is_some() || state.link.streams.is_closed(*id);
                if closed { Poll::Ready(()) } else { state.wait(*id, Interest::Close, cx.waker()) }
            })
        })
        .await;
    }
}

/// A stream that closes when this is dropped, even if a blocking thread still holds one of its lanes.
#[derive(Debug)]
pub struct CloseOnDrop(pub Stream);

impl Deref for CloseOnDrop {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.0
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Writes to a lane. Unless [`Sender::finish`] is called, the peer sees the lane as cut short.
#[derive(Debug)]
pub struct Sender {
    stream: Arc<Handle>,
    lane: Lane,
    /// Accepted from the caller and not yet taken by the link, so that a cancelled send tears nothing.
    unsent: Bytes,
}

impl Sender {
    fn poll_drain(&mut self, cx: &Context<'_>) -> Poll<Result<(), Error>> {
        let Handle { session, id } = &*self.stream;
        if self.unsent.is_empty() {
            return Poll::Ready(Ok(()));
        }
        session.with(|state| {
            state.check()?;
            while !self.unsent.is_empty() {
                let before = self.unsent.len();
                state.link.streams.write(*id, self.lane, &mut self.unsent).map_err(|_| Error::Stopped)?;
                if self.unsent.len() == before {
                    return state.wait(*id, Interest::Write(self.lane), cx.waker());
                }
            }
            Poll::Ready(Ok(()))
        })
    }

    /// Writes all of `bytes`, waiting for credit as needed.
    pub async fn send(&mut self, bytes: Bytes) -> Result<(), Error> {
        poll_fn(|cx| self.poll_drain(cx)).await?;
        self.unsent = bytes;
        poll_fn(|cx| self.poll_drain(cx)).await
    }

    /// Writes one message.
    pub async fn send_message(&mut self, message: &impl Message) -> Result<(), Error> {
        self.send(codec::encode(message)?.freeze()).await
    }

    /// Ends the lane after what has been sent.
    pub fn finish(&mut self) {
        if self.unsent.is_empty() {
            self.stream.session.with(|state| state.link.streams.finish(self.stream.id, self.lane));
        }
    }

    /// Waits until nobody will read the lane.
    pub async fn stopped(&mut self) {
        let Handle { session, id } = &*self.stream;
        poll_fn(|cx| {
            session.with(|state| {
                let stopped = state.lost.is_some() || state.link.streams.is_stopped(*id, self.lane);
                if stopped {
                    Poll::Ready(())
                } else {
                    state.wait(*id, Interest::Write(self.lane), cx.waker())
                }
            })
        })
        .await;
    }
}

impl AsyncWrite for Sender {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// The pieces go as one frame, and so cost the reader one wake.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx))?;
        let offered = pieces.iter().map(|piece| piece.len()).sum::<usize>().min(MAX_PAYLOAD);
        let mut frame = Vec::with_capacity(offered);
        for piece in pieces {
            frame.extend_from_slice(&piece[..piece.len().min(offered - frame.len())]);
        }
        self.unsent = frame.into();
        let outcome = self.poll_drain(cx)?;
        match offered - std::mem::take(&mut self.unsent).len() {
            0 if outcome.is_pending() => Poll::Pending,
            taken => Poll::Ready(Ok(taken)),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_drain(cx).map_err(Into::into)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        self.finish();
        Poll::Ready(Ok(()))
    }
}

/// Reads a lane. Dropping it tells the peer to stop writing. Every read can be cancelled safely.
#[derive(Debug)]
pub struct Receiver {
    stream: Arc<Handle>,
    lane: Lane,
    /// The start of a message whose end has not arrived.
    partial: Vec<u8>,
    message_bytes: usize,
}

impl Receiver {
    fn poll_chunk(&self, cx: &mut Context<'_>, most: usize) -> Poll<Result<Option<Bytes>, Error>> {
        // As with a socket, a reader that never has to wait still lets other tasks run.
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        let Handle { session, id } = &*self.stream;
        let read = session.with(|state| match state.link.streams.read(*id, self.lane, most) {
            Read::Data(bytes) => Poll::Ready(Ok(Some(bytes))),
            Read::End => Poll::Ready(Ok(None)),
            Read::Cut => Poll::Ready(Err(Error::Cut)),
            Read::Blocked => {
                state.check()?;
                state.wait(*id, Interest::Read(self.lane), cx.waker())
            }
        });
        if read.is_ready() {
            turn.made_progress();
        }
        read
    }

    /// The next bytes, or `None` at the lane's end.
    pub async fn receive(&mut self) -> Result<Option<Bytes>, Error> {
        poll_fn(|cx| self.poll_chunk(cx, usize::MAX)).await
    }

    /// The next message.
    pub async fn receive_message<T: Message>(&mut self) -> Result<T, Error> {
        loop {
            let wanted = match self.partial.first_chunk() {
                Some(&prefix) => PREFIX_LEN + codec::body_len::<T>(prefix)?,
                None => PREFIX_LEN,
            };
            if self.partial.len() == wanted {
                self.message_bytes += wanted;
                return Ok(codec::decode(&std::mem::take(&mut self.partial)[PREFIX_LEN..])?);
            }
            let bytes = poll_fn(|cx| self.poll_chunk(cx, wanted - self.partial.len())).await?;
            self.partial.extend_from_slice(&bytes.ok_or(Error::Cut)?);
        }
    }

    /// The size of all the messages received so far.
    pub fn message_bytes(&self) -> usize {
        self.message_bytes
    }

    /// Offers the peer a full window at once, for a lane that is about to carry bulk.
    pub fn expect_bulk(&self) {
        self.stream.session.with(|state| state.link.streams.widen(self.stream.id, self.lane));
    }
}

impl AsyncRead for Receiver {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if into.remaining() > 0
            && let Some(bytes) = ready!(self.poll_chunk(cx, into.remaining()))?
        {
            into.put_slice(&bytes);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.stream.session.with(|state| state.link.streams.stop(self.stream.id, self.lane));
    }
}

/// A stream's control lane, which carries messages.
#[derive(Debug)]
pub struct Control {
    /// Messages to the peer.
    pub sender: Sender,
    /// Messages from the peer.
    pub receiver: Receiver,
}

impl Control {
    /// Writes one message.
    pub async fn send(&mut self, message: &impl Message) -> Result<(), Error> {
        self.sender.send_message(message).await
    }

    /// Reads one message.
    pub async fn receive<T: Message>(&mut self) -> Result<T, Error> {
        self.receiver.receive_message().await
    }
}
