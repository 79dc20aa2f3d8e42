//! Merges a box's work into the user's checkout.

use std::collections::BTreeSet;
use std::io::Write;

use super::Git;
use crate::{Error, Exit, Result, Work, Workspace};

/// How many paths a message names.
const EXAMPLES: usize = 3;

/// Commits the paths on stdin. `$0` is the message.
const COMMIT: &str = r#"set -e; paths=$(mktemp); trap 'rm -f "$paths"' EXIT; cat >"$paths"; export GIT_LITERAL_PATHSPECS=1
[ -z "$(git ls-files --unmerged)" ] || { echo "boxlink: the box has a conflict that is not resolved; finish its merge first" >&2; exit 1; }
git update-index --add --remove --replace -z --stdin <"$paths"
git commit --quiet --message "$0" --pathspec-from-file="$paths" --pathspec-file-nul"#;

/// What a merge does about changes that the box has not committed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Uncommitted {
    /// Leaves them in the box. It fails if they are all there is, or change what the commits changed.
    Leave,
    /// Commits them in the box first, with this message.
    Commit(String),
}

/// How a merge went.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Merged {
    /// How git ended. After a conflict, the merge is left for the user to finish.
    pub exit: Exit,
    /// The files whose changes stay in the box, because they are not committed.
    pub left: Vec<String>,
    /// Whether the work came as one commit, because the box's own commits hold work of yours that this branch lacks.
    pub squashed: bool,
    /// What was merged from.
    pub work: Work,
}

type Paths = BTreeSet<Vec<u8>>;

fn paths_in(listed: &[u8]) -> Paths {
    listed.split(|&byte| byte == 0).filter(|path| !path.is_empty()).map(Into::into).collect()
}

fn some_of(paths: &Paths) -> String {
    let named: Vec<_> = paths.iter().take(EXAMPLES).map(|path| String::from_utf8_lossy(path)).collect();
    let more =
        paths.len().checked_sub(EXAMPLES).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    named.join(", ") + &more.unwrap_or_default()
}

impl Git<'_> {
    fn mirror_says(&self, words: &[&str]) -> Option<Vec<u8>> {
        self.in_mirror(words)
            .output()
            .ok()
            .filter(|output| output.status.success())
            .map(|output| output.stdout)
    }

    fn mirror_text(&self, words: &[&str]) -> Option<String> {
        self.mirror_says(words).map(|said| String::from_utf8_lossy(&said).trim().into())
    }

    fn changed(&self, from: &str, to: &str) -> Result<Paths> {
        let listed = self.mirror_says(&["diff-tree", "-r", "--name-only", "-z", from, to]);
        listed.as_deref().map(paths_in).ok_or_else(|| Error::failed("cannot compare the box's commits"))
    }

    /// Merges the commit that the box is on into the branch that the project's checkout is on.
    pub fn merge(&self, uncommitted: &Uncommitted, arguments: &[String]) -> Result<Merged> {
        let name = &self.name;
        if self.checkout.mode == Workspace::Mount {
            return Err(Error::usage(format_args!(
                "box {name} shares the working tree, so its changes are here; `boxlink git land {name}` makes a branch of its commits"
            )));
        }
        let work = self.work()?;
        let Work { began, head, snapshot, .. } = &work;
        // The user's own uncommitted work, which the box began with, is not the box's to commit.
        let left =
            &self.changed(head.as_ref().unwrap_or(began), snapshot)? & &self.changed(began, snapshot)?;
        let merged = |exit, squashed| {
            let left = left.iter().map(|path| String::from_utf8_lossy(path).into()).collect();
            Merged { exit, left, squashed, work: work.clone() }
        };
        if let (Uncommitted::Commit(message), false) = (uncommitted, left.is_empty()) {
            let exit = self.commit_in_box(&left, message)?;
            return if exit.success() {
                self.merge(&Uncommitted::Leave, arguments)
            } else {
                Ok(merged(exit, false))
            };
        }
        let not_committed = |paths: &Paths| {
            let paths = some_of(paths);
            Error::failed(format_args!(
                "box {name} has not committed its changes to {paths}; `boxlink git merge {name} --commit` commits them first"
            ))
        };
        let Some(head) = head else {
            return Err(if left.is_empty() {
                Error::failed(format_args!("box {name} has no commit"))
            } else {
                not_committed(&left)
            });
        };
        let ours = self.commit("HEAD").unwrap_or_default();
        let common = self.mirror_text(&["merge-base", &ours, head]);
        let brought = self.changed(common.as_ref().unwrap_or(began), head)?;
        // What `diff` showed must be what is merged: all of each file, and nothing else.
        let squashed = !brought.is_empty() && self.holds_users_work(&work, &ours, &brought)?;
        let at_odds = if brought.is_empty() || squashed {
            left.clone()
        } else {
            &brought & &self.changed(head, snapshot)?
        };
        if !at_odds.is_empty() {
            return Err(not_committed(&at_odds));
        }
        self.check_room(&if squashed { self.changed(began, snapshot)? } else { brought })?;
        let exit = if squashed {
            self.apply_as_one_commit(&work, head, arguments)?
        } else {
            self.fetch_from_mirror(head)?;
            let message = (common.as_ref() != Some(&ours)).then(|| format!("--message=Merge box {name}"));
            let words = ["merge".into(), "--no-edit".into()].into_iter().chain(message);
            self.run("git", words.chain(arguments.iter().chain([head]).cloned()))?
        };
        Ok(merged(exit, squashed))
    }

    fn commit_in_box(&self, paths: &Paths, message: &str) -> Result<Exit> {
        let mut commit =
            self.sandbox.command("sh").args(["-c", COMMIT, message]).stdin(crate::Stdio::Piped).spawn()?;
        let listed: Vec<_> = paths.iter().flat_map(|path| [path, &b"\0"[..]].concat()).collect();
        // If it stops reading, its status says why.
        let _ = commit.stdin.take().map(|mut input| input.write_all(&listed));
        commit.wait()
    }

    /// Whether merging its commits would bring what it began with: another branch, or the user's uncommitted work.
    fn holds_users_work(&self, Work { fork, began, .. }: &Work, ours: &str, brought: &Paths) -> Result<bool> {
        let Some(fork) = fork.as_ref().filter(|_| !ours.is_empty()) else { return Ok(false) };
        let still_uncommitted = &self.changed(fork, began)? & &self.changed(ours, began)?;
        Ok(!still_uncommitted.is_disjoint(brought)
            || self.mirror_says(&["merge-base", "--is-ancestor", fork, ours]).is_none())
    }

    /// git would refuse too, but without saying what else can be done.
    fn check_room(&self, paths: &Paths) -> Result<()> {
        let listed = self
            .program("git")
            .args(["ls-files", "-z", "--modified", "--others", "--exclude-standard"])
            .output();
        let in_the_way = paths & &paths_in(&listed.map_err(Error::cannot("run git"))?.stdout);
        if in_the_way.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format_args!(
            "you have uncommitted changes to {}, which box {1} changed too; commit or stash them, or take its files with `boxlink download {1}`",
            some_of(&in_the_way),
            self.name
        )))
    }

    fn fetch_from_mirror(&self, commit: &str) -> Result<()> {
        let mirror = self.mirror.to_string_lossy();
        let fetch = [
            "-c",
            "protocol.file.allow=always",
            "-c",
            "protocol.version=2",
            "fetch",
            "--quiet",
            "--no-tags",
            &mirror,
            commit,
        ];
        let has_it = self.commit(commit).is_some() || self.run("git", fetch)?.success();
        has_it.then_some(()).ok_or_else(|| Error::failed("cannot fetch the box's work from its mirror"))
    }

    /// Cherry-picks a commit of exactly what `diff` shows, with the messages of the box's own.
    fn apply_as_one_commit(
        &self,
        Work { fork, began, snapshot, .. }: &Work,
        head: &str,
        arguments: &[String],
    ) -> Result<Exit> {
        if arguments.iter().any(|argument| argument != "--squash") {
            return Err(Error::usage(
                "the box's commits hold work of yours, so they come as one commit, and git's options do not apply",
            ));
        } else if self.ask(&["diff", "--cached", "--quiet"]).is_none() {
            return Err(Error::failed("you have staged changes; commit or unstage them first"));
        }
        let range = format!("{}..{head}", fork.as_deref().unwrap_or_default());
        let messages =
            self.mirror_text(&["log", "--reverse", "--no-merges", "--max-count=100", "--format=%B", &range]);
        let message = format!(
            "{:.60000}",
            messages.filter(|all| !all.is_empty()).unwrap_or(format!("Work of box {}", self.name))
        );
        let commit = |tree: &str, more: &[&str]| {
            let words = [
                "-c",
                "user.name=boxlink",
                "-c",
                "user.email=boxlink@localhost",
                "commit-tree",
                "--no-gpg-sign",
            ];
            self.mirror_text(&[&words, more, &["-m", &message, &format!("{tree}^{{tree}}")]].concat())
        };
        let change = commit(began, &[]).and_then(|before| commit(snapshot, &["-p", &before]));
        let change = change.ok_or_else(|| Error::failed("cannot make a commit of the box's work"))?;
        self.fetch_from_mirror(&change)?;
        let picked = self.run("git", ["cherry-pick", "--no-commit", &change])?;
        if !picked.success() || self.ask(&["diff", "--cached", "--quiet"]).is_some() {
            return Ok(picked);
        }
        self.run("git", ["commit", "--no-verify", "--reset-author", "--reuse-message", &change])
    }
}
