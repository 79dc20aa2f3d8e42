//! `ps`, `attach`, `logs`, `wait` and `kill`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use boxlink::{Child, Client, Exit, Process, ProcessId, Result, Signal, Stdio, Streams};
use clap::Args;
use serde_json::json;

use super::exec::Ending;
use super::output::{self, Format};
use super::window::{self, Guest};
use super::{Status, WhichBox};

#[derive(Debug, Args)]
#[command(allow_missing_positional = true)]
struct WhichProcess {
    #[command(flatten)]
    which: WhichBox,

    /// The id that `exec -d` or `ps` printed
    id: ProcessId,
}

#[derive(Debug, Args)]
pub struct List {
    #[command(flatten)]
    which: WhichBox,

    #[command(flatten)]
    format: Format,
}

impl List {
    pub fn run(self, client: &Client) -> Status {
        let processes = self.which.find(client)?.processes()?;
        let as_json = |process: &Process| {
            let Process { id, pid, command, age, detached, terminal, exit, .. } = process;
            json!({
                "id": id.to_string(), "pid": pid, "command": command, "age_seconds": age.as_secs(),
                "detached": detached, "terminal": terminal, "running": exit.is_none(), "exit": exit.map(Ending::from),
            })
        };
        let rows = processes.iter().map(|process| {
            let running = if process.detached { "running" } else { "foreground" };
            let state = process.exit.map_or(running.into(), |exit| exit.to_string());
            let age = humantime::format_duration(Duration::from_secs(process.age.as_secs())).to_string();
            [process.id.to_string(), process.pid.to_string(), state, age, process.command.clone()]
        });
        let all: Vec<_> = processes.iter().map(as_json).collect();
        self.format.print(&all, || output::table(["ID", "PID", "STATE", "AGE", "COMMAND"], rows)).map(|()| 0)
    }
}

fn follow(child: Child) -> Result<Option<Exit>> {
    child.follow(|bytes| {
        output::remark(format_args!("gap: {bytes} bytes of output were dropped from the scrollback"))
    })
}

#[derive(Debug, Args)]
#[command(
    after_help = "On a terminal, Ctrl-\\ leaves the command running. So does any signal to boxlink itself."
)]
pub struct Attach {
    #[command(flatten)]
    process: WhichProcess,
}

impl Attach {
    pub fn run(self, client: &Client) -> Status {
        let (sandbox, id) = (self.process.which.find(client)?, self.process.id);
        let process =
            sandbox.processes()?.into_iter().find(|process| process.id == id && process.exit.is_none());
        let (on_terminal, takes_input) =
            process.map_or((false, false), |process| (process.terminal, process.stdin));
        let exit = if on_terminal && io::stdin().is_terminal() && io::stdout().is_terminal() {
            window::show(
                client,
                Guest {
                    name: sandbox.info()?.name,
                    sandbox: sandbox.clone(),
                    id,
                    is_agent: false,
                    notes: Vec::new(),
                },
            )?
        } else {
            let stdin = if takes_input { Stdio::Inherit } else { Stdio::Null };
            follow(sandbox.attach(id, boxlink::Attach::Interact, Streams { stdin, ..Streams::default() })?)?
        };
        if exit.is_none() {
            output::remark(format_args!(
                "{id} is still running; `boxlink attach {} {id}` rejoins it",
                sandbox.info()?.name
            ));
        }
        Ok(exit.map_or(0, Exit::code))
    }
}

#[derive(Debug, Args)]
pub struct Logs {
    /// Keep printing until the command ends
    #[arg(short, long)]
    follow: bool,

    #[command(flatten)]
    process: WhichProcess,
}

impl Logs {
    pub fn run(self, client: &Client) -> Status {
        let how = if self.follow { boxlink::Attach::Follow } else { boxlink::Attach::Logs };
        follow(self.process.which.find(client)?.attach(self.process.id, how, Streams::default())?).map(|_| 0)
    }
}

#[derive(Debug, Args)]
pub struct Wait {
    #[command(flatten)]
    process: WhichProcess,

    #[command(flatten)]
    format: Format,
}

impl Wait {
    pub fn run(self, client: &Client) -> Status {
        let sandbox = self.process.which.find(client)?;
        let exit = sandbox.attach(self.process.id, boxlink::Attach::Wait, Streams::default())?.wait()?;
        self.format.print(&Ending::from(exit), || Ok(())).map(|()| exit.code())
    }
}

#[derive(Debug, Args)]
pub struct Kill {
    /// What to send to the command's process group; KILL ends its whole tree
    #[arg(short, long, default_value = "TERM")]
    signal: Signal,

    #[command(flatten)]
    process: WhichProcess,
}

impl Kill {
    pub fn run(self, client: &Client) -> Status {
        self.process.which.find(client)?.signal(self.process.id, self.signal).map(|()| 0)
    }
}
