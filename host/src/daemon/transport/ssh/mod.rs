//! Reaches a box over SSH.

use boxlink::rpc::Surroundings;
use boxlink::{SshTarget, UnknownHost};
use boxlink_protocol::session::Connection;

use super::Unreached;

/// What answers at an SSH address.
pub enum Reached {
    /// A guest's own SSH server, and this is the link.
    Guest(Connection),
    /// A stock server, and this is the stdin and stdout of a `sh` on it.
    Shell(Connection),
}

pub async fn connect(_target: &SshTarget, _surroundings: &Surroundings) -> Result<Reached, Unreached> {
    Err(Unreached::Refused("not built yet".into()))
}

/// Adds the host's key to the user's known hosts.
pub fn trust(_host: &UnknownHost) -> boxlink::Result<()> {
    Err(boxlink::Error::failed("not built yet"))
}
