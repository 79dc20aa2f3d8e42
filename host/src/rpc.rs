//! What clients and the daemon say to each other. It may change in any release.
//!
//! A connection carries one [`Request`], with any descriptors attached to its first byte, and then
//! [`Answer`]s. The call lasts as long as the connection.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use boxlink_protocol::codec::{MAX_MESSAGE, Message};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::tree::{Destination, Sources};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    Address, Attach, BoxName, BoxOptions, Direction, Forward, ProcessId, Progress, Report, Result, Signal,
    Subject, UnknownHost,
};

/// A daemon serves only clients of its own release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// What a request names as its release. Two builds of one release may differ in their calls, and would misread each other.
pub fn dialect() -> String {
    const SOURCES: [&[u8]; 6] = [
        include_bytes!("rpc.rs"),
        include_bytes!("approvals.rs"),
        include_bytes!("boxes.rs"),
        include_bytes!("checkout.rs"),
        include_bytes!("removal.rs"),
        include_bytes!("sync.rs"),
    ];
    const CHECKSUM: u32 = {
        let (mut sum, mut file, mut at) = (0u32, 0, 0);
        while file < SOURCES.len() {
            sum = sum.wrapping_mul(31).wrapping_add(SOURCES[file][at] as u32);
            (file, at) = if at + 1 < SOURCES[file].len() { (file, at + 1) } else { (file + 1, 0) };
        }
        sum
    };
    format!("{RELEASE}+{CHECKSUM:x}")
}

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
    /// Whichever box has this whole name now.
    Name(String),
    /// The box of the project that holds this folder.
    Project(OsBytes),
    /// This very box. With any other selector, the first answer to a [`Call::Box`] is the one that was found.
    Bound(BoxId),
}

/// Tells a box from any other that has had, or will have, its name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BoxId {
    pub name: BoxName,
    pub id: Token,
}

/// The top of the git checkout that holds `folder`, or else the folder itself.
pub fn project_of(folder: &Path) -> &Path {
    folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(folder)
}

/// What the daemon may not take from its own environment, because it belongs to the calling command.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Surroundings {
    pub folder: Option<PathBuf>,
    /// The top of the git project there, escaped, if that is not UTF-8 and so cannot be stored.
    #[serde(default)]
    pub misnamed_project: Option<String>,
    /// Only those that say where programs and their servers are. They are stored, so none is a secret.
    pub variables: BTreeMap<String, String>,
}

const AGENT_VARIABLE: &str = "SSH_AUTH_SOCK";

const LOCATING_VARIABLES: [&str; 19] = [
    "AWS_PROFILE",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "GH_CONFIG_DIR",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GNUPGHOME",
    "HOME",
    "KUBECONFIG",
    "PATH",
    "SHELL",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
];

impl Surroundings {
    pub fn here() -> Self {
        let agent = env::var_os(AGENT_VARIABLE)
            .and_then(|path| std::path::absolute(path).ok()?.to_str().map(Into::into));
        let set = LOCATING_VARIABLES
            .map(|name| (name, env::var(name).ok()))
            .into_iter()
            .chain([(AGENT_VARIABLE, agent)]);
        let here = env::current_dir().ok();
        let (top, is_text) = (here.as_deref().map(project_of), |path: &&Path| path.to_str().is_some());
        Self {
            folder: here.as_deref().filter(is_text).or(top.filter(is_text)).map(Into::into),
            misnamed_project: top
                .filter(|top| !is_text(top) && top.join(".git").exists())
                .map(|top| format!("{top:?}")),
            variables: set.filter_map(|(name, value)| Some((name.into(), value?))).collect(),
        }
    }

    pub fn agent_socket(&self) -> Option<PathBuf> {
        self.variables.get(AGENT_VARIABLE).map(Into::into)
    }

    pub fn forget_agent(&mut self) {
        self.variables.remove(AGENT_VARIABLE);
    }

    /// Makes `command` find programs and servers as the caller would, whatever the daemon's own environment says.
    pub fn apply_to(&self, command: &mut std::process::Command) {
        for name in LOCATING_VARIABLES.iter().chain([&AGENT_VARIABLE]) {
            command.env_remove(name);
        }
        command.envs(&self.variables);
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.variables.get("HOME").map(Into::into).or_else(env::home_dir)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Status,
    List,
    Create(Creation, BoxOptions, Surroundings),
    /// Sets a key, or with no value unsets it.
    Configure {
        scope: Option<Selector>,
        key: String,
        value: Option<Vec<String>>,
        caller: Surroundings,
    },
    Trust(UnknownHost),
    Approvals(ApprovalCall),
    Access(Option<Selector>, Surroundings),
    StoreKey {
        scope: Option<Selector>,
        name: String,
        secret: String,
        caller: Surroundings,
    },
    Box(Selector, BoxCall),
    Health,
    Overview,
    ListRemoved,
    /// Takes a name or an id from the trash, and a name to give the box instead.
    Restore(String, Option<BoxName>),
    Purge(String),
    /// The answer is an [`AgentReady`]. No other agent starts in that box until the client's end closes.
    StartAgent {
        agent: String,
        options: crate::AgentOptions,
        caller: Surroundings,
        /// All of the caller's, since the user's set-up may name any.
        variables: BTreeMap<String, String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AgentReady {
    pub sandbox: BoxId,
    pub agent: String,
    pub resume: Vec<String>,
    pub running: Option<ProcessId>,
    pub headless: bool,
    pub argv: Vec<OsBytes>,
    pub variables: BTreeMap<String, String>,
    /// What a new clone did not get.
    pub left_out: Vec<OsBytes>,
    pub notes: Vec<String>,
    pub is_news: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Health {
    pub pid: u32,
    pub boxes: Vec<BoxHealth>,
    /// The boxes whose records the daemon could not load.
    pub unreadable: Vec<BoxName>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BoxHealth {
    pub info: crate::BoxInfo,
    pub tools: Vec<crate::ToolStatus>,
    /// How many keys it sees, if it has the agent.
    pub agent_keys: Option<std::result::Result<usize, String>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ApprovalCall {
    /// Now and at each change, answers are the queue with only the number of its requests, and then each of those.
    Watch,
    Answer(String, crate::approvals::Answer),
    Revoke(String),
    Pause(bool),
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
    Remove(crate::Removal),
    /// Comes with stdout, stderr and, if wanted, stdin. Answers are `exec::Event`s.
    Exec(Exec),
    /// As `Exec`.
    Attach(ProcessId, Attach),
    /// As `Exec`.
    Ssh,
    Processes,
    Forwards,
    AddForward(Forward),
    RemoveForward(Forward),
    Signal(ProcessId, Signal),
    /// Answers are [`CopyEvent`]s.
    Copy {
        transfer: Transfer,
        progress: bool,
    },
    Tools {
        apply: bool,
    },
    /// Answers are a warning if any, batches of the plan, and after an empty message from the client, what was applied.
    Sync {
        subject: Subject,
        caller: Surroundings,
        umask: u32,
    },
    Undo(Direction),
    Work,
    Expose(Option<crate::Exposure>),
    Fetch {
        /// Whether a stopped box of ours is started for it.
        start: bool,
    },
    Land {
        branch: Option<String>,
        force: bool,
    },
    Offer {
        commit: String,
        reference: String,
    },
    SetBranch {
        branch: String,
        may_advance: bool,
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
