//! Hears that the client's reader has left, as `head` does, so that the command gets SIGPIPE.
//!
//! OpenSSH says so with the request `eow@openssh.com`, and only to a server that calls itself OpenSSH.
//! russh has no handler for it, but logs it from the connection's own task, without naming the channel.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::Notify;
use tokio::task;

/// The commands that are listening, each with its connection's task.
struct Listeners(Mutex<Vec<(task::Id, Weak<Notify>)>>);

static LISTENERS: Listeners = Listeners(Mutex::new(Vec::new()));

/// Call it from a handler. The result is notified only while it is the only one of its connection.
pub fn listen() -> Arc<Notify> {
    if log::set_logger(&LISTENERS).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let (heard, mut all) = (Arc::default(), LISTENERS.0.lock().unwrap_or_else(PoisonError::into_inner));
    all.retain(|(_, listener)| listener.strong_count() > 0);
    all.extend(task::try_id().map(|connection| (connection, Arc::downgrade(&heard))));
    heard
}

impl log::Log for Listeners {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if record.args().to_string() != "unknown channel request eow@openssh.com" {
            return;
        }
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let ours = all.iter().filter(|(connection, _)| Some(*connection) == task::try_id());
        if let [only] = &ours.filter_map(|(_, listener)| listener.upgrade()).collect::<Vec<_>>()[..] {
            only.notify_one();
        }
    }

    fn flush(&self) {}
}
