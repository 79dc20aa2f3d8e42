//! Bringing a box's tools to the state that the host wants.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::codec::Message;

/// Everything that the box should have. What boxlink added and is not listed gets removed.
pub type Desired = Vec<Want>;

/// One thing that the box should have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Want {
    /// gh, from the release archive with this digest.
    Gh(Digest),
    /// An ssh client.
    Ssh,
    /// git.
    Git,
    /// These lines in the system's known hosts.
    HostKeys(String),
    /// A way for ssh to reach servers through the host, if the box has no network.
    SshRoute,
}

/// Something that the tools layer looks after.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Tool {
    Gh,
    Ssh,
    Git,
    HostKeys,
    SshRoute,
}

impl Tool {
    /// Every tool.
    pub const ALL: [Self; 5] = [Self::Gh, Self::Ssh, Self::Git, Self::HostKeys, Self::SshRoute];

    /// What users call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gh => "gh",
            Self::Ssh => "ssh",
            Self::Git => "git",
            Self::HostKeys => "host-keys",
            Self::SshRoute => "ssh-route",
        }
    }
}

impl Want {
    /// The tool that this is about.
    pub fn tool(&self) -> Tool {
        match self {
            Self::Gh(_) => Tool::Gh,
            Self::Ssh => Tool::Ssh,
            Self::Git => Tool::Git,
            Self::HostKeys(_) => Tool::HostKeys,
            Self::SshRoute => Tool::SshRoute,
        }
    }
}

/// Where a tool stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// boxlink put it there, and has checked it.
    Installed,
    /// The box has its own.
    Present,
    /// It is not wanted, and nothing that boxlink added is left.
    Off,
    /// It could not be added or removed.
    Failed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Installed => "installed",
            Self::Present => "present",
            Self::Off => "off",
            Self::Failed => "failed",
        })
    }
}

/// A tool's state, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Status {
    pub tool: Tool,
    pub state: State,
    pub detail: String,
}

/// What the guest says while it works.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Event {
    /// The guest needs the gh binary. The host answers with a [`Supply`].
    NeedGh,
    /// The outcome. Nothing follows.
    Done(Vec<Status>),
}

/// The host's answer to [`Event::NeedGh`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Supply {
    /// A binary with this digest follows on the data lane.
    Binary(Digest),
    /// The host could not get it, for this reason.
    Unavailable(String),
}

impl Message for Event {
    const LIMIT: usize = 64 << 10;
}
impl Message for Supply {}

/// A SHA-256 digest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        let decoded = hex::decode_to_slice(text, &mut bytes);
        decoded.map(|()| Self(bytes)).map_err(|_| "a SHA-256 digest is 64 hexadecimal digits")
    }
}
