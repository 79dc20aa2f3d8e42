//! What the window hears of besides keys and output: signals, and the queue of requests.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use boxlink::Client;
use boxlink::approvals::Approvals;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};

/// How often a daemon that has gone is looked for.
const RETRY: Duration = Duration::from_millis(200);

pub enum Event {
    Queue(Approvals),
    Resized,
    /// The window is to close, and leave the command running.
    Signalled,
}

/// Its descriptor is readable while there are events to take.
pub struct Events {
    events: mpsc::Receiver<Event>,
    doorbell: PipeReader,
}

impl Events {
    /// Call it before any other thread is started.
    pub fn start(client: &Client) -> io::Result<Self> {
        let signals = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH]);
        signals.thread_block()?;
        let ((sender, events), (doorbell, button)) = (mpsc::channel(), io::pipe()?);
        let send = Arc::new(move |event| sender.send(event).is_ok() && (&button).write_all(&[0]).is_ok());
        let (client, send_too) = (client.clone(), send.clone());
        std::thread::spawn(move || {
            while signals.wait().is_ok_and(|signal| {
                send_too(if signal == SIGWINCH { Event::Resized } else { Event::Signalled })
            }) {}
        });
        std::thread::spawn(move || {
            loop {
                // Starting the daemon again is for the window to decide.
                let queues =
                    client.daemon_status().ok().flatten().and_then(|_| client.watch_approvals().ok());
                let queues = queues.into_iter().flatten().map_while(Result::ok).chain([Approvals::default()]);
                if !queues.map(Event::Queue).all(&*send) {
                    return;
                }
                std::thread::sleep(RETRY);
            }
        });
        Ok(Self { events, doorbell })
    }

    pub fn take(&mut self) -> Vec<Event> {
        let _ = self.doorbell.read(&mut [0; 256]);
        self.events.try_iter().collect()
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}
