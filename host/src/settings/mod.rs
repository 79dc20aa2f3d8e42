//! The settings: dotted keys in one TOML file, each with a per-box override.

mod credentials;
mod file;
mod keys;
mod layout;
mod network;
mod table;
mod unused;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use boxlink_protocol::message::tools::Digest;
use serde::Serialize;

pub use self::credentials::{ApiKey, Asking, Credentials, KeySource};
#[doc(hidden)]
pub use self::file::SettingsFile;
pub use self::keys::Key;
pub use self::network::{Endpoint, NetRule};
pub use self::values::{
    AgentAccess, GithubAccess, GithubReach, HostAccess, KeyFingerprint, SshHost, parse_duration,
};

/// Every setting, as it applies to one box.
#[doc(hidden)]
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settings {
    pub github_access: GithubAccess,
    pub github_reach: GithubReach,
    pub github_user: Option<String>,
    pub ssh_agent: AgentAccess,
    pub ssh_agent_socket: Option<PathBuf>,
    /// `None` is every key.
    pub ssh_keys: Option<Vec<KeyFingerprint>>,
    pub ssh_hosts: Vec<SshHost>,
    pub ssh_known_hosts: Vec<PathBuf>,
    pub gh_url: Option<String>,
    pub gh_sha256: Option<Digest>,
    pub keepalive: Duration,
    pub resume_timeout: Duration,
    pub image_engine: Option<crate::Engine>,
    pub credentials: Credentials,
    pub credential_command: Option<String>,
    pub repositories: Vec<crate::Repository>,
    pub github_hosts: Vec<Endpoint>,
    pub git_forges: Vec<Endpoint>,
    pub push_refs: Vec<String>,
    pub net_allow: Vec<NetRule>,
    /// Names in the box, each with the scheme and server that it stands for.
    pub net_aliases: Vec<(Endpoint, String)>,
    pub mcp_servers: Vec<String>,
    /// By the variable that holds each one's placeholder.
    pub keys: std::collections::BTreeMap<String, ApiKey>,
    pub asking: Asking,
    pub notify: Option<String>,
    pub approval_timeout: Duration,
    pub agent_wait: Duration,
    pub land_limit: u64,
    pub trash_keep: Duration,
    pub trash_limit: u64,
    pub host_access: HostAccess,
    pub host_projects: Vec<(PathBuf, HostAccess)>,
    pub app_id: Option<String>,
    pub app_key: Option<PathBuf>,
    pub guest_dir: Option<PathBuf>,
}

/// A key with the value that applies.
#[derive(Debug, Clone, Serialize)]
pub struct Setting {
    /// The dotted key.
    pub name: String,
    /// Its value.
    pub value: Value,
    /// Where that comes from.
    pub source: Source,
    /// What the key does.
    pub help: &'static str,
}

/// A setting's value.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Value {
    /// `None` if the key has no default and is not set.
    One(Option<String>),
    List(Vec<String>),
}

impl Value {
    /// Each item of a list, or the one value if there is one.
    pub fn items(&self) -> &[String] {
        match self {
            Self::One(value) => value.as_slice(),
            Self::List(items) => items,
        }
    }
}

/// Where a setting's value comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// It is not set.
    Default,
    /// It is set for every box.
    User,
    /// It is set for this box.
    Box,
}
