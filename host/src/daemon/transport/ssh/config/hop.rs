//! What the entries for one server come to, with defaults filled in and tokens replaced.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use boxlink::SshTarget;
use boxlink::settings::SshHost;

use super::entries::{Entries, Key};
use super::{Error, Local, Problem, syntax};
use crate::daemon::transport::STEP_TIMEOUT;

const IDENTITY_FILES: &[&str] =
    &["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa", "~/.ssh/id_ed25519_sk", "~/.ssh/id_ecdsa_sk"];
const USER_KNOWN_HOSTS: &[&str] = &["~/.ssh/known_hosts", "~/.ssh/known_hosts2"];
const GLOBAL_KNOWN_HOSTS: &[&str] = &["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"];

/// One server on a route.
#[derive(Debug, Clone)]
pub struct Hop {
    /// What the user called it.
    pub alias: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    /// Its name in `known_hosts`.
    pub known_as: SshHost,
    /// For connecting, and again for exchanging keys.
    pub timeout: Duration,
    pub proxy_command: Option<String>,
    pub agent: Option<PathBuf>,
    pub identity_files: Vec<PathBuf>,
    /// Whether `identity_files` are the user's choice, and not the defaults.
    pub names_identities: bool,
    pub identities_only: bool,
    pub certificate_files: Vec<PathBuf>,
    pub user_known_hosts: Vec<PathBuf>,
    pub global_known_hosts: Vec<PathBuf>,
}

impl Hop {
    pub(super) fn new(target: &SshTarget, entries: &Entries<'_>, local: &Local) -> Result<Self, Error> {
        let (host, user) = (entries.host()?, entries.user().to_owned());
        let port = setting(entries, Key::Port, port)?.unwrap_or(SshHost::DEFAULT_PORT);
        let known_as = match entries.first(Key::HostKeyAlias) {
            Some(alias) => SshHost { name: alias.text.to_ascii_lowercase(), port: SshHost::DEFAULT_PORT },
            None => SshHost { name: host.clone(), port },
        };
        let key_alias = entries.first(Key::HostKeyAlias).map_or(&target.host, |alias| &alias.text);
        let tokens = Tokens { alias: &target.host, host: &host, port, user: &user, key_alias, local };
        let files = |key, defaults: &[&str]| match entries.all(key) {
            [] => Ok(defaults.iter().map(|file| local.path(file)).collect()),
            values => {
                let (named, mut seen) =
                    (values.iter().filter(|value| !is_none(&value.text)), BTreeSet::new());
                let distinct = named.filter(|value| seen.insert(&value.text));
                distinct.map(|value| value.read(|text| tokens.path(text))).collect::<Result<Vec<_>, _>>()
            }
        };
        Ok(Self {
            alias: target.host.clone(),
            timeout: setting(entries, Key::ConnectTimeout, duration)?.flatten().unwrap_or(STEP_TIMEOUT),
            proxy_command: setting(entries, Key::ProxyCommand, |text| tokens.command(text))?.flatten(),
            agent: setting(entries, Key::IdentityAgent, |text| tokens.agent(text))?
                .unwrap_or_else(|| local.surroundings.agent_socket()),
            identity_files: files(Key::IdentityFile, IDENTITY_FILES)?,
            names_identities: entries.first(Key::IdentityFile).is_some(),
            identities_only: setting(entries, Key::IdentitiesOnly, flag)?.unwrap_or(false),
            certificate_files: files(Key::CertificateFile, &[])?,
            user_known_hosts: files(Key::UserKnownHostsFile, USER_KNOWN_HOSTS)?,
            global_known_hosts: files(Key::GlobalKnownHostsFile, GLOBAL_KNOWN_HOSTS)?,
            host,
            port,
            user,
            known_as,
        })
    }
}

fn setting<T>(
    entries: &Entries<'_>,
    key: Key,
    read: impl FnOnce(&str) -> Result<T, Problem>,
) -> Result<Option<T>, Error> {
    entries.first(key).map(|value| value.read(read)).transpose()
}

pub fn is_none(text: &str) -> bool {
    text.eq_ignore_ascii_case("none")
}

fn port(text: &str) -> Result<u16, Problem> {
    text.parse().map(NonZeroU16::get).map_err(|_| Problem::Expected("a port from 1 to 65535"))
}

fn flag(text: &str) -> Result<bool, Problem> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "true" => Ok(true),
        "no" | "false" => Ok(false),
        _ => Err(Problem::Expected("yes or no")),
    }
}

/// To ssh, `none` and 0 mean no limit. Here they leave the usual one.
fn duration(text: &str) -> Result<Option<Duration>, Problem> {
    if is_none(text) {
        return Ok(None);
    }
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
    let time = humantime::parse_duration(&format!("{}{unit}", text.to_ascii_lowercase()));
    Ok(Some(time.map_err(|_| Problem::Expected("a number of seconds"))?).filter(|time| !time.is_zero()))
}

struct Tokens<'a> {
    alias: &'a str,
    host: &'a str,
    port: u16,
    user: &'a str,
    key_alias: &'a str,
    local: &'a Local,
}

impl Tokens<'_> {
    fn get(&self, letter: char) -> Result<String, Problem> {
        let machine =
            || nix::sys::utsname::uname().map(|system| system.nodename().to_string_lossy().into_owned());
        Ok(match letter {
            'd' => self.local.home.to_string_lossy().into(),
            'h' => self.host.into(),
            'i' => nix::unistd::getuid().to_string(),
            'k' => self.key_alias.into(),
            'L' => machine().unwrap_or_default().split('.').take(1).collect(),
            'l' => machine().unwrap_or_default(),
            'n' => self.alias.into(),
            'p' => self.port.to_string(),
            'r' => self.user.into(),
            'u' => self.local.user.clone(),
            _ => return Err(Problem::Token(letter)),
        })
    }

    fn path(&self, text: &str) -> Result<PathBuf, Problem> {
        let variables = Some(&self.local.surroundings.variables);
        Ok(self.local.path(&syntax::expand(text, variables, |letter| self.get(letter))?))
    }

    fn agent(&self, text: &str) -> Result<Option<PathBuf>, Problem> {
        match (text, text.strip_prefix('$').filter(|name| !name.starts_with('{'))) {
            _ if is_none(text) => Ok(None),
            ("SSH_AUTH_SOCK" | "$SSH_AUTH_SOCK" | "${SSH_AUTH_SOCK}", _) => {
                Ok(self.local.surroundings.agent_socket())
            }
            (_, Some(name)) => self.path(&format!("${{{name}}}")).map(Some),
            (_, None) => self.path(text).map(Some),
        }
    }

    /// A token may stand inside quotes of either kind, so no escaping suits it. Only inert values are put in.
    fn command(&self, text: &str) -> Result<Option<String>, Problem> {
        let inert = |value: String| {
            let plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@+/%,".contains(c));
            if plain && !value.starts_with('-') { Ok(value) } else { Err(Problem::NotInert(value)) }
        };
        match text {
            "" => Err(Problem::NoValue),
            _ if is_none(text) => Ok(None),
            _ => syntax::expand(text, None, |letter| inert(self.get(letter)?)).map(Some),
        }
    }
}
