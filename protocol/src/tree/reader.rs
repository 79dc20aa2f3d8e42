//! Parses a tree from a sender that may be hostile. What it yields is well formed and was asked for.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio::runtime::Handle;

use super::record::{Meta, RAW, Record};
use super::room::Room;
use super::{Error, MAX_DEPTH, Problem, Progress, Wanted};
use crate::codec::{self, PREFIX_LEN};
use crate::os::OsBytes;
use crate::session::{self, Receiver};

/// No file system takes a longer name, in bytes.
const MAX_NAME: usize = 1024;

/// What an entry is taken to need of a disk, beyond its content.
const ENTRY_SIZE: u64 = 4096;

/// The next thing in a tree. Every name is one ordinary component.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Item {
    /// Goes into a folder, or with no name into a root that stands for its contents.
    Enter {
        name: Option<OsBytes>,
        meta: Option<Meta>,
    },
    Leave,
    /// Starts a file, whose content comes from [`Reader::piece`].
    File {
        name: OsBytes,
        meta: Meta,
        linked: bool,
    },
    Symlink {
        name: OsBytes,
        meta: Meta,
        target: OsBytes,
    },
    /// Another name for the `to`th file that had `linked` set.
    HardLink {
        name: OsBytes,
        to: usize,
    },
    Problem(Problem),
}

/// The next part of a file.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Piece {
    Data(Bytes),
    Hole(u64),
    Done,
    Abandoned,
}

enum Unit {
    Record(Record),
    Raw(Bytes),
}

/// Reads one tree from a lane.
pub struct Reader {
    chunks: Box<dyn Iterator<Item = Result<Bytes, session::Error>>>,
    room: Room,
    held: Bytes,
    /// How much of a run of raw bytes is still to come.
    raw_left: usize,
    wanted: Wanted,
    several: bool,
    in_file: bool,
    depth: usize,
    roots: u64,
    problems: u64,
    linked_files: usize,
    progress: Arc<Progress>,
}

impl Reader {
    /// Reads the start of a tree, on one of tokio's blocking threads.
    pub fn start(mut receiver: Receiver, wanted: Wanted, progress: Arc<Progress>) -> Result<Self, Error> {
        let runtime = Handle::current();
        Self::over(
            std::iter::from_fn(move || runtime.block_on(receiver.receive()).transpose()),
            wanted,
            progress,
        )
    }

    /// Reads the start of a tree that comes in these pieces.
    pub fn over(
        chunks: impl Iterator<Item = Result<Bytes, session::Error>> + 'static,
        wanted: Wanted,
        progress: Arc<Progress>,
    ) -> Result<Self, Error> {
        let mut reader = Self {
            chunks: Box::new(chunks),
            room: Room::default(),
            held: Bytes::new(),
            raw_left: 0,
            wanted,
            several: false,
            in_file: false,
            depth: 0,
            roots: 0,
            problems: 0,
            linked_files: 0,
            progress,
        };
        let Unit::Record(Record::Start { several, total }) = reader.unit()? else {
            return Err(out_of_place());
        };
        if !reader.wanted.admits_count(several) {
            return Err(Error::Refused("not the number of sources that was asked for".into()));
        }
        reader.several = several;
        reader.progress.expect(total);
        Ok(reader)
    }

    /// Makes the tree end in [`Error::NoRoom`] before it would fill the disk that this descriptor is on.
    pub fn leave_room_on(&mut self, on_disk: OwnedFd) {
        self.room.watch(on_disk);
    }

    /// Holds `content` to the same rule, for a receiver that writes more than it was sent.
    pub fn metered(&mut self, content: impl io::Read) -> impl io::Read {
        self.room.meter(content)
    }

    /// Whether more than one root may come.
    pub fn has_several_roots(&self) -> bool {
        self.several
    }

    /// Whether what was asked for could have been several roots.
    pub fn follows_a_pattern(&self) -> bool {
        self.wanted.has_pattern()
    }

    /// The next item, or `None` once the tree has ended properly. Skips what is left of a file.
    pub fn item(&mut self) -> Result<Option<Item>, Error> {
        while self.in_file {
            self.piece()?;
        }
        self.room.take(ENTRY_SIZE)?;
        let Unit::Record(record) = self.unit()? else { return Err(out_of_place()) };
        Ok(Some(match record {
            Record::Enter { name, meta } => {
                let name = self.admit(name)?;
                self.enter(Some(name), meta)?
            }
            Record::Contents(meta) if self.depth == 0 => {
                self.admit_root(None)?;
                self.enter(None, Some(meta))?
            }
            Record::Leave if self.depth > 0 => {
                self.depth -= 1;
                Item::Leave
            }
            Record::File { name, meta, linked } => {
                self.in_file = true;
                self.linked_files += usize::from(linked);
                Item::File { name: self.admit(name)?, meta, linked }
            }
            Record::Symlink { name, meta, target } => Item::Symlink { name: self.admit(name)?, meta, target },
            Record::HardLink { name, to } => {
                let to = usize::try_from(to).ok().filter(|&to| to < self.linked_files);
                let to = to.ok_or_else(|| Error::Refused("a hard link to a file outside the copy".into()))?;
                Item::HardLink { name: self.admit(name)?, to }
            }
            Record::Problem(Problem { path, reason }) => {
                self.problems += 1;
                Item::Problem(Problem::new(&path.0, io::Error::other(reason)))
            }
            Record::End if self.depth == 0 && self.problems == 0 && !self.wanted.is_satisfied() => {
                return Err(Error::Refused("it ended without everything that was asked for".into()));
            }
            Record::End if self.depth == 0 => return Ok(None),
            _ => return Err(out_of_place()),
        }))
    }

    /// The next part of the file that [`Self::item`] has just started.
    pub fn piece(&mut self) -> Result<Piece, Error> {
        let (piece, length) = match self.unit()? {
            Unit::Raw(bytes) => {
                let length = bytes.len() as u64;
                self.room.take(length)?;
                (Piece::Data(bytes), length)
            }
            Unit::Record(Record::Hole(length)) => {
                // What follows it starts a block of its own.
                self.room.take(ENTRY_SIZE)?;
                (Piece::Hole(length), length)
            }
            Unit::Record(Record::Done) => (Piece::Done, 0),
            Unit::Record(Record::Abandon) => (Piece::Abandoned, 0),
            Unit::Record(_) => return Err(out_of_place()),
        };
        self.in_file = matches!(piece, Piece::Data(_) | Piece::Hole(_));
        self.progress.advance(length);
        Ok(piece)
    }

    /// The file that [`Self::item`] has just started, with its holes as zeroes.
    pub fn content(&mut self) -> impl io::Read {
        Content { reader: self, piece: Piece::Hole(0) }
    }

    fn enter(&mut self, name: Option<OsBytes>, meta: Option<Meta>) -> Result<Item, Error> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::Refused(format!("folders more than {MAX_DEPTH} deep")));
        }
        Ok(Item::Enter { name, meta })
    }

    fn admit(&mut self, name: OsBytes) -> Result<OsBytes, Error> {
        let bytes = name.0.as_slice();
        if matches!(bytes, b"" | b"." | b"..")
            || bytes.len() > MAX_NAME
            || bytes.iter().any(|b| b"/\0".contains(b))
        {
            return Err(Error::Refused(format!("{name:?} is not a file name")));
        }
        if self.depth == 0 {
            self.admit_root(Some(&name))?;
        }
        Ok(name)
    }

    fn admit_root(&mut self, name: Option<&OsBytes>) -> Result<(), Error> {
        self.roots += 1;
        if (self.several || self.roots == 1) && self.wanted.admit(name.map(|name| name.0.as_slice())) {
            return Ok(());
        }
        let what = name.map_or_else(|| "a folder's contents".into(), |name| format!("{name:?}"));
        Err(Error::Refused(format!("{what} was not asked for")))
    }

    fn unit(&mut self) -> Result<Unit, Error> {
        if self.raw_left == 0 {
            let prefix = self.exactly(PREFIX_LEN)?.get_u32();
            if prefix <= RAW {
                let length = codec::body_len::<Record>(prefix.to_be_bytes()).map_err(session::Error::from)?;
                return Ok(Unit::Record(
                    codec::decode(&self.exactly(length)?).map_err(session::Error::from)?,
                ));
            }
            self.raw_left = (prefix - RAW) as usize;
        }
        let bytes = self.up_to(self.raw_left)?;
        self.raw_left -= bytes.len();
        Ok(Unit::Raw(bytes))
    }

    fn up_to(&mut self, most: usize) -> Result<Bytes, Error> {
        if self.held.is_empty() {
            self.held = self.chunks.next().ok_or(session::Error::Cut)??;
        }
        Ok(self.held.split_to(most.min(self.held.len())))
    }

    fn exactly(&mut self, count: usize) -> Result<Bytes, Error> {
        if self.held.len() >= count {
            return Ok(self.held.split_to(count));
        }
        let mut joined = Vec::with_capacity(count);
        while joined.len() < count {
            joined.extend_from_slice(&self.up_to(count - joined.len())?);
        }
        Ok(joined.into())
    }
}

struct Content<'a> {
    reader: &'a mut Reader,
    piece: Piece,
}

impl io::Read for Content<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match &mut self.piece {
                Piece::Data(bytes) if !bytes.is_empty() => return bytes.reader().read(into),
                Piece::Hole(left @ 1..) => {
                    let count = self.reader.metered(io::repeat(0).take(*left)).read(into)?;
                    *left -= count as u64;
                    return Ok(count);
                }
                Piece::Done => return Ok(0),
                Piece::Abandoned => return Err(io::Error::other("it could not be read whole at the source")),
                _ => self.piece = self.reader.piece().map_err(io::Error::other)?,
            }
        }
    }
}

fn out_of_place() -> Error {
    Error::Refused("a record out of place".into())
}
