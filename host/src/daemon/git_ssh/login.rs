//! How the user's own ssh logs in to a forge: by the name, user and port of the project's remote, if one is for SSH.

use boxlink::settings::{AgentAccess, Credentials, Settings};
use boxlink::{Repository, SshTarget};

use crate::daemon::boxes::Managed;
use crate::daemon::policy::forges::Forge;
use crate::daemon::workspace::remotes::{Url, user_ssh};

const OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ConnectTimeout=15",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
    "SendEnv=GIT_PROTOCOL",
];

pub struct SshLogin {
    /// ssh and its options.
    pub program: Vec<String>,
    /// Whether the user has chosen a key for it, as people with several accounts do.
    pub is_chosen: bool,
    host: String,
    /// `None` leaves it to ssh's configuration.
    user: Option<String>,
    port: Option<u16>,
}

impl SshLogin {
    /// `None` for a box that was given a token of its own, or none, which must not get the wider reach of the user's keys.
    pub fn to(
        sandbox: &Managed,
        settings: &Settings,
        forge: &Forge,
        repository: Option<&Repository>,
    ) -> Option<Self> {
        if settings.credentials != Credentials::Gh && settings.ssh_agent != AgentAccess::On {
            return None;
        }
        let record = sandbox.record();
        let recorded =
            record.remotes.all.iter().map(|remote| (remote.url.as_str(), Some(remote.repository.clone())));
        let remotes = recorded.chain(record.origin.as_deref().map(|url| (url, Repository::of_url(url))));
        let remotes: Vec<_> = remotes
            .filter_map(|(url, its)| {
                Some((its.filter(|its| its.host == forge.web.name)?, Url::parse(url)?.ssh))
            })
            .collect();
        let own = remotes.iter().find(|(its, ssh)| Some(its) == repository && ssh.is_some());
        let login = own.or(remotes.first()).and_then(|(_, ssh)| ssh.clone());
        let agent = settings.ssh_agent_socket.as_ref().or(record.agent_socket.as_ref());
        let with_agent = agent.map(|socket| ["env".into(), format!("SSH_AUTH_SOCK={}", socket.display())]);
        let ssh = user_ssh(&record.surroundings, record.remotes.ssh_command.as_deref());
        let (host, user, port) =
            login.map(|SshTarget { host, user, port, .. }| (Some(host), user, port)).unwrap_or_default();
        Some(Self {
            program: with_agent
                .into_iter()
                .flatten()
                .chain(ssh)
                .chain(OPTIONS.map(|option| format!("-o{option}")))
                .collect(),
            is_chosen: host
                .as_ref()
                .is_some_and(|host| *host != forge.web.name || record.remotes.ssh_command.is_some()),
            user: if host.is_some() { user } else { Some("git".into()) },
            host: host.unwrap_or(forge.web.name.clone()),
            port,
        })
    }

    /// The whole command line, but for the remote command.
    pub fn argv(&self) -> Vec<String> {
        let port = self.port.map(|port| format!("-p{port}"));
        let user = self.user.as_ref().map(|user| format!("-l{user}"));
        self.program.iter().cloned().chain(port).chain(user).chain(["--".into(), self.host.clone()]).collect()
    }

    pub fn url(&self, path: &str) -> String {
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        format!("ssh://{user}{}{port}/{path}.git", self.host)
    }
}
