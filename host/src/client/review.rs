//! Fetches a box's work, and shows it.

use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};

use super::Git;
use super::git::exit_of;
use crate::rpc::BoxCall;
use crate::{Error, Exit, Result, Work, printable};

impl Git<'_> {
    /// Fetches all of the box's work, committed or not, into the mirror.
    pub fn work(&self) -> Result<Work> {
        self.sandbox.call(BoxCall::Work, &[])?.receive()
    }

    pub(super) fn in_mirror(&self, words: &[&str]) -> Command {
        let mut command = Command::new("git");
        command
            .env("GIT_DIR", &self.mirror)
            .env_remove("GIT_WORK_TREE")
            .current_dir(&self.mirror)
            .args(words);
        command
    }

    /// Runs `git diff` on all of the box's work against where it began, with these options and paths of git's.
    ///
    /// If the work has characters that a terminal would act on, a terminal is shown them escaped.
    pub fn diff(&self, Work { began, snapshot, .. }: &Work, arguments: &[String]) -> Result<Exit> {
        let diff = |first: &[&str]| {
            let mut command = self.in_mirror(&[&["diff"], first, &[began, snapshot]].concat());
            command.args(arguments);
            command
        };
        let run = || {
            if !io::stdout().is_terminal() {
                return diff(&[]).status();
            }
            let plain =
                self.in_mirror(&["diff", "--no-color", "--no-ext-diff", began, snapshot]).output()?.stdout;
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
