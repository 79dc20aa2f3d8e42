//! The requests that start streams, and what follows each on the control lane.
//!
//! Boxes outlive host upgrades, so these types only ever gain variants, at the end.

pub mod access;
pub mod control;
pub mod exec;
pub mod tools;

use serde::{Deserialize, Serialize};

use self::exec::{Attach, Exec, ProcessId, Signal};
use crate::codec::{MAX_MESSAGE, Message};
use crate::os::OsBytes;
use crate::session::{self, Control};
use crate::{sync, tree};

/// What the host asks of the guest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum HostRequest {
    /// Run a command. Replies are [`exec::Event`]s.
    Exec(Exec),
    /// Follow a detached command. Replies are [`exec::Event`]s.
    Attach(ProcessId, Attach),
    /// List commands. The reply is a list of [`exec::Process`].
    Processes,
    /// Signal a command. The reply is empty.
    Signal(ProcessId, Signal),
    /// Write the tree that follows on the data lane. The reply is a [`tree::Report`].
    ReceiveTree(tree::Destination),
    /// Send a tree on the data lane. The only reply is a failure.
    SendTree(tree::Sources),
    /// Bring the tools to this state. Replies are [`tools::Event`]s.
    Tools(tools::Desired),
    /// Connect the data lane to this loopback port. The only reply is a failure.
    Connect(u16),
    /// Listen on this loopback port for as long as the stream lasts. The reply is empty.
    Listen(u16),
    /// Be an SSH server on the data lane, with this as the start of each command. The reply is an exit.
    Ssh(Exec),
    /// Shut down. There is no reply but the link's goodbye.
    Shutdown,
    /// Make an empty folder for the workspace of the box of this name. The reply is its path.
    Workspace(String),
    /// Send an empty reply now, and again whenever a branch or tag of the checkout in this folder may have moved.
    WatchBranches(OsBytes),
    /// Do one step of a sync.
    Sync(sync::Request),
    /// Set the box up to use the host's access. The reply is empty.
    Brief(access::Briefing),
    /// Keep this key in memory, unless one is kept already. The reply is the one that is kept.
    KeepKey(access::SealingKey),
    /// List the processes that commands have left running. The reply is a list of [`exec::Process`].
    Orphans,
    /// Remember this moment, across restarts. The reply is empty.
    Mark,
    /// Say whether any file has been written since the mark. The reply is a `bool`, which is true with no mark.
    WrittenSinceMark {
        /// The folders to look in.
        roots: Vec<OsBytes>,
        /// The paths below them to pass over.
        except: Vec<OsBytes>,
    },
}

impl Message for bool {}

/// What the guest asks of the host. Replies are [`access::Notice`]s.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum GuestRequest {
    /// The data lane carries one ssh-agent client's connection.
    Agent,
    /// The data lane carries a connection to this port, which the host asked the guest to listen on.
    Accepted(u16),
    /// The data lane carries one call of `boxlink-ctl`: a [`control::Call`], then [`control::Answer`]s.
    Control,
    /// The data lane carries one connection to the proxy port, from its first byte.
    Proxy,
}

impl Message for HostRequest {
    const LIMIT: usize = MAX_MESSAGE;
}

impl Message for GuestRequest {
    const LIMIT: usize = 64 << 10;
}

/// Why a request was not carried out. It ends the stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// The request is from a later release.
    #[error("the other end does not support this request; restart the box with a newer boxlink-guest")]
    Unsupported,
    /// There is no such program.
    #[error("{0}")]
    NotFound(String),
    /// The program exists and cannot be run.
    #[error("{0}")]
    NotExecutable(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

impl Failure {
    /// A [`Failure::Failed`] with the text of `reason`.
    pub fn new(reason: impl ToString) -> Self {
        Self::Failed(reason.to_string())
    }
}

impl From<session::Error> for Failure {
    fn from(error: session::Error) -> Self {
        Self::new(error)
    }
}

/// Every message from the end that accepted a stream. A failure reads the same whatever `T` is.
pub type Reply<T> = Result<T, Failure>;

impl<T: Message> Message for Reply<T> {
    const LIMIT: usize = T::LIMIT;
}

impl Control {
    /// Reads the request of a stream that the peer opened, answering one that is unknown.
    pub async fn request<T: Message>(&mut self) -> Option<T> {
        match self.receive().await {
            Ok(request) => return Some(request),
            Err(session::Error::Codec(_)) => self.fail(Failure::Unsupported).await,
            Err(_) => {}
        }
        None
    }

    /// Sends a successful [`Reply`].
    pub async fn reply<T: Message>(&mut self, value: T) -> Result<(), session::Error> {
        self.send(&Reply::Ok(value)).await
    }

    /// Sends a failed [`Reply`], if the peer is still there to hear it.
    pub async fn fail(&mut self, failure: Failure) {
        let _ = self.send(&Reply::<()>::Err(failure)).await;
    }
}
