//! The calls that are about one box.

use std::ffi::OsStr;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};

use super::{Child, Client, Command, Connection, Copy, Streams};
use crate::rpc::{BoxCall, BoxId, Call, Selector};
use crate::{
    Attach, BoxInfo, ErrorKind, Forward, ForwardStatus, OsBytes, Process, ProcessId, Remains, Removal,
    Result, Signal, Tools,
};

/// A box. One that boxlink owns is started by any call that needs it running.
///
/// Once it has found its box, it and its clones never stand for another, even one of the same name.
#[derive(Debug, Clone)]
pub struct Sandbox {
    client: Client,
    wanted: Selector,
    found: Arc<OnceLock<BoxId>>,
    left_out: Vec<OsBytes>,
}

impl Sandbox {
    pub(super) fn new(client: Client, wanted: Selector) -> Self {
        Self { client, wanted, found: Arc::default(), left_out: Vec::new() }
    }

    pub(super) fn without(self, left_out: Vec<OsBytes>) -> Self {
        Self { left_out, ..self }
    }

    /// If this call made the box: the untracked secrets and repositories that its clone did not get.
    pub fn left_out(&self) -> &[OsBytes] {
        &self.left_out
    }

    fn selector(&self) -> Selector {
        self.found.get().cloned().map_or_else(|| self.wanted.clone(), Selector::Bound)
    }

    /// For a call that is not about the box alone.
    pub(super) fn bound(&self) -> Result<Selector> {
        self.info().map(|_| self.selector())
    }

    pub(super) fn call(&self, call: BoxCall, descriptors: &[BorrowedFd<'_>]) -> Result<Connection> {
        let selector = self.selector();
        let binding = (!matches!(selector, Selector::Bound(_))).then(|| self.found.clone());
        let mut connection = self.client.call(Call::Box(selector, call), descriptors)?;
        connection.binding = binding;
        Ok(connection)
    }

    /// Leaves a credential in an adopted box, where none of the host's rules apply to it. `None` takes it back.
    pub fn expose(&self, exposure: Option<crate::Exposure>) -> Result<()> {
        self.call(BoxCall::Expose(exposure), &[])?.receive()
    }

    /// Its name and state.
    pub fn info(&self) -> Result<BoxInfo> {
        self.call(BoxCall::Info, &[])?.receive()
    }

    /// Stops it and keeps its files. An adopted box is only disconnected.
    pub fn down(&self) -> Result<()> {
        self.call(BoxCall::Down, &[])?.receive()
    }

    /// Removes it as [`Removal::Checked`] says, or with `force` as [`Removal::ForGood`] does.
    ///
    /// It returns the host's refs that stay because they hold the box's commits.
    pub fn remove(&self, force: bool) -> Result<Vec<String>> {
        Ok(self.remove_as(if force { Removal::ForGood } else { Removal::Checked })?.refs)
    }

    /// Stops it, takes away its settings and grants, and removes it. An adopted box is only forgotten.
    pub fn remove_as(&self, removal: Removal) -> Result<Remains> {
        self.call(BoxCall::Remove(removal), &[])?.receive()
    }

    /// Prepares to run `program`, which is looked up on the box's `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.shell().arg(program)
    }

    /// Prepares to run the shell of the box's user.
    pub fn shell(&self) -> Command {
        Command::new(self.clone())
    }

    /// Prepares to copy files in or out.
    pub fn copy(&self) -> Copy<'_> {
        Copy::new(self)
    }

    /// The commands that are running, and the detached ones that ended lately.
    pub fn processes(&self) -> Result<Vec<Process>> {
        self.call(BoxCall::Processes, &[])?.receive()
    }

    /// Follows a detached command. Dropping the result leaves the command running.
    pub fn attach(&self, id: ProcessId, how: Attach, streams: Streams) -> Result<Child> {
        Child::start(self, streams.open()?, BoxCall::Attach(id, how))
    }

    /// Signals a command's process group. [`Signal::KILL`] ends its whole tree.
    pub fn signal(&self, id: ProcessId, signal: Signal) -> Result<()> {
        self.call(BoxCall::Signal(id, signal), &[])?.receive()
    }

    /// Joins stdin and stdout to an SSH server in the box, which asks for no key.
    pub fn ssh_server(&self, streams: Streams) -> Result<Child> {
        Child::start(self, streams.open()?, BoxCall::Ssh)
    }

    /// Adds a forward, which lasts until it is removed, and returns it with the port that it got.
    pub fn forward(&self, forward: Forward) -> Result<Forward> {
        self.call(BoxCall::AddForward(forward), &[])?.receive()
    }

    /// Removes a forward and ends its connections.
    pub fn remove_forward(&self, forward: Forward) -> Result<()> {
        self.call(BoxCall::RemoveForward(forward), &[])?.receive()
    }

    /// The box's forwards.
    pub fn forwards(&self) -> Result<Vec<ForwardStatus>> {
        self.call(BoxCall::Forwards, &[])?.receive()
    }

    /// The state of each tool.
    pub fn tools(&self) -> Result<Tools> {
        self.call(BoxCall::Tools { apply: false }, &[])?.receive()
    }

    /// Runs the tools layer again and waits for it.
    pub fn apply_tools(&self) -> Result<Tools> {
        self.call(BoxCall::Tools { apply: true }, &[])?.receive()
    }
}

/// A box that lasts as long as this value.
#[derive(Debug)]
pub struct Transient {
    sandbox: Sandbox,
    lease: Option<Connection>,
}

impl Transient {
    pub(super) fn new(sandbox: Sandbox, lease: Connection) -> Self {
        Self { sandbox, lease: Some(lease) }
    }

    /// Waits for what dropping also does: [`Sandbox::remove`], without force.
    ///
    /// A box that is kept is stopped, unless other commands are running in it.
    pub fn finish(mut self) -> Result<Vec<String>> {
        Ok(self.end().unwrap_or_else(|| self.sandbox.remove_as(Removal::Checked))?.refs)
    }

    /// The same, but if the daemon that made the box has stopped, this gives `None` and leaves the box alone.
    #[doc(hidden)]
    pub fn end(&mut self) -> Option<Result<Remains>> {
        let mut lease = self.lease.take()?;
        lease.finish();
        Some(lease.receive())
            .filter(|ended| !ended.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutcomeUnknown))
    }
}

impl Drop for Transient {
    /// A daemon that stops leaves the box to its holder.
    fn drop(&mut self) {
        if self.lease.as_ref().is_some_and(|lease| !lease.is_open()) {
            let _ = self.sandbox.remove(false);
        }
    }
}

impl Deref for Transient {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
