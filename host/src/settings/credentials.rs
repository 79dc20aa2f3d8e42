//! The settings that say where secrets come from, and when to ask.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Endpoint;
use crate::Repository;

/// Where the token for a forge comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Credentials {
    /// Your own gh's login, or for another forge your git's credential helper
    #[default]
    Gh,
    /// A token that you give, kept in the system's keychain
    Key,
    /// What github.command prints
    Command,
    /// A GitHub App's, for the project's repository alone
    App,
    /// There is none
    Off,
}

/// Which writes wait for the user, in a box that may push.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Asking {
    #[default]
    Risky,
    Always,
    Never,
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Asking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An API key that a box uses through a placeholder.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ApiKey {
    /// The only servers that it is sent to.
    pub hosts: Vec<Endpoint>,
    /// The only paths there, with all below them. Empty means all.
    pub paths: Vec<String>,
    /// Where it comes from.
    pub source: KeySource,
}

impl ApiKey {
    /// Whether it may go to `path`, which must be spelled so that no server reads it as another.
    pub fn covers(&self, path: &str) -> bool {
        let is_plain = !path.contains(['%', '\\', ';']) && path.split('/').all(|name| name != "..");
        let is_below = |top: &String| {
            path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.paths.is_empty() || (is_plain && self.paths.iter().any(is_below))
    }
}

/// `key`, `given`, `command:COMMAND` or `file:PATH`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum KeySource {
    #[default]
    Keychain,
    Command(String),
    File(PathBuf),
    /// Handed to the daemon for one box, and kept for as long as either of them runs.
    Given,
}

impl FromStr for KeySource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text.eq_ignore_ascii_case("key") => Ok(Self::Keychain),
            None if text.eq_ignore_ascii_case("given") => Ok(Self::Given),
            Some(("command", command)) => Ok(Self::Command(command.trim().into())),
            Some(("file", path)) => super::values::path(path.trim()).map(Self::File),
            _ => Err("expected key, given, command:COMMAND or file:PATH".into()),
        }
    }
}

/// A server that the host stands in for, which takes a name to certify.
pub fn named_server(text: &str) -> Result<Endpoint, String> {
    let server: Endpoint = text.parse()?;
    if server.name.parse::<std::net::IpAddr>().is_ok() {
        Err("expected a host name, not an address".into())
    } else {
        Ok(server)
    }
}

pub fn url_path(text: &str) -> Result<String, String> {
    let path = text.starts_with('/').then(|| text.trim_end_matches('/').into());
    path.ok_or_else(|| "expected a path that starts with /".into())
}

/// `NAME=SCHEME://HOST[:PORT]`.
pub fn alias(text: &str) -> Result<(Endpoint, String), String> {
    let parsed = text.split_once('=').and_then(|(name, url)| {
        let url = url.trim().trim_end_matches('/').to_ascii_lowercase();
        url.strip_prefix("http://").or(url.strip_prefix("https://"))?.parse::<Endpoint>().ok()?;
        Some((named_server(name.trim()).ok()?, url))
    });
    parsed.ok_or_else(|| {
        "expected NAME=URL, where the URL has no path, such as llm.internal=http://localhost:4000".into()
    })
}

/// `OWNER/NAME` on github.com, `HOST/OWNER/NAME`, or a remote's URL.
pub fn repository(text: &str) -> Result<Repository, String> {
    let found = match text.split_once('/') {
        _ if text.contains(':') => Repository::of_url(text),
        Some((host, path)) if path.trim_end_matches('/').contains('/') => Repository::new(host, path),
        Some(_) => Repository::new("github.com", text),
        None => None,
    };
    found.ok_or_else(|| "expected OWNER/NAME, HOST/OWNER/NAME or a remote's URL".into())
}
