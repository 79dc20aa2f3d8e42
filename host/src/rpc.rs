//! What clients and the daemon say to each other. It may change in any release.
//!
//! A connection carries one [`Request`], with any descriptors attached to its first byte, and then
//! [`Answer`]s. The call lasts as long as the connection.

use std::path::PathBuf;

use boxlink_protocol::codec::{MAX_MESSAGE, Message};
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::tree::{Destination, Sources};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Address, Attach, BoxName, BoxOptions, ProcessId, Progress, Report, Result, Signal};

/// A daemon serves only clients of its own release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The most descriptors that a request carries.
pub const MAX_DESCRIPTORS: usize = 3;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub release: String,
    pub call: Call,
}

impl Message for Request {
    const LIMIT: usize = MAX_MESSAGE - 1024;
}

/// An error reads the same whatever `T` is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer<T>(pub Result<T>);

impl<T: Serialize + DeserializeOwned> Message for Answer<T> {
    const LIMIT: usize = MAX_MESSAGE;
}

/// Which box a call is about.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Selector {
    /// This name, or the only one that starts with it.
    Name(String),
    /// The box of the project that holds this folder.
    Project(OsBytes),
}

/// What the daemon may not take from its own environment, because it belongs to the calling command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Caller {
    pub folder: Option<PathBuf>,
    pub agent_socket: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Status,
    List,
    Create(Creation, BoxOptions, Caller),
    /// Sets a key, or with no value unsets it.
    Configure {
        scope: Option<Selector>,
        key: String,
        value: Option<Vec<String>>,
        caller: Caller,
    },
    Box(Selector, BoxCall),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Creation {
    Up(BoxName),
    Connect(BoxName, Address),
    /// A box that is removed when the client's end of the connection closes.
    Transient,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum BoxCall {
    Info,
    Down,
    Remove {
        force: bool,
    },
    /// Comes with stdout, stderr and, if wanted, stdin. Answers are `exec::Event`s.
    Exec(Exec),
    /// As `Exec`.
    Attach(ProcessId, Attach),
    Processes,
    Signal(ProcessId, Signal),
    /// Answers are [`CopyEvent`]s.
    Copy {
        transfer: Transfer,
        progress: bool,
    },
    Tools {
        apply: bool,
    },
}

/// `None` stands for a tar stream on the request's descriptor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Transfer {
    Upload(Option<Sources>, Destination),
    Download(Sources, Option<Destination>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CopyEvent {
    Progress(Progress),
    Done(Report),
}
