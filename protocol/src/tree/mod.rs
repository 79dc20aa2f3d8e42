//! Both halves of a tree copy. The host and the guest run the same code, in either direction.
//!
//! A tree travels as one stream of [`record`]s with no replies, so a file costs no round trip.
//! Everything here blocks, and belongs on one of tokio's blocking threads.

mod disarm;
mod placement;
mod reader;
mod receive;
pub mod record;
mod room;
mod roots;
mod send;

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

pub use self::reader::{Item, Piece, Reader};
pub use self::receive::{Origin, receive};
pub use self::room::{Space, Supply, is_nearly_full};
pub use self::roots::Wanted;
pub use self::send::{send, send_listed};
use crate::codec::Message;
use crate::os::{self, OsBytes};
use crate::session;

/// How deep folders may nest. Each level holds a descriptor.
pub const MAX_DEPTH: usize = 2048;

/// The most memory that may go on remembering files for later hard links to name.
pub const MAX_REMEMBERED: usize = 128 << 20;

/// How many problems a report spells out.
pub const MAX_PROBLEMS: usize = 100;

/// How much of a problem's path, and of its reason, is kept.
const MAX_PROBLEM_TEXT: usize = 4096;

/// What to send.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sources {
    /// Where relative paths start. Empty means the sender's working folder.
    pub base: OsBytes,
    /// The paths as the user wrote them, since a trailing `/.` matters.
    pub paths: Vec<OsBytes>,
    /// Whether a path that names nothing is a pattern.
    pub glob: bool,
    /// Whether a path that is a symbolic link stands for its target.
    pub follow: bool,
    /// Whether to add up the sizes first, for a progress bar.
    pub measure: bool,
}

/// Where to put what arrives.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Destination {
    /// Where a relative path starts. Empty means the receiver's working folder.
    pub base: OsBytes,
    /// The path as the user wrote it, since a trailing `/` matters.
    pub path: OsBytes,
    /// Whether files get the source's user and group ids.
    pub keep_owners: bool,
}

/// Something that was not copied, or not faithfully.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Problem {
    pub path: OsBytes,
    pub reason: String,
}

impl Problem {
    /// A problem with `path`, cut to a length that can be shown.
    pub fn new(path: &[u8], reason: impl Into<io::Error>) -> Self {
        let mut reason = os::reason(&reason.into());
        reason.truncate(reason.floor_char_boundary(MAX_PROBLEM_TEXT));
        Self { path: OsBytes(path[path.len().saturating_sub(MAX_PROBLEM_TEXT)..].to_vec()), reason }
    }
}

/// How a copy went.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// How many files and links arrived.
    pub files: u64,
    /// Their size, holes included.
    pub bytes: u64,
    /// The first [`MAX_PROBLEMS`] things that went wrong.
    pub problems: Vec<Problem>,
    /// How many more did.
    pub more_problems: u64,
}

impl Message for Report {}

impl Report {
    /// Whether everything arrived.
    pub fn is_complete(&self) -> bool {
        self.problems.is_empty() && self.more_problems == 0
    }

    /// Counts a file or link that has arrived.
    pub fn count(&mut self, bytes: u64) {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// Records a problem.
    pub fn note(&mut self, problem: Problem) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem);
        } else {
            self.more_problems += 1;
        }
    }
}

/// How far a copy has got, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// The bytes copied so far, and the total if it is known.
    pub fn get(&self) -> (u64, Option<u64>) {
        (self.done.load(Relaxed), Some(self.total.load(Relaxed)).filter(|&total| total > 0))
    }

    fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
    }

    fn expect(&self, total: Option<u64>) {
        self.total.store(total.unwrap_or(0), Relaxed);
    }
}

/// Why a copy stopped with no report.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The stream failed.
    #[error(transparent)]
    Stream(#[from] session::Error),
    /// The sender broke the format, or sent what was not asked for.
    #[error("refused what the other end sent: {0}")]
    Refused(String),
    /// It was stopped short of the end of the disk.
    #[error("stopped, because the disk is nearly full")]
    NoRoom,
}

fn refusal(reason: &'static str) -> io::Error {
    io::Error::other(reason)
}
