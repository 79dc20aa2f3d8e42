//! A command that is running in a box.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;

use boxlink_protocol::message::exec::{Event, Input};
use boxlink_protocol::os;
use bytes::BytesMut;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::connection::Socket;
use super::stdio::Opened;
use super::{Connection, Sandbox};
use crate::rpc::BoxCall;
use crate::{Error, Exit, Result, Signal, Size};

/// The most that [`Child::wait_with_output`] collects from each stream, since the box chooses how much it writes.
const MAX_COLLECTED: usize = 256 << 20;

/// A running command. Dropping it ends the command's tree, unless the command is detached.
#[derive(Debug)]
pub struct Child {
    /// The command's input, if it is [`Stdio::Piped`](crate::Stdio::Piped).
    pub stdin: Option<PipeWriter>,
    /// Its output, likewise.
    pub stdout: Option<PipeReader>,
    /// Its error output, likewise.
    pub stderr: Option<PipeReader>,
    connection: Connection,
}

/// How a command ended, and what it wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Output {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Child {
    pub(super) fn start(sandbox: &Sandbox, streams: Opened, call: BoxCall) -> Result<Self> {
        let Opened { stdin, stdout, stderr } = streams;
        let descriptors =
            [Some(&stdout.theirs), Some(&stderr.theirs), stdin.as_ref().map(|ends| &ends.theirs)];
        let connection =
            sandbox.call(call, &descriptors.into_iter().flatten().map(AsFd::as_fd).collect::<Vec<_>>())?;
        Ok(Self {
            stdin: stdin.and_then(|ends| ends.ours),
            stdout: stdout.ours,
            stderr: stderr.ours,
            connection,
        })
    }

    /// A handle for signalling and resizing, from any thread.
    pub fn controller(&self) -> Controller {
        Controller(self.connection.socket())
    }

    /// Closes piped input, and waits until the command has ended and all its output is delivered.
    pub fn wait(self) -> Result<Exit> {
        self.follow(|_| {})?.ok_or_else(|| Error::failed("the command is still running"))
    }

    /// [`Self::wait`], for an attachment: `on_gap` hears of bytes that had left the scrollback, and
    /// `None` means that [`Attach::Logs`](crate::Attach::Logs) ended before the command did.
    pub fn follow(self, on_gap: impl FnMut(u64)) -> Result<Option<Exit>> {
        Ok(if let Event::Exited(exit) = self.last_event(on_gap)? { Some(exit) } else { None })
    }

    /// The same, with why an attachment ended before the command did.
    #[doc(hidden)]
    pub fn last_event(mut self, mut on_gap: impl FnMut(u64)) -> Result<Event> {
        drop(self.stdin.take());
        loop {
            match self.connection.receive()? {
                Event::Gap(bytes) => on_gap(bytes),
                last => return Ok(last),
            }
        }
    }

    /// Waits, and collects whichever outputs are piped. More than 256 MiB of either is an error.
    pub fn wait_with_output(mut self) -> Result<Output> {
        drop(self.stdin.take());
        let [stdout, stderr] = collect([self.stdout.take(), self.stderr.take()])
            .map_err(Error::cannot("collect the command's output"))?;
        Ok(Output { exit: self.wait()?, stdout: stdout.into(), stderr: stderr.into() })
    }
}

fn collect(mut pipes: [Option<PipeReader>; 2]) -> io::Result<[BytesMut; 2]> {
    let mut collected = [BytesMut::new(), BytesMut::new()];
    while pipes.iter().any(Option::is_some) {
        let mut watched: Vec<_> =
            pipes.iter().flatten().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
        match poll(&mut watched, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            other => other?,
        };
        let ready: Vec<_> = watched.iter().map(|pipe| pipe.any() != Some(false)).collect();
        let open = pipes.iter_mut().zip(&mut collected).filter(|(pipe, _)| pipe.is_some());
        for ((pipe, bytes), _) in open.zip(ready).filter(|(_, ready)| *ready) {
            let most = bytes.len().clamp(4 << 10, 1 << 20);
            if pipe.as_ref().map(|pipe| os::read_into(pipe, bytes, most)).transpose()? == Some(0) {
                *pipe = None;
            }
            if bytes.len() > MAX_COLLECTED {
                return Err(io::Error::other(format!(
                    "it is over {} MiB; stream it instead",
                    MAX_COLLECTED >> 20
                )));
            }
        }
    }
    Ok(collected)
}

/// Steers a [`Child`]. Once the command has ended, its calls do nothing.
#[derive(Debug, Clone)]
pub struct Controller(Socket);

impl Controller {
    /// Signals the command's process group. [`Signal::KILL`] ends its whole tree.
    pub fn signal(&self, signal: Signal) {
        self.0.send(&Input::Signal(signal));
    }

    /// Resizes the command's terminal.
    pub fn resize(&self, size: Size) {
        self.0.send(&Input::Resize(size));
    }
}
