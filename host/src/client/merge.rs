//! Merges a box's work into the user's checkout.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use super::Git;
use crate::{Error, Exit, Result, Work, Workspace};

/// How many paths a message names.
const EXAMPLES: usize = 3;

/// In the mirror: the last squash of the box's commits, and of its files where those commits hold the user's work too.
const SQUASHED_COMMITS: &str = "refs/boxlink/squashed-commits";
const SQUASHED_FILES: &str = "refs/boxlink/squashed-files";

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
    /// Whether the work came as one commit, because the box's own commits hold work of yours, or some were squashed before.
    pub squashed: bool,
    /// What was merged from.
    pub work: Work,
}

type Paths = BTreeSet<Vec<u8>>;

fn paths_in(listed: &[u8]) -> Paths {
    listed.split(|&byte| byte == 0).filter(|path| !path.is_empty()).map(Into::into).collect()
}

fn listing(paths: &Paths) -> Vec<u8> {
    paths.iter().flat_map(|path| [path, &b"\0"[..]].concat()).collect()
}

fn is_squash(arguments: &[String]) -> bool {
    arguments.iter().any(|argument| argument == "--squash")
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
        let (memory, last) = if squashed { (SQUASHED_FILES, snapshot) } else { (SQUASHED_COMMITS, head) };
        let earlier = self.squashed_earlier(memory, &ours).filter(|_| !brought.is_empty());
        let is_one_commit = squashed || earlier.is_some();
        let first = earlier.as_ref().or(common.as_ref().filter(|_| !squashed)).unwrap_or(began);
        self.make_room(&self.changed(first, last)?, last)?;
        let exit = if is_one_commit {
            self.apply_as_one_commit([first, last], earlier.as_ref().or(work.fork.as_ref()), head, arguments)?
        } else {
            self.fetch_from_mirror(head)?;
            let message = (common.as_ref() != Some(&ours)).then(|| format!("--message=Merge box {name}"));
            let words = ["merge".into(), "--no-edit".into()].into_iter().chain(message);
            self.run("git", words.chain(arguments.iter().chain([head]).cloned()))?
        };
        if (is_one_commit || is_squash(arguments)) && !self.changed(first, last)?.is_empty() {
            self.remember_squash(memory, [first, last], &ours);
        }
        Ok(merged(exit, is_one_commit))
    }

    /// git does not know what a squash has brought, so the mirror keeps both its ends and the commit that it went onto.
    fn remember_squash(&self, memory: &str, [first, last]: [&str; 2], onto: &str) {
        // Without it, the next merge may have conflicts.
        for (name, id) in [("first", first), ("last", last), ("onto", onto)] {
            self.mirror_says(&["update-ref", &format!("{memory}/{name}"), id]);
        }
    }

    /// The box's work as of the last squash, if the user committed that and still has it.
    fn squashed_earlier(&self, memory: &str, ours: &str) -> Option<String> {
        let recall =
            |name| self.mirror_text(&["rev-parse", "--quiet", "--verify", &format!("{memory}/{name}")]);
        let (first, last, onto) = (recall("first")?, recall("last")?, recall("onto")?);
        let since =
            self.mirror_text(&["rev-list", "--ancestry-path", "--reverse", &format!("{onto}..{ours}")])?;
        let brought = &self.changed(&first, &last).ok()? & &self.changed(&onto, &last).ok()?;
        brought.is_subset(&self.changed(&onto, since.lines().next()?).ok()?).then_some(last)
    }

    fn commit_in_box(&self, paths: &Paths, message: &str) -> Result<Exit> {
        let mut commit =
            self.sandbox.command("sh").args(["-c", COMMIT, message]).stdin(crate::Stdio::Piped).spawn()?;
        // If it stops reading, its status says why.
        let _ = commit.stdin.take().map(|mut input| input.write_all(&listing(paths)));
        commit.wait()
    }

    /// Whether merging its commits would bring what it began with: another branch, or the user's uncommitted work.
    fn holds_users_work(&self, Work { fork, began, .. }: &Work, ours: &str, brought: &Paths) -> Result<bool> {
        let Some(fork) = fork.as_ref().filter(|_| !ours.is_empty()) else { return Ok(false) };
        let still_uncommitted = &self.changed(fork, began)? & &self.changed(ours, began)?;
        Ok(!still_uncommitted.is_disjoint(brought)
            || self.mirror_says(&["merge-base", "--is-ancestor", fork, ours]).is_none())
    }

    fn files(&self, kinds: &[&str]) -> Result<Paths> {
        let listed = self.program("git").args(["ls-files", "-z", "--exclude-standard"]).args(kinds).output();
        Ok(paths_in(&listed.map_err(Error::cannot("run git"))?.stdout))
    }

    /// Fails if bringing `paths` from `commit` would overwrite a file of the user's, as git itself would an ignored one.
    fn make_room(&self, paths: &Paths, commit: &str) -> Result<()> {
        let (name, place) = (&self.name, |path: &[u8]| self.checkout.top.join(OsStr::from_bytes(path)));
        let ignored = self.files(&["--others", "--ignored", "--directory"])?;
        let is_taken = |path: &&Vec<u8>| {
            let as_folder = [path, &b"/"[..]].concat();
            let mut above = (0..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[..at]);
            ignored.contains(*path)
                || ignored
                    .range(as_folder.clone()..)
                    .next()
                    .is_some_and(|below| below.starts_with(&as_folder))
                || above.any(|above| {
                    ignored.contains(above)
                        || (ignored.contains(&[above, b"/"].concat())
                            && place(path).symlink_metadata().is_ok())
                })
        };
        let overwritten: Paths = paths.iter().filter(is_taken).cloned().collect();
        if !overwritten.is_empty() {
            return Err(Error::failed(format_args!(
                "box {name} has committed {}, and you have ignored files there that git would overwrite; move yours aside, or take them out of its commits",
                some_of(&overwritten)
            )));
        }
        let (modified, untracked) =
            (paths & &self.files(&["--modified"])?, paths & &self.files(&["--others"])?);
        let in_the_way = &modified | &untracked;
        if in_the_way.is_empty() {
            return Ok(());
        }
        let differing = &in_the_way & &self.differing_from(commit, &in_the_way)?;
        if !differing.is_empty() {
            return Err(Error::failed(format_args!(
                "you have uncommitted changes to {}, which box {name} changed too; commit or stash them, or take its files with `boxlink download {name}`",
                some_of(&differing),
            )));
        }
        // They are the box's own files, as after a download, and the merge brings them back.
        untracked
            .iter()
            .try_for_each(|path| fs::remove_file(place(path)))
            .map_err(Error::cannot("make room for the merge"))?;
        self.with_paths(
            self.program("git").args(["checkout-index", "--force", "--index", "-z", "--stdin"]),
            &modified,
        )
    }

    /// Of those that include `paths`, the files that are not as `commit` has them.
    fn differing_from(&self, commit: &str, paths: &Paths) -> Result<Paths> {
        self.fetch_from_mirror(commit)?;
        let scratch = tempfile::tempdir().map_err(Error::cannot("make a scratch folder"))?;
        let git = |words: &[&str]| {
            let mut git = self.program("git");
            git.env("GIT_INDEX_FILE", scratch.path().join("index"))
                .args(["-c", "core.splitIndex=false"])
                .args(words);
            git
        };
        self.with_paths(&mut git(&["update-index", "--add", "--remove", "-z", "--stdin"]), paths)?;
        let listed = git(&["diff-index", "--cached", "--name-only", "-z", commit])
            .output()
            .map_err(Error::cannot("run git"))?;
        Ok(if listed.status.success() { paths_in(&listed.stdout) } else { paths.clone() })
    }

    fn with_paths(&self, git: &mut Command, paths: &Paths) -> Result<()> {
        let mut git = git.stdin(Stdio::piped()).spawn().map_err(Error::cannot("run git"))?;
        // If it stops reading, its status says why.
        let _ = git.stdin.take().map(|mut input| input.write_all(&listing(paths)));
        let status = git.wait().map_err(Error::cannot("run git"))?;
        status.success().then_some(()).ok_or_else(|| Error::failed("cannot make room for the merge"))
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

    /// Cherry-picks the change from `first` to `last`, with the messages of the box's commits `since` another.
    fn apply_as_one_commit(
        &self,
        [first, last]: [&str; 2],
        since: Option<&String>,
        head: &str,
        arguments: &[String],
    ) -> Result<Exit> {
        if arguments.iter().any(|argument| argument != "--squash") {
            return Err(Error::usage(
                "the box's commits hold work that you have already, so they come as one commit, and git's options do not apply",
            ));
        } else if self.ask(&["diff", "--cached", "--quiet"]).is_none() {
            return Err(Error::failed("you have staged changes; commit or unstage them first"));
        }
        let range = format!("{}..{head}", since.map_or("", String::as_str));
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
        let change = commit(first, &[]).and_then(|before| commit(last, &["-p", &before]));
        let change = change.ok_or_else(|| Error::failed("cannot make a commit of the box's work"))?;
        self.fetch_from_mirror(&change)?;
        let picked = self.run("git", ["cherry-pick", "--no-commit", &change])?;
        if !picked.success() || is_squash(arguments) || self.ask(&["diff", "--cached", "--quiet"]).is_some() {
            return Ok(picked);
        }
        self.run("git", ["commit", "--no-verify", "--reset-author", "--reuse-message", &change])
    }
}
