//! `completions`, and the man pages, which are made from the same description of the command line.

use std::path::PathBuf;

use boxlink::{Error, rpc};
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Status, output};

/// The command line without its hidden commands, which clap_complete would offer.
fn public() -> Command {
    let whole = Cli::command();
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    Command::new("boxlink").version(rpc::RELEASE).subcommands(shown)
}

#[derive(Debug, Args)]
pub struct Completions {
    /// The shell to print a script for
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Status {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut public(), "boxlink", &mut script);
        output::line(String::from_utf8_lossy(&script).trim_end()).map(|()| 0)
    }
}

#[derive(Debug, Args)]
pub struct ManPages {
    /// The folder to write a page for each command to
    folder: PathBuf,
}

impl ManPages {
    pub fn run(self) -> Status {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder))
            .map(|()| 0)
            .map_err(Error::cannot(format_args!("write man pages to {}", self.folder.display())))
    }
}
