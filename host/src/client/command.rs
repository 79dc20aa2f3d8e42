//! Builds a command to run in a box.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use boxlink_protocol::message::exec::{Event, Exec, Terminal};

use super::{Child, Output, Sandbox, Stdio, Streams};
use crate::rpc::BoxCall;
use crate::{Error, Exit, ProcessId, Result, Size};

/// A command for a box, after [`std::process::Command`]. No shell is involved, so arguments stay as they are.
#[derive(Debug)]
#[must_use]
pub struct Command {
    sandbox: Sandbox,
    exec: Exec,
    streams: Streams,
}

impl Command {
    pub(super) fn new(sandbox: Sandbox) -> Self {
        Self { sandbox, exec: Exec::default(), streams: Streams::default() }
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.exec.argv.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable. Nothing of this process's environment is passed on otherwise.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.exec.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Runs in `folder`, which if relative starts at the box's working folder.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.exec.dir = Some(folder.as_ref().into());
        self
    }

    /// Runs as `USER[:GROUP]`, by name or number, with the groups and home of a login.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.exec.user = Some(user.into());
        self
    }

    /// Ends the command's tree after this long, with [`Exit::TimedOut`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.exec.timeout = Some(timeout);
        self
    }

    /// Runs on a new terminal of type `name` (a value of `TERM`). All its output goes to stdout.
    pub fn terminal(mut self, name: impl Into<String>, size: Size) -> Self {
        self.exec.terminal = Some(Terminal { name: name.into(), size });
        self
    }

    /// Sets the input, which is otherwise empty.
    pub fn stdin(mut self, stdin: Stdio) -> Self {
        self.streams.stdin = stdin;
        self
    }

    /// Sets the output, which is otherwise this process's.
    pub fn stdout(mut self, stdout: Stdio) -> Self {
        self.streams.stdout = stdout;
        self
    }

    /// Sets the error output, which is otherwise this process's.
    pub fn stderr(mut self, stderr: Stdio) -> Self {
        self.streams.stderr = stderr;
        self
    }

    /// Starts the command without waiting for the box. A failure to start comes from [`Child::wait`].
    pub fn spawn(self) -> Result<Child> {
        let streams = self.streams.open()?;
        let exec = Exec { stdin: streams.stdin.is_some(), merge_stderr: streams.outputs_meet(), ..self.exec };
        Child::start(&self.sandbox, streams, BoxCall::Exec(exec))
    }

    /// Runs the command to its end.
    pub fn status(self) -> Result<Exit> {
        self.spawn()?.wait()
    }

    /// Runs the command to its end and collects both outputs. See [`Child::wait_with_output`].
    pub fn output(self) -> Result<Output> {
        self.stdout(Stdio::Piped).stderr(Stdio::Piped).spawn()?.wait_with_output()
    }

    /// Starts the command so that it outlives this process and the daemon.
    ///
    /// Its output goes to a scrollback in the box. Unless stdin is [`Stdio::Null`], its input stays
    /// open for [`Sandbox::attach`].
    pub fn detach(self) -> Result<ProcessId> {
        let exec = Exec { detach: true, stdin: !matches!(self.streams.stdin, Stdio::Null), ..self.exec };
        match self.sandbox.call(BoxCall::Exec(exec), &[])?.receive()? {
            Event::Detached(id) => Ok(id),
            _ => Err(Error::failed("the box did not detach the command")),
        }
    }
}
