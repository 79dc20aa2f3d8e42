//! The link: many flow-controlled streams over a succession of connections.
//!
//! This is a state machine with no I/O and no clock. Input goes to `handle_*`, output comes from
//! `poll_*`, and [`crate::session`] connects both to a socket.

mod inbound;
mod journal;
pub mod limits;
mod outbound;
mod pace;
mod streams;

use std::time::{Duration, Instant};

use bytes::Bytes;

use self::journal::Journal;
pub use self::journal::{Diverged, Mark};
use self::limits::{
    ACKNOWLEDGE_EVERY, MAX_DISTANT_WINDOW, MAX_GUEST_STREAMS, MAX_HOST_STREAMS, MAX_WINDOW, SILENT_INTERVALS,
};
pub use self::pace::Pace;
pub use self::streams::Streams;
use crate::frame::{self, Abilities, Body, Frame, Lane, MAX_PAYLOAD, StreamId};

/// Which end of a link this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The end that dials.
    Host,
    /// The end that listens.
    Guest,
}

impl Side {
    fn peer(self) -> Self {
        if self == Self::Host { Self::Guest } else { Self::Host }
    }

    fn opener_of(stream: StreamId) -> Self {
        if stream.0 % 2 == 1 { Self::Host } else { Self::Guest }
    }

    fn max_streams(self) -> usize {
        if self == Self::Host { MAX_HOST_STREAMS } else { MAX_GUEST_STREAMS }
    }
}

/// A reason to try again what was blocked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The peer opened a stream.
    Opened(StreamId),
    /// A lane has data or has ended.
    Readable(StreamId, Lane),
    /// A lane may take more, or was stopped.
    Writable(StreamId, Lane),
    /// One of the ends closed a stream.
    Closed(StreamId),
}

/// The result of reading a lane.
#[derive(Debug, PartialEq, Eq)]
pub enum Read {
    /// The next bytes; never empty.
    Data(Bytes),
    /// Nothing yet.
    Blocked,
    /// Everything that the peer meant to send has been read.
    End,
    /// The stream was closed before the lane ended.
    Cut,
}

/// Whether frames may be left after a turn, to be taken before any more are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
#[allow(missing_docs)]
pub enum Input {
    #[default]
    Taken,
    Left,
}

/// Nobody will read what is written to the lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stopped;

/// An end is at its limit of open streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("more than {0} streams at once")]
pub struct TooManyStreams(pub usize);

/// The peer broke the protocol, which ends the link.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Violation {
    #[error(transparent)]
    Frame(#[from] frame::Error),
    #[error(transparent)]
    Streams(TooManyStreams),
    #[error("a frame for stream {0}, which is not open")]
    UnexpectedStream(u64),
    #[error("more data than its credit allowed")]
    CreditExceeded,
    #[error("credit beyond the largest window")]
    WindowTooLarge,
    #[error("data after the end of a lane")]
    DataAfterEnd,
    #[error("an acknowledgement of frames that were not sent")]
    BadAck,
}

/// Nothing has arrived on the connection for too long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("no answer for {} s", .0.as_secs_f32())]
pub struct Silent(pub Duration);

/// What a link knows of its current connection.
#[derive(Debug)]
struct Connection {
    keepalive: Duration,
    last_heard: Instant,
    last_spoke: Instant,
    /// The cost of the frames received since the last acknowledgement.
    unacknowledged: usize,
    pace: Pace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// Goodbye goes out after everything that is queued.
    Leaving,
    Over,
}

/// One end of a link.
#[derive(Debug)]
pub struct Link {
    /// The streams, for the application to read and write.
    pub streams: Streams,
    journal: Journal,
    received: Mark,
    peer: Abilities,
    connection: Option<Connection>,
    phase: Phase,
    born: Instant,
}

impl Link {
    /// A link with no connection yet. Streams can be opened and written to meanwhile.
    pub fn new(side: Side, now: Instant) -> Self {
        Self {
            streams: Streams::new(side),
            journal: Journal::default(),
            received: Mark::default(),
            peer: Abilities::default(),
            connection: None,
            phase: Phase::Running,
            born: now,
        }
    }

    /// How far this end has received, for the peer to resume from.
    pub fn received(&self) -> Mark {
        self.received
    }

    /// The bytes kept for sending again.
    pub fn unacknowledged(&self) -> usize {
        self.journal.cost()
    }

    /// What is known of the connection's speed.
    pub fn pace(&self) -> Pace {
        self.connection.as_ref().map(|connection| connection.pace).unwrap_or_default()
    }

    /// What the peer has said that it takes.
    pub fn peer(&self) -> Abilities {
        self.peer
    }

    /// Whether there is a connection.
    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Whether either end has said goodbye.
    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Says goodbye once everything that has been written is sent.
    pub fn leave(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Leaving;
        }
    }

    /// Starts on a new connection, to a peer that has received up to `peer`.
    pub fn handle_connect(&mut self, now: Instant, peer: Mark, keepalive: Duration) -> Result<(), Diverged> {
        self.journal.rewind(peer)?;
        self.connection = Some(Connection {
            keepalive,
            last_heard: now,
            last_spoke: now,
            unacknowledged: 0,
            pace: Pace::default(),
        });
        Ok(())
    }

    /// Notes that the connection is gone. Nothing is lost.
    pub fn handle_disconnect(&mut self) {
        self.connection = None;
    }

    /// Takes one turn's worth of the frames that have been read into `input`.
    pub fn handle_input(&mut self, now: Instant, input: &mut frame::Decoder) -> Result<Input, Violation> {
        let Some(connection) = &mut self.connection else { return Ok(Input::Taken) };
        connection.last_heard = now;
        for _ in 0..limits::FRAMES_PER_TURN {
            let Some(frame) = input.next_frame()? else { return Ok(Input::Taken) };
            match frame.body {
                Body::Ack(frames) => {
                    let before = self.journal.cost();
                    self.journal.handle_ack(frames)?;
                    connection.pace.handle_ack(
                        now,
                        frames,
                        before - self.journal.cost(),
                        self.journal.cost(),
                    );
                    self.peer = Abilities(frame.stamp);
                    let wide = connection.pace.is_distant() && self.peer.include(Abilities::WIDE_WINDOWS);
                    self.streams.budget.widest = if wide { MAX_DISTANT_WINDOW } else { MAX_WINDOW };
                }
                Body::Goodbye => self.phase = Phase::Over,
                _ => {
                    self.received.pass(&frame);
                    connection.unacknowledged += journal::cost(&frame);
                    self.streams.handle(frame.body)?;
                }
            }
        }
        Ok(Input::Left)
    }

    /// Fails if the connection has been silent for too long.
    pub fn handle_timeout(&self, now: Instant) -> Result<(), Silent> {
        match &self.connection {
            Some(connection) if now >= connection.deadline() => Err(Silent(connection.patience())),
            _ => Ok(()),
        }
    }

    /// When to call [`Self::handle_timeout`] and [`Self::poll_transmit`] if nothing else happens.
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let connection = self.connection.as_ref()?;
        // A keepalive that is overdue is held up by the transport, and no timer helps with that.
        let keepalive = Some(connection.next_keepalive()).filter(|&due| due > now);
        Some(keepalive.unwrap_or(now + connection.keepalive).min(connection.deadline()))
    }

    /// Whether [`Self::poll_transmit`] has more than a keepalive to give.
    pub fn wants_to_transmit(&self) -> bool {
        let waiting = self.streams.has_urgent() || self.streams.has_bulk();
        self.journal.has_unsent()
            || if waiting { !self.journal.is_full() } else { self.phase == Phase::Leaving }
    }

    /// Appends the next batch of frames to `out`.
    ///
    /// Call it when the last batch has been written: what is still in the link can be overtaken by
    /// small messages, and what is in `out` cannot.
    pub fn poll_transmit(&mut self, now: Instant, out: &mut Vec<Frame>) {
        if self.connection.is_none() || self.is_over() {
            return;
        }
        let start = out.len();
        if !self.journal.has_unsent() {
            self.number_next_batch(now);
        }
        let mut cost = 0;
        while cost < 2 * MAX_PAYLOAD
            && let Some(frame) = self.journal.next_unsent()
        {
            cost += journal::cost(frame);
            out.push(frame.clone());
        }
        let drained = !(self.journal.has_unsent() || self.streams.has_urgent() || self.streams.has_bulk());
        let Some(connection) = &mut self.connection else { return };
        if out.len() > start {
            connection.pace.handle_sent(now, self.journal.frames_sent(), self.journal.cost());
        }
        let rides_along = out.len() > start && connection.unacknowledged > 0;
        if rides_along || connection.unacknowledged >= ACKNOWLEDGE_EVERY || now >= connection.next_keepalive()
        {
            connection.unacknowledged = 0;
            out.push(Frame { stamp: Abilities::OURS.0, body: Body::Ack(self.received.frames) });
        }
        if self.phase == Phase::Leaving && drained {
            self.phase = Phase::Over;
            out.push(Frame { stamp: 0, body: Body::Goodbye });
        }
        if out.len() > start {
            connection.last_spoke = now;
        }
    }

    /// Small things first, then bulk, each with a share of the batch so that neither starves.
    fn number_next_batch(&mut self, now: Instant) {
        let stamp = now.duration_since(self.born).subsec_nanos();
        let Self { streams, journal, .. } = self;
        let share_ends = journal.cost() + MAX_PAYLOAD / 2;
        while streams.has_urgent() && !journal.is_full() && journal.cost() < share_ends {
            streams.take_urgent(&mut |body| journal.append(Frame { stamp, body }));
        }
        let share_ends = journal.cost() + MAX_PAYLOAD / 2;
        // A lane whose stream is still unannounced gives nothing, so the turns are counted too.
        for _ in 0..MAX_PAYLOAD / limits::SMALL_WRITE {
            if streams.has_bulk() && !journal.is_full() && journal.cost() < share_ends {
                streams.take_bulk(&mut |body| journal.append(Frame { stamp, body }));
            }
        }
    }
}

impl Connection {
    fn patience(&self) -> Duration {
        self.keepalive * SILENT_INTERVALS
    }

    fn deadline(&self) -> Instant {
        self.last_heard + self.patience()
    }

    fn next_keepalive(&self) -> Instant {
        self.last_spoke + self.keepalive
    }
}
