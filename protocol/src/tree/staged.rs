//! Puts files and links in place so that each appears whole or not at all.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, SFlag, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::refusal;
use super::send::kind_of;
use crate::handshake::Token;

const PRIVATE: Mode = Mode::S_IRUSR.union(Mode::S_IWUSR);

/// A name that is removed again unless it is renamed.
struct Temporary<'a> {
    folder: BorrowedFd<'a>,
    name: String,
}

impl<'a> Temporary<'a> {
    fn new(folder: BorrowedFd<'a>) -> Self {
        Self { folder, name: format!(".boxlink-{}", Token::random()) }
    }

    /// Replaces only files and links: a rename would as readily remove /dev/null.
    fn rename_to(&self, name: &OsStr) -> io::Result<()> {
        match fstatat(self.folder, name, AtFlags::AT_SYMLINK_NOFOLLOW).map(|stat| kind_of(&stat)) {
            Err(_) | Ok(SFlag::S_IFREG | SFlag::S_IFLNK) => {}
            Ok(SFlag::S_IFDIR) => return Err(refusal("a file cannot replace a folder")),
            Ok(_) => return Err(refusal("a file cannot replace a device, fifo or socket")),
        }
        Ok(renameat(self.folder, self.name.as_str(), self.folder, name)?)
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        // Renaming onto another name of the same file succeeds and leaves this one behind.
        let _ = unlinkat(self.folder, self.name.as_str(), UnlinkatFlags::NoRemoveDir);
    }
}

/// Has `make` create an entry called `name`, replacing an existing one in a single step.
pub fn place(
    folder: BorrowedFd<'_>,
    name: &OsStr,
    mut make: impl FnMut(&OsStr) -> nix::Result<()>,
) -> io::Result<()> {
    match make(name) {
        Err(Errno::EEXIST) => {
            let temporary = Temporary::new(folder);
            make(temporary.name.as_ref())?;
            temporary.rename_to(name)
        }
        other => Ok(other?),
    }
}

/// How files are kept out of sight while they are written.
#[derive(Debug, Clone, Copy)]
pub struct Stage {
    nameless: bool,
}

/// A file that is not in place yet. Dropping it leaves nothing behind.
pub struct Staged<'a> {
    pub file: File,
    folder: BorrowedFd<'a>,
    temporary: Option<Temporary<'a>>,
}

impl Stage {
    pub fn new() -> Self {
        Self { nameless: nameless::is_usable() }
    }

    /// Prefers a file with no name, which not even `kill -9` can leave behind.
    pub fn create(self, folder: BorrowedFd<'_>) -> io::Result<Staged<'_>> {
        match self.nameless.then(|| nameless::create(folder)) {
            Some(Err(Errno::EOPNOTSUPP)) | None => {
                let temporary = Temporary::new(folder);
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                let file = openat(folder, temporary.name.as_str(), flags, PRIVATE)?.into();
                Ok(Staged { file, folder, temporary: Some(temporary) })
            }
            Some(file) => Ok(Staged { file: file?, folder, temporary: None }),
        }
    }
}

impl Staged<'_> {
    pub fn commit(self, name: &OsStr) -> io::Result<()> {
        match &self.temporary {
            Some(temporary) => {
                // Network file systems report a failed write only when the file is closed.
                nix::unistd::close(self.file)?;
                temporary.rename_to(name)
            }
            None => place(self.folder, name, |name| nameless::link(&self.file, self.folder, name)),
        }
    }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use nix::unistd::linkat;

    use super::*;

    pub fn is_usable() -> bool {
        std::path::Path::new("/proc/self/fd").exists()
    }

    pub fn create(folder: BorrowedFd<'_>) -> nix::Result<File> {
        openat(folder, c".", OFlag::O_WRONLY | OFlag::O_TMPFILE | OFlag::O_CLOEXEC, PRIVATE).map(File::from)
    }

    pub fn link(file: &File, folder: BorrowedFd<'_>, name: &OsStr) -> nix::Result<()> {
        match linkat(file, c"", folder, name, AtFlags::AT_EMPTY_PATH) {
            // Before Linux 6.10, only root may link by descriptor.
            Err(Errno::ENOENT) => {
                let path = format!("/proc/self/fd/{}", file.as_raw_fd());
                linkat(folder, path.as_str(), folder, name, AtFlags::AT_SYMLINK_FOLLOW)
            }
            other => other,
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub fn is_usable() -> bool {
        false
    }

    pub fn create(_: BorrowedFd<'_>) -> nix::Result<File> {
        Err(Errno::EOPNOTSUPP)
    }

    pub fn link(_: &File, _: BorrowedFd<'_>, _: &OsStr) -> nix::Result<()> {
        Err(Errno::EOPNOTSUPP)
    }
}
