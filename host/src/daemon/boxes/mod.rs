//! The boxes that the daemon knows: picking them up, listing them and letting go of them.

mod activity;
mod configure;
mod contents;
mod create;
mod dialer;
mod erase;
mod find;
mod image;
mod image_options;
pub mod layout;
mod life;
mod link;
#[cfg_attr(not(target_os = "linux"), path = "no_local.rs")]
mod local;
mod managed;
mod masks;
mod mounts;
mod record;
mod remove;
mod requests;
mod restore;
#[cfg(target_os = "linux")]
mod seccomp;
mod trash;

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::AtomicU16;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boxlink::{BoxInfo, BoxName, Removal};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::sync;
use futures_util::StreamExt;
use tokio::task::JoinSet;

pub use self::managed::Managed;
pub use self::mounts::resolved;
use self::record::Record;
use self::trash::Trash;
use super::coding_agents::{self, Claims};
use super::{Context, forward, lock, stored, warn, workspace};

/// How long a list waits for boxes that are being dialled for the first time.
const SETTLE: Duration = Duration::from_secs(1);

const LOOKED_INTO_AT_ONCE: usize = 8;

pub struct Registry {
    pub context: Arc<Context>,
    pub agent_claims: Claims,
    pub trash: Trash,
    boxes: Mutex<BTreeMap<BoxName, Arc<Managed>>>,
    /// Ends the next name that is made up. It counts, so that boxes made at once never draw the same.
    next_suffix: AtomicU16,
}

impl Registry {
    /// Picks up the boxes that an earlier daemon left.
    pub async fn load(context: Arc<Context>) -> Arc<Self> {
        let registry = Arc::new(Self {
            context: context.clone(),
            agent_claims: Claims::default(),
            trash: Trash::new(context.clone()),
            boxes: Mutex::default(),
            next_suffix: AtomicU16::new((Token::random().0 & 0xffff) as u16),
        });
        for name in context.home.box_names() {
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
                registry.remove(&sandbox, Removal::ForGood).await.map(drop).unwrap_or_else(warn);
            } else if transient {
                // Its daemon died, and the command that it belonged to cannot reach it through another.
                tokio::spawn(async move { registry.retire(&sandbox).await.map(drop).unwrap_or_else(warn) });
            } else {
                workspace::repair_remote(&sandbox).await.unwrap_or_else(warn);
            }
        }
        let sweeper = registry.clone();
        tokio::spawn(async move { sweeper.trash.maintain().await });
        registry
    }

    /// Tells every guest that the link is over. The boxes keep running, and those of `run` become ordinary ones.
    pub async fn shut_down(self: Arc<Self>) {
        let leave = |sandbox: Arc<Managed>| async move {
            if !sandbox.is_retiring() {
                sandbox.amend(|record| record.transient = false).unwrap_or_else(warn);
            }
            sandbox.disconnect("the daemon stopped").await;
        };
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
}
