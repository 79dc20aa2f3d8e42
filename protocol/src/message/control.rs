//! What `boxlink-ctl`, in a box, says to the host.

use serde::{Deserialize, Serialize};

use crate::codec::Message;
use crate::os::OsBytes;
use crate::parcel::Piece;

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
    /// Run a command on the host.
    Run(HostCommand),
    /// Send these files of the host's.
    #[allow(missing_docs)]
    Get { paths: Vec<OsBytes> },
    /// Take the [`Piece`]s that follow the call.
    #[allow(missing_docs)]
    Put { destination: OsBytes },
    /// Talk to this MCP server of the user's. Messages follow the call raw, one on each line.
    #[allow(missing_docs)]
    Mcp { server: String },
    /// Offer this URL to the host's browser.
    #[allow(missing_docs)]
    Open { url: String },
    /// Fail with the reason if a server that this text has a URL of is not allowed.
    #[allow(missing_docs)]
    CheckUrls { text: String },
    /// Sign a commit or a tag with the user's OpenPGP key. The object follows the call, raw.
    SignWithGpg,
}

/// What a caller is told of a host command that was cut short.
pub const PARTLY: &str = "the command may have run in part";

/// A command for the host. It is text, so that what the user is shown is all of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostCommand {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Where to run it, from the top of the project.
    pub folder: OsBytes,
    /// How long it may take.
    pub seconds: Option<u64>,
    /// Why the box wants it.
    pub reason: String,
}

/// What the caller is to show and do.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Answer {
    Stdout(OsBytes),
    Stderr(OsBytes),
    /// Comes last.
    Exit(u8),
    Piece(Piece),
}

impl Message for Call {
    const LIMIT: usize = 64 << 10;
}

impl Message for Answer {}
