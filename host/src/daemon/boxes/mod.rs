//! The boxes that the daemon knows: finding, creating and removing them.

mod grants;
mod image;
pub mod layout;
mod link;
#[cfg_attr(not(target_os = "linux"), path = "no_local.rs")]
mod local;
mod managed;
mod mounts;
mod record;

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boxlink::audit::Entry;
use boxlink::rpc::{Creation, Selector, Surroundings, project_of};
use boxlink::{BoxInfo, BoxName, BoxOptions, Error, ErrorKind, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os::OsBytes;
use tokio::task::JoinSet;

pub use self::link::CloseOnDrop;
pub use self::managed::Managed;
pub use self::mounts::resolved;
use self::record::{Kind, Record};
use super::{Context, blocking, briefing, forward, lock, stored, warn, workspace};

/// How long a list waits for boxes that are being dialled for the first time.
const SETTLE: Duration = Duration::from_secs(1);

pub struct Registry {
    pub context: Arc<Context>,
    boxes: Mutex<BTreeMap<BoxName, Arc<Managed>>>,
}

impl Registry {
    /// Picks up the boxes that an earlier daemon left.
    pub fn load(context: Arc<Context>) -> Arc<Self> {
        let registry = Arc::new(Self { context: context.clone(), boxes: Mutex::default() });
        let folders = fs::read_dir(context.home.boxes()).into_iter().flatten().flatten();
        for name in folders.filter_map(|entry| entry.file_name().to_str()?.parse::<BoxName>().ok()) {
            match stored::read::<Record>(&context.home.box_folder(&name).join(layout::RECORD)) {
                Ok(Some(record)) => {
                    let sandbox = Managed::new(context.clone(), name.clone(), record);
                    lock(&registry.boxes).insert(name, sandbox.clone());
                    forward::restore_here(&sandbox);
                    sandbox.pick_up();
                }
                Ok(None) => {}
                Err(error) => warn(error),
            }
        }
        tokio::spawn(registry.clone().remove_transient(registry.all()));
        registry
    }

    /// The commands that these belonged to cannot reach them through another daemon.
    async fn remove_transient(self: Arc<Self>, boxes: Vec<Arc<Managed>>) {
        for sandbox in boxes.iter().filter(|sandbox| sandbox.record().transient) {
            self.retire(sandbox).await.map(drop).unwrap_or_else(warn);
        }
    }

    /// Tells every guest that the link is over. The boxes keep running.
    pub async fn shut_down(self: Arc<Self>) {
        self.clone().remove_transient(self.all()).await;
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

    pub async fn create(
        &self,
        creation: &Creation,
        options: BoxOptions,
        caller: Surroundings,
    ) -> Result<(Arc<Managed>, Vec<OsBytes>)> {
        self.context.config.file()?;
        let (name, kind) = match creation {
            Creation::Up(name) => (name.clone(), None),
            Creation::Connect(name, address) => {
                (name.clone(), Some(Kind::Adopted { address: address.clone(), down: false }))
            }
            Creation::Transient => (self.unused_name(&caller), None),
        };
        let (checkout, origin) = if lock(&self.boxes).contains_key(&name) {
            (None, None)
        } else {
            let (name, asked, caller) = (name.clone(), options.workspace, caller.clone());
            blocking(move || match workspace::project::find(&name, asked, &caller)? {
                Some(checkout) => Ok((Some(checkout.clone()), checkout.origin.map(|origin| origin.url))),
                None => Ok((None, workspace::project::origin(&name, &caller))),
            })
            .await?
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
        if existing.is_none() {
            record.origin = origin;
            record.workspace =
                checkout.map(|checkout| workspace::Stored { checkout, path: None, mounts: Vec::new() });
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
        let made = sandbox
            .up(record)
            .await
            .and_then(|left_out| self.grant_options(&sandbox, &options).map(|()| left_out));
        if made.is_err() && existing.is_none() {
            self.discard(&sandbox, true).await.map(drop).unwrap_or_else(warn);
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

    fn unused_name(&self, caller: &Surroundings) -> BoxName {
        let project = caller.folder.as_deref().and_then(|folder| project_of(folder).file_name()?.to_str());
        loop {
            let [low, high, ..] = Token::random().0.to_le_bytes();
            let name = BoxName::derived(project.unwrap_or_default(), u16::from_le_bytes([low, high]));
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
        stored::write(&folder.join(layout::RECORD), &record)?;
        let sandbox = Managed::new(self.context.clone(), name.clone(), record);
        lock(&self.boxes).insert(name, sandbox.clone());
        Ok(sandbox)
    }

    /// Returns the host's branches that stay because they hold the box's commits.
    pub async fn remove(&self, sandbox: &Managed, force: bool) -> Result<Vec<String>> {
        let name = &sandbox.name;
        if !lock(&self.boxes).get(name).is_some_and(|listed| std::ptr::eq(&**listed, sandbox)) {
            return Ok(Vec::new());
        }
        if !force
            && let Some(why) =
                workspace::unsaved::find(sandbox).await.unwrap_or_else(|error| Some(error.to_string()))
        {
            let message = format!("box {name} is kept: {why}. `boxlink rm -f {name}` deletes it anyway");
            return Err(Error::new(ErrorKind::UnsavedWork, message));
        }
        // First, so that a later box of the same name can never inherit a grant.
        self.context.config.edit(|file| Ok(file.unset(Some(name), None)))?;
        self.context.approvals.forget(name)?;
        let kept = self.discard(sandbox, force || sandbox.record().transient).await?;
        self.context.note(&Entry::new(Some(name), "box.remove", ""));
        Ok(kept)
    }

    /// Ends a box whose command has. One that cannot be removed becomes an ordinary, stopped box.
    pub async fn retire(&self, sandbox: &Managed) -> Result<Vec<String>> {
        let removed = self.remove(sandbox, false).await;
        if removed.is_err() {
            sandbox.amend(|record| record.transient = false)?;
            sandbox.down().await?;
        }
        removed
    }

    async fn discard(&self, sandbox: &Managed, force: bool) -> Result<Vec<String>> {
        let Some(kept) = sandbox.destroy(force).await? else { return Ok(Vec::new()) };
        lock(&self.boxes).remove(&sandbox.name);
        Ok(kept)
    }
}
