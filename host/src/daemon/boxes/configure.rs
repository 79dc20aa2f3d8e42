//! Changes settings, and remembers whose ssh-agent a grant stands for.
//!
//! That is the agent of the command that made the grant, never one from the daemon's own environment.

use std::path::PathBuf;

use boxlink::audit::Entry;
use boxlink::rpc::Surroundings;
use boxlink::settings::{Key, Source};
use boxlink::{BoxOptions, Result};
use serde::{Deserialize, Serialize};

use super::record::Record;
use super::{Managed, Registry};
use crate::daemon::stored;

const AGENT_KEY: &str = "ssh.agent";

/// The agent behind a grant to every box.
#[derive(Default, Serialize, Deserialize)]
struct UserGrant {
    agent_socket: Option<PathBuf>,
}

impl Registry {
    fn user_grant_file(&self) -> PathBuf {
        self.context.home.state().join("agent.json")
    }

    pub fn user_agent(&self) -> Option<PathBuf> {
        stored::read::<UserGrant>(&self.user_grant_file()).ok()??.agent_socket
    }

    /// A grant that was written into the file by hand has no command but the one that makes the box.
    pub(super) fn agent_for(
        &self,
        record: &Record,
        options: &BoxOptions,
        caller: &Surroundings,
    ) -> Option<PathBuf> {
        match options.ssh_agent {
            Some(_) => caller.agent_socket(),
            None => {
                record.agent_socket.clone().or_else(|| self.user_agent()).or_else(|| caller.agent_socket())
            }
        }
    }

    pub(super) fn grant_options(&self, sandbox: &Managed, options: &BoxOptions) -> Result<()> {
        if !options.allow.is_empty() {
            let (mut allowed, _) =
                self.context.config.file()?.lookup(Some(&sandbox.name), &Key::find("net.allow")?);
            allowed.extend(
                options.allow.iter().filter(|rule| !allowed.contains(rule)).cloned().collect::<Vec<_>>(),
            );
            self.write(Some(sandbox), "net.allow", Some(&allowed))?;
        }
        let github = options.github.map(|access| ("github.access", access.to_string()));
        let agent = options.ssh_agent.map(|access| (AGENT_KEY, access.to_string()));
        github
            .into_iter()
            .chain(agent)
            .try_for_each(|(key, value)| self.write(Some(sandbox), key, Some(&[value])))
    }

    pub fn configure(
        &self,
        scope: Option<&Managed>,
        key: &str,
        value: Option<&[String]>,
        caller: &Surroundings,
    ) -> Result<()> {
        self.write(scope, key, value)?;
        if !key.eq_ignore_ascii_case(AGENT_KEY) {
            return Ok(());
        }
        let granted = value.and(caller.agent_socket());
        if let Some(sandbox) = scope {
            let socket = if value.is_some() { granted } else { self.user_agent() };
            return sandbox.amend(|record| record.agent_socket = socket);
        }
        stored::write(&self.user_grant_file(), &UserGrant { agent_socket: granted.clone() })?;
        let (file, key) = (self.context.config.file()?, Key::find(AGENT_KEY)?);
        let mut covered =
            self.all().into_iter().filter(|sandbox| file.lookup(Some(&sandbox.name), &key).1 != Source::Box);
        covered.try_for_each(|sandbox| sandbox.amend(|record| record.agent_socket.clone_from(&granted)))
    }

    fn write(&self, scope: Option<&Managed>, key: &str, value: Option<&[String]>) -> Result<()> {
        let scope = scope.map(|sandbox| &sandbox.name);
        self.context.config.edit(|file| match value {
            Some(value) => file.set(scope, &Key::find(key)?, value),
            // A misspelt key that is in the file can be unset, and one that is not is a mistake.
            None => Ok(file.unset(scope, Some(key)) || Key::find(key).map(|_| false)?),
        })?;
        let detail = match value {
            // A URL or a command can carry a password.
            Some(_)
                if [".url", ".command", ".source", ".notify"]
                    .iter()
                    .any(|end| key.to_ascii_lowercase().ends_with(end)) =>
            {
                format!("{key} set")
            }
            Some(value) => format!("{key} = {}", value.join(", ")),
            None => format!("{key} unset"),
        };
        self.context.note(&Entry::new(scope, "config", detail));
        Ok(())
    }
}
