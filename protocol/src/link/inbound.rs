//! The receiving half of a lane: what has arrived, and how much more may.

use bytes::Bytes;

use super::Violation;
use super::limits::{BUDGET_SHARE, INITIAL_WINDOW, MAX_WINDOW, RECEIVE_BUDGET};
use crate::chunks::Chunks;

/// A window grows to this many times what its reader has taken, so quiet lanes leave the budget alone.
const GROWTH: usize = 16;

/// What a link's lanes share for their windows.
#[derive(Debug)]
pub struct Budget {
    free: usize,
    /// The most that one window may grow to.
    pub widest: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { free: RECEIVE_BUDGET, widest: MAX_WINDOW }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// The reader has left, and the peer has yet to be told.
    Stopping,
    /// Whatever still arrives is dropped.
    Stopped,
    Ended,
}

#[derive(Debug)]
pub struct Inbound {
    state: State,
    unread: Chunks,
    /// The sum of `unread`, `credit`, `owed`, and what was read since the last grant.
    window: usize,
    /// What the peer may still send.
    credit: usize,
    /// Credit that is decided but not yet sent.
    owed: usize,
    total_read: usize,
}

impl Default for Inbound {
    fn default() -> Self {
        let window = INITIAL_WINDOW;
        Self { state: State::Open, unread: Chunks::default(), window, credit: window, owed: 0, total_read: 0 }
    }
}

impl Inbound {
    pub fn handle_data(&mut self, bytes: Bytes) -> Result<(), Violation> {
        self.credit = self.credit.checked_sub(bytes.len()).ok_or(Violation::CreditExceeded)?;
        match self.state {
            State::Open => self.unread.push(bytes),
            State::Stopping | State::Stopped => {}
            State::Ended => return Err(Violation::DataAfterEnd),
        }
        Ok(())
    }

    pub fn handle_end(&mut self) {
        self.state = State::Ended;
        self.owed = 0;
    }

    pub fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    pub fn unread(&self) -> usize {
        self.unread.len()
    }

    pub fn read(&mut self, most: usize, budget: &mut Budget) -> Option<Bytes> {
        let bytes = self.unread.pop(most)?;
        self.total_read = self.total_read.saturating_add(bytes.len());
        if self.reusable() >= self.window / 4 {
            self.grant(budget);
        }
        Some(bytes)
    }

    /// Skips the window's gradual growth.
    pub fn widen(&mut self, budget: &mut Budget) {
        self.total_read = self.total_read.max(MAX_WINDOW);
        self.grant(budget);
    }

    fn reusable(&self) -> usize {
        self.window - self.credit - self.owed - self.unread.len()
    }

    fn grant(&mut self, budget: &mut Budget) {
        if self.state != State::Open {
            return;
        }
        let committed = self.window - self.reusable();
        let available = budget.free + self.window - INITIAL_WINDOW;
        let wanted = self.total_read.saturating_mul(GROWTH).clamp(INITIAL_WINDOW, budget.widest);
        self.window = wanted.min(INITIAL_WINDOW + available / BUDGET_SHARE).max(committed);
        budget.free = available + INITIAL_WINDOW - self.window;
        self.owed += self.window - committed;
    }

    /// Drops what is unread and returns the lane's share of the budget.
    pub fn stop(&mut self, budget: &mut Budget) {
        if self.state == State::Open {
            self.state = State::Stopping;
        }
        self.unread = Chunks::default();
        self.owed = 0;
        budget.free += std::mem::replace(&mut self.window, INITIAL_WINDOW) - INITIAL_WINDOW;
    }

    pub fn has_news(&self) -> bool {
        self.owed > 0 || self.state == State::Stopping
    }

    /// The credit to send now.
    #[must_use]
    pub fn take_credit(&mut self) -> Option<u32> {
        self.credit += self.owed;
        u32::try_from(std::mem::take(&mut self.owed)).ok().filter(|&bytes| bytes > 0)
    }

    /// Whether to send a stop now.
    #[must_use]
    pub fn take_stop(&mut self) -> bool {
        let due = self.state == State::Stopping;
        if due {
            self.state = State::Stopped;
        }
        due
    }
}
