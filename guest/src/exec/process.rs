//! One command that the guest has started.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use boxlink_protocol::codec;
use boxlink_protocol::message::exec::{self, Exec, Exit, Input, ProcessId, Signal, Size};
use boxlink_protocol::session::{self, Receiver};
use nix::libc;
use nix::unistd::Pid;
use tokio::sync::watch;

use super::detached::Kept;
use super::family::{Family, MAX_COMMAND, Tag};
use super::stdio;

/// How long processes that ran out of time get between TERM and KILL, and how often they are looked for.
const TIMEOUT_GRACE: Duration = Duration::from_secs(2);
const TIMEOUT_POLL: Duration = Duration::from_millis(20);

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
    reaped: OnceLock<()>,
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
            reaped: OnceLock::new(),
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
        self.reaped.get_or_init(|| ());
        if self.timed_out.get().is_none() {
            self.exit.send_replace(Some(exit));
        }
    }

    /// Signals the command's process group, as a terminal would. KILL takes its whole tree.
    pub fn signal(&self, signal: Signal) {
        match self.reaped.get() {
            Some(()) => {}
            None if signal == Signal::KILL => Family { leader: self.pid, tag: None }.kill(),
            // SAFETY: `killpg` touches no memory. nix's wrapper has no real-time signals.
            None => _ = unsafe { libc::killpg(self.pid.as_raw(), signal.0.into()) },
        }
    }

    /// Ends all that the command started. It counts as running until then.
    pub async fn time_out(&self, tag: Tag) {
        self.timed_out.get_or_init(|| ());
        let family = Family { leader: self.pid, tag: Some(tag) };
        let all_end = async || {
            let wait = async {
                while self.reaped.get().is_none() || !family.members().is_empty() {
                    tokio::time::sleep(TIMEOUT_POLL).await;
                }
            };
            tokio::time::timeout(TIMEOUT_GRACE, wait).await.is_ok()
        };
        family.terminate();
        if !all_end().await {
            family.kill();
            all_end().await;
        }
        self.exit.send_replace(Some(Exit::TimedOut));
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
