//! One command that the guest has started.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use boxlink_protocol::codec;
use boxlink_protocol::message::exec::{self, Exec, Exit, Input, ProcessId, Signal, Size};
use boxlink_protocol::session::{self, Receiver};
use nix::libc;
use nix::unistd::Pid;
use tokio::sync::watch;

use super::detached::Kept;
use super::{family, stdio};

/// How much of a command line is kept for listing.
const MAX_COMMAND: usize = 200;

/// Its pid is used only until it is reaped, on the same thread, so no signal can reach a stranger.
#[derive(Debug)]
pub struct Process {
    pub id: ProcessId,
    pub has_terminal: bool,
    /// Set if the command is detached.
    pub kept: OnceLock<Kept>,
    pid: Pid,
    command: String,
    takes_input: bool,
    started: Instant,
    terminal: Mutex<Option<OwnedFd>>,
    timed_out: OnceLock<()>,
    exit: watch::Sender<Option<Exit>>,
}

impl Process {
    pub fn new(id: ProcessId, pid: Pid, exec: &Exec, command: &[String], terminal: Option<OwnedFd>) -> Self {
        Self {
            id,
            has_terminal: terminal.is_some(),
            kept: OnceLock::new(),
            pid,
            command: command.join(" ").chars().take(MAX_COMMAND).collect(),
            takes_input: exec.stdin || terminal.is_some(),
            started: Instant::now(),
            terminal: Mutex::new(terminal),
            timed_out: OnceLock::new(),
            exit: watch::Sender::default(),
        }
    }

    pub fn describe(&self) -> exec::Process {
        exec::Process {
            id: self.id,
            pid: self.pid.as_raw().cast_unsigned(),
            command: self.command.clone(),
            age: self.started.elapsed(),
            detached: self.kept.get().is_some(),
            terminal: self.has_terminal,
            stdin: self.takes_input,
            exit: self.status(),
        }
    }

    pub fn status(&self) -> Option<Exit> {
        *self.exit.borrow()
    }

    pub async fn exit(&self) -> Exit {
        let ended = self.exit.subscribe().wait_for(Option::is_some).await.ok().and_then(|exit| *exit);
        ended.expect("the sender is part of this process")
    }

    pub fn was_reaped(&self, exit: Exit) {
        self.terminal.lock().unwrap_or_else(PoisonError::into_inner).take();
        let by_timeout = self.timed_out.get().is_some() && exit == Exit::Signal(Signal::KILL);
        self.exit.send_replace(Some(if by_timeout { Exit::TimedOut } else { exit }));
    }

    /// Signals the command's process group, as a terminal would. KILL takes its whole tree.
    pub fn signal(&self, signal: Signal) {
        match self.status() {
            Some(_) => {}
            None if signal == Signal::KILL => family::end(self.pid),
            // SAFETY: `killpg` touches no memory. nix's wrapper has no real-time signals.
            None => _ = unsafe { libc::killpg(self.pid.as_raw(), signal.0.into()) },
        }
    }

    pub fn time_out(&self) {
        self.timed_out.get_or_init(|| ());
        self.signal(Signal::KILL);
    }

    pub fn resize(&self, size: Size) {
        if let Some(terminal) = &*self.terminal.lock().unwrap_or_else(PoisonError::into_inner) {
            stdio::resize(terminal.as_fd(), size);
        }
        if let Some(screen) = self.kept.get().and_then(|kept| kept.screen.as_ref()) {
            screen.resize(size);
        }
    }

    /// Acts on the host's messages until the host leaves the stream.
    pub async fn obey(&self, messages: &mut Receiver) {
        loop {
            match messages.receive_message().await {
                Ok(Input::Signal(signal)) => self.signal(signal),
                Ok(Input::Resize(size)) => self.resize(size),
                // A message from a later release.
                Err(session::Error::Codec(codec::Error::Malformed(_))) => {}
                Err(_) => return,
            }
        }
    }
}
