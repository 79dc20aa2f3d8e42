//! Drives a [`Link`] with tokio, and gives its streams handles that can be awaited.

mod driver;
mod squeeze;
mod stream;

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

pub use self::driver::{Connection, Disconnect, Driver, Transport};
pub use self::stream::{CloseOnDrop, Control, Receiver, Sender, Stream};
use crate::codec::{self, Message};
use crate::frame::{Lane, StreamId};
use crate::link::{Diverged, Event, Link, Mark, Side, TooManyStreams};

/// Why a stream cannot go on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The session is over, for the reason given.
    #[error("{0}")]
    Lost(Arc<str>),
    /// The stream was closed before the lane ended.
    #[error("the other end gave up part way")]
    Cut,
    /// Nobody reads the lane any more.
    #[error("the other end stopped reading")]
    Stopped,
    /// No further stream can be opened for now.
    #[error(transparent)]
    Busy(#[from] TooManyStreams),
    /// A message is too long or malformed.
    #[error(transparent)]
    Codec(#[from] codec::Error),
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Stopped => io::ErrorKind::BrokenPipe,
            _ => io::ErrorKind::ConnectionReset,
        };
        Self::new(kind, error)
    }
}

/// What a task waits for on a stream.
#[derive(Debug, Clone, Copy)]
enum Interest {
    Read(Lane),
    Write(Lane),
    Close,
}

#[derive(Debug, Default)]
struct Wakers([Option<Waker>; 2 * Lane::ALL.len() + 1]);

impl Wakers {
    fn slot(&mut self, interest: Interest) -> &mut Option<Waker> {
        &mut self.0[match interest {
            Interest::Close => 0,
            Interest::Read(lane) => 1 + 2 * lane as usize,
            Interest::Write(lane) => 2 + 2 * lane as usize,
        }]
    }
}

#[derive(Debug)]
struct State {
    link: Link,
    lost: Option<Arc<str>>,
    /// Counts connections, so that a driver can tell that it has been displaced.
    generation: u64,
    incoming: VecDeque<StreamId>,
    waiting: BTreeMap<StreamId, Wakers>,
    acceptor: Option<Waker>,
    /// Tasks that wait for a change to the session as a whole.
    watchers: Arc<Notify>,
    /// The driver, for when it is displaced or the session ends.
    driver: Option<Waker>,
    /// Whether the driver would send something if there were anything.
    driver_is_idle: bool,
    /// Tasks to wake once the lock is released.
    ready: Vec<Waker>,
}

impl State {
    fn check(&self) -> Result<(), Error> {
        self.lost.clone().map_or(Ok(()), |reason| Err(Error::Lost(reason)))
    }

    fn wait<T>(&mut self, id: StreamId, interest: Interest, waker: &Waker) -> Poll<T> {
        *self.waiting.entry(id).or_default().slot(interest) = Some(waker.clone());
        Poll::Pending
    }

    fn wake(&mut self, id: StreamId, interest: Interest) {
        self.ready.extend(self.waiting.get_mut(&id).and_then(|wakers| wakers.slot(interest).take()));
    }

    fn collect_wakers(&mut self) {
        while let Some(event) = self.link.streams.poll_event() {
            match event {
                Event::Opened(id) => {
                    self.incoming.push_back(id);
                    self.ready.extend(self.acceptor.take());
                }
                Event::Readable(id, lane) => self.wake(id, Interest::Read(lane)),
                Event::Writable(id, lane) => self.wake(id, Interest::Write(lane)),
                Event::Closed(id) => {
                    self.ready.extend(self.waiting.remove(&id).into_iter().flat_map(|all| all.0).flatten());
                }
            }
        }
        if self.link.streams.count() == 0 {
            self.watchers.notify_waiters();
        }
        if self.driver_is_idle && self.link.wants_to_transmit() {
            self.driver_is_idle = false;
            self.ready.extend(self.driver.clone());
        }
    }

    fn lose(&mut self, reason: &str) {
        self.lost.get_or_insert_with(|| reason.into());
        self.link.handle_disconnect();
        let waiting = std::mem::take(&mut self.waiting).into_values().flat_map(|all| all.0);
        self.ready.extend(waiting.chain([self.acceptor.take(), self.driver.take()]).flatten());
        self.watchers.notify_waiters();
    }
}

/// A link from its first handshake until one end loses its state or gives up. Clones share it.
#[derive(Debug, Clone)]
pub struct Session(Arc<Mutex<State>>);

impl Session {
    /// A session that waits for its first connection.
    pub fn new(side: Side) -> Self {
        Self(Arc::new(Mutex::new(State {
            link: Link::new(side, Instant::now()),
            lost: None,
            generation: 0,
            incoming: VecDeque::new(),
            waiting: BTreeMap::new(),
            acceptor: None,
            watchers: Arc::default(),
            driver: None,
            driver_is_idle: false,
            ready: Vec::new(),
        })))
    }

    /// Runs `act` under the lock, then wakes whoever it unblocked.
    fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = act(&mut state);
        state.collect_wakers();
        let ready = std::mem::take(&mut state.ready);
        drop(state);
        ready.into_iter().for_each(Waker::wake);
        result
    }

    /// Opens a stream and sends its request, without waiting for the peer.
    pub async fn open(&self, request: &impl Message) -> Result<(Stream, Control), Error> {
        let id = self.with(|state| state.check().and_then(|()| Ok(state.link.streams.open()?)))?;
        let stream = Stream::new(self.clone(), id);
        let mut control = stream.control();
        match control.send(request).await {
            // A peer that refuses a long request early has left its reason to be read.
            Ok(()) | Err(Error::Stopped) => Ok((stream, control)),
            Err(error) => Err(error),
        }
    }

    /// Waits for the peer to open a stream. One task at a time may call this.
    pub async fn accept(&self) -> Result<Stream, Error> {
        let next = poll_fn(|cx| {
            self.with(|state| {
                state.check()?;
                state.acceptor = Some(cx.waker().clone());
                state.incoming.pop_front().map_or(Poll::Pending, |id| Poll::Ready(Ok::<_, Error>(id)))
            })
        });
        Ok(Stream::new(self.clone(), next.await?))
    }

    /// How far this end has received. It stands still only while there is no [`Driver`].
    pub fn received(&self) -> Mark {
        self.with(|state| state.link.received())
    }

    /// Displaces any current connection, and prepares for one to a peer that has received up to `peer`.
    pub fn resume(&self, peer: Mark, keepalive: Duration) -> Result<Driver, Diverged> {
        let generation = self.with(|state| {
            state.check().map_err(|_| Diverged)?;
            state.link.handle_connect(Instant::now(), peer, keepalive)?;
            state.generation += 1;
            state.ready.extend(state.driver.take());
            Ok(state.generation)
        })?;
        Ok(Driver::new(self.clone(), generation))
    }

    /// Whether the session has a connection that is believed to work.
    pub fn is_connected(&self) -> bool {
        self.with(|state| state.link.is_connected())
    }

    /// Whether the session has ended.
    pub fn is_lost(&self) -> bool {
        self.with(|state| state.lost.is_some())
    }

    /// Waits until the session has ended.
    pub async fn lost(&self) {
        self.until(|_| false).await;
    }

    /// Waits until the session has no streams, or has ended.
    pub async fn idle(&self) {
        self.until(|state| state.link.streams.count() == 0).await;
    }

    async fn until(&self, done: impl Fn(&State) -> bool) {
        loop {
            let changed = {
                let state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                if state.lost.is_some() || done(&state) {
                    return;
                }
                state.watchers.clone().notified_owned()
            };
            changed.await;
        }
    }

    /// Sends what has been written, then tells the peer that the session is over.
    pub fn leave(&self) {
        self.with(|state| state.link.leave());
    }

    /// Ends the session now. Streams yield what has already arrived, then fail with `reason`.
    pub fn lose(&self, reason: &str) {
        self.with(|state| state.lose(reason));
    }
}
