//! Makes a box ready for a coding agent: its program, its keys and the user's set-up.

mod keys;
mod launch;
mod needs;
pub mod programs;
pub mod setup;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use boxlink::agents::Variables;
use boxlink::rpc::{AgentReady, Creation, Surroundings, project_of};
use boxlink::{Agent, AgentOptions, BoxName, Error, Mount, Process, Removal, Result, Workspace};
use boxlink_protocol::message::HostRequest;
use boxlink_protocol::message::tools::Digest;
use tokio::sync::Notify;

pub use self::launch::Launch;
use self::launch::is_agent;
use self::needs::Needs;
use super::boxes::{Managed, Registry};
use super::workspace::catch_up;
use super::{briefing, lock, tools, warn};

/// The boxes in which an agent is being started, or a headless one runs.
#[derive(Default)]
pub struct Claims {
    taken: Mutex<BTreeSet<(BoxName, bool)>>,
    released: Notify,
}

/// Keeps other agents out of a box until it is dropped.
pub struct Claim<'a>(&'a Claims, (BoxName, bool));

impl Claims {
    /// Two starts on terminals take turns, since the second will only join the first.
    async fn take(&self, name: &BoxName, headless: bool) -> Result<Claim<'_>> {
        loop {
            let released = self.released.notified();
            {
                let mut taken = lock(&self.taken);
                match taken.iter().find(|(other, _)| other == name) {
                    Some((_, theirs)) if *theirs || headless => return Err(busy(name)),
                    Some(_) => {}
                    None => {
                        taken.insert((name.clone(), headless));
                        return Ok(Claim(self, (name.clone(), headless)));
                    }
                }
            }
            released.await;
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        lock(&self.0.taken).remove(&self.1);
        self.0.released.notify_waiters();
    }
}

fn busy(name: &BoxName) -> Error {
    Error::failed(format_args!(
        "an agent is at work in box {name}; give this task a box of its own with --name"
    ))
}

/// The box that an agent on a terminal uses if none is named. It is the same each time.
fn usual_box(title: &str, project: &Path) -> BoxName {
    let [high, low, ..] = Digest::of(project.as_os_str().as_encoded_bytes()).0;
    BoxName::derived(title, u16::from_be_bytes([high, low]))
}

/// The commands that are running in a box, which is not started for this.
async fn running_in(sandbox: &Managed) -> Result<Vec<Process>> {
    sandbox.link.first_attempt().await;
    sandbox.link.resumption().await;
    if sandbox.link.is_stopped() {
        return Ok(Vec::new());
    }
    let mut all: Vec<Process> = sandbox.ask_on(&sandbox.linked().await?, &HostRequest::Processes).await?;
    all.retain(|process| process.exit.is_none());
    Ok(all)
}

/// The agent that is running in a box, if it says so in time.
pub async fn at_work(sandbox: &Managed) -> Option<String> {
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);
    let agent = sandbox.record().agent.clone()?;
    tokio::time::timeout(PATIENCE, running_in(sandbox))
        .await
        .ok()?
        .ok()?
        .iter()
        .any(is_agent)
        .then_some(agent)
}

/// One start of one agent.
struct Start<'a> {
    registry: &'a Registry,
    agent: Agent,
    asked: AgentOptions,
    caller: Surroundings,
    project: PathBuf,
    name: BoxName,
    headless: bool,
}

/// Everything that can fail for want of something on the host does so before a box is made.
pub async fn start<'a>(
    registry: &'a Registry,
    agent: &str,
    asked: AgentOptions,
    caller: Surroundings,
    variables: Variables,
) -> Result<(AgentReady, Claim<'a>)> {
    let agent = registry.context.config.file()?.agent(agent)?;
    let folder =
        caller.folder.as_deref().ok_or_else(|| Error::failed("the current folder's path is not UTF-8"))?;
    let project = project_of(folder).to_owned();
    let headless = !asked.terminal || agent.is_headless_with(&asked.arguments);
    let title = format!("{}-{}", agent.name, project.file_name().unwrap_or_default().display());
    let name = match &asked.name {
        Some(name) => name.clone(),
        None if headless => registry.unused_name(&title),
        None => usual_box(&title, &project),
    };
    let claim = registry.agent_claims.take(&name, headless).await?;
    let is_new = registry.named(&name).is_none();
    let ready =
        Start { registry, agent, asked, caller, project, name: name.clone(), headless }.run(variables).await;
    if let (true, Err(_), Some(sandbox)) = (is_new, &ready, registry.named(&name)) {
        registry.remove(&sandbox, Removal::ForGood).await.map(drop).unwrap_or_else(warn);
    }
    Ok((ready?, claim))
}

impl Start<'_> {
    async fn run(self, variables: Variables) -> Result<AgentReady> {
        let existing = self.registry.named(&self.name);
        let running = match &existing {
            Some(sandbox) => self.check_free(sandbox).await?,
            None => Vec::new(),
        };
        let joined = running.iter().find(|process| is_agent(process)).map(|process| process.id);
        let needs = Needs::find(&self, existing.as_deref(), joined.is_some(), variables).await?;

        let mut options = self.asked.options.clone();
        options.allow.extend(needs.network());
        let mut notes = Vec::new();
        options.mounts = self.mounts(existing.as_deref(), &needs, &running, &mut notes)?;
        let creation = Creation::Up(self.name.clone());
        let (sandbox, left_out) = self.registry.create(&creation, options, self.caller.clone()).await?;
        keys::lend(&sandbox, &needs, &self.asked.mcp).await?;

        let launch = Launch::prepare(&sandbox, &needs, &running).await?;
        let is_isolated = sandbox.record().mode() != Workspace::Mount
            && sandbox.record().own_mounts().iter().all(|mount| !mount.writable);
        let mode = if is_isolated { &self.agent.isolated } else { &self.agent.shared };
        let arguments = needs.setup.arguments_before(mode, &self.asked.arguments);
        let refreshing = async {
            tools::settle(&sandbox).await;
            briefing::update(&sandbox).await;
            setup::refresh(&sandbox, needs, mode.clone(), &launch).await
        };
        let (refreshed, lag) = tokio::join!(refreshing, catch_up::run(&sandbox, joined.is_none()));
        let refreshed = refreshed?;
        let is_news = refreshed.is_news || lag.as_ref().is_some_and(|lag| lag.is_behind) || !notes.is_empty();
        notes.extend(lag.map(|lag| lag.text).into_iter().chain(refreshed.notes));

        if joined.is_none() {
            sandbox.proxy.expect_noise(&self.agent.calls_at_start);
        }
        let arguments = arguments.iter().map(|word| word.as_str().into());
        Ok(AgentReady {
            argv: launch.command().chain(arguments).chain(refreshed.arguments).collect(),
            variables: refreshed.variables,
            sandbox: sandbox.identity(),
            resume: self.agent.resume,
            agent: self.agent.name,
            running: joined,
            headless: self.headless,
            left_out,
            notes,
            is_news,
        })
    }

    /// Returns the box's running commands, if this start may use the box or join the agent in it.
    async fn check_free(&self, sandbox: &Managed) -> Result<Vec<Process>> {
        let (name, record) = (&self.name, sandbox.record().clone());
        if let Some(other) = record.project.as_ref().filter(|other| **other != self.project) {
            return Err(Error::failed(format_args!("box {name} belongs to the project {}", other.display())));
        } else if !record.is_owned() {
            return Err(Error::usage(format_args!(
                "box {name} is adopted, and --agent needs one that boxlink runs"
            )));
        }
        let running = running_in(sandbox).await?;
        let can_join = |process: &Process| {
            process.detached && !self.headless && record.agent.as_ref() == Some(&self.agent.name)
        };
        match running.iter().find(|process| is_agent(process)) {
            Some(process) if !can_join(process) => Err(busy(name)),
            Some(_) if !self.asked.arguments.is_empty() => Err(Error::usage(format_args!(
                "{} is running in box {name}; leave out the arguments to rejoin it, or start another with --name",
                self.agent.name
            ))),
            _ => Ok(running),
        }
    }

    /// The mounts to ask for. None leaves the box's as they are, since changing them restarts it.
    fn mounts(
        &self,
        existing: Option<&Managed>,
        needs: &Needs,
        running: &[Process],
        notes: &mut Vec<String>,
    ) -> Result<Vec<Mount>> {
        let had = existing.map(|sandbox| sandbox.record().own_mounts().to_vec()).unwrap_or_default();
        let mut wanted = self.asked.options.mounts.clone();
        if wanted.is_empty() {
            // A read-only one that is gone was most likely an earlier version of the agent.
            wanted.extend(had.iter().filter(|mount| mount.writable || mount.source.exists()).cloned());
        }
        for mount in needs.mounts()? {
            wanted.extend((!wanted.contains(&mount)).then_some(mount));
        }
        if wanted != had && !running.is_empty() {
            notes.push(format!("the mounts stay as they are while commands run in box {}", self.name));
            wanted.clear();
        }
        Ok(wanted)
    }
}
