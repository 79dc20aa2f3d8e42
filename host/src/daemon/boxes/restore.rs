//! Brings a box back from the trash.

use std::fs;
use std::sync::Arc;

use boxlink::{BoxName, Error, RemovedBox, Result, Workspace};

use super::record::{Kind, Record};
use super::trash::Item;
use super::{Managed, Registry, contents, image, layout};
use crate::daemon::transport::container::Cli;
use crate::daemon::{briefing, lock, workspace};

impl Registry {
    /// Once the box has left the trash it stays out, even if it does not start.
    pub async fn restore(
        &self,
        which: &str,
        new_name: Option<BoxName>,
    ) -> Result<(Arc<Managed>, RemovedBox)> {
        let (turn, mut items) = self.trash.find(which).await?;
        let item = items.swap_remove(0);
        let (was, old_name) = (
            self.trash.describe(&item).ok_or_else(|| Error::failed("it is half deleted"))?,
            item.name.clone(),
        );
        new_name.as_ref().map_or(Ok(()), |name| self.check_new_name(name))?;
        let sandbox = self.take_out(item, new_name.unwrap_or(old_name.clone())).await?;
        drop(turn);
        sandbox.note(
            "box.restore",
            if old_name == sandbox.name { String::new() } else { format!("it was {old_name}") },
        );
        let start = async {
            let added = workspace::add_remote(&sandbox).await;
            let reconnect = |record: &mut Record| {
                if let Kind::Adopted { down, .. } = &mut record.kind {
                    *down = false;
                }
                Ok(())
            };
            sandbox.up(reconnect).await?;
            contents::unpack(&sandbox).await?;
            if old_name != sandbox.name {
                workspace::branches::rename_own(&sandbox).await?;
            }
            briefing::update(&sandbox).await;
            added
        };
        start
            .await
            .map_err(|error| Error::failed(format_args!("box {} is back, but: {error}", sandbox.name)))?;
        Ok((sandbox, was))
    }

    async fn take_out(&self, item: Item, name: BoxName) -> Result<Arc<Managed>> {
        let Item { folder: in_trash, name: old_name, record, .. } = item;
        let home = &self.context.home;
        let (old_folder, folder) = (home.box_folder(&old_name), home.box_folder(&name));
        let check_free = || match folder.exists() {
            true => Err(Error::failed(format_args!(
                "there is a box {name} already; add `--as NAME` to give this one another"
            ))),
            false => Ok(()),
        };
        check_free()?;
        self.check_mounts_together(&name, &record)?;
        if let (Kind::Image { engine, .. }, true) = (&record.kind, name != old_name) {
            if record.mode() == Workspace::Mount {
                return Err(Error::usage(format_args!(
                    "a container that shares the working tree keeps its name; remove the box {old_name} first"
                )));
            }
            let [old, new] = [&old_name, &name].map(|name| image::container_name(name, record.id));
            Cli(*engine, &record.surroundings)
                .run(&["rename", &old, &new])
                .await
                .map_err(Error::cannot("rename the container"))?;
            check_free()?;
        }
        fs::rename(in_trash, &folder).map_err(Error::cannot("move the box out of the trash"))?;
        let _ = fs::remove_file(folder.join(layout::LABEL));
        let sandbox = Managed::new(self.context.clone(), name.clone(), record);
        lock(&self.boxes).insert(name, sandbox.clone());
        sandbox.amend_workspace(|stored| {
            for mount in &mut stored.mounts {
                if let Ok(below) = mount.source.strip_prefix(&old_folder) {
                    mount.source = folder.join(below);
                }
            }
        })?;
        Ok(sandbox)
    }
}
