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

/// How much of something a disk has free, and how much of that is to stay so.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Supply {
    pub free: u64,
    pub reserve: u64,
}

impl Supply {
    /// What may still be used.
    pub fn above_reserve(self) -> u64 {
        self.free.saturating_sub(self.reserve)
    }
}

/// What is left on a disk.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Space {
    pub bytes: Supply,
    pub files: Supply,
}

impl Space {
    /// That of a file's disk.
    #[allow(clippy::useless_conversion, reason = "the counts are narrower on macOS")]
    pub fn of(on_disk: impl AsFd) -> io::Result<Self> {
        let disk = fstatvfs(on_disk)?;
        let supply = |free: u64, all: u64, unit: u64, most: u64| Supply {
            free: free.saturating_mul(unit),
            reserve: most.min(all.saturating_mul(unit) / RESERVE_SHARE),
        };
        Ok(Self {
            bytes: supply(
                disk.blocks_available().into(),
                disk.blocks().into(),
                disk.fragment_size().into(),
                RESERVE,
            ),
            files: supply(disk.files_available().into(), disk.files().into(), 1, RESERVED_FILES),
        })
    }

    /// Whether it is down to the reserve.
    pub fn is_nearly_full(self) -> bool {
        [self.bytes, self.files].iter().any(|supply| supply.free < supply.reserve)
    }
}

/// Whether a file's disk is down to the reserve. What cannot say how large it is, such as a pipe, never is.
pub fn is_nearly_full(on_disk: impl AsFd) -> bool {
    Space::of(on_disk).is_ok_and(Space::is_nearly_full)
}
