//! Keeps a tree that never ends from filling a disk.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::statvfs::fstatvfs;

use super::Error;

/// What a copy leaves free: this much, or on a small disk this share of it.
const RESERVE: u64 = 1 << 30;
const RESERVE_SHARE: u64 = 20;

/// The same for the number of files.
const RESERVED_FILES: u64 = 100_000;

/// A smaller copy is never refused, so that a disk that is nearly full can still be used.
const CHECK_EVERY: u64 = 8 << 20;

/// The disks that a copy writes to.
#[derive(Debug, Default)]
pub struct Room {
    disks: Vec<OwnedFd>,
    unchecked: u64,
}

impl Room {
    pub fn watch(&mut self, on_disk: OwnedFd) {
        self.disks.push(on_disk);
    }

    /// Notes that `bytes` are about to be written.
    pub fn take(&mut self, bytes: u64) -> Result<(), Error> {
        self.unchecked = self.unchecked.saturating_add(bytes);
        if self.unchecked < CHECK_EVERY {
            return Ok(());
        }
        // A full disk is checked again at every step, so a receiver that carries on gets no further.
        if self.disks.iter().any(is_nearly_full) {
            return Err(Error::NoRoom);
        }
        self.unchecked = 0;
        Ok(())
    }

    /// Takes room for all that is read from `content`.
    pub fn meter(&mut self, content: impl Read) -> impl Read {
        Metered(self, content)
    }
}

struct Metered<'a, R>(&'a mut Room, R);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.1.read(into)?;
        self.0.take(count as u64).map(|()| count).map_err(io::Error::other)
    }
}

/// Whether a file's disk is down to the reserve. What cannot say how large it is, such as a pipe, never is.
#[allow(clippy::useless_conversion, reason = "the counts are narrower on macOS")]
pub fn is_nearly_full(on_disk: impl AsFd) -> bool {
    let is_low = |free: u64, all: u64, reserve: u64| free < reserve.min(all / RESERVE_SHARE);
    fstatvfs(on_disk).is_ok_and(|disk| {
        let reserved_blocks = RESERVE / u64::from(disk.fragment_size()).max(1);
        is_low(disk.blocks_available().into(), disk.blocks().into(), reserved_blocks)
            || is_low(disk.files_available().into(), disk.files().into(), RESERVED_FILES)
    })
}
