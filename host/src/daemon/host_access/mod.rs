//! What a box may ask of the host itself: to run a command, and to hand over or take files.

mod get;
mod places;
mod put;
mod run;
mod spool;
pub mod supervisor;

use boxlink::Result;
use boxlink::settings::{HostAccess, Key, Source};
use tokio::sync::OwnedSemaphorePermit;

pub use self::get::get;
pub use self::put::put;
pub use self::run::run;
use super::approvals::{Ask, authorise, refuse};
use super::boxes::Managed;
use super::policy::{Door, Kind, Need};

impl Managed {
    /// The box's own setting, else its project's, else the user's.
    pub fn host_access(&self) -> HostAccess {
        let (settings, project) = (self.context.config.last_valid(&self.name), self.record().project.clone());
        let source = || {
            Some(self.context.config.file().ok()?.lookup(Some(&self.name), &Key::find("host.access").ok()?).1)
        };
        let of_project = settings
            .host_projects
            .iter()
            .find(|(folder, _)| folder.canonicalize().is_ok_and(|real| Some(real) == project));
        of_project
            .filter(|_| source() != Some(Source::Box))
            .map_or(settings.host_access, |(_, access)| *access)
    }
}

/// Comes before anything on the host is looked at, so that a box with no access learns nothing.
async fn admit(sandbox: &Managed, event: &'static str) -> Result<()> {
    if sandbox.host_access() != HostAccess::Off {
        return Ok(());
    }
    let ask = Ask::new(event, "use the host".into()).needing([Need::new(Kind::HostProject, None)]);
    authorise(sandbox, &ask, Door::Https, None).await
}

/// The permit goes with the work into any blocking thread, which a caller's leaving does not stop.
async fn admit_copy(sandbox: &Managed, event: &'static str) -> Result<OwnedSemaphorePermit> {
    admit(sandbox, event).await?;
    sandbox
        .share
        .copies
        .clone()
        .try_acquire_owned()
        .map_err(|_| refuse(sandbox, event, "too many copies of this box are under way"))
}
