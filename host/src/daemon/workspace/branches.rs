//! Moves a branch of the host's to a box's commits, and gives a box the host's.

use boxlink::{Error, Result};

use super::conduit::{self, BOX};
use super::{landing, pushed, ready};
use crate::daemon::blocking;
use crate::daemon::boxes::Managed;
use crate::daemon::exec::capture;

/// The most that a box may say in answer to a push.
const MAX_REPORT: u64 = 1 << 20;

/// Points the local branch `to` at the box's branch `from`.
pub async fn land(sandbox: &Managed, from: &str, to: &str, force: bool) -> Result<String> {
    let (project, source, to) = (ready(sandbox)?.project, sandbox.name.tracking_ref(from), to.to_owned());
    let mend = format!("`boxlink git land {}` takes --as BRANCH and --force", sandbox.name);
    let done = sandbox.share.job(move || {
        let local = format!("refs/heads/{to}");
        if to.starts_with('-') || project.maybe(&["check-ref-format", &local]).is_none() {
            return Err(Error::usage(format_args!("{to:?} cannot name a branch")));
        }
        let new = project.commit(&source).map_err(Error::failed)?;
        let new =
            new.ok_or_else(|| Error::failed(format_args!("the box has no commit on its branch ({source})")))?;
        let old = project.commit(&local).map_err(Error::failed)?;
        if let Some(old) = old.as_ref().filter(|_| !force)
            && project.ask(&["merge-base", "--is-ancestor", old, &new]).map_err(Error::failed)?.is_none()
        {
            return Err(Error::failed(format_args!(
                "{to} has commits that the box lacks, so this is not a fast-forward; {mend}"
            )));
        }
        let worktrees = project.text(&["worktree", "list", "--porcelain"]).map_err(Error::failed)?;
        if old.as_ref() != Some(&new)
            && worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(&local))
        {
            return Err(Error::failed(format_args!(
                "{to} is checked out on the host; there, run `git merge {source}`"
            )));
        }
        project
            .bytes(&["update-ref", "-m", "boxlink: land", &local, &new, &old.unwrap_or_default()])
            .map_err(Error::failed)?;
        Ok(format!("{to} is at {new:.12}"))
    });
    let done = done.await?;
    sandbox.share.allowed.turn().await;
    sandbox.note("git.land", &done);
    Ok(done)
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
    conduit::exchange(&session, service, &workspace.project, &words, MAX_REPORT).await.map(drop)
}

/// Gives a box that has changed its name the branch of that name, since another box may have the old one.
pub async fn rename_own(sandbox: &Managed) -> Result<()> {
    let record = sandbox.record().clone();
    let old = record.branch.clone();
    let (home, name, workspace) = (sandbox.context.home.clone(), sandbox.name.clone(), ready(sandbox).ok());
    let project = workspace.as_ref().map(|workspace| workspace.project.clone());
    let new = blocking(move || pushed::fresh_branch(&home, &name, record.origin.as_deref(), project)).await?;
    sandbox.amend(|record| record.branch = Some(new.clone()))?;
    let Some(workspace) =
        workspace.filter(|workspace| old.is_none_or(|old| workspace.checkout.branch == old))
    else {
        return Ok(());
    };
    let (session, old) = (sandbox.linked().await?, &workspace.checkout.branch);
    // The box may have deleted it.
    if capture(&session, workspace.git_in_box(sandbox, &["branch", "--move", old, &new])).await.is_ok() {
        sandbox.amend_workspace(|stored| stored.checkout.branch = new)?;
    }
    landing::fetch(sandbox, &session).await
}
