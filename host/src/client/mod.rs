//! The calls that are not about one box.

mod agent;
mod approvals;
mod child;
mod command;
mod connection;
mod copy;
mod daemon;
mod git;
mod merge;
mod review;
mod sandbox;
mod stdio;
mod sync;

use std::env;
use std::path::{Path, PathBuf};

pub use self::agent::{AgentBox, AgentClaim, AgentOptions};
pub use self::approvals::Watch;
pub use self::child::{Child, Controller, Output};
pub use self::command::Command;
use self::connection::Connection;
pub use self::copy::{Copy, Progress};
pub use self::daemon::DaemonStatus;
pub use self::git::Git;
pub use self::merge::{Merged, Uncommitted};
pub use self::sandbox::{Sandbox, Transient};
pub use self::stdio::{Stdio, Streams};
pub use self::sync::Plan;
use crate::audit::Log;
use crate::rpc::{BoxId, Call, Creation, Selector, Surroundings};
use crate::settings::{Setting, SettingsFile};
use crate::{Address, BoxInfo, BoxName, BoxOptions, Error, Home, RemovedBox, Result, UnknownHost};

/// The way in. It holds no connection, so it is cheap to clone and to share between threads.
#[derive(Debug, Clone)]
pub struct Client {
    home: Home,
    program: PathBuf,
}

impl Client {
    /// A client of this user's daemon. See [`Home::from_env`].
    pub fn new() -> Result<Self> {
        Home::from_env().map(Self::with_home)
    }

    /// A client of the daemon that serves `home`.
    pub fn with_home(home: Home) -> Self {
        Self { home, program: "boxlink".into() }
    }

    /// Names the `boxlink` program to start the daemon with, if it is not the one on `PATH`.
    #[must_use]
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self }
    }

    pub(crate) fn program_path(&self) -> &Path {
        &self.program
    }

    /// Where the settings, state and log are.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Creates a box, or starts one that exists, and returns once it answers.
    pub fn up(&self, name: &BoxName, options: &BoxOptions) -> Result<Sandbox> {
        Ok(self.create(Creation::Up(name.clone()), options)?.0)
    }

    /// Adopts a sandbox that something else runs, and returns once its guest answers.
    pub fn connect(&self, name: &BoxName, address: &Address, options: &BoxOptions) -> Result<Sandbox> {
        Ok(self.create(Creation::Connect(name.clone(), address.clone()), options)?.0)
    }

    /// Adds a server's key to the user's known hosts, after [`Error::unknown_host`] has named it.
    pub fn trust(&self, host: &UnknownHost) -> Result<()> {
        self.call(Call::Trust(host.clone()), &[])?.receive()
    }

    /// Creates a box that is removed when the result is dropped, or this process dies.
    pub fn transient(&self, options: &BoxOptions) -> Result<Transient> {
        let (sandbox, connection) = self.create(Creation::Transient, options)?;
        Ok(Transient::new(sandbox, connection))
    }

    fn create(&self, creation: Creation, options: &BoxOptions) -> Result<(Sandbox, Connection)> {
        let mut connection = self.call(Call::Create(creation, options.clone(), Surroundings::here()), &[])?;
        let (id, left_out) = connection.receive()?;
        Ok((self.bound_to(id).without(left_out), connection))
    }

    fn bound_to(&self, id: BoxId) -> Sandbox {
        Sandbox::new(self.clone(), Selector::Bound(id))
    }

    /// The boxes in the trash, the latest first.
    pub fn removed(&self) -> Result<Vec<RemovedBox>> {
        self.call(Call::ListRemoved, &[])?.receive()
    }

    /// Brings back the latest box of this name from the trash, or the one of this id, with no access and no variables.
    pub fn restore(&self, which: &str, new_name: Option<&BoxName>) -> Result<(Sandbox, RemovedBox)> {
        let (id, was) = self.call(Call::Restore(which.into(), new_name.cloned()), &[])?.receive()?;
        Ok((self.bound_to(id), was))
    }

    /// Deletes every box of this name from the trash, or the one of this id.
    pub fn purge(&self, which: &str) -> Result<()> {
        self.call(Call::Purge(which.into()), &[])?.receive()
    }

    /// The box that has this whole name at the result's first call.
    pub fn sandbox(&self, name: &str) -> Sandbox {
        Sandbox::new(self.clone(), Selector::Name(name.into()))
    }

    /// The box that was made for the project that holds the current folder.
    pub fn project_sandbox(&self) -> Result<Sandbox> {
        let folder = env::current_dir().map_err(Error::cannot("find the current folder"))?;
        Ok(Sandbox::new(self.clone(), Selector::Project(folder.into())))
    }

    /// Every box, by name.
    pub fn list(&self) -> Result<Vec<BoxInfo>> {
        self.call(Call::List, &[])?.receive()
    }

    /// The same, with each box's commits and changes, and whether its agent runs. It starts no box.
    pub fn overview(&self) -> Result<Vec<BoxInfo>> {
        self.call(Call::Overview, &[])?.receive()
    }

    /// Every setting as it applies to `scope`, or to a box with no overrides.
    pub fn settings(&self, scope: Option<&Sandbox>) -> Result<Vec<Setting>> {
        let name = scope.map(Sandbox::info).transpose()?.map(|info| info.name);
        Ok(SettingsFile::load(&self.home)?.describe(name.as_ref()))
    }

    /// Changes a setting for one box or for all, with effect at once. Only a list takes several values.
    pub fn set(&self, scope: Option<&Sandbox>, key: &str, values: &[impl AsRef<str>]) -> Result<()> {
        let values: Vec<_> = values.iter().map(|value| value.as_ref().to_owned()).collect();
        self.configure(scope, key, Some(crate::settings::Key::find(key)?.prepare(&values)?))
    }

    /// Removes a setting from the file, for one box or for all.
    pub fn unset(&self, scope: Option<&Sandbox>, key: &str) -> Result<()> {
        self.configure(scope, key, None)
    }

    fn configure(&self, scope: Option<&Sandbox>, key: &str, value: Option<Vec<String>>) -> Result<()> {
        let scope = scope.map(Sandbox::bound).transpose()?;
        self.call(Call::Configure { scope, key: key.into(), value, caller: Surroundings::here() }, &[])?
            .receive()
    }

    /// The log of decisions and of boxes' comings and goings, oldest first.
    pub fn log(&self) -> Log {
        Log::new(&self.home)
    }
}
