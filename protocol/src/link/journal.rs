//! Keeps each numbered frame until the peer acknowledges it, so that it can be sent again.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Violation;
use super::limits::{FRAME_COST, MAX_UNACKNOWLEDGED};
use crate::frame::Frame;

/// How far one direction of a link has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// How many numbered frames have arrived.
    pub frames: u64,
    /// The stamp of the last of them.
    pub stamp: u32,
}

impl Mark {
    pub(super) fn pass(&mut self, frame: &Frame) {
        *self = Self { frames: self.frames + 1, stamp: frame.stamp };
    }
}

/// The peer's mark is not on the frames that this end sent: one of the two has lost state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the two ends disagree on what was sent")]
pub struct Diverged;

#[derive(Debug, Default)]
pub struct Journal {
    acknowledged: Mark,
    frames: VecDeque<Frame>,
    /// How many of `frames` have been handed to the current connection.
    sent: usize,
    cost: usize,
}

pub fn cost(frame: &Frame) -> usize {
    FRAME_COST + frame.data_len()
}

impl Journal {
    pub fn cost(&self) -> usize {
        self.cost
    }

    pub fn is_full(&self) -> bool {
        self.cost >= MAX_UNACKNOWLEDGED
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.frames.len()
    }

    /// The number of the last frame handed to the current connection.
    pub fn frames_sent(&self) -> u64 {
        self.acknowledged.frames + self.sent as u64
    }

    pub fn append(&mut self, frame: Frame) {
        self.cost += cost(&frame);
        self.frames.push_back(frame);
    }

    pub fn next_unsent(&mut self) -> Option<&Frame> {
        self.frames.get(self.sent).inspect(|_| self.sent += 1)
    }

    fn offset_of(&self, frames: u64) -> Option<usize> {
        usize::try_from(frames.checked_sub(self.acknowledged.frames)?).ok()
    }

    pub fn handle_ack(&mut self, frames: u64) -> Result<(), Violation> {
        let count = self.offset_of(frames).filter(|&count| count <= self.sent).ok_or(Violation::BadAck)?;
        self.forget(count);
        self.sent -= count;
        Ok(())
    }

    /// Starts a new connection at the frame after `peer`.
    pub fn rewind(&mut self, peer: Mark) -> Result<(), Diverged> {
        let count = self.offset_of(peer.frames).ok_or(Diverged)?;
        let stamp = match count.checked_sub(1) {
            Some(last) => self.frames.get(last).ok_or(Diverged)?.stamp,
            None => self.acknowledged.stamp,
        };
        if stamp != peer.stamp {
            return Err(Diverged);
        }
        self.forget(count);
        self.sent = 0;
        Ok(())
    }

    fn forget(&mut self, count: usize) {
        for frame in self.frames.drain(..count) {
            self.cost -= cost(&frame);
            self.acknowledged.pass(&frame);
        }
    }
}
