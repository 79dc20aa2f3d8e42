//! The daemon's state files: JSON with a format version, replaced in one step.

use std::path::Path;
use std::{fs, io};

use boxlink::{Error, Result};
use boxlink_protocol::os;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || {
        let bytes = fs::read(path)?;
        if serde_json::from_slice::<Versioned<()>>(&bytes)?.format != FORMAT {
            return Err(io::Error::other("a later boxlink wrote it"));
        }
        Ok(serde_json::from_slice::<Versioned<T>>(&bytes)?.content)
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(Error::cannot(format_args!("read {}", path.display()))),
    }
}

pub fn write(path: &Path, content: &impl Serialize) -> Result<()> {
    let write =
        || os::replace_file(path, &serde_json::to_vec_pretty(&Versioned { format: FORMAT, content })?, 0o600);
    write().map_err(Error::cannot(format_args!("write {}", path.display())))
}
