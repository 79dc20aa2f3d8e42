//! Run commands, move files and sign commits in a sandbox (a *box*), with no key inside it.
//!
//! This is the client API. The `boxlink` command is a thin user of it, and both talk to the same
//! daemon, which is started on first use. Calls block, like those of [`std::process`].
//!
//! ```no_run
//! use boxlink::{BoxOptions, Client};
//!
//! let client = Client::new()?;
//! let sandbox = client.up(&"demo".parse()?, &BoxOptions::default())?;
//!
//! let report = sandbox.copy().upload(["src"], "/workspace")?;
//! assert!(report.is_complete());
//!
//! let output = sandbox.command("wc").args(["-l", "src/lib.rs"]).output()?;
//! assert!(output.exit.success());
//! print!("{}", String::from_utf8_lossy(&output.stdout));
//!
//! sandbox.remove(true)?;
//! # Ok::<(), boxlink::Error>(())
//! ```

mod address;
#[doc(hidden)]
#[allow(missing_docs, reason = "only the daemon uses it")]
pub mod agents;
pub mod approvals;
pub mod audit;
mod boxes;
#[doc(hidden)]
pub mod bubblewrap;
mod checkout;
mod client;
mod doctor;
mod error;
mod forward;
#[doc(hidden)]
pub mod guest_binary;
mod home;
mod removal;
#[doc(hidden)]
pub mod rpc;
pub mod settings;
mod sync;
mod text;

pub use boxlink_protocol::message::exec::{Attach, Exit, Process, ProcessId, Signal, Size};
pub use boxlink_protocol::message::tools::{State as ToolState, Status as ToolStatus, Tool};
pub use boxlink_protocol::os::OsBytes;
pub use boxlink_protocol::tree::{Problem, Report};

pub use self::address::{Address, Engine, SshTarget};
pub use self::agents::Agent;
pub use self::boxes::{BoxInfo, BoxName, BoxOptions, BoxState, Exposure, Mount, Tools, Workspace};
pub use self::checkout::{Checkout, Origin, Repository, Work, public_url};
pub use self::client::{AgentBox, AgentClaim, AgentOptions, Git, Merged, Plan, Uncommitted, Watch};
pub use self::client::{
    Child, Client, Command, Controller, Copy, DaemonStatus, Output, Progress, Sandbox, Stdio, Streams,
    Transient,
};
pub use self::doctor::{Check, Verdict};
pub use self::error::{Error, ErrorKind, Result, UnknownHost};
pub use self::forward::{Forward, ForwardStatus};
pub use self::home::Home;
pub use self::removal::{Remains, Removal, RemovedBox};
pub use self::sync::{Action, Applied, Direction, EnvFiles, FileKind, PlanEntry, Propagate, Subject};
pub use self::text::{printable, printable_json};

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
