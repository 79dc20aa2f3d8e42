//! `diff`.

use boxlink::Client;
use clap::Args;

use super::{Status, box_and_rest};

#[derive(Debug, Args)]
pub struct Diff {
    /// The box [default: this project's], then options for `git diff`, such as --stat
    #[arg(value_name = "[BOX] [GIT OPTION]", allow_hyphen_values = true)]
    words: Vec<String>,

    /// Only these files and folders, from the top of the project
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<String>,
}

impl Diff {
    pub fn run(self, client: &Client) -> Status {
        let (sandbox, options) = box_and_rest(client, &self.words)?;
        let separator = (!self.paths.is_empty()).then(|| "--".to_owned());
        let arguments: Vec<_> = options.iter().cloned().chain(separator).chain(self.paths).collect();
        Ok(sandbox.git_without_starting()?.diff(&arguments)?.code())
    }
}
