//! Shows a box's work, and merges it into the user's checkout.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use super::Git;
use super::git::exit_of;
use crate::rpc::BoxCall;
use crate::{Error, Exit, Result, Work, Workspace, printable};

/// How many paths a message names.
const EXAMPLES: usize = 3;

/// Commits the paths on stdin. `$0` is the message.
const COMMIT: &str = r#"set -e; paths=$(mktemp); trap 'rm -f "$paths"' EXIT; cat >"$paths"; export GIT_LITERAL_PATHSPECS=1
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
}

fn some_of(paths: &BTreeSet<Vec<u8>>) -> String {
    let named: Vec<_> = paths.iter().take(EXAMPLES).map(|path| String::from_utf8_lossy(path)).collect();
    let more =
        paths.len().checked_sub(EXAMPLES).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    named.join(", ") + &more.unwrap_or_default()
}

impl Git<'_> {
    /// Fetches all of the box's work, committed or not, into the mirror.
    pub fn work(&self) -> Result<Work> {
        self.sandbox.call(BoxCall::Work, &[])?.receive()
    }

    fn in_mirror(&self, words: &[&str]) -> Command {
        let mut command = Command::new("git");
        command
            .env("GIT_DIR", &self.mirror)
            .env_remove("GIT_WORK_TREE")
            .current_dir(&self.mirror)
            .args(words);
        command
    }

    fn changed(&self, from: &str, to: &str) -> Result<BTreeSet<Vec<u8>>> {
        let mut command = self.in_mirror(&["diff-tree", "-r", "--name-only", "-z", from, to]);
        let listed = command.stderr(Stdio::inherit()).output().map_err(Error::cannot("run git"))?;
        let paths = listed.stdout.split(|&byte| byte == 0).filter(|path| !path.is_empty()).map(Into::into);
        listed
            .status
            .success()
            .then(|| paths.collect())
            .ok_or_else(|| Error::failed("cannot compare the box's commits"))
    }

    /// Runs `git diff` on all of the box's work against where it began, with these options and paths of git's.
    ///
    /// If the work has characters that a terminal would act on, a terminal is shown them escaped.
    pub fn diff(&self, arguments: &[String]) -> Result<Exit> {
        let Work { began, snapshot, .. } = self.work()?;
        let diff = |first: &[&str]| {
            let mut command = self.in_mirror(&[&["diff"], first, &[&began, &snapshot]].concat());
            command.args(arguments);
            command
        };
        let run = || {
            if !io::stdout().is_terminal() {
                return diff(&[]).status();
            }
            let plain =
                self.in_mirror(&["diff", "--no-color", "--no-ext-diff", &began, &snapshot]).output()?.stdout;
            if matches!(escaped(&plain), (_, false)) {
                return diff(&[]).status();
            }
            let pager = self.in_mirror(&["var", "GIT_PAGER"]).output()?.stdout;
            let mut page = Command::new("sh");
            page.arg("-c")
                .arg(&*String::from_utf8_lossy(&pager))
                .env("LESS", std::env::var_os("LESS").unwrap_or("FRX".into()));
            let mut pager = page.stdin(Stdio::piped()).spawn()?;
            let (text, _) = escaped(&diff(&["--no-color"]).output()?.stdout);
            // The user may leave the pager early.
            let _ = pager.stdin.take().map(|mut input| input.write_all(text.as_bytes()));
            pager.wait()
        };
        run().map(exit_of).map_err(Error::cannot("run git"))
    }

    /// Merges the commit that the box is on into the branch that the project's checkout is on.
    pub fn merge(&self, uncommitted: &Uncommitted, arguments: &[String]) -> Result<Merged> {
        let name = &self.name;
        if self.checkout.mode == Workspace::Mount {
            return Err(Error::usage(format_args!(
                "box {name} shares the working tree, so its changes are here; `boxlink git land {name}` makes a branch of its commits"
            )));
        }
        let Work { began, head, snapshot } = self.work()?;
        let committed = head.as_deref().unwrap_or(&began);
        // The user's own uncommitted work, which the box began with, is not the box's to commit.
        let left = &self.changed(committed, &snapshot)? & &self.changed(&began, &snapshot)?;
        if let (Uncommitted::Commit(message), false) = (uncommitted, left.is_empty()) {
            let mut commit = self
                .sandbox
                .command("sh")
                .args(["-c", COMMIT, message])
                .stdin(crate::Stdio::Piped)
                .spawn()?;
            let paths: Vec<_> = left.iter().flat_map(|path| [path, &b"\0"[..]].concat()).collect();
            // If it stops reading, its status says why.
            let _ = commit.stdin.take().map(|mut input| input.write_all(&paths));
            let exit = commit.wait()?;
            return if exit.success() {
                self.merge(&Uncommitted::Leave, arguments)
            } else {
                Ok(Merged { exit, left: Vec::new() })
            };
        }
        let head = head.unwrap_or_default();
        let ours = self.commit("HEAD").unwrap_or_default();
        let fork =
            self.in_mirror(&["merge-base", &ours, &head]).output().map_err(Error::cannot("run git"))?.stdout;
        let fork = Some(String::from_utf8_lossy(&fork).trim().to_owned())
            .filter(|fork| !fork.is_empty())
            .unwrap_or(began);
        let brought = if head.is_empty() { BTreeSet::new() } else { self.changed(&fork, &head)? };
        // What `diff` showed of a file must be what is merged.
        let at_odds =
            if brought.is_empty() { left.clone() } else { &brought & &self.changed(&head, &snapshot)? };
        if !at_odds.is_empty() {
            return Err(Error::failed(format_args!(
                "box {name} has not committed its changes to {}; `boxlink git merge {name} --commit` commits them first",
                some_of(&at_odds)
            )));
        } else if head.is_empty() {
            return Err(Error::failed(format_args!("box {name} has no commit")));
        }
        if self.commit(&head).is_none() {
            let mirror = self.mirror.to_string_lossy();
            self.run(
                "git",
                ["-c", "protocol.file.allow=always", "fetch", "--quiet", "--no-tags", &mirror, &snapshot],
            )?;
        }
        let words = ["merge", "--no-edit", "-m", &format!("Merge box {name}")].map(String::from);
        let exit = self.run("git", words.iter().chain(arguments).chain([&head]))?;
        Ok(Merged { exit, left: left.iter().map(|path| String::from_utf8_lossy(path).into()).collect() })
    }
}

/// A diff with what would mislead a terminal escaped, and whether it had any.
fn escaped(diff: &[u8]) -> (String, bool) {
    let (text, mut had_any) = (String::from_utf8_lossy(diff), false);
    let line = |line: &str| {
        let pieces: Vec<_> = line.split('\t').map(printable).collect();
        had_any |= pieces.iter().any(|piece| matches!(piece, std::borrow::Cow::Owned(_)));
        pieces.join("\t") + "\n"
    };
    (text.lines().map(line).collect(), had_any)
}
