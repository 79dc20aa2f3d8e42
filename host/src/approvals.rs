//! What waits for the user's answer, and what the user has granted.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::BoxName;
use crate::settings::{AgentAccess, Credentials, GithubAccess};

/// Something that a box wants to do. All its text is safe to print.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// Names it in an answer.
    pub id: String,
    /// Who asks.
    #[serde(rename = "box")]
    pub box_name: BoxName,
    /// What it would do, in one line.
    pub action: String,
    /// The rest of what would be done, such as the commits.
    pub details: Vec<String>,
    /// Why it needs an answer.
    pub reason: String,
    /// What an answer for longer than once would allow.
    pub covers: Vec<String>,
    /// When it was made, in RFC 3339.
    pub time: String,
    /// Whether the caller is still there. If not, allowing it once covers one identical retry.
    pub waiting: bool,
}

/// An answer to a [`Request`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// Exactly this.
    Once,
    /// This kind of action, by this box, for three hours.
    ForHours,
    /// This kind of action, by this box.
    ForBox,
    /// This kind of action, by every box of the project.
    ForProject,
    /// No.
    Deny,
}

impl std::fmt::Display for Answer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Once => "once",
            Self::ForHours => "for 3 hours",
            Self::ForBox => "always for this box",
            Self::ForProject => "always for this project",
            Self::Deny => "deny",
        })
    }
}

/// A standing answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Names it for revoking.
    pub id: String,
    /// The box that it is for, unless it is for a project.
    #[serde(rename = "box")]
    pub box_name: Option<BoxName>,
    /// The project that it is for.
    pub project: Option<PathBuf>,
    /// The kind of action, and where.
    pub covers: String,
    /// When it ends, in seconds since 1970.
    pub until: Option<u64>,
}

/// The whole queue at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approvals {
    /// Whether every request is refused for now, and no grant applies.
    pub paused: bool,
    /// Oldest first.
    pub requests: Vec<Request>,
    /// Oldest first.
    pub grants: Vec<Grant>,
    /// The latest things that needed no answer but are worth knowing, each with a number that counts up.
    pub news: Vec<(u64, BoxName, String)>,
}

/// What a box has of the user's access, each part confirmed by using it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Access {
    pub github: GithubAccess,
    pub credentials: Credentials,
    /// For each forge: the account and its scopes, or what went wrong.
    pub forges: Vec<(String, Result<String, String>)>,
    /// For each API key: its servers, or what went wrong.
    pub keys: Vec<(String, Result<String, String>)>,
    pub ssh_agent: AgentAccess,
    /// How many keys the agent offers, if it is granted.
    pub agent_keys: Option<Result<usize, String>>,
}
