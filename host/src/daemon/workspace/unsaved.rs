//! Finds work in a box that deleting it would lose.

use boxlink::{Action, Error, ErrorKind, Result, Workspace};
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::session::Session;

use super::git::is_id;
use super::{landing, ready};
use crate::daemon::boxes::Managed;
use crate::daemon::{blocking, sync};

/// Prints the commits that came neither from a remote nor from the host.
const OWN_COMMITS: &str = "rev-list -1000 --all --not --remotes --glob=refs/boxlink/*";

/// Prints each repository in the working folder that has changes that were not pushed, or cannot say.
const UNPUSHED_CLONES: &str = r#"for git in .git */.git */*/.git; do (
    [ -e "$git" ] && cd "./${git%.git}" || exit 0
    command -v git >/dev/null || exit 0
    git() { command git -c safe.directory='*' "$@"; }
    found=$(git rev-list -1 --all --not --remotes --tags && git status --porcelain) && [ -z "$found" ] || pwd
) done"#;

/// How many paths are named.
const EXAMPLES: usize = 3;

/// Says what would be lost and how to save it, if anything would.
pub async fn find(sandbox: &Managed) -> Result<Option<String>> {
    let (name, has_checkout, owned) = (&sandbox.name, ready(sandbox).is_ok(), sandbox.record().is_owned());
    if !has_checkout && !owned {
        return Ok(None);
    }
    let session = sandbox.session().await?;
    let Ok(workspace) = ready(sandbox) else {
        let script = Exec { argv: ["sh", "-c", UNPUSHED_CLONES].map(Into::into).into(), ..Exec::default() };
        let found = output(sandbox, &session, script).await?.unwrap_or_default();
        return Ok(found
            .lines()
            .next()
            .map(|clone| format!("its repository at {clone:.200} has work that was not pushed")));
    };
    landing::fetch(sandbox, &session).await?;
    let git = async |words: Vec<&str>| output(sandbox, &session, workspace.git_in_box(sandbox, &words)).await;
    let found = |output: Option<String>| output.is_some_and(|output| !output.is_empty());
    let (merged, own) = (workspace.host_head(sandbox).await?, OWN_COMMITS.split(' '));
    let loose =
        git(own.chain(["--branches", "--tags", "--ignore-missing"]).chain(merged.as_deref()).collect())
            .await?;
    if let Some(commit) = loose.as_deref().and_then(|loose| loose.lines().next()) {
        let has_stash = found(git(vec!["stash", "list"]).await?);
        let what = if has_stash {
            "a stash".into()
        } else {
            format!("the commit {commit:.12}, which is on no branch")
        };
        return Ok(Some(format!("it has {what}; put that on a branch")));
    }
    let in_each = ["submodule", "--quiet", "foreach", "--recursive", "git"].into_iter();
    let own = git(in_each.chain(OWN_COMMITS.split(' ')).collect()).await?.unwrap_or_default();
    let mirror = workspace.mirror.clone();
    let are_saved =
        move || Ok(own.lines().all(is_id) && landing::have_landed(&mirror, &own).map_err(Error::failed)?);
    if !blocking(are_saved).await? {
        return Ok(Some("a submodule has commits that have not landed; commit its new position in the project, or push them".into()));
    }
    let worktrees = git(vec!["worktree", "list", "--porcelain"]).await?.unwrap_or_default();
    for listed in worktrees.split("\n\n").skip(1).filter(|listed| !listed.contains("\nprunable")) {
        let Some(path) = listed.lines().next().and_then(|line| line.strip_prefix("worktree ")) else {
            continue;
        };
        if found(git(vec!["-C", path, "status", "--porcelain"]).await?) {
            return Ok(Some(format!("its worktree at {path:.200} has changes that were not committed")));
        }
    }
    let status = git(vec!["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"]).await?;
    let staged_then_edited = |line: &&str| matches!(line.as_bytes(), [b'A' | b'M', b'M' | b'D', b' ', ..]);
    for path in
        status.iter().flat_map(|status| status.split('\0')).filter(staged_then_edited).map(|line| &line[3..])
    {
        let blob = git(vec!["rev-parse", &format!(":0:{path}")]).await?.unwrap_or_default();
        let project = workspace.project.clone();
        if blocking(move || Ok(project.maybe(&["cat-file", "-e", "--end-of-options", blob.trim()])))
            .await?
            .is_none()
        {
            return Ok(Some(format!("what is staged of {path:.200} is nowhere else; commit it")));
        }
    }
    if workspace.checkout.mode == Workspace::Mount {
        return Ok(None);
    }
    // git does not look at a file that is marked with any other letter.
    let index = git(vec!["ls-files", "-z", "-v"]).await?.unwrap_or_default();
    let unwatched = index.split('\0').filter(|line| !line.starts_with("H ")).filter_map(|line| line.get(2..));
    let dirty: Option<std::collections::HashSet<_>> = status
        .as_ref()
        .map(|status| status.split('\0').filter_map(|line| line.get(3..)).chain(unwatched).collect());
    if let Some(nested) = dirty.iter().flatten().find(|path| path.ends_with('/')) {
        return Ok(Some(format!("{nested:.200} is a repository of its own; copy it out with `boxlink cp`")));
    }
    // What is committed has landed, and a submodule shows as one path.
    let mut pending = sync::not_downloaded(sandbox, &session).await?;
    let is_skipped = |action: &Action| matches!(action, Action::Skip(_));
    pending.retain(|entry| {
        dirty.as_ref().map_or(!is_skipped(&entry.action), |dirty| {
            entry.path.as_path().ancestors().any(|above| dirty.contains(&*above.to_string_lossy()))
        })
    });
    if let Some(entry) = pending.iter().find(|entry| is_skipped(&entry.action)) {
        return Ok(Some(format!(
            "it has changed {:.200}, which a download skips; copy it out with `boxlink cp`",
            entry.path.to_string()
        )));
    }
    let examples: Vec<_> =
        pending.iter().take(EXAMPLES).map(|entry| format!("{:.100}", entry.path.to_string())).collect();
    let more = if pending.len() > EXAMPLES {
        format!(" and {} more", pending.len() - EXAMPLES)
    } else {
        String::new()
    };
    Ok((!pending.is_empty()).then(|| {
        format!("the host lacks its changes to {}{more}; run `boxlink download {name}`", examples.join(", "))
    }))
}

/// `None` if the box lacks the program.
async fn output(sandbox: &Managed, session: &Session, command: Exec) -> Result<Option<String>> {
    match crate::daemon::exec::capture(session, command).await {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => {
            Err(Error::failed(format_args!("cannot look for unsaved work in {}: {error}", sandbox.name)))
        }
    }
}
