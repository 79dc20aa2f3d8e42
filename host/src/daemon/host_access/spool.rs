//! A parcel, kept whole on the host's disk, so that what is approved is what is then copied.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use boxlink_protocol::parcel::{Piece, Tally};
use boxlink_protocol::{codec, digest};

use crate::daemon::approvals::Ask;
use crate::daemon::policy::{Kind, Need};

/// How many files are named, besides those with a warning.
const MAX_NAMED: usize = 20;

const MAX_WARNINGS: usize = 1000;

/// Room for the largest parcel with the longest names.
const MAX_SIZE: usize = 200_000_000;

pub struct Spool {
    file: File,
    tally: Tally,
    room: usize,
}

/// Why a file is not an ordinary part of the project.
pub struct Concern {
    pub path: PathBuf,
    pub why: String,
    /// Whether it is more than being somewhere else.
    pub is_warning: bool,
}

impl Spool {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, tally: Tally::default(), room: MAX_SIZE })
    }

    pub fn add(&mut self, piece: &Piece) -> io::Result<()> {
        self.tally.count(piece)?;
        let bytes = codec::encode(piece)?;
        self.room = self
            .room
            .checked_sub(bytes.len())
            .ok_or_else(|| io::Error::other("it comes in too many pieces"))?;
        self.file.write_all(&bytes)
    }

    /// The request to copy it. It also leaves the spool at its start.
    pub fn ask(
        &mut self,
        (event, kind): (&'static str, Kind),
        action: String,
        mut concerns: Vec<Concern>,
    ) -> io::Result<Ask> {
        self.file.rewind()?;
        let digest = digest::copy_hashed(&self.file, io::sink())?;
        self.file.rewind()?;
        concerns.sort_by_key(|concern| !concern.is_warning);
        let warnings = concerns.iter().filter(|concern| concern.is_warning).count();
        // A grant for a folder does not stretch to a secret that turns up in it later, nor the other way.
        if warnings > MAX_WARNINGS {
            return Err(io::Error::other("too many of its files need a look; copy fewer at once"));
        }
        let for_all = if concerns.len() == warnings { Kind::HostProject } else { kind };
        let each =
            concerns[..warnings].iter().map(|concern| Need::new(kind, None).about(concern.path.display()));
        let needs = [Need::new(for_all, None).about(&action)].into_iter().chain(each);
        let mut ask = Ask::new(event, format!("copy {action}")).needing(needs);
        let Tally { files, bytes, .. } = self.tally;
        ask.details.push(format!("{files} files, {bytes} bytes, sha256 {digest}"));
        let line = |Concern { path, why, is_warning }: &Concern| {
            format!("{}{}: {why}", if *is_warning { "WARNING " } else { "" }, path.display())
        };
        ask.details.extend(concerns.iter().take(warnings + MAX_NAMED).map(line));
        let unnamed = concerns.len().saturating_sub(warnings + MAX_NAMED);
        ask.details.extend((unnamed > 0).then(|| format!("and {unnamed} more")));
        Ok(ask)
    }

    pub fn read(&mut self) -> io::Result<Piece> {
        codec::read_blocking(&mut self.file)
    }
}
