//! Brings a box's commits to the host as soon as they are made.
//!
//! They are first fetched into a mirror, with fsck and a size cap, so that nothing that fails those checks
//! touches the user's repository. From there they go to the box's own remote-tracking refs, and nowhere else.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boxlink::{BoxName, Error, ErrorKind, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::session::Session;
use tokio::sync::Notify;

use super::conduit::{self, BOX};
use super::git::{Git, feed};
use super::{Ready, ready};
use crate::daemon::boxes::Managed;
use crate::daemon::{blocking, lock, pkt_line};

/// The least time between two fetches that the box sets off.
const PAUSE: Duration = Duration::from_millis(100);

/// How often a box that cannot watch its branches is fetched from, and a failed fetch is retried.
const POLL: Duration = Duration::from_secs(30);

const FETCH: [&str; 8] = [
    "-c",
    "fetch.pruneTags=false",
    "fetch",
    "--quiet",
    "--prune",
    "--no-tags",
    "--no-recurse-submodules",
    "--no-write-fetch-head",
];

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
            let _ = fetch(&sandbox, &session).await;
            tokio::time::sleep(PAUSE).await;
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
        problem.into_iter().for_each(|problem| sandbox.note("git.land", problem));
    }
    outcome
}

async fn fetch_now(sandbox: &Managed, session: &Session) -> Result<()> {
    let (workspace, name) = (ready(sandbox)?, sandbox.name.clone());
    let only_branches =
        ["-c", "uploadpack.hideRefs=refs/", "-c", "uploadpack.hideRefs=!refs/heads/", "upload-pack", "."];
    let words =
        [&["-c", "fetch.fsckObjects=true"], FETCH.as_slice(), &[BOX, "+refs/heads/*:refs/heads/*"]].concat();
    let limit = sandbox.context.config.last_valid(&name).land_limit;
    let advertisement = conduit::exchange(
        session,
        workspace.git_in_box(sandbox, &only_branches),
        &workspace.mirror,
        &words,
        limit,
    )
    .await?;
    blocking(move || {
        publish(&workspace.project, &workspace.mirror, &name).map_err(Error::failed)?;
        // git passes over a branch whose history is cut short, and still reports success.
        let landed = workspace
            .mirror
            .text(&["for-each-ref", "--format=%(refname) %(objectname)"])
            .map_err(Error::failed)?;
        let landed: std::collections::HashSet<_> =
            landed.lines().filter_map(|line| line.split_once(' ')).collect();
        let advertised = pkt_line::advertised(&advertisement);
        let missing = advertised
            .iter()
            .find(|(name, id)| name.starts_with("refs/heads/") && !landed.contains(&(name, id)));
        missing.map_or(Ok(()), |(name, _)| {
            Err(Error::failed(format_args!("{name:.100} rests on history that the host lacks")))
        })
    })
    .await
}

fn refspec(name: &BoxName) -> String {
    format!("+refs/heads/*:{}", name.tracking_ref("*"))
}

fn publish(project: &Git, mirror: &Git, name: &BoxName) -> io::Result<()> {
    let (mirror, refspec) = (mirror.folder().to_string_lossy(), refspec(name));
    project
        .bytes(&[&["-c", "protocol.file.allow=always"], FETCH.as_slice(), &[&mirror, &refspec]].concat())
        .map(drop)
}

fn tracking_refs(project: &Git, name: &BoxName) -> io::Result<Vec<(String, String)>> {
    let listed =
        project.text(&["for-each-ref", "--format=%(refname) %(objectname)", &name.tracking_ref("")])?;
    Ok(listed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, id)| (name.into(), id.into()))
        .collect())
}

/// Adds the box as a remote. `upload_pack` is the command with which a plain `git fetch` reaches it.
pub fn add_remote(project: &Git, mirror: &Git, name: &BoxName, upload_pack: &str) -> io::Result<()> {
    // What an earlier box of this name left must not be pruned by this one.
    let (own, aside) = (
        name.tracking_ref(""),
        format!("refs/remotes/{}.{:.6}/", name.remote(), Token::random().to_string()),
    );
    let moves = tracking_refs(project, name)?
        .into_iter()
        .map(|(old, id)| format!("create {} {id}\ndelete {old}\n", old.replacen(&own, &aside, 1)));
    feed(project.command(&["update-ref", "--stdin"]), moves.collect::<String>().as_bytes(), &[0])?;
    let (url, refspec) = (mirror.folder().to_string_lossy(), refspec(name));
    let settings = [
        ("url", &*url),
        ("fetch", &refspec),
        ("tagOpt", "--no-tags"),
        ("uploadpack", upload_pack),
        ("pushurl", "/dev/null"),
    ];
    for (key, value) in settings {
        project.bytes(&["config", "--replace-all", &format!("remote.{}.{key}", name.remote()), value])?;
    }
    publish(project, mirror, name)
}

/// Removes the remote, and returns its refs that stay because no other ref holds their commits.
pub fn remove_remote(project: &Git, name: &BoxName) -> io::Result<Vec<String>> {
    project.maybe(&["config", "--remove-section", &format!("remote.{}", name.remote())]);
    let mut kept = Vec::new();
    for (reference, id) in tracking_refs(project, name)? {
        let others = format!("--exclude={}*", super::project::BOX_REMOTES);
        if project
            .text(&["rev-list", "-1", &id, "--not", "--branches", "--tags", &others, "--remotes"])?
            .is_empty()
        {
            project.bytes(&["update-ref", "-d", &reference])?;
        } else {
            kept.push(reference.trim_start_matches("refs/remotes/").into());
        }
    }
    Ok(kept)
}

/// Points the local branch `to` at the box's branch `from`.
pub async fn land(sandbox: &Managed, from: &str, to: &str, force: bool) -> Result<String> {
    let (project, source, to) = (ready(sandbox)?.project, sandbox.name.tracking_ref(from), to.to_owned());
    let mend = format!("`boxlink git land {}` takes --as BRANCH and --force", sandbox.name);
    let done = blocking(move || {
        let local = format!("refs/heads/{to}");
        if to.starts_with('-') || project.maybe(&["check-ref-format", &local]).is_none() {
            return Err(Error::usage(format_args!("{to:?} cannot name a branch")));
        }
        let commit = |reference: &str| {
            project.maybe(&["rev-parse", "--quiet", "--verify", &format!("{reference}^{{commit}}")])
        };
        let new = commit(&source)
            .ok_or_else(|| Error::failed(format_args!("the box has no commit on its branch ({source})")))?;
        if !force
            && commit(&local)
                .is_some_and(|old| project.maybe(&["merge-base", "--is-ancestor", &old, &new]).is_none())
        {
            return Err(Error::failed(format_args!(
                "{to} has commits that the box lacks, so this is not a fast-forward; {mend}"
            )));
        }
        let worktrees = project.text(&["worktree", "list", "--porcelain"]).map_err(Error::failed)?;
        if commit(&local).as_ref() != Some(&new)
            && worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(&local))
        {
            return Err(Error::failed(format_args!(
                "{to} is checked out on the host; there, run `git merge {source}`"
            )));
        }
        project
            .bytes(&["update-ref", "-m", "boxlink: land", &local, &new, &commit(&local).unwrap_or_default()])
            .map_err(Error::failed)?;
        Ok(format!("{to} is at {new:.12}"))
    });
    done.await.inspect(|done| sandbox.note("git.land", done))
}

/// Gives the box a commit of the host's, as `reference`.
pub async fn offer(sandbox: &Managed, commit: &str, reference: &str) -> Result<()> {
    let (session, workspace) = (sandbox.session().await?, ready(sandbox)?);
    let service = workspace.git_in_box(
        sandbox,
        &["-c", "receive.shallowUpdate=true", "-c", "receive.autogc=false", "receive-pack", "."],
    );
    let words = [
        "push",
        "--quiet",
        "--no-follow-tags",
        "--recurse-submodules=no",
        "--no-signed",
        BOX,
        &format!("+{commit}:{reference}"),
    ];
    conduit::exchange(&session, service, &workspace.project, &words, 1 << 20).await.map(drop)
}
