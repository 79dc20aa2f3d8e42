//! The boxes that the daemon knows: picking them up, finding and removing them.

mod configure;
mod create;
mod dialer;
mod image;
pub mod layout;
mod life;
mod link;
#[cfg_attr(not(target_os = "linux"), path = "no_local.rs")]
mod local;
mod managed;
mod mounts;
#[cfg(target_os = "linux")]
mod no_setuid;
mod record;
mod requests;

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boxlink::audit::Entry;
use boxlink::rpc::{Selector, project_of};
use boxlink::{BoxInfo, BoxName, Error, ErrorKind, Result};
use boxlink_protocol::sync;
use futures_util::StreamExt;
use tokio::task::JoinSet;

pub use self::managed::Managed;
pub use self::mounts::resolved;
use self::record::Record;
use super::coding_agents::{self, Claims};
use super::{Context, forward, lock, stored, warn, workspace};

/// How long a list waits for boxes that are being dialled for the first time.
const SETTLE: Duration = Duration::from_secs(1);

const LOOKED_INTO_AT_ONCE: usize = 8;

/// How long a daemon that is stopping spends on a box that should go with its command.
const RETIRE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Registry {
    pub context: Arc<Context>,
    pub agent_claims: Claims,
    boxes: Mutex<BTreeMap<BoxName, Arc<Managed>>>,
}

impl Registry {
    /// Picks up the boxes that an earlier daemon left.
    pub async fn load(context: Arc<Context>) -> Arc<Self> {
        let registry = Arc::new(Self {
            context: context.clone(),
            agent_claims: Claims::default(),
            boxes: Mutex::default(),
        });
        let folders = fs::read_dir(context.home.boxes()).into_iter().flatten().flatten();
        for name in folders.filter_map(|entry| entry.file_name().to_str()?.parse::<BoxName>().ok()) {
            let folder = context.home.box_folder(&name);
            match stored::read::<Record>(&folder.join(layout::RECORD)) {
                Ok(Some(record)) => {
                    let _ = fs::remove_dir_all(folder.join(layout::SCRATCH));
                    sync::tidy(&folder.join(layout::JOURNALS));
                    let sandbox = Managed::new(context.clone(), name.clone(), record);
                    lock(&registry.boxes).insert(name, sandbox.clone());
                    forward::restore_here(&sandbox);
                    sandbox.pick_up();
                }
                // A box's record is the first thing in its folder, and the last.
                Ok(None) => drop(fs::remove_dir(folder)),
                Err(error) => warn(error),
            }
        }
        for sandbox in registry.all() {
            let (registry, Record { unfinished, transient, .. }) =
                (registry.clone(), sandbox.record().clone());
            if unfinished {
                // Before any call is served, so that none finds it, and its name is free.
                registry.remove(&sandbox, true).await.map(drop).unwrap_or_else(warn);
            } else if transient {
                // The command that it belonged to cannot reach it through another daemon.
                tokio::spawn(async move { registry.retire(&sandbox).await.map(drop).unwrap_or_else(warn) });
            }
        }
        registry
    }

    /// Tells every guest that the link is over. The boxes keep running.
    pub async fn shut_down(self: Arc<Self>) {
        let transient = self.all().into_iter().filter(|sandbox| sandbox.record().transient);
        let retire = |sandbox: Arc<Managed>| {
            let registry = self.clone();
            async move { registry.retire(&sandbox).await.map(drop).unwrap_or_else(warn) }
        };
        // The next daemon sees to any that are left.
        let _ =
            tokio::time::timeout(RETIRE_PATIENCE, transient.map(retire).collect::<JoinSet<_>>().join_all())
                .await;
        let leave = |sandbox: Arc<Managed>| async move { sandbox.disconnect("the daemon stopped").await };
        self.all().into_iter().map(leave).collect::<JoinSet<_>>().join_all().await;
    }

    pub fn all(&self) -> Vec<Arc<Managed>> {
        lock(&self.boxes).values().cloned().collect()
    }

    pub async fn list(&self) -> Vec<BoxInfo> {
        let deadline = tokio::time::Instant::now() + SETTLE;
        for sandbox in self.all() {
            let _ = tokio::time::timeout_at(deadline, sandbox.link.first_attempt()).await;
        }
        self.all().iter().map(|sandbox| sandbox.info()).collect()
    }

    /// The list, with what each box is doing and has done.
    pub async fn overview(&self) -> Vec<BoxInfo> {
        let look_into = async |mut info: BoxInfo| {
            let Some(sandbox) = self.named(&info.name) else { return info };
            workspace::work::count(&sandbox, &mut info).await;
            if info.agent.is_some() {
                info.agent_running = Some(coding_agents::at_work(&sandbox).await.is_some());
            }
            info
        };
        let each: Vec<_> = self.list().await.into_iter().map(look_into).collect();
        futures_util::stream::iter(each).buffered(LOOKED_INTO_AT_ONCE).collect().await
    }

    pub fn named(&self, name: &BoxName) -> Option<Arc<Managed>> {
        lock(&self.boxes).get(name).cloned()
    }

    pub fn find(&self, selector: &Selector) -> Result<Arc<Managed>> {
        let boxes = lock(&self.boxes);
        let (found, what): (Vec<_>, _) = match selector {
            Selector::Name(name) => {
                if let Some(exact) = name.parse::<BoxName>().ok().and_then(|name| boxes.get(&name)) {
                    return Ok(exact.clone());
                }
                let starts =
                    |sandbox: &&Arc<Managed>| !name.is_empty() && sandbox.name.as_str().starts_with(name);
                (boxes.values().filter(starts).collect(), format!("named {name:.60?}"))
            }
            Selector::Project(folder) => {
                let project = project_of(folder.as_path());
                let ours = |sandbox: &&Arc<Managed>| sandbox.record().project.as_deref() == Some(project);
                (boxes.values().filter(ours).collect(), format!("for {}", project.display()))
            }
        };
        match found[..] {
            [only] => Ok(only.clone()),
            [] => Err(Error::new(
                ErrorKind::NoSuchBox,
                format_args!(
                    "there is no box {what}; `boxlink ls` lists boxes and `boxlink up NAME` makes one"
                ),
            )),
            _ => {
                let names: Vec<_> = found.iter().map(|sandbox| sandbox.name.as_str()).collect();
                Err(Error::failed(format_args!(
                    "more than one box could be meant; name one of {}",
                    names.join(", ")
                )))
            }
        }
    }

    /// For deleting: running `rm b` twice must not go on to take `build`.
    pub fn find_exactly(&self, selector: &Selector) -> Result<Arc<Managed>> {
        match selector {
            Selector::Name(name) => {
                let found =
                    name.parse::<BoxName>().ok().and_then(|name| lock(&self.boxes).get(&name).cloned());
                found.ok_or_else(|| {
                    let message = format!(
                        "there is no box named {name:.60?}; `rm` takes a whole name from `boxlink ls`"
                    );
                    Error::new(ErrorKind::NoSuchBox, message)
                })
            }
            Selector::Project(_) => self.find(selector),
        }
    }

    fn lists(&self, sandbox: &Managed) -> bool {
        lock(&self.boxes).get(&sandbox.name).is_some_and(|listed| std::ptr::eq(&**listed, sandbox))
    }

    /// Fails if deleting the box would lose work.
    pub async fn check_saved(&self, sandbox: &Managed) -> Result<()> {
        let unsaved = match coding_agents::at_work(sandbox).await {
            Some(agent) => Some(format!("{agent} is still running in it; quit that first")),
            None => workspace::unsaved::find(sandbox).await.unwrap_or_else(|error| Some(error.to_string())),
        };
        let (Some(why), name) = (unsaved.filter(|_| self.lists(sandbox)), &sandbox.name) else {
            return Ok(());
        };
        let message = format!("box {name} is kept: {why}. `boxlink rm -f {name}` deletes it anyway");
        Err(Error::new(ErrorKind::UnsavedWork, message))
    }

    /// Returns the host's branches that stay because they hold the box's commits.
    pub async fn remove(&self, sandbox: &Managed, force: bool) -> Result<Vec<String>> {
        let (Context { config, approvals, .. }, name) = (&*self.context, &sandbox.name);
        if !self.lists(sandbox) {
            return Ok(Vec::new());
        }
        // A later box of the same name must never inherit a grant, so the settings have to be in a state to be edited.
        config.edit(|_| Ok(false))?;
        let forget = || config.forget(name).and_then(|()| approvals.forget(name));
        let kept = self.discard(sandbox, force || sandbox.record().transient, forget).await?;
        self.context.note(&Entry::new(Some(name), "box.remove", ""));
        Ok(kept)
    }

    /// Ends a box whose command has. One that cannot be removed becomes an ordinary, stopped box.
    pub async fn retire(&self, sandbox: &Managed) -> Result<Vec<String>> {
        let removed = async {
            self.check_saved(sandbox).await?;
            self.remove(sandbox, false).await
        }
        .await;
        if removed.is_err() {
            sandbox.amend(|record| record.transient = false)?;
            sandbox.down().await?;
        }
        removed
    }

    async fn discard(
        &self,
        sandbox: &Managed,
        force: bool,
        forget: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<String>> {
        let Some(kept) = sandbox.destroy(force, forget).await? else { return Ok(Vec::new()) };
        lock(&self.boxes).remove(&sandbox.name);
        Ok(kept)
    }
}
