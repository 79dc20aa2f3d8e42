//! `run --agent`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use boxlink::{AgentBox, AgentOptions, BoxName, BoxOptions, Client, Exit, Signal, Stdio};
use clap::Args;

use super::foreground::Foreground;
use super::window::{self, Guest};
use super::{Status, approvals, boxes, output, terminal};

#[derive(Debug, Args)]
pub struct AgentArgs {
    /// Run this coding agent, with CMD as its arguments, in a box that is kept: claude, codex, gemini, opencode or your own
    #[arg(long)]
    agent: Option<String>,

    /// The agent's box, which is made or rejoined [default: the project's usual one, or for a headless run a new one]
    #[arg(long, value_name = "BOX", requires = "agent")]
    name: Option<BoxName>,

    /// Give the agent one of your MCP servers, which runs or is dialled on the host
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "agent")]
    mcp: Vec<String>,

    /// Lend the agent no key, and sign in inside the box, which then holds that login
    #[arg(long, requires = "agent")]
    sign_in: bool,
}

impl AgentArgs {
    pub fn is_chosen(&self) -> bool {
        self.agent.is_some()
    }

    /// On a terminal the agent is detached, so that it outlives the window and the daemon.
    pub fn run(self, client: &Client, options: BoxOptions, arguments: Vec<OsString>) -> Status {
        let Self { agent, name, mcp, sign_in } = self;
        let (is_named, ssh_agent) = (name.is_some(), options.ssh_agent);
        let terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        let arguments = arguments.iter().map(Into::into).collect();
        let options = AgentOptions { name, options, mcp, sign_in, arguments, terminal };
        let AgentBox { name, sandbox, agent, resume, running, headless, command, notes, is_news, claim } =
            client.agent_box(&agent.unwrap_or_default(), options)?;
        let is_news = is_news || !sandbox.left_out().is_empty();
        let notes: Vec<_> = boxes::left_out(&sandbox).chain(notes).collect();
        notes.iter().for_each(output::remark);
        boxes::check_agent(client, Some(&sandbox), ssh_agent)?;
        if headless {
            let foreground = Foreground::enter(false)?;
            approvals::print_for(client, name.clone());
            // An agent waits for the end of any input but a terminal's, and a run in the background may not read one.
            let stdin = if io::stdin().is_terminal() { Stdio::Null } else { Stdio::Inherit };
            if !is_named {
                output::remark(format_args!("{agent} runs in box {name}"));
            }
            let exit = foreground.steer(command.stdin(stdin).spawn()?).wait();
            if exit.as_ref().is_ok_and(|exit| was_stopped(*exit)) {
                output::remark(format_args!("{agent} was stopped in box {name}"));
            } else if !is_named || exit.is_err() {
                output::remark(next_steps(&name));
            }
            return Ok(exit?.code());
        }
        let id = running.map_or_else(|| terminal::like_ours(command).stdin(Stdio::Inherit).detach(), Ok)?;
        drop(claim);
        let guest = Guest {
            sandbox,
            name: name.clone(),
            id,
            is_agent: true,
            notes: if is_news { notes } else { Vec::new() },
        };
        let exit = window::show(client, guest)?;
        let again = format!(
            "boxlink run --agent {agent}{}",
            if is_named { format!(" --name {name}") } else { String::new() }
        );
        if exit.is_none() {
            output::remark(format_args!("{agent} is still running in box {name}; `{again}` rejoins it"));
        } else if exit.is_some_and(was_stopped) {
            output::remark(format_args!("{agent} was stopped in box {name}"));
        } else {
            output::remark(next_steps(&name));
            // The agent's own advice is for a shell in the box.
            if !resume.is_empty() {
                output::remark(format_args!("to carry on: `{again} -- {}`", resume.join(" ")));
            }
        }
        Ok(exit.map_or(0, Exit::code))
    }
}

fn next_steps(name: &BoxName) -> String {
    format!(
        "box {name} is kept; next: `boxlink diff {name}`, `boxlink git merge {name}`, `boxlink rm {name}`"
    )
}

/// What `down` and `rm -f` end an agent with.
fn was_stopped(exit: Exit) -> bool {
    [Signal::HUP, Signal::TERM, Signal::KILL].iter().any(|&signal| exit.code() == Exit::Signal(signal).code())
}
