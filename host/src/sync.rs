//! How a sync is asked for and described.

use boxlink_protocol::os::OsBytes;
pub use boxlink_protocol::sync::Kind as FileKind;
use serde::{Deserialize, Serialize};

use crate::{BoxName, Problem};

/// Which way changes go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// From the box to the host.
    Download,
    /// From the host to the box.
    Upload,
}

impl Direction {
    /// The other way.
    #[must_use]
    pub fn reversed(self) -> Self {
        if self == Self::Download { Self::Upload } else { Self::Download }
    }
}

/// What to do about env files that git ignores.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum EnvFiles {
    /// Leave them.
    #[default]
    Without,
    /// Take them too.
    With,
    /// Take env files and nothing else.
    Only,
}

/// Which other boxes get an agent's settings too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Propagate {
    /// The other boxes of the same project
    Project,
    /// Every other box
    All,
}

/// What to sync.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Subject {
    /// The project's files.
    Project {
        /// Which way.
        direction: Direction,
        /// Only these files and folders, by their paths on the host. Empty means all.
        paths: Vec<OsBytes>,
        /// What to do about env files.
        env: EnvFiles,
    },
    /// The settings of the [`Agent`](crate::Agent) of this name, from the box's home to the host's, only adding.
    Agent(String, Option<Propagate>),
}

/// What a sync would do about one path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Create it.
    Add,
    /// Replace it.
    Change,
    /// Delete it.
    Delete,
    /// Both sides changed it, so it stays. The other side's version, unless that is a deletion, goes to this path.
    Conflict(Option<OsBytes>),
    /// It is not meant to be synced, for this reason.
    Skip(String),
    /// It cannot be synced, for this reason, which makes the sync incomplete.
    Refuse(String),
}

/// One line of a plan.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PlanEntry {
    /// From the top of the project, or of the agent's folder.
    pub path: OsBytes,
    /// What would be done.
    pub action: Action,
    /// How many bytes would be written.
    pub size: u64,
    /// What would be written, if anything.
    pub kind: Option<FileKind>,
    /// Whether the host may run it without being asked: a hook, an editor task, a CI job.
    pub may_run: bool,
}

/// How applying or undoing a sync went.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Applied {
    /// The first of the changes that were not made, and why.
    pub problems: Vec<Problem>,
    /// How many were not made.
    pub failed: usize,
    /// For each other box that was to get an agent's settings: how many files it got, or why it was skipped.
    pub propagated: Vec<(BoxName, Result<usize, String>)>,
}
