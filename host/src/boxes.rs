//! How boxes are named, asked for and described.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::settings::{AgentAccess, GithubAccess};
use crate::{Error, ToolStatus};

/// The longest name of a box.
const MAX_NAME: usize = 48;

/// A box's name: letters, digits, `-` and `_`. It is safe as a file name, a host name and in a ref.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BoxName(String);

impl BoxName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A name made of as much of `text` as is allowed, then `suffix`.
    #[doc(hidden)]
    pub fn derived(text: &str, suffix: u16) -> Self {
        let stem: String =
            text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(32).collect();
        let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("box");
        Self(format!("{}-{suffix:04x}", stem.to_ascii_lowercase()))
    }
}

impl TryFrom<String> for BoxName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if name.len() <= MAX_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(allowed)
        {
            return Ok(Self(name));
        }
        Err(Error::usage(format_args!(
            "{name:.60?} cannot name a box; use up to {MAX_NAME} letters, digits, - and _, starting with a letter or digit"
        )))
    }
}

impl FromStr for BoxName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for BoxName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a box gets of the project.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Workspace {
    /// A checkout of its own, on the branch boxlink/NAME, with your uncommitted work
    Clone,
    /// Your working tree itself, at the same path, with a git folder of its own
    Mount,
    /// Nothing
    #[default]
    None,
}

/// A file or folder of the host that a box sees at the same path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The path in the box.
    pub path: PathBuf,
    /// The same path on the host, with its links resolved.
    pub source: PathBuf,
    /// Whether the box may change it.
    pub writable: bool,
}

impl Mount {
    /// A mount of `path`, which must exist.
    pub fn new(path: impl AsRef<Path>, writable: bool) -> Result<Self, Error> {
        let path = path.as_ref();
        let cannot = || Error::cannot(format!("mount {}", path.display()));
        let source = path.canonicalize().map_err(cannot())?;
        let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
        let path = if climbs { source.clone() } else { std::path::absolute(path).map_err(cannot())? };
        Ok(Self { path: path.components().collect(), source, writable })
    }
}

impl FromStr for Mount {
    type Err = Error;

    /// Parses `PATH`, `PATH:ro` or `PATH:rw`.
    fn from_str(text: &str) -> Result<Self, Error> {
        match text.strip_suffix(":rw") {
            Some(path) => Self::new(path, true),
            None => Self::new(text.strip_suffix(":ro").unwrap_or(text), false),
        }
    }
}

/// What a box is given. For a box that exists, whatever is left empty stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BoxOptions {
    /// What a new box gets of the project that holds the current folder: by default a clone, if there is one.
    pub workspace: Option<Workspace>,
    /// Sets `github.access` for this box.
    pub github: Option<GithubAccess>,
    /// Sets `ssh.agent` for this box, which then uses this process's `SSH_AUTH_SOCK`.
    pub ssh_agent: Option<AgentAccess>,
    /// Added to `net.allow` for this box.
    pub allow: Vec<String>,
    /// Run the box as a container of this image, instead of with bubblewrap.
    pub image: Option<String>,
    /// Parts of the host to share. Changing them restarts the box.
    pub mounts: Vec<Mount>,
    /// Variables for every command.
    pub env: BTreeMap<String, String>,
}

/// Whether a box can be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BoxState {
    /// Its link is up.
    Running,
    /// Its link broke a moment ago. Calls in progress wait, and carry on when it returns.
    Reconnecting,
    /// It does not answer. The daemon keeps trying.
    Unreachable,
    /// It is not running, or was disconnected with `down`.
    Stopped,
}

impl fmt::Display for BoxState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A box, as `boxlink ls` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BoxInfo {
    /// Its name.
    pub name: BoxName,
    /// Whether it can be used.
    pub state: BoxState,
    /// Why it is not running, or what else the user should know.
    pub detail: Option<String>,
    /// `local`, `image:IMAGE`, or the address that it was connected at.
    pub address: String,
    /// The folder that it was made for.
    pub project: Option<String>,
    /// What it has of that project.
    pub workspace: Workspace,
    /// The branch that it was put on.
    pub branch: Option<String>,
    /// Its `github.access`.
    pub github: GithubAccess,
    /// Its `ssh.agent`.
    pub ssh_agent: AgentAccess,
    /// The credential that was left in it.
    pub holds: Option<Exposure>,
    /// The coding agent that was last started in it.
    pub agent: Option<String>,
    /// How many of its requests await an answer.
    pub waiting: usize,
    /// Whether that agent runs now. This and the rest come only from [`Client::overview`](crate::Client::overview).
    pub agent_running: Option<bool>,
    /// How many commits it has that the project's checkout lacks.
    pub ahead: Option<usize>,
    /// The reverse.
    pub behind: Option<usize>,
    /// How many files it has changed and not committed.
    pub changes: Option<usize>,
}

/// A credential that is left in a box, so that it can push while the host is off.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Exposure {
    /// The user's token for the project's forge.
    Token,
    /// The private key in this file.
    Key(PathBuf),
    /// A GitHub App's token for the project's repository, renewed while the box is linked.
    Lease,
}

impl Exposure {
    /// Whether git and gh use it over HTTPS.
    pub fn is_token(&self) -> bool {
        matches!(self, Self::Token | Self::Lease)
    }
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token => f.write_str("your token"),
            Self::Key(path) => write!(f, "your SSH key {}", path.display()),
            Self::Lease => f.write_str("a leased token"),
        }
    }
}

/// The tools in a box.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tools {
    /// Whether the tools layer is at work, so that `statuses` is about to change.
    pub working: bool,
    /// The outcome of its last run.
    pub statuses: Vec<ToolStatus>,
}
