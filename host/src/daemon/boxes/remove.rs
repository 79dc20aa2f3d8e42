//! Removes a box: checks that no work is lost, takes its access away, and deletes it or puts it in the trash.

use std::time::Duration;

use boxlink::audit::Entry;
use boxlink::{Error, ErrorKind, Remains, Removal, Result};
use boxlink_protocol::message::{HostRequest, Reply, tools as tools_message};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::activity::{Exclusive, Orphans};
use super::{Managed, Registry, contents, erase};
use crate::daemon::{Context, credentials, exposure, lock, workspace};

/// How long an adopted box gets to take its tools out when it is removed, without and with force.
const TIDY_PATIENCE: Duration = Duration::from_secs(60);
const TIDY_BRIEFLY: Duration = Duration::from_secs(2);

impl Registry {
    /// Fails if removing the box would end or lose work. Otherwise no call can use it while the result is held.
    pub async fn check_removable<'a>(&self, sandbox: &'a Managed) -> Result<Option<Exclusive<'a>>> {
        let checked = async { check_saved(sandbox, sandbox.while_idle(Orphans::Count).await?).await };
        match checked.await {
            Err(_) if sandbox.gone.get().is_some() => Ok(None),
            other => other.map(Some).map_err(|why| kept(sandbox, &why)),
        }
    }

    /// Ends a box whose command has. One that cannot be removed becomes an ordinary box, and is stopped if it is idle.
    pub async fn retire(&self, sandbox: &Managed) -> Result<Remains> {
        sandbox.retiring.get_or_init(|| ());
        let (is_idle, error) = match sandbox.while_idle(Orphans::Ignore).await {
            Err(why) => (false, kept(sandbox, &why)),
            Ok(idle) => match check_saved(sandbox, idle).await {
                Err(why) => (true, kept(sandbox, &why)),
                Ok(_idle) => match self.remove(sandbox, Removal::Checked).await {
                    Err(error) => (true, error),
                    removed => return removed,
                },
            },
        };
        if sandbox.gone.get().is_some() {
            return Ok(Remains::default());
        }
        sandbox.amend(|record| record.transient = false)?;
        if is_idle {
            sandbox.down().await?;
        }
        Err(error)
    }

    /// For [`Removal::Checked`], the caller has made the check.
    pub async fn remove(&self, sandbox: &Managed, removal: Removal) -> Result<Remains> {
        let (Context { config, approvals, .. }, name) = (&*self.context, &sandbox.name);
        if sandbox.gone.get().is_some() {
            return Ok(Remains::default());
        }
        // A later box of the same name must never inherit a grant, so the settings have to be in a state to be edited.
        config.edit(|_| Ok(false))?;
        let size = if removal == Removal::ForGood {
            None
        } else {
            contents::prepare_for_trash(sandbox, removal).await?
        };
        let forget = || config.forget(name).and_then(|()| approvals.forget(name));
        let Some(refs) = self.dismantle(sandbox, removal, size, forget).await? else {
            return Ok(Remains::default());
        };
        self.context.note(&Entry::new(
            Some(name),
            "box.remove",
            if size.is_some() { "to the trash" } else { "" },
        ));
        if size.is_some() {
            self.trash.sweep().await;
        }
        Ok(Remains { refs, in_trash: size.is_some() })
    }

    /// With a size, the box goes to the trash. Returns the host's refs that hold its commits, unless it had gone already.
    pub(super) async fn dismantle(
        &self,
        sandbox: &Managed,
        removal: Removal,
        size: Option<u64>,
        forget: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Vec<String>>> {
        let Ok(_life) = sandbox.seize().await else { return Ok(None) };
        let is_forced = removal == Removal::ForGood;
        sandbox.withdraw_credentials(is_forced).await?;
        if !sandbox.record().is_owned() {
            let patience = if removal == Removal::Checked { TIDY_PATIENCE } else { TIDY_BRIEFLY };
            let _ = timeout(patience, sandbox.leave_as_found()).await;
        }
        let kills = is_forced || sandbox.record().transient;
        sandbox.halt(kills).await?;
        sandbox.share.finish_jobs().await;
        let refs = if let Some(size) = size {
            forget()?;
            let refs = workspace::forget(sandbox).await?;
            self.trash.put(sandbox, size).await.map(|()| refs)?
        } else {
            // Without room to say so, a removal that is cut short is merely not finished by itself.
            let _ = sandbox.amend(|record| record.unfinished = true);
            // The box is still listed and may be used, so no later daemon may finish the job unasked.
            let give_up = |_: &Error| _ = sandbox.amend(|record| record.unfinished = false);
            sandbox.erase(is_forced, forget).await.inspect_err(give_up)?
        };
        sandbox.gone.get_or_init(|| ());
        sandbox.forwards.close_all();
        lock(&self.boxes).remove(&sandbox.name);
        Ok(Some(refs))
    }
}

async fn check_saved<'a>(sandbox: &Managed, idle: Exclusive<'a>) -> Result<Exclusive<'a>> {
    workspace::unsaved::find(sandbox).await?.map_or(Ok(idle), |why| Err(Error::failed(why)))
}

fn kept(sandbox: &Managed, why: &Error) -> Error {
    let name = &sandbox.name;
    let message = format!("box {name} is kept: {why}. `boxlink rm --trash {name}` removes it anyway");
    Error::new(ErrorKind::UnsavedWork, message)
}

impl Managed {
    async fn withdraw_credentials(&self, is_forced: bool) -> Result<()> {
        let (record, name) = (self.record().clone(), &self.name);
        if record.exposure.is_some()
            && let Err(error) = exposure::set(self, None).await
            && !is_forced
        {
            self.amend(|now| now.exposure.clone_from(&record.exposure))?;
            return Err(Error::failed(format_args!(
                "box {name} still holds a credential ({error}); `boxlink rm -f {name}` forgets it anyway"
            )));
        }
        for account in &record.keychain_accounts {
            let Err(error) = credentials::erase(&record.surroundings, account).await else { continue };
            let kept = format!("the keychain still has {account} ({error})");
            if !is_forced {
                return Err(Error::failed(format_args!("{kept}; `boxlink rm -f {name}` leaves it there")));
            }
            self.note("credential", kept);
        }
        Ok(())
    }

    /// `forget` runs once nothing is left in the box, and there is room on a disk that was full.
    async fn erase(&self, is_forced: bool, forget: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
        let refs = match workspace::forget(self).await {
            Err(error) if !is_forced => return Err(error),
            refs => refs,
        };
        let record = self.record().clone();
        erase::contents(&self.context.home, &self.folder(), &self.name, &record).await?;
        // Deleting the files may have made the room that this lacked.
        let refs = if let Ok(refs) = refs { refs } else { workspace::forget(self).await? };
        forget()?;
        erase::folder(self.folder()).await.map(|()| refs)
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
