//! What the host and a box last agreed on, and what each recent sync changed about that.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use boxlink::{Direction, Error, Result};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os::{self, OsBytes};
use boxlink_protocol::sync::{JOURNALS_KEPT, Signature, Version, batches};
use bytes::BytesMut;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// In a box's folder. The digit is the version of the format.
const BASE: &str = "base.1";
const EXCHANGES: &str = "exchanges.1";
const PENDING: &str = "pending.1";

/// A file as it was last exchanged. A side whose signature is unchanged need not read it again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agreed {
    pub version: Version,
    /// Of the side that is the source in each [`Direction`].
    pub signatures: [Option<Signature>; 2],
}

impl Agreed {
    pub fn new(version: Version, direction: Direction, at_source: Option<Signature>) -> Self {
        let mut signatures = [None; 2];
        signatures[direction as usize] = at_source;
        Self { version, signatures }
    }
}

pub type Base = BTreeMap<OsBytes, Agreed>;

fn read<T: Serialize + DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let items = File::open(path).and_then(|file| batches::read(&mut BufReader::new(file)));
    items.map_err(Error::cannot(format_args!("read {}", path.display())))
}

fn write<T: Serialize + DeserializeOwned>(path: &Path, items: impl IntoIterator<Item = T>) -> Result<()> {
    let mut bytes = BytesMut::new();
    let written = batches::encode(items, &mut bytes)
        .map_err(io::Error::from)
        .and_then(|()| os::replace_file(path, &bytes, 0o600));
    written.map_err(Error::cannot(format_args!("write {}", path.display())))
}

pub fn load(folder: &Path) -> Result<Base> {
    Ok(read(&folder.join(BASE))?.into_iter().collect())
}

pub fn save(folder: &Path, base: Base) -> Result<()> {
    write(&folder.join(BASE), base)
}

/// What the base is to say of `path` once a change is made.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub path: OsBytes,
    pub agreed: Option<Agreed>,
    /// The path of the change that this waits for.
    pub after: OsBytes,
}

/// The outcomes of a sync, from its start until the base has them.
///
/// Without them, what a sync that was cut short had written would pass for edits at the destination.
#[derive(Clone)]
pub struct Pending(PathBuf);

impl Pending {
    pub fn new(folder: &Path, direction: Direction) -> Self {
        Self(folder.join(format!("{}-{PENDING}", name_of(direction))))
    }

    pub fn load(&self) -> Result<Option<Vec<Outcome>>> {
        self.0.exists().then(|| read(&self.0)).transpose()
    }

    pub fn save(&self, outcomes: Vec<Outcome>) -> Result<()> {
        write(&self.0, outcomes)
    }

    pub fn clear(&self) -> Result<()> {
        fs::remove_file(&self.0).map_err(Error::cannot(format_args!("remove {}", self.0.display())))
    }
}

/// One part of the record of a sync.
#[derive(Serialize, Deserialize)]
enum Part {
    Head(Head),
    Replaced(OsBytes, Option<Version>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Head {
    pub journal: Token,
    /// Where the changes were made.
    pub root: OsBytes,
}

/// A sync that can be undone.
pub struct Exchange {
    pub head: Head,
    /// What the base said of each path before.
    pub replaced: Vec<(OsBytes, Option<Version>)>,
}

/// As stored files and the log spell it.
pub fn name_of(direction: Direction) -> &'static str {
    match direction {
        Direction::Download => "download",
        Direction::Upload => "upload",
    }
}

/// The syncs in one direction, oldest first.
#[derive(Clone)]
pub struct History(PathBuf);

impl History {
    pub fn new(folder: &Path, direction: Direction) -> Self {
        Self(folder.join(EXCHANGES).join(name_of(direction)))
    }

    fn numbers(&self) -> Result<Vec<u64>> {
        let list =
            || os::if_present(fs::read_dir(&self.0))?.into_iter().flatten().collect::<io::Result<Vec<_>>>();
        let files = list().map_err(Error::cannot(format_args!("read {}", self.0.display())))?;
        let mut numbers: Vec<_> =
            files.iter().filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Returns the file to remove if the sync comes to nothing.
    pub fn push(&self, exchange: Exchange) -> Result<PathBuf> {
        fs::create_dir_all(&self.0).map_err(Error::cannot("record the sync"))?;
        let file = self.0.join(self.numbers()?.last().map_or(1, |last| last + 1).to_string());
        let replaced = exchange.replaced.into_iter().map(|(path, version)| Part::Replaced(path, version));
        write(&file, [Part::Head(exchange.head)].into_iter().chain(replaced)).map(|()| file)
    }

    /// One that cannot be removed only takes up room.
    pub fn forget_oldest(&self) {
        for old in self.numbers().iter().flatten().rev().skip(JOURNALS_KEPT) {
            let _ = fs::remove_file(self.0.join(old.to_string()));
        }
    }

    /// The latest sync, and the file to remove once it has been undone.
    pub fn last(&self) -> Result<(Exchange, PathBuf)> {
        let nothing = || Error::failed("there is nothing to undo");
        let file = self.0.join(self.numbers()?.last().ok_or_else(nothing)?.to_string());
        let (mut head, mut replaced) = (None, Vec::new());
        for part in read(&file)? {
            match part {
                Part::Head(found) => head = Some(found),
                Part::Replaced(path, version) => replaced.push((path, version)),
            }
        }
        Ok((Exchange { head: head.ok_or_else(nothing)?, replaced }, file))
    }
}
