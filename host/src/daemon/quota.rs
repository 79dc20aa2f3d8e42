//! Counts what each box causes in a minute, so that none can flood the log or the user.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use boxlink::BoxName;

use super::lock;

/// When each box's minute began, and its count since.
#[derive(Default)]
pub struct Quota<const PER_MINUTE: usize>(Mutex<HashMap<BoxName, (Instant, usize)>>);

impl<const PER_MINUTE: usize> Quota<PER_MINUTE> {
    /// Counts one more. `Less` is within the quota, and `Equal` is the first one over.
    pub fn spend(&self, name: &BoxName) -> Ordering {
        let mut boxes = lock(&self.0);
        boxes.retain(|_, (since, _)| since.elapsed() < Duration::from_secs(60));
        let (_, count) = boxes.entry(name.clone()).or_insert((Instant::now(), 0));
        *count += 1;
        (*count).cmp(&(PER_MINUTE + 1))
    }
}
