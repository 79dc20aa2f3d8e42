//! The types of settings, and how each is written.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use russh::keys::ssh_key::{Fingerprint, HashAlg, PublicKey};
use serde::{Deserialize, Serialize};

/// No duration is longer, so that adding one to the clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// What a box may do on GitHub.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum GithubAccess {
    /// Nothing
    #[default]
    Off,
    /// Clone, fetch and read the API
    Read,
    /// Also push its own branches and work on their pull requests; anything else asks you
    Push,
}

/// Which repositories a box may read without asking.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum GithubReach {
    /// The project's, and public ones
    #[default]
    Project,
    /// All that you can
    All,
}

/// What a box may use the user's ssh-agent for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum AgentAccess {
    /// Nothing
    #[default]
    Off,
    /// Signing git commits and tags
    Sign,
    /// Signing, and logging in to the hosts in ssh.hosts
    On,
}

/// Whether a box may run commands on the host, and copy files from and to it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum HostAccess {
    #[default]
    Off,
    Ask,
    Always,
}

impl fmt::Display for HostAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// `FOLDER=ACCESS`.
pub fn project_access(text: &str) -> Result<(PathBuf, HostAccess), String> {
    let (folder, access) = text.rsplit_once('=').ok_or("expected FOLDER=off, FOLDER=ask or FOLDER=always")?;
    Ok((path(folder.trim())?, choice(access.trim())?))
}

impl fmt::Display for GithubAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for GithubReach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for AgentAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub fn choice<T: ValueEnum + fmt::Display>(text: &str) -> Result<T, String> {
    T::from_str(text, true).map_err(|_| {
        format!(
            "expected one of {}",
            T::value_variants().iter().map(T::to_string).collect::<Vec<_>>().join(", ")
        )
    })
}

/// Parses seconds, such as `1.5`, or a duration with units, such as `90s`, `2m` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    let usable = duration.filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION);
    usable.ok_or_else(|| "expected a time above zero and under ten years, such as 30, 1.5s or 2m".into())
}

/// An absolute path, or one that starts with `~/`.
pub fn path(text: &str) -> Result<PathBuf, String> {
    let path =
        text.strip_prefix("~/").zip(std::env::home_dir()).map_or(text.into(), |(rest, home)| home.join(rest));
    if path.is_absolute() { Ok(path) } else { Err("expected a path that starts with / or ~/".into()) }
}

pub fn mebibytes(text: &str) -> Result<u64, String> {
    text.parse::<u32>()
        .map(|count| u64::from(count) << 20)
        .map_err(|_| "expected a whole number of MiB".into())
}

pub fn url(text: &str) -> Result<String, String> {
    let known = ["https://", "http://", "file:///"].iter().any(|scheme| text.starts_with(scheme));
    if known { Ok(text.into()) } else { Err("expected an https://, http:// or file:/// URL".into()) }
}

/// Names an SSH key, as `ssh-add -l` does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyFingerprint(pub Fingerprint);

impl FromStr for KeyFingerprint {
    type Err = String;

    /// Parses a SHA-256 fingerprint, or the line of a `.pub` file.
    fn from_str(text: &str) -> Result<Self, String> {
        let of_key = || {
            let line = text.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
            PublicKey::from_openssh(&line).ok().map(|key| key.fingerprint(HashAlg::Sha256))
        };
        let fingerprint = text.parse().ok().filter(|print: &Fingerprint| print.is_sha256()).or_else(of_key);
        fingerprint
            .map(Self)
            .ok_or_else(|| "expected a fingerprint from `ssh-add -l`, or a public key".into())
    }
}

impl fmt::Display for KeyFingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An SSH server: `HOST`, `HOST:PORT` or `[HOST]:PORT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SshHost {
    /// Its name or address, in lower case.
    pub name: String,
    /// Its port.
    pub port: u16,
}

impl SshHost {
    /// The port that needs no mention.
    pub const DEFAULT_PORT: u16 = 22;
}

impl SshHost {
    /// Takes `HOST[:PORT]` apart, for any kind of server.
    pub(super) fn split(text: &str) -> Result<(String, Option<u16>), String> {
        let invalid = || "expected HOST or HOST:PORT, with no wildcards".to_owned();
        let (name, port) = boxlink_protocol::tcp::split_port(text).ok_or_else(invalid)?;
        let name = name.strip_suffix('.').unwrap_or(name);
        let plain =
            name.len() <= 253 && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
        if plain && !name.split('.').any(str::is_empty) && !name.starts_with('-') {
            Ok((name.to_ascii_lowercase(), port))
        } else {
            Err(invalid())
        }
    }
}

impl FromStr for SshHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::split(text).map(|(name, port)| Self { name, port: port.unwrap_or(Self::DEFAULT_PORT) })
    }
}

/// As `known_hosts` spells it.
impl fmt::Display for SshHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.port == Self::DEFAULT_PORT {
            self.name.fmt(f)
        } else {
            write!(f, "[{}]:{}", self.name, self.port)
        }
    }
}
