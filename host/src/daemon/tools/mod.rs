//! Works out which tools a box should have, and keeps asking its guest to make it so.

mod download;
mod gh;

use std::sync::Arc;
use std::time::Duration;

use boxlink::settings::{AgentAccess, GithubAccess, Settings};
use boxlink::{Error, Exposure, Result, Tool, ToolState, ToolStatus, Tools, printable};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::tools::{Desired, Event, Supply, Want};
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::session::{CloseOnDrop, Session};
use boxlink_tools_layer::pins::{self, Archive};
use tokio::sync::watch;

use super::boxes::Managed;
use super::port;

/// How long a plain `boxlink tools` waits for a run that is under way.
const REPORT_PATIENCE: Duration = Duration::from_secs(2);

/// How much of a guest's explanation is shown.
const MAX_DETAIL: usize = 1000;

/// What the settings ask of one box.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Wish {
    /// An error says why gh is wanted and cannot be had.
    gh: Option<std::result::Result<Archive, String>>,
    ssh: bool,
    logins: bool,
    git: bool,
}

impl Wish {
    fn of(settings: &Settings, arch: &str, git: bool) -> Self {
        let gh = (settings.github_access != GithubAccess::Off).then(|| gh::archive(settings, arch));
        Self {
            gh,
            ssh: settings.ssh_agent != AgentAccess::Off,
            logins: settings.ssh_agent == AgentAccess::On,
            git,
        }
    }

    fn archive(&self) -> Option<&Archive> {
        self.gh.as_ref()?.as_ref().ok()
    }

    fn desired(&self) -> Desired {
        let keys = (self.ssh || self.gh.is_some()).then(|| Want::HostKeys(pins::github_host_keys()));
        [
            self.archive().map(|archive| Want::Gh(archive.sha256)),
            self.ssh.then_some(Want::Ssh),
            self.git.then_some(Want::Git),
            self.logins.then_some(Want::SshRoute),
            keys,
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// The guest says what it did, and the host adds why.
    fn explain(&self, tool: Tool, reported: &Result<Vec<ToolStatus>>) -> ToolStatus {
        let (state, detail) = match reported.as_ref().map(|all| all.iter().find(|status| status.tool == tool))
        {
            Ok(Some(status)) => {
                (status.state, printable(&format!("{:.MAX_DETAIL$}", status.detail)).into_owned())
            }
            Ok(None) => (ToolState::Failed, "the guest said nothing about it".into()),
            Err(error) => (ToolState::Failed, error.to_string()),
        };
        let (state, detail) = match (state, tool, &self.gh) {
            (ToolState::Off, Tool::Gh, Some(Err(why))) => (ToolState::Failed, why.clone()),
            (ToolState::Off, Tool::Gh, _) => (state, "github.access is off".into()),
            (ToolState::Off, Tool::Ssh, _) => (state, "ssh.agent is off".into()),
            (ToolState::Off, Tool::SshRoute, _) => (state, "ssh.agent is not on".into()),
            (ToolState::Off, Tool::Git, _) => (state, "the box has no workspace".into()),
            (ToolState::Off, Tool::HostKeys, _) => (state, "github.access and ssh.agent are off".into()),
            _ => (state, detail),
        };
        ToolStatus { tool, state, detail }
    }
}

#[derive(Debug, Default)]
struct Runs {
    /// The wish behind the latest request.
    wish: Option<Wish>,
    requested: u64,
    completed: u64,
    statuses: Vec<ToolStatus>,
}

/// How far a box's tools layer has got.
#[derive(Debug, Default)]
pub struct Progress(watch::Sender<Runs>);

impl Progress {
    /// The outcome of the last run.
    pub fn statuses(&self) -> Vec<ToolStatus> {
        self.0.borrow().statuses.clone()
    }

    /// Asks for another run.
    pub fn request(&self) {
        self.0.send_modify(|runs| runs.requested += 1);
    }
}

/// Asks for a run if the settings now want something else. While they have a mistake, nothing is changed.
fn follow_settings(sandbox: &Managed) -> Result<Option<(Session, Wish)>> {
    let Some((session, arch)) = sandbox.link.current() else { return Ok(None) };
    let (mut settings, exposure) =
        (sandbox.context.config.settings(&sandbox.name)?, sandbox.record().exposure.clone());
    // A credential of the box's own needs the same tools as one that is lent.
    if exposure.as_ref().is_some_and(Exposure::is_token) {
        settings.github_access = GithubAccess::Push;
    }
    let mut wish = Wish::of(&settings, &arch, sandbox.record().workspace.is_some());
    wish.ssh |= matches!(exposure, Some(Exposure::Key(_)));
    sandbox.tools.0.send_if_modified(|runs| {
        let changed = runs.wish.replace(wish.clone()).is_some_and(|old| old != wish);
        runs.requested += u64::from(changed);
        changed
    });
    Ok(Some((session, wish)))
}

/// Runs until it is dropped.
pub async fn maintain(sandbox: Arc<Managed>) {
    let (mut runs, mut settings) = (sandbox.tools.0.subscribe(), sandbox.context.config.changes());
    loop {
        // The box is told of each change to its settings, its link and its tools.
        super::briefing::update(&sandbox).await;
        let ready = follow_settings(&sandbox).ok().flatten();
        let due = Some(runs.borrow_and_update())
            .filter(|runs| runs.requested > runs.completed)
            .map(|runs| runs.requested);
        if let (Some((session, wish)), Some(requested)) = (ready, due) {
            let reported = reconcile(&sandbox, &session, &wish).await;
            let statuses = Tool::ALL.map(|tool| wish.explain(tool, &reported)).into();
            sandbox.tools.0.send_modify(|runs| (runs.completed, runs.statuses) = (requested, statuses));
        }
        let has_lease = sandbox.record().exposure == Some(Exposure::Lease);
        tokio::select! {
            _ = runs.changed() => {}
            _ = settings.changed() => {}
            () = tokio::time::sleep(super::exposure::CHECK_EVERY), if has_lease => {}
        }
    }
}

async fn reconcile(sandbox: &Managed, session: &Session, wish: &Wish) -> Result<Vec<ToolStatus>> {
    let (stream, mut control) = session.open(&HostRequest::Tools(wish.desired())).await?;
    let stream = CloseOnDrop(stream);
    let mut on_offer = wish.archive().cloned();
    loop {
        match control.receive::<Reply<Event>>().await?? {
            Event::Done(statuses) => return Ok(statuses),
            Event::NeedGh => {
                let archive =
                    on_offer.take().ok_or_else(|| Error::failed("the guest asked for gh out of turn"))?;
                let alone = sandbox.context.downloading.lock().await;
                let fetched = gh::fetch(&sandbox.context, archive).await;
                drop(alone);
                match fetched {
                    Ok((digest, binary)) => {
                        control.send(&Supply::Binary(digest)).await?;
                        // The guest checks what arrives, and reports it if that is not everything.
                        tokio::spawn(port::fill(stream.sender(Lane::Data), binary.into()));
                    }
                    Err(error) => control.send(&Supply::Unavailable(error.to_string())).await?,
                }
            }
        }
    }
}

pub async fn report(sandbox: &Managed, apply: bool) -> Result<Tools> {
    let session = sandbox.session().await?;
    follow_settings(sandbox)?;
    if apply {
        sandbox.tools.request();
    }
    let mut runs = sandbox.tools.0.subscribe();
    let requested = runs.borrow().requested;
    tokio::select! {
        _ = runs.wait_for(|runs| runs.completed >= requested) => {}
        () = tokio::time::sleep(REPORT_PATIENCE), if !apply => {}
        () = session.lost() => return Err(Error::failed("lost touch with the box; the tools layer runs again when it returns")),
    }
    let runs = runs.borrow();
    Ok(Tools { working: runs.completed < requested, statuses: runs.statuses.clone() })
}

/// Gives the tools that a grant needs a moment to arrive, so that a new box's first command finds them.
pub async fn settle(sandbox: &Managed) {
    let settings = sandbox.context.config.last_valid(&sandbox.name);
    if settings.ssh_agent == AgentAccess::On || settings.github_access != GithubAccess::Off {
        // `boxlink tools` tells of any failure.
        let _ = report(sandbox, false).await;
    }
}
