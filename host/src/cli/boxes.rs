//! `run`, `up`, `connect`, `down` and `ls`.

use std::ffi::OsString;

use boxlink::settings::{AgentAccess, GithubAccess};
use boxlink::{Address, BoxInfo, BoxName, BoxOptions, Client, Error, Mount, Result, Sandbox, Workspace};
use clap::Args;

use super::agent::AgentArgs;
use super::output::{self, Format};
use super::{Status, WhichBox, exposure, foreground, prompt, trash, variable};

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
                "SSH_AUTH_SOCK is not set, so there are no SSH keys to use; set ssh.agent_socket, or grant again",
            );
        }
    }
    Ok(())
}

/// What a new box's clone did not get.
pub fn left_out(sandbox: &Sandbox) -> impl Iterator<Item = String> {
    sandbox.left_out().iter().map(|path| {
        let why = if path.0.ends_with(b"/") {
            "is a repository of its own"
        } else {
            "is untracked and looks like a secret; `boxlink cp` copies it in"
        };
        format!("left out {path}, which {why}")
    })
}

fn announce(client: &Client, sandbox: &Sandbox, options: &BoxOptions, format: Format) -> Status {
    left_out(sandbox).for_each(output::remark);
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

    #[command(flatten)]
    agent: AgentArgs,

    /// The command [default: a shell]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self, client: &Client) -> Status {
        let options = self.options.into();
        if self.agent.is_chosen() {
            return self.agent.run(client, options, self.command);
        }
        let mut sandbox = client.transient(&options)?;
        announce(client, &sandbox, &options, Format { json: false })?;
        let name = sandbox.info()?.name;
        let exit = foreground::interact(client, &sandbox, sandbox.shell().args(self.command));
        match sandbox.end() {
            Some(Ok(remains)) => trash::remark_on(name.as_str(), &remains),
            Some(Err(error)) => output::remark(error),
            None => output::remark(format_args!(
                "the daemon stopped, so box {name} is left as it is; `boxlink rm {name}` removes it"
            )),
        }
        Ok(exit?.code())
    }
}

#[derive(Debug, Args)]
pub struct Up {
    /// What to call the box
    #[arg(value_name = "BOX")]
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
pub struct List {
    /// List the boxes in the trash instead
    #[arg(long)]
    removed: bool,

    #[command(flatten)]
    format: Format,
}

impl List {
    pub fn run(self, client: &Client) -> Status {
        if self.removed {
            return trash::list(client, self.format);
        }
        let boxes = client.overview()?;
        let header = [
            "NAME",
            "STATE",
            "PROJECT",
            "AGENT",
            "AHEAD",
            "BEHIND",
            "CHANGES",
            "WAITING",
            "ADDRESS",
            "GITHUB",
            "SSH-AGENT",
            "",
        ];
        self.format.print(&boxes, || output::table(header, boxes.iter().map(row))).map(|()| 0)
    }
}

fn row(info: &BoxInfo) -> [String; 12] {
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let count = |count: Option<usize>| or_dash(count.map(|count| count.to_string()));
    let activity = if info.agent_running == Some(false) { ":ended" } else { "" };
    let remarks = info.holds.iter().map(|held| format!("HOLDS {held}")).chain(info.detail.clone());
    [
        info.name.to_string(),
        info.state.to_string(),
        output::project_name(info.project.as_deref()),
        or_dash(info.agent.as_ref().map(|agent| format!("{agent}{activity}"))),
        count(info.ahead),
        count(info.behind),
        count(info.changes),
        info.waiting.to_string(),
        info.address.clone(),
        info.github.to_string(),
        info.ssh_agent.to_string(),
        remarks.collect::<Vec<_>>().join("; "),
    ]
}
