//! The first exchange on every connection: versions, identity, time, and where to resume.

use std::time::Duration;
use std::{fmt, io};

use bytes::{BufMut, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::codec::{self, Message};
use crate::link::Mark;

/// Changes only when frames or this handshake change. New requests do not need it.
pub const VERSION: u32 = 1;

/// How every connection starts, in every version.
pub const MAGIC: [u8; 8] = *b"boxlink\0";

/// The line that `boxlink-guest bridge` prints once what follows is the guest's.
pub const BRIDGE_READY: &str = "boxlink bridge ready";

/// The SSH subsystem on which a guest's own SSH server carries the link.
pub const SSH_SUBSYSTEM: &str = "boxlink";

/// A random name that is never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Token(pub u64);

impl Token {
    /// Draws a new one.
    pub fn random() -> Self {
        Self(getrandom::u64().expect("the system has no source of randomness"))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Names one attempt to connect, and the session that it starts if it cannot resume one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// Who dials. It changes when the host loses its state.
    pub dialer: Token,
    /// Counts up, so that a guest can ignore an attempt that was delayed past a later one.
    pub number: u64,
}

/// Which box the host takes the guest for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Tells this box from an earlier one of the same name.
    pub id: Token,
    /// What the user calls it.
    pub name: String,
}

/// What the host says first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hello {
    /// The box that the host wants.
    pub identity: Identity,
    /// Whether a guest that was another box's, and has no host now, should become this one's.
    pub adopt: bool,
    /// This connection.
    pub attempt: Attempt,
    /// The session to carry on, and how far the host has received in it.
    pub resume: Option<(Attempt, Mark)>,
    /// How long each end may stay quiet.
    pub keepalive: Duration,
    /// The host's clock, since 1970.
    pub time: Duration,
}

/// What a guest says about itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestInfo {
    /// Its release.
    pub release: String,
    /// Its processor, as `uname -m` spells it.
    pub arch: String,
    /// Its clock, since 1970, after any correction.
    pub time: Duration,
}

/// The guest's answer to a [`Hello`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Answer {
    /// A new session starts, named by the hello's attempt.
    Fresh(GuestInfo),
    /// The session carries on; the guest has received up to the mark.
    Resumed(GuestInfo, Mark),
    /// The guest belongs to the box of this name.
    OtherBox(String),
}

impl Message for Hello {
    const LIMIT: usize = 4 << 10;
}

impl Message for Answer {
    const LIMIT: usize = 4 << 10;
}

/// Why a handshake failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("the other end does not speak boxlink's protocol")]
    NotBoxlink,
    #[error(
        "the other end speaks protocol version {0} and this one speaks version {VERSION}; \
         run boxlink and boxlink-guest from the same release"
    )]
    Version(u32),
    #[error("the other end closed the connection during the handshake")]
    Closed,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe) {
            Self::Closed
        } else {
            Self::Io(error)
        }
    }
}

fn preamble() -> BytesMut {
    let mut bytes = BytesMut::from(MAGIC.as_slice());
    bytes.put_u32(VERSION);
    bytes
}

/// Sends this end's half: a [`Hello`] or an [`Answer`].
pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> Result<(), Error> {
    let mut bytes = preamble();
    codec::encode_into(message, &mut bytes).map_err(io::Error::from)?;
    to.write_all(&bytes).await?;
    Ok(to.flush().await?)
}

/// Tells a peer of another version which one this is.
pub async fn send_version(to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    to.write_all(&preamble()).await?;
    to.flush().await
}

/// Reads the other end's half, and nothing after it.
pub async fn receive<T: Message>(from: &mut (impl AsyncRead + Unpin)) -> Result<T, Error> {
    let mut magic = [0; MAGIC.len()];
    from.read_exact(&mut magic).await?;
    if magic != MAGIC {
        return Err(Error::NotBoxlink);
    }
    match from.read_u32().await? {
        VERSION => Ok(codec::read(from).await?),
        other => Err(Error::Version(other)),
    }
}
