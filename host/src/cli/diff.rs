//! `diff`.

use boxlink::{BoxName, Client, Work};
use clap::Args;

use super::{Status, WhichBox, output};

#[derive(Debug, Args)]
pub struct Diff {
    /// The box [default: this project's], then options for `git diff`, such as --stat
    #[arg(value_name = "[BOX] [GIT OPTION]", allow_hyphen_values = true)]
    words: Vec<String>,

    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Diff {
    pub fn run(mut self, client: &Client) -> Status {
        // Once an option for git has come, clap takes `--` for one more.
        if let Some(index) = self.words.iter().position(|word| word == "--") {
            self.paths = self.words.drain(index..).skip(1).collect();
        }
        // After an option, a word may be that option's value.
        let is_box = |(index, word): &(usize, &String)| {
            !word.starts_with('-') && (*index == 0 || client.sandbox(word).info().is_ok())
        };
        let index = self.words.iter().enumerate().find(is_box).map(|(index, _)| index);
        let sandbox = WhichBox { name: index.map(|index| self.words.remove(index)) }.find(client)?;
        let git = sandbox.git_without_starting()?;
        let here = std::env::current_dir().unwrap_or_default();
        let below = here.strip_prefix(&git.checkout().top).unwrap_or("".as_ref());
        self.words.extend((!self.paths.is_empty()).then(|| "--".into()));
        self.words.extend(self.paths.iter().map(|path| {
            if path.starts_with(':') { path.clone() } else { below.join(path).display().to_string() }
        }));
        let work = git.work()?;
        let exit = git.diff(&work, &self.words)?;
        remark_on(&work, &sandbox.info()?.name);
        Ok(exit.code())
    }
}

/// Says what a diff or a merge of this work does not cover.
pub fn remark_on(work: &Work, name: &BoxName) {
    for branch in &work.other_branches {
        output::remark(format_args!(
            "its branch {branch} has other commits, which are here as {}/{branch}",
            name.remote()
        ));
    }
    for path in &work.changed_submodules {
        output::remark(format_args!(
            "its submodule {path} has uncommitted changes, which only `boxlink download {name}` brings"
        ));
    }
    if let Some(agent) = &work.agent {
        output::remark(format_args!("{agent} is still running in box {name}, so more may follow"));
    }
}
