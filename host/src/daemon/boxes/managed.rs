//! One box as the daemon holds it: its record, its log and its session.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use boxlink::audit::{Decision, Entry};
use boxlink::rpc::BoxId;
use boxlink::settings::Settings;
use boxlink::{Address, BoxInfo, BoxName, Error, ErrorKind, Result, printable};
use boxlink_protocol::codec::Message;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::session::Session;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::activity::Activity;
use super::find::was_removed;
use super::link::{Link, Unavailable};
use super::record::{Kind, Record};
use super::{image, layout};
use crate::daemon::credentials::LentStore;
use crate::daemon::forward::Forwards;
use crate::daemon::share::{Share, Spent};
use crate::daemon::transport::Unreached;
use crate::daemon::workspace::landing::{self, Landing};
use crate::daemon::{Context, briefing, exposure, lock, proxy, stored, tools, workspace};

pub struct Managed {
    pub name: BoxName,
    pub context: Arc<Context>,
    pub link: Link,
    pub tools: tools::Progress,
    pub forwards: Forwards,
    pub landing: Landing,
    pub activity: Activity,
    /// Held from the planning of a sync to its end.
    pub syncing: tokio::sync::Mutex<()>,
    /// Held while an agent's settings are added, which always go by the same journal.
    pub equipping: tokio::sync::Mutex<()>,
    pub proxy: proxy::State,
    pub repositories: crate::daemon::repositories::Known,
    pub forge_copies: crate::daemon::push::Turn,
    pub lent: LentStore,
    pub share: Share,
    pub leases: exposure::Leases,
    /// Held while the box is briefed.
    pub briefing: tokio::sync::Mutex<()>,
    pub(super) me: Weak<Self>,
    record: Mutex<Record>,
    /// Set once the command that the box belongs to has ended.
    pub(super) retiring: OnceLock<()>,
    /// Set once its folder may be another box's.
    pub(super) gone: OnceLock<()>,
    /// Held while the box is started, stopped or deleted.
    pub(super) life: tokio::sync::Mutex<()>,
    /// Keep the link up and the tools in order. Dropping them ends them.
    pub(super) tasks: Mutex<JoinSet<()>>,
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
            activity: Activity::default(),
            retiring: OnceLock::new(),
            gone: OnceLock::new(),
            syncing: Default::default(),
            equipping: Default::default(),
            proxy: proxy::State::default(),
            briefing: Default::default(),
            repositories: Default::default(),
            forge_copies: Default::default(),
            lent: LentStore::default(),
            share: Share::default(),
            leases: Default::default(),
            me: me.clone(),
            record: Mutex::new(record),
            life: Default::default(),
            tasks: Mutex::default(),
        })
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.record)
    }

    pub fn id(&self) -> boxlink_protocol::handshake::Token {
        self.record().id
    }

    pub fn own_branch(&self) -> String {
        self.record().branch.clone().unwrap_or_else(|| self.name.branch())
    }

    pub fn folder(&self) -> PathBuf {
        self.context.home.box_folder(&self.name)
    }

    pub fn identity(&self) -> BoxId {
        BoxId { name: self.name.clone(), id: self.id() }
    }

    pub fn is_retiring(&self) -> bool {
        self.retiring.get().is_some()
    }

    /// The one way to change the record: to what it says now, and on disk first.
    pub fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.try_amend(|record| {
            change(record);
            Ok(())
        })
    }

    /// The same for a change that can fail, and then changes nothing.
    pub(super) fn try_amend(&self, change: impl FnOnce(&mut Record) -> Result<()>) -> Result<()> {
        let mut record = self.record();
        let mut changed = record.clone();
        change(&mut changed)?;
        if changed != *record && self.gone.get().is_some() {
            return Err(was_removed(&self.name));
        }
        if changed != *record {
            stored::write(&self.folder().join(layout::RECORD), &changed)?;
            *record = changed;
        }
        Ok(())
    }

    pub fn amend_workspace(&self, change: impl FnOnce(&mut workspace::Stored)) -> Result<()> {
        self.amend(|record| _ = record.workspace.as_mut().map(change))
    }

    pub fn note(&self, event: &str, detail: impl ToString) {
        self.context.note(&Entry::new(Some(&self.name), event, detail));
    }

    /// Logs a refusal or a trouble, of which a box can cause any number.
    fn complain(&self, entry: &Entry) {
        match self.share.complaints.spend() {
            Spent::Within => self.context.note(entry),
            Spent::FirstOver => self.note("flood", "further refusals in this minute are not logged"),
            Spent::Over => {}
        }
    }

    pub fn note_trouble(&self, event: &str, detail: impl ToString) {
        self.complain(&Entry::new(Some(&self.name), event, detail));
    }

    pub fn note_refusal(&self, event: &str, rule: &str, detail: impl ToString) {
        self.complain(&Entry::new(Some(&self.name), event, detail).decided(Decision::Deny, rule));
    }

    /// What cannot be logged is not to be done.
    pub async fn note_allowed(&self, event: &str, rule: &str, detail: &str) -> Result<()> {
        self.share.allowed.turn().await;
        let entry = Entry::new(Some(&self.name), event, detail).decided(Decision::Allow, rule);
        entry.append_to(&self.context.home).map_err(Error::cannot("write the host's log"))
    }

    /// For deciding what the box asks. While they have a mistake, everything is refused.
    pub fn settings_or_refusal(&self) -> Result<Settings> {
        let refusal = "the host's settings have a mistake; `boxlink config list` there names it";
        self.context.config.settings(&self.name).map_err(|_| Error::new(ErrorKind::Denied, refusal))
    }

    /// A folder that goes when it is dropped, or else when the next daemon starts.
    pub fn scratch_folder(&self) -> io::Result<TempDir> {
        let parent = self.folder().join(layout::SCRATCH);
        std::fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(parent))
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
            agent: record.agent.clone(),
            waiting: self.context.approvals.count_for(&self.name),
            agent_running: None,
            ahead: None,
            behind: None,
            changes: None,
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

    /// Runs `work` until it ends, or the box is disconnected.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&self, work: impl FnOnce(Arc<Self>) -> F) {
        if let Some(me) = self.me.upgrade() {
            let mut tasks = lock(&self.tasks);
            while tasks.try_join_next().is_some() {}
            tasks.spawn(work(me));
        }
    }

    /// Lands the box's commits for as long as `session` lasts.
    pub fn follow_commits(&self, session: Session) {
        self.spawn(|me| landing::maintain(me, session));
    }

    /// The box's session. A stopped box that we own is started, and a broken link is waited for briefly.
    pub async fn session(&self) -> Result<Session> {
        match self.link.session().await {
            Err(Unavailable::Stopped) if self.record().is_owned() => {}
            other => return other.map_err(|why| self.unreachable(why)),
        }
        let _life = self.alive().await?;
        if self.link.is_stopped() {
            self.start().await?;
            briefing::update(self).await;
        }
        self.linked().await
    }

    /// The session of a box that should be running already.
    pub async fn linked(&self) -> Result<Session> {
        self.link.session().await.map_err(|why| self.unreachable(why))
    }

    pub(super) fn unreachable(&self, why: Unavailable) -> Error {
        let name = &self.name;
        let Unavailable::Failed(why) = why else {
            return Error::failed(format_args!("box {name} is down; run `boxlink up {name}`"));
        };
        let error = Error::failed(format_args!("cannot reach box {name} at {}: {why}", self.address()));
        if let Unreached::UnknownHost(host) = why { error.about(host) } else { error }
    }

    /// Makes a request that has one reply.
    pub async fn ask_on<T: Message>(&self, session: &Session, request: &HostRequest) -> Result<T> {
        let (_stream, mut control) = session.open(request).await?;
        Ok(control.receive::<Reply<T>>().await??)
    }
}
