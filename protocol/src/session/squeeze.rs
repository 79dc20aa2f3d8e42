//! Compresses frames when the link is slow enough for that to save time, and never otherwise.

use std::time::{Duration, Instant};

use crate::chunks::Chunks;
use crate::compression::Packer;
use crate::frame::{Body, Frame};
use crate::link::Pace;

/// Less than this is not worth the set-up.
const SMALLEST: usize = 1 << 10;

/// Bytes per second, until this machine has been measured.
const ASSUMED_SPEED: f64 = 250e6;

/// Compression starts if it would take less than the first share of the time, and stops above the second.
const START_BELOW: f64 = 0.5;
const STOP_ABOVE: f64 = 0.8;

/// While the compressor sets the pace, the link's own is unknown. It is tried again after this long.
const RECHECK_AFTER: Duration = Duration::from_secs(3);

/// After a frame that did not shrink, up to this many go untried.
const LONGEST_PAUSE: u32 = 64;

#[derive(Debug)]
pub struct Squeezer {
    packer: Packer,
    on_since: Option<Instant>,
    speed: f64,
    pause: u32,
    untried: u32,
}

impl Default for Squeezer {
    fn default() -> Self {
        Self { packer: Packer::default(), on_since: None, speed: ASSUMED_SPEED, pause: 0, untried: 0 }
    }
}

impl Squeezer {
    pub fn encode(&mut self, frame: &Frame, pace: &Pace, out: &mut Chunks) {
        if let Body::Close(stream) = frame.body {
            self.packer.forget(stream);
        }
        if frame.data_len() < SMALLEST || !self.is_worth_trying(pace) {
            return frame.encode(out);
        }
        let start = Instant::now();
        if frame.encode_packed(&mut self.packer, out) {
            let speed = frame.data_len() as f64 / start.elapsed().as_secs_f64().max(1e-9);
            // Large frames say more about the speed than small ones.
            self.speed += (speed - self.speed) * (frame.data_len() as f64 / f64::from(1 << 20));
            self.pause = 0;
        } else {
            frame.encode(out);
            self.pause = (self.pause * 2 + 1).min(LONGEST_PAUSE);
            self.untried = self.pause;
        }
    }

    fn is_worth_trying(&mut self, pace: &Pace) -> bool {
        let on = match (pace.rate, self.on_since) {
            (None, _) => pace.is_distant(),
            (Some(rate), None) => rate < self.speed * START_BELOW,
            (Some(rate), Some(since)) => {
                rate < self.speed * STOP_ABOVE || (pace.is_distant() && since.elapsed() < RECHECK_AFTER)
            }
        };
        self.on_since = on.then(|| self.on_since.unwrap_or_else(Instant::now));
        let paused = self.untried > 0;
        self.untried = self.untried.saturating_sub(1);
        on && !paused
    }
}
