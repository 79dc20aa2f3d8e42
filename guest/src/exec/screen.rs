//! The screen of a detached terminal, which whoever joins it gets as it stands.

use std::sync::{Mutex, MutexGuard, PoisonError};

use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::exec::Size;
use boxlink_protocol::session::{self, Sender};
use boxlink_terminal::Screen;
use tokio::sync::watch;

use super::scrollback::Scrollback;

/// How many rows are kept above the screen.
const HISTORY: usize = 2000;

#[derive(Debug)]
pub struct SharedScreen {
    /// With whether anybody has joined it.
    screen: Mutex<(Screen, bool)>,
    /// The output in whole escape sequences, so that a snapshot never falls inside one.
    output: watch::Sender<Scrollback>,
    joins: watch::Sender<()>,
}

impl SharedScreen {
    pub fn new(size: Size) -> Self {
        Self {
            screen: Mutex::new((Screen::new(size, HISTORY), false)),
            output: watch::Sender::default(),
            joins: watch::Sender::default(),
        }
    }

    fn screen(&self) -> MutexGuard<'_, (Screen, bool)> {
        self.screen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn feed(&self, bytes: &[u8]) {
        self.output.send_modify(|output| output.append(Lane::Data, self.screen().0.feed(bytes).as_bytes()));
    }

    pub fn complete(&self) {
        self.output.send_modify(|output| output.complete = true);
    }

    pub fn resize(&self, size: Size) {
        self.screen().0.resize(size);
    }

    /// Ends any earlier reader's turn, and returns when a later one ends this one's. A screen has one size.
    pub fn take_over(&self) -> impl Future<Output = ()> {
        self.joins.send_replace(());
        let mut later = self.joins.subscribe();
        async move { drop(later.changed().await) }
    }

    /// Sends the screen and then all further output. Returns false if the reader fell too far behind.
    pub async fn follow(&self, with_history: bool, to: &mut Sender) -> Result<bool, session::Error> {
        let mut output = self.output.subscribe();
        let (snapshot, mut offset) = {
            let ((screen, was_joined), output) = (&mut *self.screen(), output.borrow());
            // A program that has just started may be waiting for the terminal to answer what it printed.
            let is_first = !std::mem::replace(was_joined, true) && output.start() == 0;
            if is_first { (String::new(), 0) } else { (screen.snapshot(with_history), output.written()) }
        };
        to.send(snapshot.into()).await?;
        loop {
            let next = {
                let now = output.wait_for(|now| now.written() > offset || now.complete).await;
                let now = now.map_err(|_| session::Error::Cut)?;
                if now.start() > offset {
                    return Ok(false);
                }
                now.at(offset)
            };
            let Some((_, bytes)) = next else { return Ok(true) };
            offset += bytes.len() as u64;
            to.send(bytes).await?;
        }
    }
}
