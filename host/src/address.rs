//! How to reach a sandbox that something else runs.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Where a guest listens, or how to put one there. It is written and parsed as on the command line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[allow(missing_docs)]
pub enum Address {
    /// `unix:PATH`
    Unix(PathBuf),
    /// `vsock:CID:PORT`
    Vsock { cid: u32, port: u32 },
    /// `hvsock:PATH:PORT`, the unix socket that Firecracker and cloud-hypervisor put in front of a vsock.
    HybridVsock { path: PathBuf, port: u32 },
    /// `ssh://[USER@]HOST[:PORT]`
    Ssh(SshTarget),
    /// `podman:NAME` or `docker:NAME`, a running container.
    Container(Engine, String),
    /// `cmd:COMMAND`, a shell command that runs its further arguments in the box.
    Command(String),
}

/// An SSH server as the user named it, before their ssh configuration is applied.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct SshTarget {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

/// A program that runs containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Engine {
    Podman,
    Docker,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Whether `word` is safe as an argument and inside a shell command.
fn is_plain(word: &str, also: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || also.contains(c);
    !word.is_empty() && !word.starts_with('-') && word.chars().all(allowed)
}

impl FromStr for SshTarget {
    type Err = ();

    /// Parses `[USER@]HOST[:PORT]`, with an IPv6 address in brackets.
    fn from_str(text: &str) -> Result<Self, ()> {
        let (user, rest) = text.rsplit_once('@').map_or((None, text), |(user, rest)| (Some(user), rest));
        let (host, port) = boxlink_protocol::tcp::split_port(rest).ok_or(())?;
        let valid = is_plain(host, if rest.starts_with('[') { ":" } else { "" })
            && user.is_none_or(|user| is_plain(user, "@+"));
        valid.then(|| Self { user: user.map(Into::into), host: host.into(), port }).ok_or(())
    }
}

impl fmt::Display for SshTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        if self.host.contains(':') { write!(f, "[{}]", self.host) } else { f.write_str(&self.host) }?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

impl FromStr for Address {
    type Err = Error;

    /// A relative path is taken from the current folder.
    fn from_str(text: &str) -> Result<Self, Error> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let with_port = || rest.rsplit_once(':').and_then(|(place, port)| Some((place, port.parse().ok()?)));
        let container = |engine| is_plain(rest, "").then(|| Self::Container(engine, rest.into()));
        let (address, form) = match scheme.to_ascii_lowercase().as_str() {
            "unix" => (std::path::absolute(rest).ok().map(Self::Unix), "unix:PATH"),
            "vsock" => (
                with_port().and_then(|(cid, port)| Some(Self::Vsock { cid: cid.parse().ok()?, port })),
                "vsock:CID:PORT",
            ),
            "hvsock" => {
                let hybrid =
                    |(path, port)| Some(Self::HybridVsock { path: std::path::absolute(path).ok()?, port });
                (with_port().and_then(hybrid), "hvsock:PATH:PORT")
            }
            "ssh" => {
                let target =
                    rest.strip_prefix("//").and_then(|target| target.trim_end_matches('/').parse().ok());
                (target.map(Self::Ssh), "ssh://[USER@]HOST[:PORT]")
            }
            "podman" => (container(Engine::Podman), "podman:NAME"),
            "docker" => (container(Engine::Docker), "docker:NAME"),
            "cmd" => ((!rest.trim().is_empty()).then(|| Self::Command(rest.trim().into())), "cmd:COMMAND"),
            _ => (None, "unix:, vsock:, hvsock:, ssh://, podman:, docker: or cmd:"),
        };
        address.ok_or_else(|| Error::usage(format_args!("{text:?} is not an address; expected {form}")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Vsock { cid, port } => write!(f, "vsock:{cid}:{port}"),
            Self::HybridVsock { path, port } => write!(f, "hvsock:{}:{port}", path.display()),
            Self::Ssh(target) => write!(f, "ssh://{target}"),
            Self::Container(engine, name) => write!(f, "{engine}:{name}"),
            Self::Command(command) => write!(f, "cmd:{command}"),
        }
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
