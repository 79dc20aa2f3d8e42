//! Opens a connection to a guest, over whatever its address names.

mod bootstrap;
pub mod container;
mod piped;
mod ssh;
mod vsock;

use std::io;
use std::path::Path;
use std::time::Duration;

use boxlink::rpc::Surroundings;
use boxlink::settings::Settings;
use boxlink::{Address, UnknownHost};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os;
use boxlink_protocol::session::Connection;
use socket2::{Domain, SockAddr, Socket, Type};

pub use self::bootstrap::PLACED_GUEST;
pub use self::piped::{Piped, command};
pub use self::ssh::trust;

/// How long any one step of reaching a box may go without an answer.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a guest could not be reached.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Unreached {
    /// Nothing runs there.
    #[error("{0}")]
    Absent(String),
    /// It may work at the next attempt.
    #[error("{0}")]
    Failed(String),
    /// It will not work until the user does something, so it is not worth waiting for.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    UnknownHost(UnknownHost),
}

impl Unreached {
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::UnknownHost(_))
    }
}

impl From<io::Error> for Unreached {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Self::Absent(os::reason(&error)),
            _ => Self::Failed(os::reason(&error)),
        }
    }
}

/// One attempt to reach a box.
pub struct Dial<'a> {
    pub id: Token,
    pub settings: &'a Settings,
    /// Those of the command that made the box, which the daemon's own need not resemble.
    pub surroundings: &'a Surroundings,
    /// Whether boxlink started the box with the guest in it, so that none is to be put there.
    pub owned: bool,
}

/// A connection to a guest, by how the guest came to be there.
pub enum Reached {
    /// Something else started it.
    Listening(Connection),
    /// We did, now or earlier.
    Planted(Connection),
}

impl Dial<'_> {
    pub async fn connect(&self, address: &Address) -> Result<Reached, Unreached> {
        Ok(match address {
            Address::Unix(path) => Reached::Listening(Box::new(unix(path)?)),
            Address::Vsock { cid, port } => {
                Reached::Listening(within_step(vsock::direct(*cid, *port)).await?)
            }
            Address::HybridVsock { path, port } => {
                Reached::Listening(within_step(vsock::hybrid(path, *port)).await?)
            }
            Address::Container(engine, name) => {
                Reached::Planted(container::connect(self, *engine, name).await?)
            }
            Address::Ssh(target) => match ssh::connect(target, self.surroundings).await? {
                ssh::Reached::Guest(link) => Reached::Listening(link),
                ssh::Reached::Shell(shell) => Reached::Planted(bootstrap::through_shell(self, shell).await?),
            },
            Address::Command(prefix) => {
                let script = format!("{prefix} \"$@\"");
                Reached::Planted(bootstrap::through_command(self, &["sh", "-c", &script, "sh"]).await?)
            }
        })
    }
}

async fn within_step<T, E: Into<Unreached>>(
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, Unreached> {
    let timed = tokio::time::timeout(STEP_TIMEOUT, step).await;
    timed.map_err(|_| Unreached::Failed(format!("no answer within {STEP_TIMEOUT:?}")))?.map_err(Into::into)
}

/// A unix socket connects at once or not at all.
pub fn unix(path: &Path) -> io::Result<tokio::net::UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    os::at_socket(path, |path| socket.connect(&SockAddr::unix(path)?))?;
    os::enlarge_socket(&socket);
    tokio::net::UnixStream::from_std(std::os::fd::OwnedFd::from(socket).into())
}
