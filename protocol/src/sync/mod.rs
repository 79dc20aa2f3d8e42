//! What a three-way sync does at either end: list files, inspect them, and apply changes that can be undone.
//!
//! The host plans; both ends run this same code. Paths are relative to a root, and are only ever
//! followed by directory handle, never through a link. Everything here blocks, except [`batches`].

mod apply;
pub mod batches;
mod journal;
mod list;
mod root;

use serde::{Deserialize, Serialize};

pub use self::apply::{apply, tidy, undo};
pub use self::journal::{EDITED, JOURNALS_KEPT, NOT_TO_UNDO};
pub use self::list::{Git, IndexEntry, Listing, is_env_file, list, list_repository};
pub use self::root::{MAX_PATH, Root, inspect, is_plain_path};
use crate::codec::Message;
use crate::handshake::Token;
use crate::message::tools::Digest;
use crate::os::OsBytes;

/// Something to do below `root`, which if relative starts at the home folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Request {
    pub root: OsBytes,
    pub operation: Operation,
}

/// Lists travel as [`batches`] on the control lane, and trees on the data lane.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Operation {
    /// Gives a list of [`Listed`].
    List(Scope),
    /// Takes a list of paths, and gives a [`Seen`] for each.
    Inspect,
    /// Takes a list of paths, and gives them as a tree.
    Send,
    /// Takes a list of [`Change`]s and a tree, keeps a journal of this name, and gives a list of problems.
    Apply(Token),
    /// Takes back the changes in a journal, and gives a list of problems.
    Undo(Token),
}

/// Which files to list.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Scope {
    /// Those that git would take, in submodules too.
    Project,
    /// Those, and ignored env files.
    ProjectAndEnv,
    /// These, and everything below them.
    Paths(Vec<OsBytes>),
}

/// Changes whenever its file does. A file that changed a moment ago has none, as it could change again unseen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(u64);

/// A file or link that exists.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Listed {
    pub path: OsBytes,
    pub signature: Option<Signature>,
    pub tracked: bool,
}

/// As much about a file as git would record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Version {
    pub kind: Kind,
    pub size: u64,
    /// Of a file's content, or a link's target.
    pub digest: Digest,
}

/// What a path holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Kind {
    File,
    Executable,
    Link,
}

/// What is at a path now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seen {
    /// A file or link.
    Present(Version, Option<Signature>),
    /// Nothing, or a folder.
    Absent,
    /// Nothing, because a link stands where one of its folders would.
    BehindLink,
    /// Something that cannot be read, for this reason.
    Unreadable(String),
}

impl Seen {
    /// The version that is there, if any.
    pub fn version(&self) -> Option<Version> {
        if let Self::Present(version, _) = self { Some(*version) } else { None }
    }
}

/// One step of a sync. It is carried out only while `path` still holds `old`, and only with exactly `new`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    /// What changes.
    pub path: OsBytes,
    /// Where the new content is in the tree that is sent, if not at `path`.
    pub source: Option<OsBytes>,
    /// `None` for an addition.
    pub old: Option<Version>,
    /// `None` for a deletion.
    pub new: Option<Version>,
}

impl Message for OsBytes {}
