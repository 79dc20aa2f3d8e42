//! What `boxlink-ctl`, in a box, says to the host.

use serde::{Deserialize, Serialize};

use crate::codec::Message;
use crate::os::OsBytes;

/// What the box asks for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Call {
    /// Bring the host's copy of the box's own branch up to date.
    Land,
    /// Say what the box may do.
    Status,
    /// Run a git service of a forge, as `ssh HOST COMMAND` would. Its input follows the call, raw.
    #[allow(missing_docs)]
    GitSsh { host: String, command: String, version_2: bool },
}

/// What the caller is to show and do.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Answer {
    Stdout(OsBytes),
    Stderr(OsBytes),
    /// Comes last.
    Exit(u8),
}

impl Message for Call {
    const LIMIT: usize = 64 << 10;
}

impl Message for Answer {}
