//! Keeps what a sync is about to replace or delete. It is on disk before anything changes.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use bytes::BytesMut;
use nix::sys::stat::FileStat;
use serde::{Deserialize, Serialize};

use super::{Change, Root, batches};
use crate::handshake::Token;
use crate::os;

/// The digit is the version of the format.
const CHANGES: &str = "changes.1";
const CONTENTS: &str = "contents";

/// A link to the folder that is being changed, for as long as it is.
const BUSY: &str = "busy";

/// How many journals are kept, besides [`NOT_TO_UNDO`].
pub const JOURNALS_KEPT: usize = 10;

/// The one journal of all the changes that nobody will take back, which therefore displace none that might be.
pub const NOT_TO_UNDO: Token = Token(0);

/// Why a change is left out for good, as opposed to having failed. The host looks for these very words.
pub const EDITED: &str = "it was changed meanwhile, and is left as it is";

/// A change, and where what it replaces is kept.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub change: Change,
    pub mode: u32,
    offset: u64,
}

pub struct Journal(PathBuf);

/// Why a change was left out.
pub fn edited() -> io::Error {
    io::Error::other(EDITED)
}

/// A change, with the old file as it stood when it was saved, or with why it cannot be made.
pub type Prepared = (Change, io::Result<Option<FileStat>>);

/// Marks a journal as in use until it is dropped.
pub struct Busy(PathBuf);

impl Drop for Busy {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Journal {
    pub fn new(journals: &Path, name: Token) -> Self {
        Self(journals.join(name.to_string()))
    }

    /// Saves the old content of each change that still applies.
    pub fn write(&self, root: &mut Root, changes: Vec<Change>) -> io::Result<Vec<Prepared>> {
        let written = self.write_all(root, changes);
        match written {
            Ok(_) => self.forget_oldest(),
            Err(_) => drop(fs::remove_dir_all(&self.0)),
        }
        written
    }

    pub fn mark_busy(&self, folder: &Path) -> io::Result<Busy> {
        let busy = Busy(self.0.join(BUSY));
        os::if_present(fs::remove_file(&busy.0))?;
        symlink(folder, &busy.0).map(|()| busy)
    }

    /// Each journal that is marked, with the folder that it was changing.
    pub fn left_busy(journals: &Path) -> impl Iterator<Item = (PathBuf, Token, Busy)> {
        fs::read_dir(journals).into_iter().flatten().flatten().filter_map(|journal| {
            let name = u64::from_str_radix(journal.file_name().to_str()?, 16).ok()?;
            let mark = journal.path().join(BUSY);
            Some((mark.read_link().ok()?, Token(name), Busy(mark)))
        })
    }

    fn write_all(&self, root: &mut Root, changes: Vec<Change>) -> io::Result<Vec<Prepared>> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let mut contents = BufWriter::new(File::create(self.0.join(CONTENTS))?);
        let (mut steps, mut prepared) = (Vec::new(), Vec::new());
        for change in changes {
            let offset = if change.old.is_some() { contents.stream_position()? } else { 0 };
            let found = change.old.map_or(Ok(None), |_| root.read(&change.path.0, &mut contents));
            let found = found.and_then(|found| match found.unzip() {
                (version, stat) if version == change.old => Ok(stat),
                _ => Err(edited()),
            });
            if let Ok(stat) = &found {
                steps.push(Step {
                    change: change.clone(),
                    mode: stat.map_or(0, |stat| os::mode_of(&stat)),
                    offset,
                });
            }
            prepared.push((change, found));
        }
        contents.into_inner()?.sync_data()?;
        let mut bytes = BytesMut::new();
        batches::encode(steps, &mut bytes)?;
        os::replace_file(&self.0.join(CHANGES), &bytes, 0o600).map(|()| prepared)
    }

    /// Makes it the first to go, so that it displaces none that can still be undone.
    pub fn retire(&self) {
        let _ = File::open(self.0.join(CONTENTS)).and_then(|file| file.set_modified(std::time::UNIX_EPOCH));
    }

    fn forget_oldest(&self) {
        let all =
            self.0.parent().and_then(|journals| fs::read_dir(journals).ok()).into_iter().flatten().flatten();
        // The folder's own time changes with its mark.
        let written =
            |journal: &Path| journal.join(CONTENTS).metadata().and_then(|meta| meta.modified()).ok();
        let mut by_age: Vec<_> = all
            .map(|entry| (written(&entry.path()), entry.path()))
            .filter(|(_, journal)| !journal.ends_with(NOT_TO_UNDO.to_string()))
            .collect();
        by_age.sort_unstable();
        // One that cannot be removed only takes up room.
        by_age.iter().rev().skip(JOURNALS_KEPT).for_each(|(_, journal)| drop(fs::remove_dir_all(journal)));
    }

    /// A journal that was never finished stands for no changes.
    pub fn steps(&self) -> io::Result<Vec<Step>> {
        let file = os::if_present(File::open(self.0.join(CHANGES)))?;
        file.map_or(Ok(Vec::new()), |file| batches::read(&mut BufReader::new(file)))
    }

    pub fn old_content(&self, step: &Step) -> io::Result<impl Read + use<>> {
        let mut contents = File::open(self.0.join(CONTENTS))?;
        contents.seek(SeekFrom::Start(step.offset))?;
        Ok(contents.take(step.change.old.map_or(0, |old| old.size)))
    }
}
