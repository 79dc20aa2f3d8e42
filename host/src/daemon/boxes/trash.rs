//! The boxes that were removed and can be restored. Each is its old folder, without its access.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use boxlink::audit::Entry;
use boxlink::{BoxName, Error, ErrorKind, RemovedBox, Result};
use boxlink_protocol::{os, tree};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

use super::record::Record;
use super::{Managed, erase, layout};
use crate::daemon::{Context, blocking, stored, warn};

const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// Each removal reads every label.
const MAX_BOXES: usize = 1000;

/// What the trash knows of a box besides its record. A folder without one is half deleted.
#[derive(Serialize, Deserialize)]
struct Label {
    /// Since 1970.
    removed: Duration,
    size: u64,
    variables: Vec<String>,
}

pub struct Item {
    pub folder: PathBuf,
    pub name: BoxName,
    pub record: Record,
    label: Option<Label>,
}

impl Item {
    fn read(folder: PathBuf) -> Result<Option<Self>> {
        let name = folder.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        let Some((name, record)) = name.zip(stored::read(&folder.join(layout::RECORD))?) else {
            // The record is the last thing to be deleted.
            let _ = fs::remove_dir(folder);
            return Ok(None);
        };
        Ok(Some(Self { name, record, label: stored::read(&folder.join(layout::LABEL))?, folder }))
    }

    fn short_id(&self) -> String {
        format!("{:.8}", self.record.id.to_string())
    }

    fn is_called(&self, which: &str) -> bool {
        self.label.is_some() && (self.name.as_str() == which || self.short_id() == which)
    }
}

pub struct Trash {
    context: Arc<Context>,
    /// Held while a box comes out or is deleted.
    turn: Mutex<()>,
}

impl Trash {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, turn: Mutex::default() }
    }

    /// The latest first. One that cannot be read, as after a downgrade, is left alone.
    async fn items(&self) -> Result<Vec<Item>> {
        let trash = self.context.home.trash();
        blocking(move || {
            let folders = os::if_present(fs::read_dir(&trash)).map_err(Error::cannot("read the trash"))?;
            let mut items: Vec<_> = folders
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|entry| Item::read(entry.path()).ok()?)
                .collect();
            items.sort_by_key(|item| std::cmp::Reverse(item.label.as_ref().map(|label| label.removed)));
            Ok(items)
        })
        .await
    }

    pub(super) fn describe(&self, item: &Item) -> Option<RemovedBox> {
        let (Label { removed, size, variables }, keep) =
            (item.label.as_ref()?, self.context.config.last_valid_file().resolve(None).trash_keep);
        Some(RemovedBox {
            name: item.name.clone(),
            id: item.short_id(),
            project: item.record.project.as_ref().map(|project| project.display().to_string()),
            agent: item.record.agent.clone(),
            removed: removed.as_secs(),
            expires: removed.saturating_add(keep).as_secs(),
            size: *size,
            variables: variables.clone(),
        })
    }

    pub async fn list(&self) -> Result<Vec<RemovedBox>> {
        self.sweep().await;
        Ok(self.items().await?.iter().filter_map(|item| self.describe(item)).collect())
    }

    /// Takes in a box that has stopped. Until its folder moves, it is an ordinary box with less access.
    pub(super) async fn put(&self, sandbox: &Managed, size: u64) -> Result<()> {
        let variables = sandbox.record().env.keys().cloned().collect();
        sandbox.amend(Record::drop_access)?;
        let (from, trash) = (sandbox.folder(), self.context.home.trash());
        let to = trash.join(format!("{}.{}", sandbox.name, sandbox.id()));
        blocking(move || {
            stored::write(&from.join(layout::LABEL), &Label { removed: os::wall_clock(), size, variables })?;
            move_in(&from, &trash, &to).map_err(Error::cannot("move the box to the trash"))
        })
        .await
    }

    /// The boxes of this name or id, the latest first. None is deleted while the guard is held.
    pub(super) async fn find(&self, which: &str) -> Result<(MutexGuard<'_, ()>, Vec<Item>)> {
        let (turn, mut items) = (self.turn.lock().await, self.items().await?);
        items.retain(|item| item.is_called(which));
        if items.is_empty() {
            let message =
                format!("the trash has no box {which:.60?}; `boxlink ls --removed` lists those that it has");
            return Err(Error::new(ErrorKind::NoSuchBox, message));
        }
        Ok((turn, items))
    }

    pub async fn purge(&self, which: &str) -> Result<()> {
        let (_turn, items) = self.find(which).await?;
        for item in items {
            self.delete(item, "on request").await?;
        }
        Ok(())
    }

    async fn delete(&self, item: Item, why: &str) -> Result<()> {
        let label = os::if_present(fs::remove_file(item.folder.join(layout::LABEL)));
        label.map_err(Error::cannot(format_args!("delete {}", item.folder.display())))?;
        erase::contents(&self.context.home, &item.folder, &item.name, &item.record).await?;
        erase::folder(item.folder).await?;
        self.context.note(&Entry::new(Some(&item.name), "box.purge", why));
        Ok(())
    }

    /// Deletes what is too old, and then the oldest of what does not fit. Nothing goes on a guess at the settings.
    pub async fn sweep(&self) {
        let _turn = self.turn.lock().await;
        let (Ok(file), Ok(items)) = (self.context.config.file(), self.items().await) else { return };
        let settings = file.resolve(None);
        let mut total: u64 = items.iter().filter_map(|item| Some(item.label.as_ref()?.size)).sum();
        let is_nearly_full = || fs::File::open(self.context.home.trash()).is_ok_and(tree::is_nearly_full);
        for (later, item) in items.into_iter().enumerate().rev() {
            let why = match &item.label {
                None => "it was half deleted",
                Some(label) if os::wall_clock().saturating_sub(label.removed) > settings.trash_keep => {
                    "trash.keep"
                }
                Some(_) if total > settings.trash_limit || later >= MAX_BOXES => "trash.limit",
                Some(_) if later > 0 && is_nearly_full() => "the disk is nearly full",
                Some(_) => continue,
            };
            total -= item.label.as_ref().map_or(0, |label| label.size);
            self.delete(item, why).await.unwrap_or_else(warn);
        }
    }

    /// Runs until it is dropped.
    pub async fn maintain(&self) {
        loop {
            self.sweep().await;
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }
}

fn move_in(from: &Path, trash: &Path, to: &Path) -> io::Result<()> {
    for secret in layout::SECRETS {
        os::if_present(fs::remove_file(from.join(secret)))?;
    }
    os::if_present(fs::remove_dir_all(from.join(layout::SCRATCH)))?;
    fs::create_dir_all(trash).and_then(|()| fs::rename(from, to))
}
