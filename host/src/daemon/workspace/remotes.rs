//! The project's repositories on forges, and how the user reaches them. They are read once, when a box is made.

use std::path::Path;
use std::process::{Command, Stdio};

use boxlink::rpc::Surroundings;
use boxlink::settings::Settings;
use boxlink::{Repository, SshTarget, public_url};
use serde::{Deserialize, Serialize};

use super::git::Git;
use super::project;
use crate::daemon::policy::forges::{Forge, is_tenant, usual_name};

/// How deep submodules of submodules are followed.
const MAX_DEPTH: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Remotes {
    /// The origin comes first.
    pub all: Vec<Remote>,
    /// git's `insteadOf` and `pushInsteadOf` rules for the box, each as its key and value.
    pub rewrites: Vec<(String, String)>,
    /// `core.sshCommand`.
    pub ssh_command: Option<String>,
    /// The account that git logs in to the origin as over HTTPS, if the user has named one.
    pub account: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// As the host's git has it, so perhaps with an alias of ssh's.
    pub url: String,
    pub repository: Repository,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Origin,
    /// `remote.pushDefault`.
    Push,
    /// Any other remote, such as a fork's upstream.
    Other,
    Submodule,
}

/// A remote's URL, or the start of one.
pub struct Url<'a> {
    /// Up to the path.
    start: &'a str,
    host: &'a str,
    path: &'a str,
    /// Where ssh logs in, if it is for SSH.
    pub ssh: Option<SshTarget>,
}

impl<'a> Url<'a> {
    pub fn parse(url: &'a str) -> Option<Self> {
        let (is_ssh, (authority, path)) = match url.split_once("://") {
            Some((scheme, rest)) => (scheme.contains("ssh"), rest.split_once('/')?),
            None => (true, url.split_once(':').filter(|(authority, _)| !authority.contains('/'))?),
        };
        let host = authority.rsplit('@').next()?.split(':').next()?;
        let ssh = is_ssh.then(|| authority.parse().ok()).flatten();
        Some(Self { start: &url[..url.len() - path.len()], host, path, ssh })
    }
}

/// The user's own ssh, without its arguments. `command` is `core.sshCommand`.
pub fn user_ssh(surroundings: &Surroundings, command: Option<&str>) -> Vec<String> {
    let mut argv = match command {
        Some(command) => vec!["sh".into(), "-c".into(), format!("{command} \"$@\""), "ssh".into()],
        None => vec!["ssh".into()],
    };
    // ssh finds the user's files through /etc/passwd, and git's users expect HOME to count.
    let listed = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.dir);
    let home = surroundings.home().filter(|home| Some(home) != listed.as_ref());
    let config = home.map(|home| home.join(".ssh/config")).filter(|config| config.exists());
    if let Some(config) = config.filter(|_| !command.is_some_and(|command| command.contains(" -F"))) {
        argv.extend(["-F".into(), config.to_string_lossy().into()]);
    }
    argv
}

struct Finder<'a> {
    settings: &'a Settings,
    surroundings: &'a Surroundings,
    found: Remotes,
    /// Each name that ssh has been asked about, and its answer.
    aliases: Vec<(String, Option<String>)>,
}

impl Remotes {
    /// `origin` is the name of the remote that is the origin.
    pub fn find(git: &Git, origin: Option<&str>, settings: &Settings, surroundings: &Surroundings) -> Self {
        const KEYS: &str = r"^(core\.sshcommand|remote\.pushdefault|url\..*\.(push)?insteadof)$";
        let config = git.config(&["--get-regexp", KEYS]);
        let last =
            |wanted: &str| config.iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value.clone());
        let found = Self { ssh_command: last("core.sshcommand"), ..Self::default() };
        let mut finder = Finder { settings, surroundings, found, aliases: Vec::new() };
        let (mut remotes, push) =
            (Vec::from_iter(project::remotes(git).unwrap_or_default()), last("remote.pushdefault"));
        remotes.sort_by_key(|(name, _)| Some(name.as_str()) != origin);
        for (name, urls) in &remotes {
            let role = match () {
                () if Some(name.as_str()) == origin => Role::Origin,
                () if Some(name) == push.as_ref() => Role::Push,
                () => Role::Other,
            };
            finder.add(&urls.push, role);
            finder.add(&urls.fetch, Role::Other);
        }
        finder.add_submodules(
            git,
            git.folder(),
            remotes.first().map_or("", |(_, urls)| &urls.fetch),
            MAX_DEPTH,
        );
        for (key, short) in &config {
            let rule = key.strip_prefix("url.").and_then(|rest| rest.rsplit_once('.'));
            rule.into_iter().for_each(|(base, kind)| finder.add_rule(&public_url(base), kind, short));
        }
        let is_https = remotes.first().is_some_and(|(_, urls)| urls.push.starts_with("https://"));
        let account = origin.filter(|_| is_https).and_then(|origin| account(git, origin));
        Self { account, ..finder.found }
    }

    pub fn with(&self, role: Role) -> impl Iterator<Item = &Repository> {
        self.all.iter().filter(move |remote| remote.role == role).map(|remote| &remote.repository)
    }
}

/// The name in the remote's URL or in `credential.username`, if it is an account's and no token.
fn account(git: &Git, remote: &str) -> Option<String> {
    let url = git.maybe(&["remote", "get-url", "--push", "--", remote])?;
    let in_url =
        url.strip_prefix("https://")?.split('/').next()?.rsplit_once('@').map(|(user, _)| user.into());
    let name = in_url
        .or_else(|| git.maybe(&["config", "--get-urlmatch", "credential.username", &public_url(&url)]))?;
    Some(name).filter(|name| is_login(name) && !["git", "oauth2", "x-access-token"].contains(&name.as_str()))
}

/// GitHub's tokens are all longer than this allows.
pub fn is_login(name: &str) -> bool {
    (1..40).contains(&name.len())
        && !name.starts_with('-')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Finder<'_> {
    /// The name of the forge that `url` leads to.
    fn forge_of(&mut self, url: &Url<'_>) -> Option<String> {
        let known = |host: &str| {
            let host = host.to_ascii_lowercase();
            (Forge::named(self.settings, &host).is_some() || is_tenant(&host))
                .then(|| usual_name(&host).to_owned())
        };
        if url.ssh.is_none() || known(url.host).is_some() {
            return known(url.host);
        }
        if !self.aliases.iter().any(|(alias, _)| alias == url.host) {
            self.aliases.push((url.host.into(), self.real_host(url.host)));
        }
        known(self.aliases.iter().find(|(alias, _)| alias == url.host)?.1.as_ref()?)
    }

    /// ssh prints its settings for a name without connecting.
    fn real_host(&self, alias: &str) -> Option<String> {
        let argv = user_ssh(self.surroundings, self.found.ssh_command.as_deref());
        let mut ssh = Command::new(&argv[0]);
        self.surroundings.apply_to(&mut ssh);
        let said = ssh.args(&argv[1..]).args(["-G", "--", alias]).stdin(Stdio::null()).output().ok()?.stdout;
        String::from_utf8_lossy(&said).lines().find_map(|line| line.strip_prefix("hostname ")).map(Into::into)
    }

    /// The start of `url` as a box can use it, with no ssh configuration.
    fn plain_start(url: &Url<'_>, forge: &str) -> String {
        match url.ssh {
            _ if url.host == forge => url.start.into(),
            Some(_) => format!("git@{forge}:"),
            None => format!("https://{forge}/"),
        }
    }

    fn rewrite(&mut self, base: &str, kind: &str, short: &str) {
        let rule = (format!("url.{base}.{kind}"), short.to_owned());
        if base != short && !self.found.rewrites.contains(&rule) {
            self.found.rewrites.push(rule);
        }
    }

    fn add(&mut self, text: &str, role: Role) {
        let Some(url) = Url::parse(text) else { return };
        let forge = self.forge_of(&url);
        let Some(repository) = Repository::new(forge.as_deref().unwrap_or(url.host), url.path) else {
            return;
        };
        forge.inspect(|forge| self.rewrite(&Self::plain_start(&url, forge), "insteadof", url.start));
        if self.found.all.iter().all(|remote| remote.url != text) || role == Role::Push {
            self.found.all.push(Remote { url: text.into(), repository, role });
        }
    }

    /// Takes over one of the user's rules, if it leads to a forge.
    fn add_rule(&mut self, base: &str, kind: &str, short: &str) {
        let Some(url) = Url::parse(base).filter(|_| public_url(short) == short) else { return };
        if let Some(forge) = self.forge_of(&url) {
            self.rewrite(&(Self::plain_start(&url, &forge) + url.path), kind, short);
        }
    }

    fn add_submodules(&mut self, git: &Git, folder: &Path, home: &str, depth: usize) {
        let file = folder.join(".gitmodules");
        if depth == 0 || !file.is_file() {
            return;
        }
        let listed =
            git.config(&["--file", &file.to_string_lossy(), "--get-regexp", r"^submodule\..*\.(url|path)$"]);
        for (name, url) in listed.iter().filter_map(|(key, url)| Some((key.strip_suffix(".url")?, url))) {
            let url = below(home, url);
            let url = public_url(&git.maybe(&["ls-remote", "--get-url", "--", &url]).unwrap_or(url));
            self.add(&url, Role::Submodule);
            if let Some((_, path)) = listed.iter().find(|(key, _)| *key == format!("{name}.path")) {
                self.add_submodules(
                    git,
                    &folder.join(path),
                    &url,
                    if path.contains("..") { 0 } else { depth - 1 },
                );
            }
        }
    }
}

/// A submodule's URL may be relative to that of the repository which has it.
fn below(home: &str, url: &str) -> String {
    let Some(home) = Url::parse(home).filter(|_| url.starts_with("./") || url.starts_with("../")) else {
        return url.into();
    };
    let mut parts = Vec::new();
    for part in home.path.split('/').chain(url.split('/')).filter(|part| !["", "."].contains(part)) {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    format!("{}{}", home.start, parts.join("/"))
}
