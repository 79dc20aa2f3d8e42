//! Makes a box, or brings one that exists into line with new options.

use std::fs;
use std::sync::Arc;

use boxlink::rpc::{Creation, Surroundings, project_of};
use boxlink::{BoxName, BoxOptions, Error, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os::OsBytes;

use super::record::{Kind, Record};
use super::{Managed, Registry, image, layout, mounts};
use crate::daemon::{blocking, briefing, lock, stored, warn, workspace};

impl Registry {
    pub async fn create(
        &self,
        creation: &Creation,
        options: BoxOptions,
        caller: Surroundings,
    ) -> Result<(Arc<Managed>, Vec<OsBytes>)> {
        let file = self.context.config.file()?;
        let (name, kind) = match creation {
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
        let found = if lock(&self.boxes).contains_key(&name) {
            None
        } else if file.agent(name.as_str()).is_ok_and(|agent| agent.name == name.as_str()) {
            return Err(Error::usage(format_args!(
                "{name} names an agent, so it cannot name a box; try {name}-1"
            )));
        } else {
            let (home, name, asked, caller) =
                (self.context.home.clone(), name.clone(), options.workspace, caller.clone());
            Some(blocking(move || workspace::project::for_new_box(&home, &name, asked, &caller)).await?)
        };
        let existing = lock(&self.boxes).get(&name).cloned();
        let mut record = match (&existing, &kind) {
            (Some(sandbox), _) => sandbox.record().clone(),
            (None, Some(kind)) => Record::new(kind.clone(), caller.clone(), false),
            (None, None) => Record::new(
                self.owned_kind(&name, &options, &caller)?,
                caller.clone(),
                matches!(creation, Creation::Transient),
            ),
        };
        match (&mut record.kind, kind) {
            (Kind::Adopted { down, .. }, None) => *down = false,
            (old @ Kind::Adopted { .. }, Some(new)) => (*old, record.surroundings) = (new, caller.clone()),
            (_, Some(_)) => {
                return Err(Error::failed(format_args!(
                    "{name} is a box that boxlink runs; choose another name"
                )));
            }
            (_, None) => {}
        }
        if let Some(found) = found.filter(|_| existing.is_none()) {
            (record.origin, record.branch) = (found.origin, Some(found.branch));
            record.workspace = found.checkout.map(workspace::Stored::new);
        }
        record.apply(&options)?;
        record.agent_socket = self.agent_for(&record, &options, &caller);
        mounts::check(&self.context, &name, &record, caller.agent_socket().as_deref())?;
        let others =
            self.all().into_iter().filter(|other| other.name != name).map(|other| other.record().clone());
        for other in others.chain([record.clone()]) {
            mounts::check_pair(&record, &other).and(mounts::check_pair(&other, &record))?;
        }

        let sandbox = existing.clone().map_or_else(|| self.insert(name, record.clone()), Ok)?;
        let made = sandbox.up(record).await.and_then(|left_out| {
            self.grant_options(&sandbox, &options)?;
            sandbox.amend(|record| record.unfinished = false).map(|()| left_out)
        });
        if made.is_err() && existing.is_none() {
            self.discard(&sandbox, true, || Ok(())).await.map(drop).unwrap_or_else(warn);
        }
        briefing::update(&sandbox).await;
        Ok((sandbox, made?))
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
        loop {
            let [low, high, ..] = Token::random().0.to_le_bytes();
            let name = BoxName::derived(title, u16::from_le_bytes([low, high]));
            if !self.context.home.box_folder(&name).exists() {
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
