//! How to reach a sandbox that something else runs.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Where a guest listens. It is written and parsed as on the command line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Address {
    /// `unix:PATH`
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = Error;

    /// A relative path is taken from the current folder.
    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || Error::usage(format_args!("{text:?} is not an address; expected unix:PATH"));
        match text.split_once(':') {
            Some(("unix", path)) => std::path::absolute(path).map(Self::Unix).map_err(|_| invalid()),
            _ => Err(invalid()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
