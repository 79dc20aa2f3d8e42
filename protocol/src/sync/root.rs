//! Reaches paths below a folder one handle at a time, and says what is there.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::{Kind, Seen, Signature, Version};
use crate::digest::copy_hashed;
use crate::os::{self, kind_of};

/// How long two changes can go on getting the same time, where times have fractions and where not.
const TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// The longest path that the system takes.
pub const MAX_PATH: usize = 4095;

/// Whether `path` is relative, with only ordinary names in it.
pub fn is_plain_path(path: &[u8]) -> bool {
    path.len() <= MAX_PATH
        && !path.contains(&0)
        && path.split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b".."))
}

/// A folder. It keeps the handles of the last path open, so paths in order cost one call each.
#[derive(Debug)]
pub struct Root {
    top: OwnedFd,
    open: Vec<(Vec<u8>, OwnedFd)>,
    /// Applies to what is made below it, besides the process's own.
    pub(super) umask: u32,
}

impl Root {
    /// Opens the folder at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { top: nix::fcntl::open(path, FOLDER, Mode::empty())?, open: Vec::new(), umask: 0 })
    }

    fn innermost(&self) -> BorrowedFd<'_> {
        self.open.last().map_or(&self.top, |(_, folder)| folder).as_fd()
    }

    /// The folder that holds `path`, made if `create` says so, and the last name. A link on the way is `ELOOP`.
    pub(super) fn locate<'p>(
        &mut self,
        path: &'p [u8],
        create: bool,
    ) -> nix::Result<(BorrowedFd<'_>, &'p OsStr)> {
        let mut names = path.split(|&byte| byte == b'/');
        let last = names.next_back().filter(|_| is_plain_path(path)).ok_or(Errno::EINVAL)?;
        let shared = self.open.iter().zip(names.clone()).take_while(|((open, _), name)| open == name).count();
        self.open.truncate(shared);
        for name in names.skip(shared) {
            let parent = self.innermost();
            if create {
                let _ =
                    mkdirat(parent, name, Mode::from_bits_truncate(0o777 & !self.umask as nix::libc::mode_t));
            }
            let folder =
                openat(parent, name, FOLDER | OFlag::O_NOFOLLOW, Mode::empty()).map_err(|errno| {
                    let is_link = fstatat(parent, name, AtFlags::AT_SYMLINK_NOFOLLOW)
                        .is_ok_and(|stat| kind_of(&stat) == SFlag::S_IFLNK);
                    if is_link { Errno::ELOOP } else { errno }
                })?;
            self.open.push((name.into(), folder));
        }
        Ok((self.innermost(), OsStr::from_bytes(last)))
    }

    /// Removes the folders of the last path that are empty now, as git does.
    pub(super) fn prune(&mut self) {
        while let Some((name, folder)) = self.open.pop() {
            if unlinkat(self.innermost(), name.as_slice(), UnlinkatFlags::RemoveDir).is_err() {
                return self.open.push((name, folder));
            }
        }
    }

    /// What `lstat` says of `path`.
    pub fn stat(&mut self, path: &[u8]) -> nix::Result<FileStat> {
        let (folder, name) = self.locate(path, false)?;
        fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)
    }

    /// Whether anything is at `path`, short of a link on the way.
    pub fn has(&mut self, path: &[u8]) -> io::Result<bool> {
        match self.stat(path) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EINVAL | Errno::ENAMETOOLONG) => {
                Ok(false)
            }
            other => Ok(other.map(|_| true)?),
        }
    }

    /// What is at `path`.
    pub fn inspect(&mut self, path: &[u8]) -> Seen {
        match self.read(path, io::sink()) {
            Ok(Some((version, stat))) => Seen::Present(version, signature(&stat, os::wall_clock())),
            Ok(None) => Seen::Absent,
            Err(error) if error.raw_os_error() == Some(Errno::ELOOP as i32) => Seen::BehindLink,
            Err(error) => Seen::Unreadable(os::reason(&error)),
        }
    }

    /// Copies a file's content or a link's target to `to`. The `stat` is from before the first byte was read.
    pub fn read(&mut self, path: &[u8], to: impl Write) -> io::Result<Option<(Version, FileStat)>> {
        let stat = match self.stat(path) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(None),
            other => other?,
        };
        let (folder, name) = self.locate(path, false)?;
        match kind_of(&stat) {
            SFlag::S_IFDIR => Ok(None),
            SFlag::S_IFLNK => {
                let target = readlinkat(folder, name)?;
                let digest = copy_hashed(target.as_bytes(), to)?;
                Ok(Some((Version { kind: Kind::Link, size: target.len() as u64, digest }, stat)))
            }
            SFlag::S_IFREG => {
                let flags = OFlag::O_RDONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
                let file = File::from(openat(folder, name, flags, Mode::empty())?);
                let stat = fstat(&file)?;
                let mut content = file.take(stat.st_size.unsigned_abs());
                let digest = copy_hashed(&mut content, to)?;
                let kind = if stat.st_mode & 0o100 == 0 { Kind::File } else { Kind::Executable };
                Ok(Some((
                    Version { kind, size: stat.st_size.unsigned_abs() - content.limit(), digest },
                    stat,
                )))
            }
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a file, a folder or a link")),
        }
    }
}

/// What is at each of `paths` below `folder`, which need not exist.
pub fn inspect(folder: &Path, paths: &[os::OsBytes]) -> io::Result<Vec<Seen>> {
    match Root::open(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(vec![Seen::Absent; paths.len()]),
        other => other.map(|mut root| paths.iter().map(|path| root.inspect(&path.0)).collect()),
    }
}

const FOLDER: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);

pub(super) fn signature(stat: &FileStat, now: Duration) -> Option<Signature> {
    let changed = Duration::new(stat.st_ctime.try_into().ok()?, stat.st_ctime_nsec.try_into().ok()?);
    let mut hasher = DefaultHasher::new();
    (identity(stat), changed).hash(&mut hasher);
    (now.abs_diff(changed) > if changed.subsec_nanos() == 0 { COARSE_TICK } else { TICK })
        .then(|| Signature(hasher.finish()))
}

/// What an edit changes and a rename does not.
pub(super) fn identity(stat: &FileStat) -> impl Hash + Eq + use<> {
    (stat.st_ino, stat.st_mode, stat.st_size, stat.st_mtime, stat.st_mtime_nsec)
}
