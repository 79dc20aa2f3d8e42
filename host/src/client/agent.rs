//! Makes a box ready for a coding agent.

use serde::{Deserialize, Serialize};

use super::{Client, Command, Connection, Sandbox};
use crate::rpc::{AgentReady, Call, Surroundings};
use crate::settings::SettingsFile;
use crate::{Agent, BoxName, BoxOptions, OsBytes, ProcessId, Result};

/// How a coding agent is to be started.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AgentOptions {
    /// The box to make or use. By default, the project's usual one on a terminal, and otherwise a new one.
    pub name: Option<BoxName>,
    /// What the box is given.
    pub options: BoxOptions,
    /// Added to `mcp.servers` for the box.
    pub mcp: Vec<String>,
    /// Lend the box no key, and let it reach the servers where the agent signs in.
    pub sign_in: bool,
    /// The user's arguments for the agent.
    pub arguments: Vec<OsBytes>,
    /// Whether the agent will have a terminal.
    pub terminal: bool,
}

/// A box that is ready for a coding agent.
#[derive(Debug)]
pub struct AgentBox {
    /// The box's name.
    pub name: BoxName,
    /// The box. It stays until it is removed, and with it the agent's home.
    pub sandbox: Sandbox,
    /// The agent's name.
    pub agent: String,
    /// Its arguments for carrying on with its last conversation.
    pub resume: Vec<String>,
    /// The agent, if it is running there detached.
    pub running: Option<ProcessId>,
    /// Whether it will do one task and exit.
    pub headless: bool,
    /// The command that starts the agent.
    pub command: Command,
    /// What the user should know: the parts of their set-up that were left out, and how current the checkout is.
    pub notes: Vec<String>,
    /// Whether the user has not been told all of that before.
    pub is_news: bool,
    /// No other agent starts in the box until this is dropped.
    pub claim: AgentClaim,
}

/// See [`AgentBox::claim`].
#[derive(Debug)]
pub struct AgentClaim {
    _call: Connection,
}

impl Client {
    /// The agents that boxlink knows, and those that the settings add.
    pub fn agents(&self) -> Result<Vec<Agent>> {
        SettingsFile::load(&self.home)?.agents()
    }

    /// Makes or finds a box of the current project for the agent of this name, with this process's keys for it.
    pub fn agent_box(&self, agent: &str, options: AgentOptions) -> Result<AgentBox> {
        let (caller, variables) = (Surroundings::here(), crate::agents::variables_here());
        let mut call =
            self.call(Call::StartAgent { agent: agent.into(), options, caller, variables }, &[])?;
        let AgentReady {
            sandbox,
            agent,
            resume,
            running,
            headless,
            argv,
            variables,
            left_out,
            notes,
            is_news,
        } = call.receive()?;
        let (name, sandbox) = (sandbox.name.clone(), self.bound_to(sandbox).without(left_out));
        let command = sandbox.shell().args(argv.iter().map(OsBytes::as_os_str));
        let command = variables.iter().fold(command, |command, (name, value)| command.env(name, value));
        Ok(AgentBox {
            name,
            sandbox,
            agent,
            resume,
            running,
            headless,
            command,
            notes,
            is_news,
            claim: AgentClaim { _call: call },
        })
    }
}
