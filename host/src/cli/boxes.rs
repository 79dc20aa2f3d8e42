//! `run`, `up`, `connect`, `down`, `rm` and `ls`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use boxlink::settings::{AgentAccess, GithubAccess};
use boxlink::{
    Address, Agent, AgentBox, BoxName, BoxOptions, Client, Error, ErrorKind, Mount, Result, Sandbox,
    Workspace,
};
use clap::Args;

use super::output::{self, Format};
use super::{Status, WhichBox, approvals, exposure, foreground, processes, prompt, terminal, variable};

#[derive(Debug, Args)]
struct Options {
    /// What a new box gets of this project [default: clone in a git project, else none]
    #[arg(long, ignore_case = true)]
    workspace: Option<Workspace>,

    /// What the box may do on GitHub and other forges
    #[arg(long, ignore_case = true, value_name = "ACCESS")]
    github: Option<GithubAccess>,

    /// What the box may use your ssh-agent for
    #[arg(long, ignore_case = true, value_name = "ACCESS")]
    ssh_agent: Option<AgentAccess>,

    /// Let the box reach a server through the host: a name, *.DOMAIN, or a preset such as npm, pypi or crates
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = net_rule)]
    allow: Vec<String>,

    /// Run the box as a container of this image, with podman or docker
    #[arg(long)]
    image: Option<String>,

    /// Share a file or folder at the same path, read-only unless it ends in :rw
    #[arg(long, value_name = "PATH[:rw]")]
    mount: Vec<Mount>,

    /// Set a variable for every command; without =VALUE, to the value that it has here
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
}

fn net_rule(text: &str) -> std::result::Result<String, String> {
    text.trim().parse::<boxlink::settings::NetRule>().map(|_| text.trim().into())
}

impl From<Options> for BoxOptions {
    fn from(options: Options) -> Self {
        let Options { workspace, github, ssh_agent, allow, image, mount: mounts, env } = options;
        Self { workspace, github, ssh_agent, allow, image, mounts, env: env.into_iter().collect() }
    }
}

/// Warns now of a grant that would otherwise fail later, deep inside git or ssh.
pub fn check_agent(client: &Client, scope: Option<&Sandbox>, access: Option<AgentAccess>) -> Result<()> {
    let agentless = std::env::var_os("SSH_AUTH_SOCK").is_none_or(|socket| socket.is_empty());
    if agentless && access.is_some_and(|access| access != AgentAccess::Off) {
        let named = |setting: &boxlink::settings::Setting| {
            setting.name == "ssh.agent_socket" && !setting.value.items().is_empty()
        };
        if !client.settings(scope)?.iter().any(named) {
            output::remark(
                "SSH_AUTH_SOCK is not set, so there are no keys to use; set ssh.agent_socket, or grant again",
            );
        }
    }
    Ok(())
}

fn name_kept(branches: &[String]) {
    branches
        .iter()
        .for_each(|branch| output::remark(format_args!("the box's commits stay on the host, in {branch}")));
}

fn announce(client: &Client, sandbox: &Sandbox, options: &BoxOptions, format: Format) -> Status {
    for path in sandbox.left_out() {
        let why = if path.0.ends_with(b"/") {
            "is a repository of its own"
        } else {
            "is untracked and looks like a secret"
        };
        output::remark(format_args!("left out {path}, which {why}"));
    }
    check_agent(client, Some(sandbox), options.ssh_agent)?;
    if format.json {
        output::json(&sandbox.info()?)?;
    }
    Ok(0)
}

#[derive(Debug, Args)]
pub struct Run {
    #[command(flatten)]
    options: Options,

    /// Run this coding agent in the project's own box for it, which is kept; CMD is then its arguments
    #[arg(long, ignore_case = true, value_parser = clap::builder::PossibleValuesParser::new(Agent::ALL.iter().map(|agent| agent.name)))]
    agent: Option<String>,

    /// The command [default: a shell]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self, client: &Client) -> Status {
        let options = self.options.into();
        if let Some(agent) = self.agent.and_then(|name| Agent::find(&name.to_lowercase())) {
            return run_agent(client, agent, &options, self.command);
        }
        let sandbox = client.transient(&options)?;
        announce(client, &sandbox, &options, Format { json: false })?;
        let exit = foreground::interact(client, &sandbox, sandbox.shell().args(self.command));
        match sandbox.finish() {
            Ok(kept) => name_kept(&kept),
            Err(error) if exit.is_ok() => output::remark(error),
            Err(_) => {}
        }
        Ok(exit?.code())
    }
}

/// On a terminal the agent is detached, so that it outlives the window and the daemon.
fn run_agent(
    client: &Client,
    agent: &'static Agent,
    options: &BoxOptions,
    arguments: Vec<OsString>,
) -> Status {
    let AgentBox { sandbox, running, command, left_out } = client.agent_box(agent, options.clone())?;
    announce(client, &sandbox, options, Format { json: false })?;
    left_out.iter().for_each(|path| output::remark(format_args!("left out {path}, which may hold a login")));
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Ok(foreground::interact(client, &sandbox, command.args(arguments))?.code());
    }
    let name = sandbox.info()?.name;
    let id = match running {
        Some(_) if !arguments.is_empty() => {
            return Err(Error::usage(format_args!(
                "{} is running in {name}; leave out the arguments to rejoin it",
                agent.name
            )));
        }
        Some(id) => id,
        None => terminal::like_ours(command).args(arguments).stdin(boxlink::Stdio::Inherit).detach()?,
    };
    output::remark(format_args!(
        "{} is in box {name}; Ctrl-\\ leaves it running, and this command rejoins it",
        agent.name
    ));
    processes::Attach::join(&sandbox, id, || approvals::ring_for(client, name))
}

#[derive(Debug, Args)]
pub struct Up {
    /// What to call the box
    name: BoxName,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    format: Format,
}

impl Up {
    pub fn run(self, client: &Client) -> Status {
        let options = self.options.into();
        announce(client, &client.up(&self.name, &options)?, &options, self.format)
    }
}

#[derive(Debug, Args)]
pub struct Connect {
    /// What to call the box
    name: BoxName,

    /// unix:PATH, vsock:CID:PORT, hvsock:PATH:PORT, ssh://[USER@]HOST[:PORT], podman:NAME, docker:NAME,
    /// or cmd:COMMAND for anything that runs its arguments in the box
    #[allow(rustdoc::broken_intra_doc_links)]
    address: Address,

    /// Trust an SSH server that is not yet known if its key has this fingerprint, instead of asking
    #[arg(long, value_name = "FINGERPRINT")]
    host_key: Vec<String>,

    #[command(flatten)]
    expose: exposure::Expose,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    format: Format,
}

impl Connect {
    pub fn run(self, client: &Client) -> Status {
        let (options, exposure) = (self.options.into(), self.expose.confirm()?);
        loop {
            let error = match client.connect(&self.name, &self.address, &options) {
                Ok(sandbox) => {
                    exposure.map_or(Ok(()), |exposure| exposure.apply(&sandbox))?;
                    return announce(client, &sandbox, &options, self.format);
                }
                Err(error) => error,
            };
            let Some(host) = error.unknown_host() else { return Err(error) };
            let question =
                format!("The key of {} is not known. It is {}.\nTrust it?", host.name, host.fingerprint);
            match self
                .host_key
                .contains(&host.fingerprint)
                .then_some(true)
                .or_else(|| prompt::confirm(&question))
            {
                Some(true) => client.trust(host)?,
                Some(false) => return Err(error),
                None => {
                    return Err(Error::failed(format_args!(
                        "{error}; if that is right, add --host-key {}",
                        host.fingerprint
                    )));
                }
            }
        }
    }
}

#[derive(Debug, Args)]
pub struct Down {
    #[command(flatten)]
    which: WhichBox,
}

impl Down {
    pub fn run(self, client: &Client) -> Status {
        self.which.find(client)?.down().map(|()| 0)
    }
}

#[derive(Debug, Args)]
pub struct Remove {
    /// Delete it even if it has work that the host lacks, and pass over a box that does not exist
    #[arg(short, long)]
    force: bool,

    /// The whole name of each box
    #[arg(required = true, value_name = "BOX")]
    names: Vec<String>,
}

impl Remove {
    pub fn run(self, client: &Client) -> Status {
        let mut status = 0;
        for name in &self.names {
            match client.sandbox(name).remove(self.force) {
                Err(error) if !(self.force && error.kind() == ErrorKind::NoSuchBox) => {
                    output::remark(&error);
                    status = error.exit_code();
                }
                removed => name_kept(&removed.unwrap_or_default()),
            }
        }
        Ok(status)
    }
}

#[derive(Debug, Args)]
pub struct List {
    #[command(flatten)]
    format: Format,
}

impl List {
    pub fn run(self, client: &Client) -> Status {
        let boxes = client.list()?;
        let rows = boxes.iter().map(|info| {
            let (name, state, detail) = (info.name.to_string(), info.state.to_string(), info.detail.clone());
            [
                name,
                state,
                info.address.clone(),
                info.github.to_string(),
                info.ssh_agent.to_string(),
                info.holds
                    .iter()
                    .map(|held| format!("HOLDS {held}"))
                    .chain(detail)
                    .collect::<Vec<_>>()
                    .join("; "),
            ]
        });
        self.format
            .print(&boxes, || output::table(["NAME", "STATE", "ADDRESS", "GITHUB", "SSH-AGENT", ""], rows))?;
        Ok(0)
    }
}
