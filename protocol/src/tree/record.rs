//! The format of a tree on the wire, and its writer.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use nix::sys::stat::FileStat;
use nix::sys::time::TimeSpec;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::{Problem, Progress};
use crate::codec::{self, Message, PREFIX_LEN};
use crate::frame::MAX_PAYLOAD;
use crate::os::{self, OsBytes};
use crate::session::{self, Sender};

/// Set in a length prefix that is followed by a file's raw bytes instead of a record.
pub const RAW: u32 = 1 << 31;

/// A batch goes out once it has less room than this, so that most records do not straddle two.
const SLACK: usize = 1 << 10;

/// One step through a tree. Names are single components, so no record can leave its folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Record {
    /// Comes first: whether there are several roots, and the total size if it was asked for.
    Start {
        several: bool,
        total: Option<u64>,
    },
    /// Goes into a folder. Without `meta` it is only on the way to something else.
    Enter {
        name: OsBytes,
        meta: Option<Meta>,
    },
    /// Goes into a root whose contents are copied without it.
    Contents(Meta),
    /// Leaves the last folder entered.
    Leave,
    /// Starts a file. Files with `linked` set are numbered from 0, for hard links to name.
    File {
        name: OsBytes,
        meta: Meta,
        linked: bool,
    },
    /// Skips this many bytes of the file.
    Hole(u64),
    /// The file is whole.
    Done,
    /// The file could not be read whole, and is to be dropped.
    Abandon,
    Symlink {
        name: OsBytes,
        meta: Meta,
        target: OsBytes,
    },
    HardLink {
        name: OsBytes,
        to: u64,
    },
    /// Something that the sender left out.
    Problem(Problem),
    /// Comes last.
    End,
}

impl Message for Record {
    const LIMIT: usize = 16 << 10;
}

/// A moment, since 1970.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Time {
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl From<Time> for TimeSpec {
    fn from(time: Time) -> Self {
        // Larger values mean "now" and "leave alone" to the kernel.
        Self::new(time.seconds, time.nanoseconds.min(999_999_999).into())
    }
}

/// What is kept about a file besides its content.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Meta {
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub accessed: Time,
    pub modified: Time,
}

impl From<&FileStat> for Meta {
    fn from(stat: &FileStat) -> Self {
        let time =
            |seconds, nanoseconds| Time { seconds, nanoseconds: u32::try_from(nanoseconds).unwrap_or(0) };
        Self {
            mode: (stat.st_mode & 0o7777) as u16,
            uid: stat.st_uid,
            gid: stat.st_gid,
            accessed: time(stat.st_atime, stat.st_atime_nsec),
            modified: time(stat.st_mtime, stat.st_mtime_nsec),
        }
    }
}

/// Packs records and file data into frame-sized batches.
#[derive(Debug)]
pub struct Writer {
    sender: Sender,
    runtime: Handle,
    batch: BytesMut,
    progress: Arc<Progress>,
}

impl Writer {
    /// A writer for use on one of tokio's blocking threads.
    pub fn new(sender: Sender, progress: Arc<Progress>) -> Self {
        Self { sender, runtime: Handle::current(), batch: BytesMut::with_capacity(MAX_PAYLOAD), progress }
    }

    /// Writes a record.
    pub fn record(&mut self, record: &Record) -> Result<(), session::Error> {
        match record {
            Record::Start { total, .. } => self.progress.expect(*total),
            Record::Hole(bytes) => self.progress.advance(*bytes),
            _ => {}
        }
        self.make_room()?;
        Ok(codec::encode_into(record, &mut self.batch)?)
    }

    /// Adds to the current file with one read of `file`. The inner result is that of the read.
    pub fn read_from(&mut self, file: impl AsFd, most: u64) -> Result<io::Result<usize>, session::Error> {
        let most = usize::try_from(most).unwrap_or(usize::MAX);
        self.raw(|batch, room| os::read_into(file, batch, room.min(most)))
    }

    /// Adds `bytes` to the current file.
    pub fn bytes(&mut self, mut bytes: &[u8]) -> Result<(), session::Error> {
        while !bytes.is_empty() {
            let _infallible = self.raw(|batch, room| {
                let now = bytes.split_off(..room.min(bytes.len())).unwrap_or_default();
                batch.put_slice(now);
                Ok(now.len())
            })?;
        }
        Ok(())
    }

    fn raw(
        &mut self,
        fill: impl FnOnce(&mut BytesMut, usize) -> io::Result<usize>,
    ) -> Result<io::Result<usize>, session::Error> {
        self.make_room()?;
        let start = self.batch.len();
        self.batch.put_u32(0);
        let filled = fill(&mut self.batch, MAX_PAYLOAD - start - PREFIX_LEN);
        match filled.as_ref().ok().and_then(|&count| u32::try_from(count).ok()) {
            None | Some(0) => self.batch.truncate(start),
            Some(count) => {
                self.batch[start..start + PREFIX_LEN].copy_from_slice(&(RAW | count).to_be_bytes());
                self.progress.advance(count.into());
            }
        }
        Ok(filled)
    }

    fn make_room(&mut self) -> Result<(), session::Error> {
        if self.batch.len() + SLACK > MAX_PAYLOAD { self.flush() } else { Ok(()) }
    }

    /// Sends what has been written so far.
    pub fn flush(&mut self) -> Result<(), session::Error> {
        let batch = std::mem::replace(&mut self.batch, BytesMut::with_capacity(MAX_PAYLOAD));
        self.runtime.block_on(self.sender.send(batch.freeze()))
    }

    /// Ends the tree.
    pub fn finish(mut self) -> Result<(), session::Error> {
        self.record(&Record::End)?;
        self.runtime.block_on(self.sender.send(self.batch.freeze()))?;
        self.sender.finish();
        Ok(())
    }
}
