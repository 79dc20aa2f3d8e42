//! Moves bytes between a session and one connection.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::Sleep;

use super::squeeze::Squeezer;
use super::{Session, State};
use crate::chunks::Chunks;
use crate::frame::{Abilities, Decoder};
use crate::link::{Input, Mark, Silent, Violation};
use crate::os::memory;

/// Anything that carries bytes reliably and in order.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// A transport of any kind.
pub type Connection = Box<dyn Transport>;

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    /// The transport closed. The session can be resumed.
    #[error("the connection closed")]
    Closed,
    /// The transport failed. The session can be resumed.
    #[error("the connection broke: {0}")]
    Broken(#[from] io::Error),
    /// The transport went quiet. The session can be resumed.
    #[error(transparent)]
    Silent(#[from] Silent),
    /// A newer connection took over, or the session was ended at this end.
    #[error("the connection was replaced")]
    Displaced,
    /// One of the ends left. The session is over.
    #[error("the link was shut down")]
    Goodbye,
    /// The session is over.
    #[error("the other end broke the protocol: {0}")]
    Violation(#[from] Violation),
}

/// The right to serve a session's current connection. Dropping it marks the session disconnected.
#[derive(Debug)]
pub struct Driver {
    session: Session,
    generation: u64,
    input: Decoder,
    backlog: Input,
    output: Chunks,
    unflushed: bool,
    squeezer: Squeezer,
    /// How far the link had got when spare memory was last released.
    tidied_at: Mark,
}

impl Driver {
    pub(super) fn new(session: Session, generation: u64) -> Self {
        let (input, backlog, output, squeezer, tidied_at) = Default::default();
        Self { session, generation, input, backlog, output, unflushed: false, squeezer, tidied_at }
    }

    /// Serves the session until the connection ends.
    pub async fn run(mut self, mut connection: Connection) -> Disconnect {
        let mut timer = pin!(tokio::time::sleep_until(tokio::time::Instant::now()));
        let end = poll_fn(|cx| match self.take_turn(cx, &mut connection, timer.as_mut()) {
            Ok(()) => Poll::Pending,
            Err(end) => Poll::Ready(end),
        })
        .await;
        if matches!(end, Disconnect::Goodbye | Disconnect::Violation(_)) {
            self.session.lose(&end.to_string());
        }
        end
    }

    fn with<T>(
        session: &Session,
        generation: u64,
        act: impl FnOnce(&mut State) -> T,
    ) -> Result<T, Disconnect> {
        session.with(|state| {
            let current = state.generation == generation && state.lost.is_none();
            if current { Ok(act(state)) } else { Err(Disconnect::Displaced) }
        })
    }

    /// One read and one write, after which other tasks run.
    fn take_turn(
        &mut self,
        cx: &mut Context<'_>,
        connection: &mut Connection,
        timer: Pin<&mut Sleep>,
    ) -> Result<(), Disconnect> {
        let read = self.read(cx, connection)?;
        let wrote = match self.write(cx, connection) {
            // A peer that has closed may have said its last words first.
            Err(Disconnect::Broken(_)) if read => true,
            other => other?,
        };
        if !read && !wrote {
            return self.rest(cx, timer);
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    /// Says whether anything was read.
    fn read(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Result<bool, Disconnect> {
        if self.backlog == Input::Taken {
            match pin!(connection.read_buf(self.input.buffer())).poll(cx)? {
                Poll::Pending => return Ok(false),
                Poll::Ready(0) => return Err(Disconnect::Closed),
                Poll::Ready(_) => {}
            }
        }
        Self::with(&self.session, self.generation, |state| {
            let was_over = state.link.is_over();
            self.backlog = state.link.handle_input(Instant::now(), &mut self.input)?;
            if state.link.is_over() && !was_over { Err(Disconnect::Goodbye) } else { Ok(true) }
        })?
    }

    /// Says whether anything was written, or is ready to be.
    fn write(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Result<bool, Disconnect> {
        if self.output.is_empty() {
            let mut frames = Vec::new();
            let (more, pace) = Self::with(&self.session, self.generation, |state| {
                state.link.poll_transmit(Instant::now(), &mut frames);
                let pace = state.link.peer().include(Abilities::ZSTD).then(|| state.link.pace());
                (state.link.wants_to_transmit() && !state.link.is_over(), pace)
            })?;
            for frame in frames {
                match &pace {
                    Some(pace) => self.squeezer.encode(&frame, pace, &mut self.output),
                    None => frame.encode(&mut self.output),
                }
            }
            if self.output.is_empty() {
                self.unflushed = self.unflushed && pin!(connection.flush()).poll(cx)?.is_pending();
                return Ok(more);
            }
        }
        self.unflushed = true;
        match pin!(connection.write_buf(&mut self.output)).poll(cx)? {
            Poll::Ready(0) => Err(Disconnect::Closed),
            written => Ok(written.is_ready()),
        }
    }

    /// Arranges to be woken by the session or by the next deadline.
    fn rest(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Result<(), Disconnect> {
        let now = Instant::now();
        let due = Self::with(&self.session, self.generation, |state| {
            if state.link.is_over() && self.output.is_empty() && !self.unflushed {
                return Err(Disconnect::Goodbye);
            }
            state.link.handle_timeout(now)?;
            state.driver = Some(cx.waker().clone());
            state.driver_is_idle = self.output.is_empty() && !state.link.is_over();
            Ok(state.link.poll_timeout(now))
        })??;
        // Deadlines only move later, so the timer is reset when it fires and not on every frame.
        if timer.as_mut().poll(cx).is_ready()
            && let Some(due) = due
        {
            self.tidy();
            timer.as_mut().reset(due.into());
            if timer.poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        Ok(())
    }

    fn tidy(&mut self) {
        let received = self.session.received();
        if std::mem::replace(&mut self.tidied_at, received) != received {
            memory::release_spare();
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // If this driver was displaced, the connection is no longer its to mark.
        let _ = Self::with(&self.session, self.generation, |state| {
            state.link.handle_disconnect();
            state.driver = None;
        });
    }
}
