//! What a box needs in order to use the host's access. None of it is a secret, but for [`Held`].

use serde::{Deserialize, Serialize};

use crate::codec::Message;

/// Sent at the start of each session, and again when any of it changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Briefing {
    /// The certificate, in PEM, with which the host stands in for the servers that it holds credentials for.
    pub authority: String,
    /// Those servers, as `HOST:PORT`. Connections to them cross the link even if the box has a network.
    pub credential_hosts: Vec<String>,
    /// Every server that the authority may vouch for.
    pub certified_hosts: Vec<String>,
    /// The hosts for which git over SSH goes through the link.
    pub forges: Vec<String>,
    /// Whether it does so even if the box has a network.
    pub forges_granted: bool,
    /// More of git's system configuration.
    pub git_config: String,
    /// What the box may do, for whoever works in it.
    pub status: String,
    /// The credential that the user chose to leave in the box.
    pub held: Held,
}

/// A credential that a box holds itself.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Held {
    /// Whatever it holds now.
    #[default]
    Unchanged,
    Nothing,
    Token {
        server: String,
        user: String,
        token: String,
    },
    Key {
        key: String,
        known_hosts: String,
    },
}

impl std::fmt::Debug for Held {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Held")
    }
}

/// A line for the program that opened a stream, from the host, on that stream's control lane.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notice(pub String);

impl Message for Notice {}

/// Opens secrets that the host has stored for a box. The guest has only this, and the host's disk only those.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SealingKey(pub [u8; 32]);

impl std::fmt::Debug for SealingKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SealingKey")
    }
}

impl Message for SealingKey {}
