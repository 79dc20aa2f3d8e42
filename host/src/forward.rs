//! How port forwards are described.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A loopback port of the host joined to one of a box.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Forward {
    /// Whether the box listens and the host has the server, instead of the other way round.
    pub reverse: bool,
    /// The port on the host. For a forward that is not reversed, 0 asks for any free one.
    pub host_port: u16,
    /// The port in the box.
    pub box_port: u16,
}

impl fmt::Display for Forward {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { reverse, host_port, box_port } = self;
        if *reverse {
            write!(f, "box:{box_port} -> host:{host_port}")
        } else {
            write!(f, "host:{host_port} -> box:{box_port}")
        }
    }
}

/// A forward, and why it is not listening if it is not.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct ForwardStatus {
    pub forward: Forward,
    pub problem: Option<String>,
}
