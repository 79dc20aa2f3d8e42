//! How a box is removed, and how one in the trash is described.

use serde::{Deserialize, Serialize};

use crate::BoxName;

/// How far a removal may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Removal {
    /// To the trash, unless something is running in the box or it has work that the host lacks.
    Checked,
    /// To the trash in any case.
    ToTrash,
    /// Deleted, with no check and no way back.
    ForGood,
}

/// What is left of a box that was removed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remains {
    /// The host's refs that stay because they hold its commits.
    pub refs: Vec<String>,
    /// Whether it can be restored. A box in which nothing was written is not kept.
    pub in_trash: bool,
}

/// A box in the trash, as `boxlink ls --removed` shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemovedBox {
    /// The name that it had.
    pub name: BoxName,
    /// Tells it from others of that name.
    pub id: String,
    /// The folder that it was made for.
    pub project: Option<String>,
    /// The coding agent that was last started in it.
    pub agent: Option<String>,
    /// When it was removed, in seconds since 1970.
    pub removed: u64,
    /// When it will be deleted, if its room is not needed sooner.
    pub expires: u64,
    /// The bytes that it takes on disk.
    pub size: u64,
    /// The names of the variables that it had. Their values may have been secrets, and were not kept.
    pub variables: Vec<String>,
}
