//! Brings a box's commits to the host as soon as they are made, with their tags, LFS files and submodules' commits.
//!
//! They are first fetched into a mirror, with fsck and a size cap, so that nothing that fails those checks
//! touches the user's repository. From there they go to refs of the box's own, and nowhere else.

mod lfs;
mod packs;
mod repository;
mod submodules;
mod tags;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boxlink::{Error, ErrorKind, Result};
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::session::Session;
use tokio::sync::Notify;

use self::repository::Repository;
pub use self::submodules::have_landed;
use super::{Ready, ready, remote};
use crate::daemon::boxes::Managed;
use crate::daemon::{lock, pkt_line};

/// The least time between two fetches that the box sets off.
const PAUSE: Duration = Duration::from_millis(100);

/// The same after one that failed, which may have been a large job.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// How often a box that cannot watch its branches is fetched from, and a failed fetch is retried.
const POLL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Landing {
    turn: tokio::sync::Mutex<()>,
    problem: Mutex<Option<String>>,
}

impl Landing {
    /// Why the last fetch failed, if it did.
    pub fn problem(&self) -> Option<String> {
        lock(&self.problem).clone()
    }
}

/// Runs for as long as `session` does.
pub async fn maintain(sandbox: Arc<Managed>, session: Session) {
    let Ok(Ready { path, .. }) = ready(&sandbox) else { return };
    let moved = Notify::new();
    let listen = async {
        if let Ok((_stream, mut control)) = session.open(&HostRequest::WatchBranches(path.into())).await {
            while let Ok(Ok(())) = control.receive::<Reply<()>>().await {
                moved.notify_one();
            }
        }
        loop {
            moved.notify_one();
            tokio::time::sleep(POLL).await;
        }
    };
    let follow = async {
        loop {
            if sandbox.landing.problem().is_some() {
                let _ = tokio::time::timeout(POLL, moved.notified()).await;
            } else {
                moved.notified().await;
            }
            // `ls` shows the failure.
            let fetched = fetch(&sandbox, &session).await;
            tidy(&sandbox, &session).await;
            tokio::time::sleep(if fetched.is_ok() { PAUSE } else { PAUSE_AFTER_FAILURE }).await;
        }
    };
    tokio::select! {
        () = listen => {}
        () = follow => {}
        () = session.lost() => {}
    }
}

/// A failure, as of a git that is too old, only leaves things slower.
async fn tidy(sandbox: &Managed, session: &Session) {
    let _turn = sandbox.landing.turn.lock().await;
    let Ok(top) = Repository::top(sandbox, session) else { return };
    let given = top.given.clone();
    let _ = top
        .on_host(move |host| {
            if packs::tidy_mirror(&host.mirror, given.as_deref())? {
                host.forget_complete()?;
            }
            packs::tidy_project(&host.project)
        })
        .await;
}

/// Fetches every branch of the box. A box with no git has no commits to give.
pub async fn fetch(sandbox: &Managed, session: &Session) -> Result<()> {
    let _turn = sandbox.landing.turn.lock().await;
    let outcome = match fetch_now(sandbox, session).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::OutcomeUnknown => return Err(error),
        other => {
            other.map_err(|error| Error::failed(format_args!("its commits could not be landed: {error}")))
        }
    };
    let problem = outcome.as_ref().err().map(ToString::to_string);
    if std::mem::replace(&mut *lock(&sandbox.landing.problem), problem.clone()) != problem {
        problem.into_iter().for_each(|problem| sandbox.note_trouble("git.land", problem));
    }
    outcome
}

/// Fetches one commit, which need be on no branch, into the mirror alone.
pub async fn fetch_commit(sandbox: &Managed, session: &Session, id: &str, reference: &str) -> Result<()> {
    let _turn = sandbox.landing.turn.lock().await;
    Repository::top(sandbox, session)?.fetch_by_id(&[format!("+{id}:{reference}")]).await
}

/// Lands the LFS files and the submodules' commits of a commit that is in the mirror.
pub async fn complete_commit(sandbox: &Managed, session: &Session, id: &str) -> Result<()> {
    let _turn = sandbox.landing.turn.lock().await;
    Repository::top(sandbox, session)?.complete(vec![id.into()]).await
}

async fn fetch_now(sandbox: &Managed, session: &Session) -> Result<()> {
    let (top, name) = (Repository::top(sandbox, session)?, sandbox.name.clone());
    let advertisement = top.fetch(&["refs/heads/".into()], &["+refs/heads/*:refs/heads/*".into()], 0).await?;
    let tagged = tags::fetch(&top).await;
    let landed = top.on_host(|host| host.mirror.refs_in(&["refs/heads/", "refs/tags/"])).await?;
    // The rest comes first, so that a commit is whole once it can be seen. A failure does not hold the commits back.
    let completed = top.complete(landed.iter().map(|(_, id)| id.clone()).collect()).await;
    top.on_host(move |host| remote::publish(&host.project, &host.mirror, &name)).await?;
    // git passes over a branch whose history is cut short, and still reports success.
    let (landed, advertised) =
        (landed.into_iter().collect::<HashSet<_>>(), pkt_line::advertised(&advertisement));
    match advertised.iter().find(|branch| branch.0.starts_with("refs/heads/") && !landed.contains(branch)) {
        Some((name, _)) => {
            Err(Error::failed(format_args!("{name:.100} rests on history that the host lacks")))
        }
        None => completed.and(tagged),
    }
}
