//! `access`.

use std::io::{self, IsTerminal, Read};

use boxlink::settings::{AgentAccess, Credentials, GithubAccess};
use boxlink::{Client, Error, Result, Sandbox};
use clap::{Args, Subcommand};
use serde_json::json;

use super::output::{self, Format};
use super::{INCOMPLETE, Status};

const MAX_KEY: u64 = 16 << 10;

#[derive(Debug, Args)]
pub struct Access {
    /// Only for this box
    #[arg(long = "box", value_name = "BOX", global = true)]
    scope: Option<String>,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Choose what boxes get, then confirm it
    Set(Set),
}

#[derive(Debug, Args)]
#[command(arg_required_else_help = true)]
struct Set {
    /// What a box may do on GitHub and other forges
    #[arg(long, ignore_case = true, value_name = "ACCESS")]
    github: Option<GithubAccess>,

    /// What a box may use your ssh-agent for
    #[arg(long, ignore_case = true, value_name = "ACCESS")]
    ssh_agent: Option<AgentAccess>,

    /// Where the token comes from; key reads it from stdin, or asks for it
    #[arg(long, ignore_case = true, value_name = "SOURCE")]
    credentials: Option<Credentials>,

    /// A command that prints the token; implies --credentials command
    #[arg(long)]
    command: Option<String>,

    /// Read a key into the keychain, for another forge's host or for a variable in keys.*
    #[arg(long, value_name = "HOST|VARIABLE")]
    key: Option<String>,

    #[command(flatten)]
    expose: super::exposure::Expose,
}

impl Set {
    fn apply(self, client: &Client, scope: Option<&Sandbox>) -> Result<()> {
        let exposure = self.expose.confirm()?;
        let exposure = exposure
            .map(|exposure| scope.zip(Some(exposure)).ok_or_else(|| Error::usage("name the box with --box")))
            .transpose()?;
        if let Some(name) =
            self.key.as_deref().or((self.credentials == Some(Credentials::Key)).then_some("github.com"))
        {
            client.store_key(scope, name, &read_key(name).map_err(Error::cannot("read the key"))?)?;
        }
        let credentials = self.credentials.or(self.command.as_ref().map(|_| Credentials::Command));
        let changes = [
            ("github.command", self.command),
            ("github.credentials", credentials.map(|source| source.to_string())),
            ("github.access", self.github.map(|access| access.to_string())),
            ("ssh.agent", self.ssh_agent.map(|access| access.to_string())),
        ];
        changes
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .try_for_each(|(key, value)| client.set(scope, key, &[value]))?;
        exposure.map_or(Ok(()), |(sandbox, exposure)| exposure.apply(sandbox))
    }
}

fn read_key(name: &str) -> io::Result<String> {
    if io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        terminal.write_str(&format!("Key for {name} (not shown): "))?;
        return terminal.read_secure_line();
    }
    io::read_to_string(io::stdin().take(MAX_KEY))
}

impl Access {
    pub fn run(self, client: &Client) -> Status {
        let sandbox = self.scope.map(|name| client.sandbox(&name));
        if let Some(Action::Set(set)) = self.action {
            set.apply(client, sandbox.as_ref())?;
        }
        let access = client.access(sandbox.as_ref())?;
        let agent = access.agent_keys.map_or(Ok(String::new()), |count| {
            count.map(|count| format!("{count} key{}", if count == 1 { "" } else { "s" }))
        });
        let github =
            ("github".into(), access.github.to_string(), Ok(format!("credentials: {}", access.credentials)));
        let checked =
            access.forges.into_iter().chain(access.keys).map(|(name, outcome)| (name, "on".into(), outcome));
        let rows: Vec<(String, String, _)> = [github]
            .into_iter()
            .chain(checked)
            .chain([("ssh-agent".into(), access.ssh_agent.to_string(), agent)])
            .collect();
        let as_json = rows.iter().map(|(name, state, outcome)| json!({ "name": name, "state": state, "works": outcome.is_ok(), "detail": outcome.as_ref().unwrap_or_else(|why| why) }));
        let for_people = rows.iter().cloned().map(|(name, state, outcome)| {
            [name, state, outcome.unwrap_or_else(|why| format!("FAILED: {why}"))]
        });
        Format { json: self.json }
            .print(&as_json.collect::<Vec<_>>(), || output::table(["WHAT", "ACCESS", ""], for_people))?;
        Ok(if rows.iter().all(|(.., outcome)| outcome.is_ok()) { 0 } else { INCOMPLETE })
    }
}
