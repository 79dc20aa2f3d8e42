//! Puts files and links in place so that each appears whole or not at all.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstatat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

use crate::handshake::Token;
use crate::os::{kind_of, wall_clock};

const PREFIX: &str = ".boxlink-";

/// A name that is only waiting to be renamed is never older than this.
const IN_USE_SECONDS: u64 = 1;

const PRIVATE: Mode = Mode::S_IRUSR.union(Mode::S_IWUSR);

/// A name that is removed again unless it is renamed.
#[derive(Debug)]
pub struct Temporary<'a> {
    folder: BorrowedFd<'a>,
    name: String,
}

impl<'a> Temporary<'a> {
    /// Whether `name` is one that was chosen here, which only a kill leaves behind.
    pub fn is_leftover(name: &[u8]) -> bool {
        let token = name.strip_prefix(PREFIX.as_bytes());
        token.is_some_and(|token| token.len() == 16 && token.iter().all(u8::is_ascii_hexdigit))
    }

    /// Chooses a name in `folder`, and makes nothing.
    pub fn new(folder: BorrowedFd<'a>) -> Self {
        Self::named(folder, Token::random())
    }

    /// The same with a name that can be found again. It must not be in use.
    pub fn named(folder: BorrowedFd<'a>, token: Token) -> Self {
        Self { folder, name: format!("{PREFIX}{token}") }
    }

    /// Has `make` create an entry that is about to replace `target`.
    ///
    /// Its name follows from the target's, so that the next attempt removes one that a kill left behind.
    fn beside(
        folder: BorrowedFd<'a>,
        target: &OsStr,
        mut make: impl FnMut(&OsStr) -> nix::Result<()>,
    ) -> nix::Result<Self> {
        let usual = Self::named(folder, Token(BuildHasherDefault::<DefaultHasher>::new().hash_one(target)));
        let Err(errno) = make(usual.name()) else { return Ok(usual) };
        let is_old = |stat: FileStat| stat.st_ctime.unsigned_abs() + IN_USE_SECONDS < wall_clock().as_secs();
        if !usual.stat(usual.name()).is_ok_and(is_old) {
            usual.keep();
        }
        let other = Self::new(folder);
        if errno == Errno::EEXIST { make(other.name()).map(|()| other) } else { Err(errno) }
    }

    /// Leaves whatever has the name where it is.
    pub fn keep(mut self) {
        drop(std::mem::take(&mut self.name));
        std::mem::forget(self);
    }

    /// The name, for the caller to create.
    pub fn name(&self) -> &OsStr {
        self.name.as_ref()
    }

    /// Fails with `EEXIST` if anything is called `name`.
    pub fn rename_to_vacant(&self, name: &OsStr) -> nix::Result<()> {
        match linkat(self.folder, self.name(), self.folder, name, AtFlags::empty()) {
            // The file system has no hard links.
            Err(Errno::EPERM | Errno::EOPNOTSUPP) if self.stat(name).is_err() => {
                renameat(self.folder, self.name(), self.folder, name)
            }
            other => other,
        }
    }

    /// Replaces `name` if it is `expected`, and says whether it was.
    ///
    /// Where the system can exchange two names, what was displaced is judged again, which leaves no gap.
    pub fn replace_if(&self, name: &OsStr, expected: impl Fn(&FileStat) -> bool) -> nix::Result<bool> {
        let holds_expected = |name| self.stat(name).is_ok_and(|stat| expected(&stat));
        if !holds_expected(name) {
            return Ok(false);
        }
        match system::exchange(self.folder, self.name(), name) {
            Ok(()) if holds_expected(self.name()) => Ok(true),
            Ok(()) => system::exchange(self.folder, self.name(), name).map(|()| false),
            Err(_) => renameat(self.folder, self.name(), self.folder, name).map(|()| true),
        }
    }

    fn stat(&self, name: &OsStr) -> nix::Result<FileStat> {
        fstatat(self.folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)
    }

    /// Replaces only files and links: a rename would as readily remove /dev/null.
    pub fn rename_to(&self, name: &OsStr) -> io::Result<()> {
        match self.stat(name).map(|stat| kind_of(&stat)) {
            Err(_) | Ok(SFlag::S_IFREG | SFlag::S_IFLNK) => {}
            Ok(SFlag::S_IFDIR) => return Err(io::Error::other("a file cannot replace a folder")),
            Ok(_) => return Err(io::Error::other("a file cannot replace a device, fifo or socket")),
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
            let temporary = Temporary::beside(folder, name, make)?;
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
#[derive(Debug)]
pub struct Staged<'a> {
    /// It starts with mode 0600.
    pub file: File,
    folder: BorrowedFd<'a>,
    temporary: Option<Temporary<'a>>,
}

impl Default for Stage {
    fn default() -> Self {
        Self { nameless: system::is_usable() }
    }
}

impl Stage {
    /// Prefers a file with no name, which not even `kill -9` can leave behind.
    pub fn create(self, folder: BorrowedFd<'_>) -> io::Result<Staged<'_>> {
        match self.nameless.then(|| system::create(folder)) {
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

impl<'a> Staged<'a> {
    /// Gives the file its name, and fails with `EEXIST` if anything has it.
    pub fn commit_to_vacant(self, name: &OsStr) -> nix::Result<()> {
        match &self.temporary {
            Some(temporary) => nix::unistd::close(self.file).and_then(|()| temporary.rename_to_vacant(name)),
            None => system::link(&self.file, self.folder, name),
        }
    }

    /// Gives the file a name, though not yet its own.
    pub fn into_temporary(self, token: Token) -> io::Result<Temporary<'a>> {
        let Some(temporary) = self.temporary else {
            let temporary = Temporary::named(self.folder, token);
            return Ok(system::link(&self.file, self.folder, temporary.name()).map(|()| temporary)?);
        };
        Ok(nix::unistd::close(self.file).map(|()| temporary)?)
    }

    /// Gives the file its name, in place of any file or link that has it.
    pub fn commit(self, name: &OsStr) -> io::Result<()> {
        match &self.temporary {
            Some(temporary) => {
                // Network file systems report a failed write only when the file is closed.
                nix::unistd::close(self.file)?;
                temporary.rename_to(name)
            }
            None => place(self.folder, name, |name| system::link(&self.file, self.folder, name)),
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsRawFd;

    use super::*;

    pub fn is_usable() -> bool {
        std::path::Path::new("/proc/self/fd").exists()
    }

    pub fn create(folder: BorrowedFd<'_>) -> nix::Result<File> {
        openat(folder, c".", OFlag::O_WRONLY | OFlag::O_TMPFILE | OFlag::O_CLOEXEC, PRIVATE).map(File::from)
    }

    pub fn exchange(folder: BorrowedFd<'_>, one: &OsStr, other: &OsStr) -> nix::Result<()> {
        nix::fcntl::renameat2(folder, one, folder, other, nix::fcntl::RenameFlags::RENAME_EXCHANGE)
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
mod system {
    use super::*;

    pub fn is_usable() -> bool {
        false
    }

    pub fn create(_: BorrowedFd<'_>) -> nix::Result<File> {
        Err(Errno::EOPNOTSUPP)
    }

    pub fn exchange(_: BorrowedFd<'_>, _: &OsStr, _: &OsStr) -> nix::Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    pub fn link(_: &File, _: BorrowedFd<'_>, _: &OsStr) -> nix::Result<()> {
        Err(Errno::EOPNOTSUPP)
    }
}
