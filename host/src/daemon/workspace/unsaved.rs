//! Finds work in a box that deleting it would lose.

use boxlink::{Error, ErrorKind, Result, Workspace};
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::session::Session;

use super::{landing, ready};
use crate::daemon::boxes::Managed;
use crate::daemon::sync;

/// Prints a commit that neither a remote nor the host has.
const OWN_COMMIT: &str = "rev-list -1 --all --not --remotes --glob=refs/boxlink/*";

/// Prints each repository that was cloned into the working folder and has changes that were not pushed.
const UNPUSHED_CLONES: &str = r#"for git in .git */.git */*/.git; do (
    [ -e "$git" ] && cd "./${git%.git}" && [ -n "$(git remote)" ] || exit 0
    [ -z "$(git rev-list -1 --all --not --remotes --tags; git status --porcelain)" ] || pwd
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
            .map(|clone| format!("its clone at {clone:.200} has work that was not pushed")));
    };
    landing::fetch(sandbox, &session).await?;
    let git = async |words: Vec<&str>| output(sandbox, &session, workspace.git_in_box(sandbox, &words)).await;
    let found = |output: Option<String>| output.is_some_and(|output| !output.is_empty());
    if found(git(OWN_COMMIT.split(' ').chain(["--branches"]).collect()).await?) {
        return Ok(Some("it has a stash, or commits that are on no branch; put them on one".into()));
    }
    if found(
        git(["submodule", "--quiet", "foreach", "--recursive", "git"]
            .into_iter()
            .chain(OWN_COMMIT.split(' '))
            .collect())
        .await?,
    ) {
        return Ok(Some("a submodule has commits that were not pushed".into()));
    }
    if workspace.checkout.mode == Workspace::Mount {
        return Ok(None);
    }
    let status = git(vec!["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"]).await?;
    let dirty: Option<std::collections::HashSet<_>> =
        status.as_ref().map(|status| status.split('\0').filter_map(|line| line.get(3..)).collect());
    if let Some(nested) = dirty.iter().flatten().find(|path| path.ends_with('/')) {
        return Ok(Some(format!("{nested:.200} is a repository of its own; copy it out with `boxlink cp`")));
    }
    // What is committed has landed, and a submodule shows as one path.
    let mut pending = sync::not_downloaded(sandbox, &session).await?;
    pending.retain(|path| {
        dirty
            .as_ref()
            .is_none_or(|dirty| path.ancestors().any(|above| dirty.contains(&*above.to_string_lossy())))
    });
    let examples: Vec<_> =
        pending.iter().take(EXAMPLES).map(|path| format!("{:.100}", path.display().to_string())).collect();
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
