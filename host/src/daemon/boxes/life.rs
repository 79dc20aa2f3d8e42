//! Starts, stops and deletes one box.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use boxlink::{Error, Result};
use boxlink_protocol::message::{HostRequest, Reply, tools as tools_message};
use boxlink_protocol::os::{self, OsBytes};
use tokio::process::Command;
use tokio::sync::MutexGuard;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::local::{self, Launched};
use super::record::{Kind, Record};
use super::{Managed, dialer, image, layout, mounts};
use crate::daemon::coding_agents::programs;
use crate::daemon::transport::container::Cli;
use crate::daemon::workspace::landing;
use crate::daemon::{blocking, credentials, exposure, lock, tools, workspace};

/// How long an adopted box gets to take its tools out when it is removed, without and with force.
const TIDY_PATIENCE: Duration = Duration::from_secs(60);
const TIDY_BRIEFLY: Duration = Duration::from_secs(2);

/// How long stopping a box waits for its start to finish, which the box itself can drag out.
const START_PATIENCE: Duration = Duration::from_secs(10);

#[derive(PartialEq, Eq)]
pub enum Life {
    Exists,
    Deleted,
}

impl Managed {
    fn keep_linked(&self, adopt: bool) {
        let Some(me) = self.me.upgrade() else { return };
        self.link.start_dialling();
        let mut tasks = JoinSet::new();
        tasks.spawn(dialer::maintain(me.clone(), adopt));
        tasks.spawn(tools::maintain(me));
        *lock(&self.tasks) = tasks;
    }

    /// Dials a box that may have outlived the last daemon.
    pub fn pick_up(&self) {
        if !matches!(self.record().kind, Kind::Adopted { down: true, .. }) {
            self.keep_linked(false);
        }
    }

    pub async fn disconnect(&self, reason: &str) {
        *lock(&self.tasks) = JoinSet::new();
        self.link.leave(reason).await;
    }

    /// As [`Self::alive`], for ending the box.
    async fn seize(&self) -> Result<MutexGuard<'_, Life>> {
        if let Ok(life) = timeout(START_PATIENCE, self.alive()).await {
            return life;
        }
        self.disconnect("the box is being stopped").await;
        self.alive().await
    }

    pub(super) async fn alive(&self) -> Result<MutexGuard<'_, Life>> {
        let life = self.life.lock().await;
        if *life == Life::Exists {
            Ok(life)
        } else {
            Err(Error::failed(format_args!("box {} was removed", self.name)))
        }
    }

    /// Brings the box up as `record` describes it. One that already runs that way is left alone.
    ///
    /// Returns the paths that a new clone did not get.
    pub async fn up(&self, record: Record) -> Result<Vec<OsBytes>> {
        let _life = self.alive().await?;
        let old = self.record().clone();
        self.link.first_attempt().await;
        let runs_so = old.kind == record.kind && self.link.is_up();
        // The workspace may have been finished while this call waited its turn.
        self.amend(|current| {
            *current = Record {
                workspace: old.workspace.clone(),
                forwards: old.forwards.clone(),
                unfinished: old.unfinished,
                ..record
            }
        })?;
        if runs_so {
            return self.working_folder().map(|_| Vec::new());
        }
        workspace::before_start(self).await?;
        let started = self.start().await;
        if started.is_err() && old.kind != self.record().kind {
            self.amend(|current| *current = old)?;
            self.pick_up();
        }
        started?;
        workspace::after_start(self).await
    }

    pub(super) async fn start(&self) -> Result<()> {
        let record = self.record().clone();
        self.halt(false).await?;
        mounts::check(&self.context, &self.name, &record, None)?;
        let settings = self.context.config.last_valid(&self.name);
        let programs = record.is_owned().then(|| programs::mount(&self.context.home)).transpose()?;
        let (mounts, mut launched) = (&[record.all_mounts(), programs.into_iter().collect()].concat(), None);
        match &record.kind {
            Kind::Local { .. } => {
                launched = Some(local::start(&self.folder(), &self.name, record.id, mounts, &settings)?)
            }
            Kind::Image { engine, image, .. } => {
                image::start(
                    Cli(*engine, &record.surroundings),
                    &self.name,
                    record.id,
                    image,
                    mounts,
                    &settings,
                )
                .await?;
            }
            Kind::Adopted { .. } => {}
        }
        self.keep_linked(true);
        match self.link.session().await {
            Ok(_) => {
                self.note(if record.is_owned() { "box.start" } else { "box.connect" }, self.info().address)
            }
            Err(why) if !record.is_owned() => return Err(self.unreachable(why)),
            Err(why) => {
                self.halt(true).await?;
                let why = launched.and_then(Launched::complaint).unwrap_or_else(|| why.to_string());
                return Err(Error::failed(format_args!("box {} did not start: {why}", self.name)));
            }
        }
        Ok(())
    }

    /// Stops the guest first, so that its commands' statuses still reach their clients.
    async fn halt(&self, force: bool) -> Result<()> {
        let record = self.record().clone();
        let stopped = match record.kind {
            Kind::Local { .. } => local::stop(&self.folder(), record.id, force).await,
            Kind::Image { engine, .. } => {
                image::stop(
                    Cli(engine, &record.surroundings),
                    &image::container_name(&self.name, record.id),
                    force,
                )
                .await
            }
            Kind::Adopted { .. } => Ok(()),
        };
        stopped.map_err(Error::cannot("stop the box"))?;
        self.disconnect(if record.is_owned() { "the box was stopped" } else { "the box was disconnected" })
            .await;
        Ok(())
    }

    pub async fn down(&self) -> Result<()> {
        let _life = self.seize().await?;
        self.amend(|record| {
            if let Kind::Adopted { down, .. } = &mut record.kind {
                *down = true;
            }
        })?;
        if let (Some((session, _)), Ok(_)) = (self.link.current(), workspace::ready(self)) {
            // A commit made a moment ago should not have to wait for the next start. `ls` shows a failure.
            let _ = timeout(TIDY_BRIEFLY, landing::fetch(self, &session)).await;
        }
        self.halt(false).await?;
        self.note("box.down", "");
        Ok(())
    }

    /// Returns the host's branches that hold the box's commits, unless another call deleted it first.
    ///
    /// `forget` runs once nothing is left in the box, and there is room on a disk that was full.
    pub async fn destroy(
        &self,
        force: bool,
        forget: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Vec<String>>> {
        let Ok(mut life) = self.seize().await else { return Ok(None) };
        let kept = self.dismantle(force, forget).await.inspect_err(|_| {
            // The box is still listed and may be used, so no later daemon may finish the job unasked.
            let _ = self.amend(|record| record.unfinished = false);
        })?;
        self.forwards.close_all();
        *life = Life::Deleted;
        Ok(Some(kept))
    }

    async fn dismantle(&self, force: bool, forget: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
        let record = self.record().clone();
        if record.exposure.is_some()
            && let Err(error) = exposure::set(self, None).await
            && !force
        {
            self.amend(|now| now.exposure.clone_from(&record.exposure))?;
            return Err(Error::failed(format_args!(
                "box {0} still holds a credential ({error}); `boxlink rm -f {0}` forgets it anyway",
                self.name
            )));
        }
        for account in &record.keychain_accounts {
            let Err(error) = credentials::erase(&record.surroundings, account).await else { continue };
            let (kept, name) = (format!("the keychain still has {account} ({error})"), &self.name);
            if !force {
                return Err(Error::failed(format_args!("{kept}; `boxlink rm -f {name}` leaves it there")));
            }
            self.note("credential", kept);
        }
        if !record.is_owned() {
            let _ = timeout(if force { TIDY_BRIEFLY } else { TIDY_PATIENCE }, self.leave_as_found()).await;
        }
        self.halt(force).await?;
        // Without room to say so, a removal that is cut short is merely not finished by itself.
        let _ = self.amend(|record| record.unfinished = true);
        self.erase(&record, force, forget).await
    }

    async fn erase(
        &self,
        record: &Record,
        force: bool,
        forget: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<String>> {
        let kept = match workspace::forget(self).await {
            Err(error) if !force => return Err(error),
            kept => kept,
        };
        if let Kind::Image { engine, .. } = record.kind {
            let container = image::container_name(&self.name, record.id);
            image::delete(Cli(engine, &record.surroundings), &container)
                .await
                .map_err(Error::cannot("delete the container"))?;
        }
        let folder = self.folder();
        let cannot = Error::cannot(format!("delete {}", folder.display()));
        delete_files(&folder.join(layout::FILES)).await?;
        // Deleting the files may have made the room that this lacked.
        let kept = if let Ok(kept) = kept { kept } else { workspace::forget(self).await? };
        forget()?;
        blocking(move || delete_folder(&folder).map_err(cannot)).await.map(|()| kept)
    }

    /// Takes the tools back out of a sandbox that is not ours, and stops a guest that we put there.
    async fn leave_as_found(&self) -> Option<()> {
        self.link.first_attempt().await;
        let (session, _) = self.link.current()?;
        // Otherwise the guest's goodbye would be answered by starting another.
        *lock(&self.tasks) = JoinSet::new();
        let (_stream, mut control) = session.open(&HostRequest::Tools(Vec::new())).await.ok()?;
        let _ = control.receive::<Reply<tools_message::Event>>().await;
        if self.link.started_the_guest() {
            drop(session.open(&HostRequest::Shutdown).await);
            session.lost().await;
        }
        Some(())
    }
}

/// A box's files can be read-only and nested without limit, which `chmod` and `rm` are made for.
async fn delete_files(files: &Path) -> Result<()> {
    let run = async |program, words: &[&str]| {
        let ran = Command::new(program).args(words).arg(files).output().await;
        ran.map_err(Error::cannot(format!("delete {}", files.display())))
    };
    if !files.exists() || run("rm", &["-rf"]).await?.status.success() {
        return Ok(());
    }
    run("chmod", &["-R", "u+rwx"]).await?;
    let second = run("rm", &["-rf"]).await?;
    let complaint = String::from_utf8_lossy(&second.stderr);
    if second.status.success() {
        Ok(())
    } else {
        Err(Error::failed(format_args!("{:.500}", complaint.trim())))
    }
}

/// The record goes last, so that a box that could not be deleted is still listed.
fn delete_folder(folder: &Path) -> io::Result<()> {
    for entry in os::if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != layout::RECORD {
            fs::remove_file(entry.path())?;
        }
    }
    os::if_present(fs::remove_dir_all(folder)).map(drop)
}
