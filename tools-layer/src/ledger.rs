//! The record of what boxlink has added to a box. An entry is saved before the change that it describes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use boxlink_protocol::message::tools::Tool;
use boxlink_protocol::os;
use serde::{Deserialize, Serialize};

use crate::{Site, cannot};

const FORMAT: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    #[serde(skip)]
    file: PathBuf,
    format: u32,
    pub gh: Option<Gh>,
    /// The tools that a package manager installed for us.
    pub packaged: BTreeSet<Tool>,
    /// Those of them whose installation has begun and has not been seen to end.
    pub unfinished: BTreeSet<Tool>,
    /// Every Debian package that came with them.
    pub debs: BTreeSet<String>,
    /// The files and folders that were made to hold marked blocks.
    pub made_for_blocks: BTreeSet<PathBuf>,
}

/// The digests of an installed gh and of the archive that it came from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Gh {
    pub archive: String,
    pub binary: String,
}

impl Ledger {
    pub fn open(site: &Site) -> io::Result<Self> {
        let file = site.on_disk(site.folder.join("tools.json"));
        let read = || match os::if_present(fs::read(&file))?
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()?
        {
            Some(Self { format, .. }) if format > FORMAT => Err(io::Error::other("a later boxlink wrote it")),
            ledger => Ok(ledger.unwrap_or_default()),
        };
        let ledger = read().map_err(cannot("read", &file))?;
        Ok(Self { file, format: FORMAT, ..ledger })
    }

    pub fn save(&self) -> io::Result<()> {
        os::replace_file(&self.file, &serde_json::to_vec_pretty(self)?, 0o644)
            .map_err(cannot("write", &self.file))
    }
}
