//! Makes a box, or brings one that exists into line with new options.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use boxlink::rpc::{Creation, Surroundings, project_of};
use boxlink::{BoxName, BoxOptions, Error, Removal, Result};
use boxlink_protocol::os::OsBytes;

use super::record::{Kind, Record};
use super::{Managed, Registry, contents, image, layout, mounts};
use crate::daemon::{blocking, briefing, lock, stored, warn, workspace};

impl Registry {
    pub async fn create(
        &self,
        creation: &Creation,
        options: BoxOptions,
        caller: Surroundings,
    ) -> Result<(Arc<Managed>, Vec<OsBytes>)> {
        self.context.config.file()?;
        let (name, adopted) = match creation {
            Creation::Up(name) => (name.clone(), None),
            Creation::Connect(name, address) => {
                (name.clone(), Some(Kind::Adopted { address: address.clone(), down: false }))
            }
            Creation::Transient => {
                let project =
                    caller.folder.as_deref().and_then(|folder| project_of(folder).file_name()?.to_str());
                (self.unused_name(project.unwrap_or_default()), None)
            }
        };
        let change = |record: &mut Record| {
            record.check_project(&name, &caller)?;
            match (&mut record.kind, &adopted) {
                (Kind::Adopted { down, .. }, None) => *down = false,
                (old @ Kind::Adopted { .. }, Some(new)) => {
                    (*old, record.surroundings) = (new.clone(), caller.clone())
                }
                (_, Some(_)) => {
                    return Err(Error::failed(format_args!(
                        "{name} is a box that boxlink runs; choose another name"
                    )));
                }
                (_, None) => {}
            }
            record.apply(&options)?;
            record.agent_socket = self.agent_for(record, &options, &caller);
            mounts::check(&self.context, &name, record, caller.agent_socket().as_deref())?;
            self.check_mounts_together(&name, record)
        };
        let (sandbox, is_new) = match self.named(&name) {
            Some(sandbox) => (sandbox, false),
            None => {
                let mut record = self.new_record(&name, adopted.clone(), &options, &caller).await?;
                record.transient = matches!(creation, Creation::Transient);
                // Another call may have made it meanwhile.
                match self.named(&name) {
                    Some(sandbox) => (sandbox, false),
                    None => (change(&mut record).and_then(|()| self.insert(name.clone(), record))?, true),
                }
            }
        };
        let unused = is_new.then(|| sandbox.activity.hold());
        let made = sandbox.up(change).await.and_then(|left_out| {
            self.grant_options(&sandbox, &options)?;
            if is_new {
                sandbox.add_tenant()?;
            }
            sandbox.amend(|record| record.unfinished = false).map(|()| left_out)
        });
        match (is_new, &made) {
            (true, Ok(_)) => {
                workspace::store_lfs_files(&sandbox).await;
                contents::mark(&sandbox).await;
            }
            (true, Err(_)) => {
                self.dismantle(&sandbox, Removal::ForGood, None, || Ok(()))
                    .await
                    .map(drop)
                    .unwrap_or_else(warn);
            }
            (false, _) => {}
        }
        drop(unused);
        briefing::update(&sandbox).await;
        Ok((sandbox, made?))
    }

    pub(super) fn check_new_name(&self, name: &BoxName) -> Result<()> {
        if self.context.config.file()?.agent(name.as_str()).is_ok_and(|agent| agent.name == name.as_str()) {
            return Err(Error::usage(format_args!(
                "{name} names an agent, so it cannot name a box; try {name}-1"
            )));
        }
        Ok(())
    }

    pub(super) fn check_mounts_together(&self, name: &BoxName, record: &Record) -> Result<()> {
        let others =
            self.all().into_iter().filter(|other| other.name != *name).map(|other| other.record().clone());
        others
            .chain([record.clone()])
            .try_for_each(|other| mounts::check_pair(record, &other).and(mounts::check_pair(&other, record)))
    }

    async fn new_record(
        &self,
        name: &BoxName,
        adopted: Option<Kind>,
        options: &BoxOptions,
        caller: &Surroundings,
    ) -> Result<Record> {
        self.check_new_name(name)?;
        let kind = adopted.map_or_else(|| self.owned_kind(name, options, caller), Ok)?;
        let mut record = Record::new(kind, caller.clone());
        let (home, name, asked, caller) =
            (self.context.home.clone(), name.clone(), options.workspace, caller.clone());
        let settings = self.context.config.settings(&name)?;
        let found =
            blocking(move || workspace::project::for_new_box(&home, &name, asked, &settings, &caller))
                .await?;
        (record.origin, record.remotes, record.branch) = (found.origin, found.remotes, Some(found.branch));
        record.workspace = found.checkout.map(workspace::Stored::new);
        Ok(record)
    }

    fn owned_kind(&self, name: &BoxName, options: &BoxOptions, caller: &Surroundings) -> Result<Kind> {
        let mounts = options.mounts.clone();
        let Some(image) = options.image.clone() else { return Ok(Kind::Local { mounts }) };
        if image.is_empty() || image.starts_with('-') {
            return Err(Error::usage(format_args!("{image:?} cannot name an image")));
        }
        let engine =
            image::choose_engine(&self.context.config.settings(name)?, caller.variables.get("PATH"))?;
        Ok(Kind::Image { engine, image, mounts })
    }

    pub fn unused_name(&self, title: &str) -> BoxName {
        let removed = self.context.home.removed_names();
        loop {
            let name = BoxName::derived(title, self.next_suffix.fetch_add(1, Relaxed));
            if !self.context.home.box_folder(&name).exists() && !removed.contains(&name) {
                return name;
            }
        }
    }

    fn insert(&self, name: BoxName, record: Record) -> Result<Arc<Managed>> {
        let folder = self.context.home.box_folder(&name);
        // A record that could not be loaded still stands for a box, whose files are not ours to reuse.
        if stored::read::<Record>(&folder.join(layout::RECORD))?.is_some() {
            return Err(Error::failed(format_args!(
                "a box named like {name} exists already; choose another name"
            )));
        }
        fs::create_dir_all(&folder).map_err(Error::cannot(format_args!("create {}", folder.display())))?;
        stored::write(&folder.join(layout::RECORD), &record)
            .inspect_err(|_| drop(fs::remove_dir(&folder)))?;
        let sandbox = Managed::new(self.context.clone(), name.clone(), record);
        lock(&self.boxes).insert(name, sandbox.clone());
        Ok(sandbox)
    }
}
