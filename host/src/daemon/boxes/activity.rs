//! Knows what is running in a box, so that nothing ends it unasked.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use boxlink::{Error, ErrorKind, Process, Result};
use boxlink_protocol::message::HostRequest;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Managed;
use crate::daemon::{coding_agents, lock};

/// How long something that is about to end anyway gets, such as the upkeep that follows a `git commit`.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

/// How long the guest gets to list its processes.
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);

/// The user's calls that are using a box. The guest cannot tell their commands from the daemon's own.
#[derive(Default)]
pub struct Activity {
    gate: RwLock<()>,
    calls: Mutex<Vec<Weak<str>>>,
}

/// Counts as work in the box until it is dropped.
pub struct Use<'a> {
    _gate: RwLockReadGuard<'a, ()>,
    _description: Arc<str>,
}

/// New calls wait until it is dropped.
pub type Exclusive<'a> = RwLockWriteGuard<'a, ()>;

/// Whether the processes that ended commands have left behind count as work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Orphans {
    Count,
    Ignore,
}

impl Activity {
    pub async fn begin(&self, description: &str) -> Use<'_> {
        let (gate, description) = (self.gate.read().await, Arc::from(description));
        let mut calls = lock(&self.calls);
        calls.retain(|call| call.strong_count() > 0);
        calls.push(Arc::downgrade(&description));
        Use { _gate: gate, _description: description }
    }

    /// For a box that nothing has used yet.
    pub fn hold(&self) -> Option<Exclusive<'_>> {
        self.gate.try_write().ok()
    }
}

impl Managed {
    /// Keeps new calls out of a box in which nothing runs. An [`ErrorKind::UnsavedWork`] says what does.
    pub async fn while_idle(&self, orphans: Orphans) -> Result<Exclusive<'_>> {
        let deadline = Instant::now() + PATIENCE;
        let running = match timeout_at(deadline, self.activity.gate.write()).await {
            Ok(exclusive) => loop {
                match self.in_background(orphans).await? {
                    None => return Ok(exclusive),
                    Some(process) if Instant::now() > deadline => break format!("`{:.60}`", process.command),
                    Some(_) => sleep(POLL).await,
                }
            },
            Err(_) => lock(&self.activity.calls)
                .iter()
                .find_map(Weak::upgrade)
                .as_deref()
                .unwrap_or("a call")
                .into(),
        };
        let why = match coding_agents::at_work(self).await {
            Some(agent) => format!("{agent} is still running in it; quit that first"),
            None => {
                format!("{running} is still running in it; let that end, or run `boxlink down {}`", self.name)
            }
        };
        Err(Error::new(ErrorKind::UnsavedWork, why))
    }

    /// A process that runs with no call to wait for it. The box is not started for this.
    pub(super) async fn in_background(&self, orphans: Orphans) -> Result<Option<Process>> {
        self.link.first_attempt().await;
        let is_owned = self.record().is_owned();
        // A sandbox that is not ours and cannot be reached is not stopped either.
        if self.link.is_stopped() || !(is_owned || self.link.is_up()) {
            return Ok(None);
        }
        let session = self.linked().await?;
        let list =
            async |request| match timeout(ANSWER_PATIENCE, self.ask_on::<Vec<Process>>(&session, &request))
                .await
            {
                Ok(Err(error)) if error.kind() == ErrorKind::Unsupported => Ok(Vec::new()),
                Ok(listed) => listed,
                Err(_) if !is_owned => Ok(Vec::new()),
                Err(_) => Err(Error::failed("it does not say what is running in it")),
            };
        let mut all = list(HostRequest::Processes).await?;
        if orphans == Orphans::Count && (is_owned || self.link.started_the_guest()) {
            all.extend(list(HostRequest::Orphans).await?);
        }
        Ok(all.into_iter().find(|process| process.detached && process.exit.is_none()))
    }
}
