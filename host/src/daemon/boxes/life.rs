//! Starts and stops one box.

use std::time::Duration;

use boxlink::{Error, ErrorKind, Result};
use boxlink_protocol::os::OsBytes;
use tokio::sync::MutexGuard;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::activity::Orphans;
use super::find::was_removed;
use super::local::{self, Launched};
use super::record::{Kind, Record};
use super::{Managed, dialer, image, mounts};
use crate::daemon::coding_agents::programs;
use crate::daemon::transport::container::Cli;
use crate::daemon::workspace::landing;
use crate::daemon::{blocking, lock, tools, workspace};

/// How long a box that is being stopped gets to land its last commits.
const LANDING_PATIENCE: Duration = Duration::from_secs(2);

/// How long stopping a box waits for its start to finish, which the box itself can drag out.
const START_PATIENCE: Duration = Duration::from_secs(10);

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
    pub(super) async fn seize(&self) -> Result<MutexGuard<'_, ()>> {
        if let Ok(life) = timeout(START_PATIENCE, self.alive()).await {
            return life;
        }
        self.disconnect("the box is being stopped").await;
        self.alive().await
    }

    pub(super) async fn alive(&self) -> Result<MutexGuard<'_, ()>> {
        let life = self.life.lock().await;
        self.gone.get().map_or(Ok(life), |()| Err(was_removed(&self.name)))
    }

    /// Brings the box up with `change` made to its record. It is restarted only if it must be, and is idle.
    ///
    /// Returns the paths that a new clone did not get.
    pub(super) async fn up(&self, change: impl Fn(&mut Record) -> Result<()>) -> Result<Vec<OsBytes>> {
        let changes_kind = || {
            let mut record = self.record().clone();
            let kind = record.kind.clone();
            change(&mut record).map(|()| record.kind != kind)
        };
        let is_owned = self.record().is_owned();
        self.link.first_attempt().await;
        if is_owned || !changes_kind()? {
            self.link.resumption().await;
        }
        let _life = self.alive().await?;
        let must_restart = changes_kind()?;
        let refusal = |why: Error| {
            let message = format!("new mounts would restart box {}, but {why}", self.name);
            Error::new(ErrorKind::UnsavedWork, message)
        };
        let _idle = if must_restart && is_owned {
            Some(self.while_idle(Orphans::Count).await.map_err(refusal)?)
        } else {
            None
        };
        let old = self.record().clone();
        self.try_amend(&change)?;
        if !must_restart && if is_owned { !self.link.is_stopped() } else { self.link.is_up() } {
            match self.link.session().await {
                Ok(_) => return self.working_folder().map(|_| Vec::new()),
                Err(_) if self.link.is_stopped() => {}
                Err(why) => {
                    let (why, name) = (self.unreachable(why), &self.name);
                    return Err(Error::failed(format_args!(
                        "{why}; `boxlink down {name}` stops it, and what runs in it"
                    )));
                }
            }
        }
        workspace::before_start(self).await?;
        let started = self.start().await;
        if started.is_err() && must_restart {
            self.amend(|now| (now.kind, now.env, now.surroundings) = (old.kind, old.env, old.surroundings))?;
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
        let (mounted, folder) = (record.clone(), self.folder());
        let covered = blocking(move || {
            mounts::with_covers(&mounted, &folder).map_err(Error::cannot("set up the mounts"))
        });
        let covered = covered.await?;
        let given = record.all_mounts();
        let is_cover = |mount: &&boxlink::Mount| !mount.writable && !given.contains(mount);
        let paths: Vec<_> = covered.iter().filter(is_cover).map(|mount| mount.path.clone()).collect();
        if paths != record.covered {
            self.amend(|record| record.covered = paths)?;
        }
        let (mounts, mut launched) = (&[covered, programs.into_iter().collect()].concat(), None);
        match &record.kind {
            Kind::Local { .. } => {
                launched = Some(local::start(&self.folder(), &self.name, record.id, mounts, &settings)?)
            }
            Kind::Image { engine, image, .. } => {
                image::start(
                    Cli(*engine, &record.surroundings),
                    &self.context.home,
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
    pub(super) async fn halt(&self, force: bool) -> Result<()> {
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

    /// A commit made a moment ago should not have to wait for the next start. `ls` shows a failure.
    pub(super) async fn land_last_commits(&self) {
        if let (Some((session, _)), Ok(_)) = (self.link.current(), workspace::ready(self)) {
            let _ = timeout(LANDING_PATIENCE, landing::fetch(self, &session)).await;
        }
    }

    pub async fn down(&self) -> Result<()> {
        let _life = self.seize().await?;
        self.amend(|record| {
            if let Kind::Adopted { down, .. } = &mut record.kind {
                *down = true;
            }
        })?;
        self.land_last_commits().await;
        self.halt(false).await?;
        self.note("box.down", "");
        Ok(())
    }
}
