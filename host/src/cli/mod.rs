//! The command line. Each command parses, calls the client library and prints.

mod access;
mod agent;
mod approvals;
mod boxes;
mod completions;
mod config;
mod cp;
mod daemon;
mod diff;
mod doctor;
mod exec;
mod exposure;
mod foreground;
mod forward;
mod git;
mod log;
mod output;
mod processes;
mod prompt;
mod ssh_config;
mod sync;
mod terminal;
mod tools;
mod trash;
mod window;

use boxlink::{Client, Direction, Result, Sandbox};
use clap::{Args, Parser};

pub use self::completions::complete;

/// The status to exit with.
type Status = Result<u8>;

/// For a command that did not get everything done.
const INCOMPLETE: u8 = 1;

const FIRST_STEPS: &str = "\
To begin, in a git project:
  boxlink run --agent claude --github push   Your coding agent in a box, with git and gh but no token
  boxlink diff && boxlink git merge          Review its work, and merge it here
  boxlink up dev && boxlink shell            A box with a clone of the project, and a shell in it
  boxlink doctor                             What this machine lacks";

#[derive(Debug, Parser)]
#[command(name = "boxlink", version, about, max_term_width = 100, after_help = FIRST_STEPS)]
pub enum Cli {
    /// Run a coding agent in a box, or make one for a command or shell and remove it afterwards
    Run(boxes::Run),
    /// Create a box, or start one that is stopped
    Up(boxes::Up),
    /// Adopt a sandbox that something else runs
    Connect(boxes::Connect),
    /// Stop a box and keep its files; an adopted box is only disconnected
    Down(boxes::Down),
    /// Move a box to the trash; an adopted box is only forgotten
    Rm(trash::Remove),
    /// Bring a box back from the trash
    Restore(trash::Restore),
    /// List boxes, with their agents, commits, changes and waiting requests
    Ls(boxes::List),
    /// Run a command in a box
    Exec(exec::Exec),
    /// Open a shell in a box
    Shell(exec::Shell),
    /// List the commands in a box
    Ps(processes::List),
    /// Join a detached command: its output and, if it takes any, its input
    Attach(processes::Attach),
    /// Print a detached command's output
    Logs(processes::Logs),
    /// Wait for a detached command, and exit with its status
    Wait(processes::Wait),
    /// Signal a command
    Kill(processes::Kill),
    /// Copy files into or out of a box
    Cp(cp::Cp),
    /// Bring a box's changes to the project, after showing them; your own edits are never overwritten
    Download(sync::Download),
    /// Take the project's changes to a box, in the same way
    Upload(sync::Sync),
    /// Show all of a box's work, committed or not, against where it began
    Diff(diff::Diff),
    /// Merge, land, push and pull a box's commits, with your own git and gh
    #[command(subcommand)]
    Git(git::Git),
    /// Join a port of the host to one in a box, or list and remove such forwards
    Forward(forward::Forward),
    /// Print or install the configuration that lets ssh, scp, rsync and editors reach NAME.box
    SshConfig(ssh_config::SshConfig),
    #[command(hide = true)]
    SshProxy(ssh_config::SshProxy),
    #[command(hide = true)]
    Supervise,
    /// Show the tools that boxlink looks after in a box
    Tools(tools::Tools),
    /// Choose what boxes get of your GitHub and ssh-agent access, and confirm that it works
    Access(access::Access),
    /// List and answer what boxes are waiting to be allowed
    Approvals(approvals::Approvals),
    /// Show and change settings
    Config(config::Config),
    /// Show what was allowed, refused and changed
    Log(log::Log),
    /// Start, stop or ask after the daemon
    #[command(subcommand)]
    Daemon(daemon::Daemon),
    /// Check what boxlink needs of this machine, and each box, and say how to mend what is wrong
    Doctor(doctor::Doctor),
    /// Print a script that lets a shell complete boxlink's commands, flags and box names
    Completions(completions::Completions),
    #[command(hide = true)]
    ManPages(completions::ManPages),
}

impl Cli {
    pub fn run(self) -> Status {
        let client = &Client::new()?.program(own_program());
        match self {
            Self::Run(command) => command.run(client),
            Self::Up(command) => command.run(client),
            Self::Connect(command) => command.run(client),
            Self::Down(command) => command.run(client),
            Self::Rm(command) => command.run(client),
            Self::Restore(command) => command.run(client),
            Self::Ls(command) => command.run(client),
            Self::Exec(command) => command.run(client),
            Self::Shell(command) => command.run(client),
            Self::Ps(command) => command.run(client),
            Self::Attach(command) => command.run(client),
            Self::Logs(command) => command.run(client),
            Self::Wait(command) => command.run(client),
            Self::Kill(command) => command.run(client),
            Self::Cp(command) => command.run(client),
            Self::Download(command) => command.run(client),
            Self::Upload(command) => command.run(client, Direction::Upload),
            Self::Diff(command) => command.run(client),
            Self::Git(command) => command.run(client),
            Self::Forward(command) => command.run(client),
            Self::SshConfig(command) => command.run(client),
            Self::SshProxy(command) => command.run(client),
            Self::Supervise => {
                crate::daemon::supervisor::run().map(|()| 0).map_err(boxlink::Error::cannot("supervise"))
            }
            Self::Tools(command) => command.run(client),
            Self::Access(command) => command.run(client),
            Self::Approvals(command) => command.run(client),
            Self::Config(command) => command.run(client),
            Self::Log(command) => command.run(client),
            Self::Daemon(command) => command.run(client),
            Self::Doctor(command) => command.run(client),
            Self::Completions(command) => command.run(),
            Self::ManPages(command) => command.run(),
        }
    }
}

fn own_program() -> std::path::PathBuf {
    std::env::current_exe().unwrap_or_else(|_| "boxlink".into())
}

#[derive(Debug, Args)]
pub struct WhichBox {
    /// The box [default: this project's]
    #[arg(value_name = "BOX")]
    name: Option<String>,
}

impl WhichBox {
    fn find(&self, client: &Client) -> Result<Sandbox> {
        self.name.as_ref().map_or_else(|| client.project_sandbox(), |name| Ok(client.sandbox(name)))
    }
}

/// Parses `NAME=VALUE`, or `NAME` for the value that it has here.
fn variable(text: &str) -> std::result::Result<(String, String), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("the name is missing".into()),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => std::env::var(text)
            .map(|value| (text.into(), value))
            .map_err(|_| "it is not set here; use NAME=VALUE".into()),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_argument_has_help() {
        let mut commands = vec![super::Cli::command()];
        while let Some(command) = commands.pop() {
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{} {}", command.get_name(), argument.get_id());
            }
            commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
        }
    }
}
