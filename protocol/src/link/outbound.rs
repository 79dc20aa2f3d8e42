//! The sending half of a lane: what waits for its turn, and how much more the peer will take.

use bytes::Bytes;

use super::Violation;
use super::limits::{INITIAL_WINDOW, MAX_DISTANT_WINDOW};
use crate::chunks::Chunks;
use crate::frame::MAX_PAYLOAD;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// The writer has finished; the end goes out after what is queued.
    Ending,
    Ended,
    /// The peer wants no more.
    Stopped,
}

/// Everything queued is already paid for with credit, so the queue can always drain.
#[derive(Debug)]
pub struct Outbound {
    state: State,
    queue: Chunks,
    credit: usize,
    /// Whether the lane has a place in the link's bulk rota.
    pub in_rota: bool,
}

impl Default for Outbound {
    fn default() -> Self {
        Self { state: State::Open, queue: Chunks::default(), credit: INITIAL_WINDOW, in_rota: false }
    }
}

impl Outbound {
    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Queues the start of `bytes`, if less than `limit` is queued, and says how much that was.
    pub fn write(&mut self, bytes: &mut Bytes, limit: usize) -> usize {
        if self.queued() >= limit {
            return 0;
        }
        let count = bytes.len().min(self.credit).min(limit);
        self.credit -= count;
        self.queue.push(bytes.split_to(count));
        count
    }

    pub fn finish(&mut self) {
        if self.is_open() {
            self.state = State::Ending;
        }
    }

    pub fn handle_credit(&mut self, bytes: u32) -> Result<(), Violation> {
        self.credit = self.credit.saturating_add(bytes as usize);
        if self.credit > MAX_DISTANT_WINDOW { Err(Violation::WindowTooLarge) } else { Ok(()) }
    }

    /// Drops what is queued and says how much that was.
    #[must_use]
    pub fn handle_stop(&mut self) -> usize {
        self.state = State::Stopped;
        std::mem::take(&mut self.queue).len()
    }

    pub fn take_data(&mut self) -> Option<Bytes> {
        self.queue.pop(MAX_PAYLOAD)
    }

    /// Whether to send the end now.
    #[must_use]
    pub fn take_end(&mut self) -> bool {
        let due = self.state == State::Ending && self.queue.is_empty();
        if due {
            self.state = State::Ended;
        }
        due
    }
}
