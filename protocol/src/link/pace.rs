//! Estimates how fast and how distant the peer is, from when its acknowledgements arrive.

use std::time::{Duration, Instant};

use super::limits::ACKNOWLEDGE_EVERY;

/// A rate is taken over this much waiting, or this many bytes if they come sooner.
const SAMPLE_TIME: Duration = Duration::from_millis(200);
const SAMPLE_BYTES: usize = 8 << 20;

/// A peer is distant if no round trip to it has been shorter than this.
const DISTANT: Duration = Duration::from_millis(5);

/// What is known of a connection's speed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    /// The shortest time that a frame has taken to be acknowledged.
    round_trip: Option<Duration>,
    /// Bytes of data per second, before any compression, while the connection had a backlog.
    pub rate: Option<f64>,
    /// A frame that is being timed, by its number.
    probe: Option<(u64, Instant)>,
    /// Since when an acknowledgement has been due. A receiver never delays one, so this time is the link's.
    waiting_since: Option<Instant>,
    waited: Duration,
    delivered: usize,
}

impl Pace {
    /// Whether the peer is known to be across a network.
    pub fn is_distant(&self) -> bool {
        self.round_trip.is_some_and(|time| time >= DISTANT)
    }

    pub(super) fn handle_sent(&mut self, now: Instant, frames: u64, unacknowledged: usize) {
        self.probe.get_or_insert((frames, now));
        if unacknowledged >= ACKNOWLEDGE_EVERY {
            self.waiting_since.get_or_insert(now);
        }
    }

    pub(super) fn handle_ack(&mut self, now: Instant, frames: u64, bytes: usize, unacknowledged: usize) {
        if let Some((_, sent)) = self.probe.take_if(|(probed, _)| *probed <= frames) {
            self.round_trip = Some(self.round_trip.unwrap_or(Duration::MAX).min(now - sent));
        }
        let Some(since) = self.waiting_since.take() else { return };
        self.waiting_since = (unacknowledged >= ACKNOWLEDGE_EVERY).then_some(now);
        self.waited += now - since;
        self.delivered += bytes;
        if self.waited >= SAMPLE_TIME || self.delivered >= SAMPLE_BYTES {
            self.rate = Some(
                std::mem::take(&mut self.delivered) as f64 / std::mem::take(&mut self.waited).as_secs_f64(),
            );
        }
    }
}
