//! What the host and a box last agreed on, and what each recent sync changed about that.

use std::collections::{BTreeMap, BTreeSet};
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

use super::legacy;

/// In a box's folder. The digit is the version of the format.
const BASE: &str = "base.2";
const EXCHANGES: &str = "exchanges.1";
const PENDING: &str = "pending.2";

/// Whose work a version is. A side is named by the [`Direction`] in which it is the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// The box was made with it.
    Start,
    /// That side gave it to the other.
    From(Direction),
    /// That side's version was put beside the other's in a conflict, for the user to take or leave.
    Shown(Direction),
    /// Both sides came to it by themselves, as through a merge.
    Both,
    /// The box was made with it, and the user had not committed it. They may have handed it over, and tidied up.
    Carried,
}

/// A file as it was last exchanged. A side whose signature is unchanged need not read it again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agreed {
    /// `None` if what was exchanged was its deletion.
    pub version: Option<Version>,
    /// Of the side that is the source in each [`Direction`].
    pub signatures: [Option<Signature>; 2],
    pub origin: Origin,
}

impl Agreed {
    pub fn new(version: Option<Version>, origin: Origin) -> Self {
        Self { version, signatures: [None; 2], origin }
    }

    /// Notes how the source of `direction` looked while it held this version.
    pub fn signed(mut self, direction: Direction, signature: Option<Signature>) -> Self {
        self.signatures[direction as usize] = signature;
        self
    }
}

pub type Base = BTreeMap<OsBytes, Agreed>;

pub(super) fn read<T: Serialize + DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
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
    if !folder.join(BASE).exists() {
        let base = legacy::base(folder)?;
        for direction in [Direction::Download, Direction::Upload] {
            legacy::pending(folder, direction)?
                .map_or(Ok(()), |outcomes| Pending::new(folder, direction).save(outcomes))?;
        }
        save(folder, base)?;
        legacy::remove(folder);
    }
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
    /// As 0.2.0 wrote it.
    ReplacedVersion(OsBytes, Option<Version>),
    Replaced(OsBytes, Option<Agreed>),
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
    pub replaced: Vec<(OsBytes, Option<Agreed>)>,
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
        let replaced = exchange.replaced.into_iter().map(|(path, agreed)| Part::Replaced(path, agreed));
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
        let last = self.numbers()?.pop().ok_or_else(|| Error::failed("there is nothing to undo"))?;
        Ok((self.exchange(last)?, self.0.join(last.to_string())))
    }

    /// Each path that these syncs changed.
    pub fn paths(&self) -> Result<BTreeSet<OsBytes>> {
        let all =
            self.numbers()?.into_iter().map(|number| self.exchange(number)).collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().flat_map(|exchange| exchange.replaced).map(|(path, _)| path).collect())
    }

    fn exchange(&self, number: u64) -> Result<Exchange> {
        let (mut head, mut replaced) = (None, Vec::new());
        for part in read(&self.0.join(number.to_string()))? {
            match part {
                Part::Head(found) => head = Some(found),
                Part::ReplacedVersion(path, version) => {
                    replaced.push((path, version.map(|_| Agreed::new(version, Origin::Start))))
                }
                Part::Replaced(path, agreed) => replaced.push((path, agreed)),
            }
        }
        Ok(Exchange { head: head.ok_or_else(|| Error::failed("the record of a sync is empty"))?, replaced })
    }
}
