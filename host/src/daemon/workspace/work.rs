//! What a box has done to its checkout: counted for `ls`, and fetched whole for `diff` and `merge`.

use std::io;
use std::path::Path;
use std::time::Duration;

use boxlink::{BoxInfo, Error, Result, Work};
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::OsBytes;

use super::git::{Git, feed, is_id};
use super::{Ready, landing, ready};
use crate::daemon::boxes::Managed;
use crate::daemon::exec::capture;

/// How long `ls` waits for one box's `git status`.
const STATUS_PATIENCE: Duration = Duration::from_secs(3);

/// The user's uncommitted work is told from the box's only up to these sizes.
const MAX_CARRIED_FILES: usize = 2000;
const MAX_CARRIED_SIZE: u64 = 4 << 20;

/// The mirror's ref for the last snapshot.
const SNAPSHOT_REF: &str = "refs/boxlink/work";

const NOBODY: [&str; 4] = ["-c", "user.name=boxlink", "-c", "user.email=boxlink@localhost"];

/// Prints a commit, on top of `HEAD`, of all that git would take, and then each submodule with changes of its own.
///
/// A file that git was told not to look at counts too. The box's index and refs stay as they are.
const SNAPSHOT: &str = r#"set -e
git() { command git -c safe.directory='*' -c user.name=boxlink -c user.email=boxlink@localhost "$@"; }
index=$(git rev-parse --git-path index); export GIT_INDEX_FILE="$index.boxlink-$$"; trap 'rm -f "$GIT_INDEX_FILE"' EXIT
[ ! -f "$index" ] || cp -p "$index" "$GIT_INDEX_FILE"
git ls-files -v | sed -n 's/^[a-z] //p' | git update-index --no-assume-unchanged --stdin
git -c core.quotePath=false ls-files -t | sed -n 's/^S //p' | while IFS= read -r file; do [ ! -e "$file" ] || printf '%s\n' "$file"; done | git update-index --no-skip-worktree --stdin
git add --all --ignore-errors || [ $? = 1 ]
head=$(git rev-parse --quiet --verify HEAD) || :
git commit-tree --no-gpg-sign ${head:+-p "$head"} -m 'Uncommitted work' "$(git write-tree)"
[ ! -e .gitmodules ] || git status --porcelain=v2 | sed -nE 's/^1 .. S.(M.|.U) ([^ ]+ ){5}//p'"#;

/// A commit, kept in the mirror, of the uncommitted work that a new box is given in these files.
pub fn record_carried(project: &Git, mirror: &Path, paths: &[OsBytes]) -> io::Result<Option<String>> {
    let is_small = |path: &OsBytes| {
        !project
            .folder()
            .join(path.as_path())
            .symlink_metadata()
            .is_ok_and(|meta| meta.len() > MAX_CARRIED_SIZE)
    };
    let paths: Vec<_> = paths.iter().take(MAX_CARRIED_FILES).filter(|path| is_small(path)).cloned().collect();
    if paths.is_empty() {
        return Ok(None);
    }
    let (objects, index) = (mirror.join("objects"), mirror.join("carried-index"));
    commit_files(
        project,
        &[("GIT_OBJECT_DIRECTORY", &objects)],
        &index,
        Some("HEAD"),
        &paths,
        "The user's uncommitted work",
    )
    .map(Some)
}

/// Makes a commit of these paths as they are now, through an `index` that lasts only for this.
pub fn commit_files(
    git: &Git,
    variables: &[(&str, &Path)],
    index: &Path,
    parent: Option<&str>,
    paths: &[OsBytes],
    message: &str,
) -> io::Result<String> {
    let git = |words: &[&str], input: &[u8]| {
        let mut command = git.command(&[&NOBODY[..], &["-c", "core.splitIndex=false"], words].concat());
        command.env("GIT_INDEX_FILE", index).envs(variables.iter().copied());
        feed(command, input, &[0]).map(|said| String::from_utf8_lossy(&said).trim().to_owned())
    };
    git(&["read-tree", parent.unwrap_or("--empty")], b"")?;
    git(
        &["update-index", "--add", "--remove", "--replace", "-z", "--stdin"],
        &paths.iter().flat_map(|path| [&path.0[..], b"\0"].concat()).collect::<Vec<_>>(),
    )?;
    let tree = git(&["write-tree"], b"")?;
    std::fs::remove_file(index)?;
    let parent = parent.into_iter().flat_map(|parent| ["-p", parent]);
    git(
        &["commit-tree", "--no-gpg-sign", "-m", message, &tree].into_iter().chain(parent).collect::<Vec<_>>(),
        b"",
    )
}

/// Fills in the commits and changes, as far as they can be had without starting the box.
pub async fn count(sandbox: &Managed, info: &mut BoxInfo) -> Option<()> {
    let workspace = ready(sandbox).ok()?;
    let status = async {
        let words = [
            "--no-optional-locks",
            "status",
            "--porcelain=v2",
            "--branch",
            "--no-ahead-behind",
            "--untracked-files=all",
        ];
        let exec = Exec { timeout: Some(STATUS_PATIENCE), ..workspace.git_in_box(sandbox, &words) };
        tokio::time::timeout(STATUS_PATIENCE, capture(&sandbox.link.current()?.0, exec)).await.ok()?.ok()
    };
    let (status, ours) = tokio::join!(status, workspace.host_head(sandbox));
    let status = status.as_deref().map(String::from_utf8_lossy);
    info.changes = status.as_ref().map(|status| status.lines().filter(|line| !line.starts_with('#')).count());
    let head =
        status.as_ref().and_then(|status| status.lines().find_map(|line| line.strip_prefix("# branch.oid ")));
    let tip = head
        .filter(|head| is_id(head))
        .map_or(format!("refs/heads/{}", workspace.checkout.branch), Into::into);
    let range = format!("{tip}...{}", ours.ok()??);
    let count = async || {
        let (mirror, range) = (workspace.mirror.clone(), range.clone());
        let words = move || Ok(mirror.maybe(&["rev-list", "--left-right", "--count", &range, "--"]));
        sandbox.share.job(words).await.ok()?
    };
    let mut counted = count().await;
    if counted.is_none() {
        // A commit of a moment ago, or one that is on no branch, has not landed.
        let (session, _) = sandbox.link.current()?;
        let _ = tokio::time::timeout(
            STATUS_PATIENCE,
            landing::fetch_commit(sandbox, &session, &tip, SNAPSHOT_REF),
        )
        .await;
        counted = count().await;
    }
    let counted = counted?;
    let (ahead, behind) = counted.split_once('\t')?;
    (info.ahead, info.behind) = (ahead.parse().ok(), behind.parse().ok());
    Some(())
}

/// Brings all of the box's work into the mirror. Only the host's own records say where it began.
pub async fn fetch(sandbox: &Managed) -> Result<Work> {
    let (workspace, session) = (ready(sandbox)?.with_project()?, sandbox.session().await?);
    let script =
        Exec { argv: ["sh", "-c", SNAPSHOT].map(Into::into).into(), ..workspace.git_in_box(sandbox, &[]) };
    let said = String::from_utf8_lossy(&capture(&session, script).await?).into_owned();
    let mut lines = said.lines().map(|line| format!("{line:.200}"));
    let (snapshot, changed_submodules) = (lines.next().unwrap_or_default(), lines.take(10).collect());
    if !is_id(&snapshot) {
        return Err(Error::failed("the box named no commit for its work"));
    }
    landing::fetch(sandbox, &session).await?;
    landing::fetch_commit(sandbox, &session, &snapshot, SNAPSHOT_REF).await?;
    // A diff needs none of that, and a merge says what it lacks.
    let _ = landing::complete_commit(sandbox, &session, &snapshot).await;
    let ours = workspace.host_head(sandbox).await?;
    let stored = sandbox.record().workspace.clone();
    let (offered, carried) = stored.map(|stored| (stored.offered, stored.carried)).unwrap_or_default();
    let agent = crate::daemon::coding_agents::at_work(sandbox).await;
    let describe = move || {
        let Ready { mirror, project, checkout, base, .. } = &workspace;
        let head = mirror.commit(&format!("{snapshot}^"))?;
        // What the box has merged of the user's or of the origin's is not its work.
        let upstream = checkout
            .origin
            .as_ref()
            .and_then(|origin| Some(format!("refs/remotes/{}/{}", origin.name, origin.base.as_ref()?)));
        let given =
            [base.clone().or(ours.clone()), offered, upstream.and_then(|name| project.commit(&name).ok()?)];
        let words = ["merge-base", &snapshot].into_iter().chain(given.iter().flatten().map(String::as_str));
        let fork = mirror.maybe(&words.collect::<Vec<_>>());
        let with_carried = fork.as_ref().zip(carried).and_then(|(fork, carried)| {
            let is_on_top = mirror.commit(&format!("{carried}^")).ok()?.as_ref() == Some(fork);
            if is_on_top {
                Some(carried)
            } else {
                mirror.maybe(&["merge-tree", "--write-tree", fork, &carried])
            }
        });
        let began = with_carried
            .or(fork.clone())
            .map_or_else(|| mirror.text(&["hash-object", "-t", "tree", "/dev/null"]), Ok)?;
        let merged: Vec<_> = given
            .iter()
            .flatten()
            .chain(&ours)
            .chain([&snapshot])
            .map(|id| format!("--no-merged={id}"))
            .collect();
        let words = ["for-each-ref", "--count=10", "--format=%(refname:lstrip=2)", "refs/heads/"].into_iter();
        let others = mirror
            .maybe(&words.chain(merged.iter().map(String::as_str)).collect::<Vec<_>>())
            .unwrap_or_default();
        io::Result::Ok(Work {
            fork,
            began,
            head,
            snapshot,
            other_branches: others.lines().map(Into::into).collect(),
            changed_submodules,
            agent,
        })
    };
    sandbox.share.job(move || describe().map_err(Error::failed)).await
}
