//! Brings a box's commits to the host as soon as they are made.
//!
//! They are first fetched into a mirror, with fsck and a size cap, so that nothing that fails those checks
//! touches the user's repository. From there they go to the box's own remote-tracking refs, and nowhere else.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boxlink::{Error, ErrorKind, Result};
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::session::Session;
use tokio::sync::Notify;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use super::conduit::{self, BOX};
use super::remote::{self, FETCH};
use super::{Ready, ready};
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
            tokio::time::sleep(if fetched.is_ok() { PAUSE } else { PAUSE_AFTER_FAILURE }).await;
        }
    };
    tokio::select! {
        () = listen => {}
        () = follow => {}
        () = session.lost() => {}
    }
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
    // Only that version of git's protocol fetches from a repository that has no branch yet.
    into_mirror(sandbox, session, &ready(sandbox)?, &format!("+{id}:{reference}"), 2).await.map(drop)
}

/// Returns what the box advertised.
async fn into_mirror(
    sandbox: &Managed,
    session: &Session,
    workspace: &Ready,
    refspec: &str,
    protocol: u8,
) -> Result<Vec<u8>> {
    let settings = ["uploadpack.hideRefs=refs/", "uploadpack.hideRefs=!refs/heads/"];
    let service: Vec<_> =
        settings.into_iter().flat_map(|setting| ["-c", setting]).chain(["upload-pack", "."]).collect();
    let words = [&["-c", "fetch.fsckObjects=true"], FETCH.as_slice(), &[BOX, refspec]].concat();
    let sweep = || {
        let mirror = workspace.mirror.folder().to_owned();
        sandbox.share.job(move || Ok(sweep(&mirror)))
    };
    let room = sandbox.context.config.last_valid(&sandbox.name).land_limit.saturating_sub(sweep().await?);
    let mut service = workspace.git_in_box(sandbox, &service);
    service.env.push(("GIT_PROTOCOL".into(), format!("version={protocol}").as_str().into()));
    match conduit::exchange(session, service, &workspace.mirror, &words, room).await {
        Err(error) => sweep().await.and(Err(error)),
        advertisement => advertisement,
    }
}

async fn fetch_now(sandbox: &Managed, session: &Session) -> Result<()> {
    let (workspace, name) = (ready(sandbox)?, sandbox.name.clone());
    let advertisement = into_mirror(sandbox, session, &workspace, "+refs/heads/*:refs/heads/*", 0).await?;
    let publish = move || {
        remote::publish(&workspace.project, &workspace.mirror, &name).map_err(Error::failed)?;
        // git passes over a branch whose history is cut short, and still reports success.
        let landed: HashSet<_> = workspace.mirror.refs("refs/").map_err(Error::failed)?.into_iter().collect();
        let advertised = pkt_line::advertised(&advertisement);
        let missing =
            advertised.iter().find(|branch| branch.0.starts_with("refs/heads/") && !landed.contains(branch));
        missing.map_or(Ok(()), |(name, _)| {
            Err(Error::failed(format_args!("{name:.100} rests on history that the host lacks")))
        })
    };
    sandbox.share.job(publish).await
}

/// Removes what a git that failed or was killed has left in the mirror, and returns the room that its objects take.
fn sweep(mirror: &Path) -> u64 {
    let mut size = 0;
    for file in WalkDir::new(mirror).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let (name, is_object) =
            (file.file_name().as_encoded_bytes(), file.path().starts_with(mirror.join("objects")));
        if name.ends_with(b".lock") || (is_object && (name.starts_with(b"tmp_") || name.ends_with(b".keep")))
        {
            let _ = std::fs::remove_file(file.path());
        } else if is_object {
            size += file.metadata().map_or(0, |meta| meta.blocks() * 512);
        }
    }
    size
}
