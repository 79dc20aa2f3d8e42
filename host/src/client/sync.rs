//! Syncs a project's files with a box, three ways, against the state last exchanged.

use boxlink_protocol::os;

use super::{Connection, Sandbox};
use crate::rpc::{BoxCall, Surroundings};
use crate::{Applied, Direction, PlanEntry, Result, Subject};

/// A sync that has been worked out. Dropping it changes nothing.
#[derive(Debug)]
pub struct Plan {
    entries: Vec<PlanEntry>,
    warning: Option<String>,
    connection: Connection,
}

impl Sandbox {
    /// Works out a sync. The box takes no other until the plan is applied or dropped.
    pub fn plan(&self, subject: Subject) -> Result<Plan> {
        let call = BoxCall::Sync { subject, caller: Surroundings::here(), umask: os::umask() };
        let (mut connection, mut entries) = (self.call(call, &[])?, Vec::new());
        let warning = connection.receive()?;
        loop {
            match connection.receive::<Vec<PlanEntry>>()? {
                batch if batch.is_empty() => return Ok(Plan { entries, warning, connection }),
                batch => entries.extend(batch),
            }
        }
    }

    /// Takes back the last sync in this direction, but for files that have been edited since.
    pub fn undo(&self, direction: Direction) -> Result<Applied> {
        self.call(BoxCall::Undo(direction), &[])?.receive()
    }
}

impl Plan {
    /// What it would do, in order of path.
    pub fn entries(&self) -> &[PlanEntry] {
        &self.entries
    }

    /// What the user should know of the sync as a whole.
    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    /// Does exactly what was listed. A file that has changed since, on either side, is left alone and named.
    pub fn apply(mut self) -> Result<Applied> {
        self.connection.socket().send(&());
        self.connection.receive()
    }
}
