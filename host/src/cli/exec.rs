//! `exec` and `shell`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use boxlink::settings::parse_duration;
use boxlink::{Client, Command, Exit, Output, Signal, Stdio};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::foreground::{self, Foreground};
use super::output::{self, Format};
use super::{Status, WhichBox, terminal, variable};

#[derive(Debug, Args)]
struct Context {
    /// Run as this user, by name or number
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,

    /// Run in this folder
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<PathBuf>,

    /// Set a variable; without =VALUE, to the value that it has here
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
}

impl Context {
    fn apply(self, command: Command) -> Command {
        let command = self.user.into_iter().fold(command, Command::user);
        let command = self.workdir.into_iter().fold(command, Command::current_dir);
        self.env.into_iter().fold(command, |command, (name, value)| command.env(name, value))
    }
}

#[derive(Debug, Args)]
#[command(override_usage = "boxlink exec [OPTIONS] <BOX> <CMD>...")]
pub struct Exec {
    /// Pass on stdin, which is otherwise empty
    #[arg(short, long)]
    interactive: bool,

    /// Run on a terminal; implies -i
    #[arg(short, long)]
    tty: bool,

    /// Print an id and leave the command running
    #[arg(short, long)]
    detach: bool,

    #[command(flatten)]
    context: Context,

    /// End the command and its children after this long, and exit with 124
    #[arg(long, value_name = "SECS", value_parser = parse_duration)]
    timeout: Option<Duration>,

    /// Collect the output, and print it in one JSON object with how the command ended
    #[arg(long)]
    json: bool,

    /// The box
    #[arg(value_name = "BOX")]
    name: String,

    /// The program and its arguments, which no shell sees
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self, client: &Client) -> Status {
        let mut command = client.sandbox(&self.name).shell().args(self.command);
        if self.tty {
            command = terminal::like_ours(command);
        }
        command = self.timeout.into_iter().fold(self.context.apply(command), Command::timeout);
        if self.interactive || self.tty {
            command = command.stdin(Stdio::Inherit);
        }
        if self.detach {
            let id = command.detach()?.to_string();
            return Format { json: self.json }.print(&json!({ "id": id }), || output::line(&id)).map(|()| 0);
        }
        let foreground = Foreground::enter(self.tty)?;
        if !self.json {
            return Ok(foreground.steer(command.spawn()?).wait()?.code());
        }
        let child = foreground.steer(command.stdout(Stdio::Piped).stderr(Stdio::Piped).spawn()?);
        let Output { exit, stdout, stderr } = child.wait_with_output()?;
        drop(foreground);
        let mut report = json!(Ending::from(exit));
        report["stdout"] = String::from_utf8_lossy(&stdout).into();
        report["stderr"] = String::from_utf8_lossy(&stderr).into();
        report["utf8"] = [stdout, stderr].iter().all(|bytes| str::from_utf8(bytes).is_ok()).into();
        output::json(&report).map(|()| exit.code())
    }
}

/// How a command ended, as JSON shows it.
#[derive(Debug, Serialize)]
pub struct Ending {
    /// What boxlink exits with.
    status: u8,
    exit_code: Option<u8>,
    signal: Option<u8>,
    timed_out: bool,
}

impl From<Exit> for Ending {
    fn from(exit: Exit) -> Self {
        let (exit_code, signal) = match exit {
            Exit::Code(code) => (Some(code), None),
            Exit::Signal(Signal(number)) => (None, Some(number)),
            Exit::TimedOut => (None, None),
        };
        Self { status: exit.code(), exit_code, signal, timed_out: exit == Exit::TimedOut }
    }
}

#[derive(Debug, Args)]
pub struct Shell {
    #[command(flatten)]
    context: Context,

    #[command(flatten)]
    which: WhichBox,
}

impl Shell {
    pub fn run(self, client: &Client) -> Status {
        let sandbox = self.which.find(client)?;
        Ok(foreground::interact(client, &sandbox, self.context.apply(sandbox.shell()))?.code())
    }
}
