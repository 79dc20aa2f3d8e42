//! Keeps work that would otherwise be nowhere in the log of one ref of the project's, until git expires it.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use boxlink_protocol::os::OsBytes;

use super::git::{Git, feed};
use super::work::commit_files;

const DROPPED: &str = "refs/boxlink.dropped";

pub fn keep_commits(project: &Git, commits: &[String], reason: &str) -> io::Result<()> {
    if commits.is_empty() {
        return Ok(());
    }
    let logged = project.maybe(&["rev-list", "--walk-reflogs", DROPPED, "--"]).unwrap_or_default();
    let logged: HashSet<_> = logged.lines().collect();
    let new = commits.iter().filter(|id| !logged.contains(id.as_str()));
    let steps: String = new.map(|id| format!("start\nupdate {DROPPED} {id}\ncommit\n")).collect();
    feed(project.command(&["update-ref", "--create-reflog", "-m", reason, "--stdin"]), steps.as_bytes(), &[0])
        .map(drop)
}

/// Keeps these files of the folder `tree`, as a commit of their own.
pub fn keep_files(project: &Git, tree: &Path, paths: &[OsBytes], reason: &str) -> io::Result<()> {
    let git_folder = project.text(&["rev-parse", "--absolute-git-dir"])?;
    let scratch = tempfile::tempdir()?;
    let variables = [("GIT_DIR", git_folder.as_ref()), ("GIT_WORK_TREE", tree)];
    let commit =
        commit_files(&project.at(tree), &variables, &scratch.path().join("index"), None, paths, reason)?;
    keep_commits(project, &[commit], reason)
}
