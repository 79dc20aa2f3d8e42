//! One box's life: starting, stopping and deleting it, and handing out its session.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use boxlink::audit::Entry;
use boxlink::{Address, BoxInfo, BoxName, Error, Result, printable};
use boxlink_protocol::codec::Message;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::message::{HostRequest, Reply, tools as tools_message};
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::session::Session;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::link::{self, Link, Unavailable};
use super::record::{Kind, Record};
use super::{image, layout, local, mounts};
use crate::daemon::forward::Forwards;
use crate::daemon::transport::Unreached;
use crate::daemon::transport::container::Cli;
use crate::daemon::workspace::landing::{self, Landing};
use crate::daemon::{
    Context, briefing, credentials, exposure, host_access, lock, proxy, stored, tools, workspace,
};

/// How long an adopted box gets to take its tools out when it is removed, without and with force.
const TIDY_PATIENCE: Duration = Duration::from_secs(60);
const TIDY_BRIEFLY: Duration = Duration::from_secs(2);

pub struct Managed {
    pub name: BoxName,
    pub context: Arc<Context>,
    pub link: Link,
    pub tools: tools::Progress,
    pub forwards: Forwards,
    pub landing: Landing,
    /// Held from the planning of a sync to its end.
    pub syncing: tokio::sync::Mutex<()>,
    pub proxy: proxy::State,
    pub copies: host_access::Copies,
    pub leases: exposure::Leases,
    /// Held while the box is briefed.
    pub briefing: tokio::sync::Mutex<()>,
    me: Weak<Self>,
    record: Mutex<Record>,
    /// Held while the box is started, stopped or deleted.
    life: tokio::sync::Mutex<Life>,
    /// Keep the link up and the tools in order. Dropping them ends them.
    tasks: Mutex<JoinSet<()>>,
}

#[derive(PartialEq, Eq)]
enum Life {
    Exists,
    Deleted,
}

impl Managed {
    pub fn new(context: Arc<Context>, name: BoxName, record: Record) -> Arc<Self> {
        Arc::new_cyclic(|me| Self {
            name,
            context,
            link: Link::default(),
            tools: tools::Progress::default(),
            forwards: Forwards::default(),
            landing: Landing::default(),
            syncing: Default::default(),
            proxy: proxy::State::default(),
            briefing: Default::default(),
            copies: Default::default(),
            leases: Default::default(),
            me: me.clone(),
            record: Mutex::new(record),
            life: tokio::sync::Mutex::new(Life::Exists),
            tasks: Mutex::default(),
        })
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.record)
    }

    pub fn id(&self) -> boxlink_protocol::handshake::Token {
        self.record().id
    }

    pub fn folder(&self) -> PathBuf {
        self.context.home.box_folder(&self.name)
    }

    /// Changes the record, on disk first.
    pub fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record();
        let mut changed = record.clone();
        change(&mut changed);
        if changed != *record {
            stored::write(&self.folder().join(layout::RECORD), &changed)?;
            *record = changed;
        }
        Ok(())
    }

    pub fn note(&self, event: &str, detail: impl ToString) {
        self.context.note(&Entry::new(Some(&self.name), event, detail));
    }

    pub fn address(&self) -> Address {
        let record = self.record();
        match &record.kind {
            Kind::Local { .. } => Address::Unix(self.folder().join(layout::SOCKET)),
            Kind::Image { engine, .. } => {
                Address::Container(*engine, image::container_name(&self.name, record.id))
            }
            Kind::Adopted { address, .. } => address.clone(),
        }
    }

    pub fn info(&self) -> BoxInfo {
        let (settings, (state, detail)) = (self.context.config.settings(&self.name), self.link.describe());
        let detail =
            settings.as_ref().err().map(ToString::to_string).or(detail).or_else(|| self.landing.problem());
        let (settings, record) = (settings.unwrap_or_default(), self.record());
        BoxInfo {
            name: self.name.clone(),
            state,
            detail: detail.map(|detail| printable(&detail).into_owned()),
            address: match &record.kind {
                Kind::Local { .. } => "local".into(),
                Kind::Image { image, .. } => format!("image:{image}"),
                Kind::Adopted { address, .. } => address.to_string(),
            },
            project: record.project.as_ref().map(|project| project.display().to_string()),
            workspace: record.mode(),
            branch: record.workspace.as_ref().map(|stored| stored.checkout.branch.clone()),
            github: settings.github_access,
            ssh_agent: settings.ssh_agent,
            holds: record.exposure.clone(),
        }
    }

    /// The variables that every command gets.
    pub fn variables(&self) -> Vec<(OsBytes, OsBytes)> {
        let mut variables = self.placeholders();
        variables.extend(self.record().env.iter().map(|(name, value)| (name.into(), value.into())));
        variables
    }

    /// Where commands and copies start, if not where the guest itself does.
    pub fn working_folder(&self) -> Result<Option<PathBuf>> {
        let has_workspace = self.record().workspace.is_some();
        has_workspace.then(|| workspace::ready(self).map(|workspace| workspace.path)).transpose()
    }

    /// Puts the box's own variables and folder under the command's.
    pub fn add_defaults(&self, command: &mut Exec) -> Result<()> {
        command.env.splice(..0, self.variables());
        if let Some(folder) = self.working_folder()? {
            command.dir =
                Some(command.dir.take().map_or(folder.clone(), |dir| folder.join(dir.as_path())).into());
        }
        Ok(())
    }

    /// Lands the box's commits for as long as `session` lasts.
    pub fn follow_commits(&self, session: Session) {
        if let Some(me) = self.me.upgrade() {
            let mut tasks = lock(&self.tasks);
            while tasks.try_join_next().is_some() {}
            tasks.spawn(landing::maintain(me, session));
        }
    }

    fn keep_linked(&self, adopt: bool) {
        let Some(me) = self.me.upgrade() else { return };
        self.link.start_dialling();
        let mut tasks = JoinSet::new();
        tasks.spawn(link::maintain(me.clone(), adopt));
        tasks.spawn(tools::maintain(me));
        *lock(&self.tasks) = tasks;
    }

    /// Dials a box that may have outlived the last daemon.
    pub fn pick_up(&self) {
        if !matches!(self.record().kind, Kind::Adopted { down: true, .. }) {
            self.keep_linked(false);
        }
    }

    pub async fn disconnect(&self, reason: &str) {
        *lock(&self.tasks) = JoinSet::new();
        self.link.leave(reason).await;
    }

    async fn alive(&self) -> Result<tokio::sync::MutexGuard<'_, Life>> {
        let life = self.life.lock().await;
        if *life == Life::Exists {
            Ok(life)
        } else {
            Err(Error::failed(format_args!("box {} was removed", self.name)))
        }
    }

    /// Brings the box up as `record` describes it. One that already runs that way is left alone.
    ///
    /// Returns the paths that a new clone did not get.
    pub async fn up(&self, record: Record) -> Result<Vec<OsBytes>> {
        let _life = self.alive().await?;
        let old = self.record().clone();
        self.link.first_attempt().await;
        let runs_so = old.kind == record.kind && self.link.is_up();
        // The workspace may have been finished while this call waited its turn.
        self.amend(|current| {
            *current = Record { workspace: old.workspace.clone(), forwards: old.forwards.clone(), ..record }
        })?;
        if runs_so {
            return self.working_folder().map(|_| Vec::new());
        }
        workspace::before_start(self).await?;
        let started = self.start().await;
        if started.is_err() && old.kind != self.record().kind {
            self.amend(|current| *current = old)?;
            self.pick_up();
        }
        started?;
        workspace::after_start(self).await
    }

    async fn start(&self) -> Result<()> {
        let record = self.record().clone();
        self.halt(false).await?;
        mounts::check(&self.context, &self.name, &record, None)?;
        let settings = self.context.config.last_valid(&self.name);
        let (mounts, mut launched) = (&record.all_mounts(), None);
        match &record.kind {
            Kind::Local { .. } => {
                launched = Some(local::start(&self.folder(), &self.name, record.id, mounts, &settings)?)
            }
            Kind::Image { engine, image, .. } => {
                image::start(
                    Cli(*engine, &record.surroundings),
                    &self.name,
                    record.id,
                    image,
                    mounts,
                    &settings,
                )
                .await?;
            }
            Kind::Adopted { .. } => {}
        }
        self.keep_linked(true);
        match self.link.session().await {
            Ok(_) => {
                self.note(if record.is_owned() { "box.start" } else { "box.connect" }, self.info().address)
            }
            Err(why) if !record.is_owned() => return Err(self.unreachable(why)),
            Err(why) => {
                self.halt(true).await?;
                let why = launched.and_then(local::Launched::complaint).unwrap_or_else(|| why.to_string());
                return Err(Error::failed(format_args!("box {} did not start: {why}", self.name)));
            }
        }
        Ok(())
    }

    /// Stops the guest first, so that its commands' statuses still reach their clients.
    async fn halt(&self, force: bool) -> Result<()> {
        let record = self.record().clone();
        let stopped = match record.kind {
            Kind::Local { .. } => local::stop(&self.folder(), record.id, force).await,
            Kind::Image { engine, .. } => {
                image::stop(
                    Cli(engine, &record.surroundings),
                    &image::container_name(&self.name, record.id),
                    force,
                )
                .await
            }
            Kind::Adopted { .. } => Ok(()),
        };
        stopped.map_err(Error::cannot("stop the box"))?;
        self.disconnect(if record.is_owned() { "the box was stopped" } else { "the box was disconnected" })
            .await;
        Ok(())
    }

    pub async fn down(&self) -> Result<()> {
        let _life = self.alive().await?;
        self.amend(|record| {
            if let Kind::Adopted { down, .. } = &mut record.kind {
                *down = true;
            }
        })?;
        if let (Some((session, _)), Ok(_)) = (self.link.current(), workspace::ready(self)) {
            // A commit made a moment ago should not have to wait for the next start. `ls` shows a failure.
            let _ = timeout(TIDY_BRIEFLY, landing::fetch(self, &session)).await;
        }
        self.halt(false).await?;
        self.note("box.down", "");
        Ok(())
    }

    /// Returns the host's branches that hold the box's commits, unless another call deleted it first.
    pub async fn destroy(&self, force: bool) -> Result<Option<Vec<String>>> {
        let Ok(mut life) = self.alive().await else { return Ok(None) };
        let record = self.record().clone();
        if record.exposure.is_some()
            && let Err(error) = exposure::set(self, None).await
            && !force
        {
            self.amend(|now| now.exposure.clone_from(&record.exposure))?;
            return Err(Error::failed(format_args!(
                "box {0} still holds a credential ({error}); `boxlink rm -f {0}` forgets it anyway",
                self.name
            )));
        }
        for account in &record.keychain_accounts {
            if let Err(error) = credentials::erase(&record.surroundings, account).await {
                let kept = format!("the keychain still has {account} ({error})");
                if !force {
                    return Err(Error::failed(format_args!(
                        "{kept}; `boxlink rm -f {}` leaves it there",
                        self.name
                    )));
                }
                self.note("credential", kept);
            }
        }
        if !record.is_owned() {
            let _ = timeout(if force { TIDY_BRIEFLY } else { TIDY_PATIENCE }, self.leave_as_found()).await;
        }
        self.halt(force).await?;
        if let Kind::Image { engine, .. } = record.kind {
            let container = image::container_name(&self.name, record.id);
            image::delete(Cli(engine, &record.surroundings), &container)
                .await
                .map_err(Error::cannot("delete the container"))?;
        }
        let kept = workspace::forget(self).await;
        delete(self.folder()).await?;
        self.forwards.close_all();
        *life = Life::Deleted;
        Ok(Some(kept))
    }

    /// Takes the tools back out of a sandbox that is not ours, and stops a guest that we put there.
    async fn leave_as_found(&self) -> Option<()> {
        self.link.first_attempt().await;
        let (session, _) = self.link.current()?;
        // Otherwise the guest's goodbye would be answered by starting another.
        *lock(&self.tasks) = JoinSet::new();
        let (_stream, mut control) = session.open(&HostRequest::Tools(Vec::new())).await.ok()?;
        let _ = control.receive::<Reply<tools_message::Event>>().await;
        if self.link.started_the_guest() {
            drop(session.open(&HostRequest::Shutdown).await);
            session.lost().await;
        }
        Some(())
    }

    /// The box's session. A stopped box that we own is started, and a broken link is waited for briefly.
    pub async fn session(&self) -> Result<Session> {
        match self.link.session().await {
            Err(Unavailable::Stopped) if self.record().is_owned() => {}
            other => return other.map_err(|why| self.unreachable(why)),
        }
        let _life = self.alive().await?;
        if !self.link.is_up() {
            self.start().await?;
            briefing::update(self).await;
        }
        self.linked().await
    }

    /// The session of a box that should be running already.
    pub async fn linked(&self) -> Result<Session> {
        self.link.session().await.map_err(|why| self.unreachable(why))
    }

    fn unreachable(&self, why: Unavailable) -> Error {
        let name = &self.name;
        let Unavailable::Failed(why) = why else {
            return Error::failed(format_args!("box {name} is down; run `boxlink up {name}`"));
        };
        let error = Error::failed(format_args!("cannot reach box {name} at {}: {why}", self.address()));
        if let Unreached::UnknownHost(host) = why { error.about(host) } else { error }
    }

    /// Makes a request that has one reply.
    pub async fn ask<T: Message>(&self, request: &HostRequest) -> Result<T> {
        self.ask_on(&self.session().await?, request).await
    }

    pub async fn ask_on<T: Message>(&self, session: &Session, request: &HostRequest) -> Result<T> {
        let (_stream, mut control) = session.open(request).await?;
        Ok(control.receive::<Reply<T>>().await??)
    }
}

/// A box's files can be read-only and nested without limit, which `chmod` and `rm` are made for.
///
/// The record goes last, so that a box that could not be deleted is still listed.
async fn delete(folder: PathBuf) -> Result<()> {
    let cannot = || Error::cannot(format!("delete {}", folder.display()));
    let files = folder.join(layout::FILES);
    if files.exists() {
        let remove = async || Command::new("rm").arg("-rf").arg(&files).output().await.map_err(cannot());
        if !remove().await?.status.success() {
            Command::new("chmod").args(["-R", "u+rwx"]).arg(&files).output().await.map_err(cannot())?;
            let second = remove().await?;
            if !second.status.success() {
                return Err(Error::failed(format_args!(
                    "{:.500}",
                    String::from_utf8_lossy(&second.stderr).trim()
                )));
            }
        }
    }
    std::fs::remove_dir_all(&folder).map_err(cannot())
}
