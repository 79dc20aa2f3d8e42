//! Runs all of a box's requests as one task, so that hundreds of them get no more of the thread than one.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::daemon::lock;

/// No further request is attended to once a turn has lasted this long.
const TURN: Duration = Duration::from_micros(200);

pub struct Turns {
    running: FuturesUnordered<futures_util::future::BoxFuture<'static, ()>>,
    ends: Arc<Mutex<Instant>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { running: FuturesUnordered::new(), ends: Mutex::new(Instant::now()).into() }
    }
}

impl Turns {
    /// As with a task of its own, a panic ends only that request.
    pub fn add(&mut self, request: impl Future<Output = ()> + Send + 'static) {
        let (ends, mut request) = (self.ends.clone(), Box::pin(AssertUnwindSafe(request).catch_unwind()));
        self.running.push(Box::pin(poll_fn(move |cx| {
            if Instant::now() < *lock(&ends) {
                return request.as_mut().poll(cx).map(drop);
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })));
    }

    /// Attends to the requests until there is none. It can be cancelled safely.
    pub async fn run(&mut self) {
        poll_fn(|cx| {
            *lock(&self.ends) = Instant::now() + TURN;
            while std::task::ready!(self.running.poll_next_unpin(cx)).is_some() {}
            Poll::Ready(())
        })
        .await;
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }
}
