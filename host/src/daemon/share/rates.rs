//! Two ways to hold a rate down: making the excess wait, and dropping it.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::daemon::lock;

const MINUTE: Duration = Duration::from_secs(60);

/// Lets a burst through at once, and after that one in each interval.
pub struct Bucket {
    burst: u32,
    interval: Duration,
    /// When everything so far would have passed, with no burst. Whoever is next in line holds it.
    caught_up: tokio::sync::Mutex<Instant>,
}

impl Bucket {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { burst, interval, caught_up: Instant::now().into() }
    }

    pub async fn turn(&self) {
        let (mut caught_up, now) = (self.caught_up.lock().await, Instant::now());
        let next = now.max(*caught_up) + self.interval;
        if next > now + self.interval * self.burst {
            sleep_until(next - self.interval * self.burst).await;
        }
        *caught_up = next;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spent {
    Within,
    FirstOver,
    Over,
}

/// When the current minute began, and the count since.
#[derive(Default)]
pub struct Quota<const PER_MINUTE: usize>(Mutex<Option<(Instant, usize)>>);

impl<const PER_MINUTE: usize> Quota<PER_MINUTE> {
    /// Counts one more.
    pub fn spend(&self) -> Spent {
        let mut minute = lock(&self.0);
        minute.take_if(|(since, _)| since.elapsed() >= MINUTE);
        let (_, count) = minute.get_or_insert((Instant::now(), 0));
        *count += 1;
        match count.saturating_sub(PER_MINUTE) {
            0 => Spent::Within,
            1 => Spent::FirstOver,
            _ => Spent::Over,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let (bucket, start) = (Bucket::new(3, Duration::from_secs(1)), Instant::now());
        let mut times = Vec::new();
        for _ in 0..6 {
            bucket.turn().await;
            times.push(start.elapsed().as_secs());
        }
        assert_eq!(times, [0, 0, 0, 1, 2, 3]);
    }
}
