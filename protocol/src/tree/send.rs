//! Walks files and folders by directory handle, and writes them as records.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, readlinkat};
use nix::libc::{dev_t, ino_t};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, fstatat};
use nix::unistd::{Whence, lseek};
use walkdir::WalkDir;

use super::record::{Record, Writer};
use super::roots::{self, root_name};
use super::{MAX_DEPTH, Problem, Sources, refusal};
use crate::os::{OsBytes, kind_of};
use crate::session;

/// A file smaller than this is not worth two calls to look for holes, unless it is short of blocks.
const SEEK_HOLES_FROM: i64 = 1 << 20;

const BLOCK_SIZE: i64 = 512;

/// Sends `sources`. Whatever cannot be read is named in the stream, and the rest still goes.
pub fn send(sources: &Sources, mut writer: Writer) -> Result<(), session::Error> {
    let paths = roots::expand(sources);
    let total = sources.measure.then(|| paths.iter().map(|path| measure(sources, path)).sum());
    writer.record(&Record::Start { several: paths.len() > 1, total })?;
    let mut walk =
        Walk { writer, path: Vec::new(), levels: Vec::new(), links: HashMap::new(), linked_files: 0 };
    let mut names = HashSet::new();
    for path in &paths {
        walk.path.clone_from(path);
        let outcome = match root_name(path) {
            Some(name) if !names.insert(name) => Err(refusal("another source has the same name").into()),
            name => walk.root(sources, name),
        };
        walk.settle(outcome)?;
        walk.descend()?;
    }
    walk.writer.finish()
}

/// Sends these paths below `folder` as its contents. A folder among them goes empty, and a hard link as a file.
pub fn send_listed<'a>(
    folder: &Path,
    paths: impl IntoIterator<Item = &'a [u8]>,
    mut writer: Writer,
) -> Result<(), session::Error> {
    let mut selection = Selection::default();
    for path in paths.into_iter().filter(|path| crate::sync::is_plain_path(path)) {
        let names = path.split(|&byte| byte == b'/').filter_map(|name| CString::new(name).ok());
        names.fold(&mut selection, |selection, name| selection.0.entry(name).or_default());
    }
    writer.record(&Record::Start { several: false, total: None })?;
    let mut walk =
        Walk { writer, path: b".".into(), levels: Vec::new(), links: HashMap::new(), linked_files: 0 };
    let path = CString::new(folder.as_os_str().as_encoded_bytes()).unwrap_or_default();
    let outcome =
        walk.folder(Entry { folder: AT_FDCWD, path: &path, follow: true, name: None }, Some(selection));
    walk.settle(outcome.map(Some))?;
    walk.descend()?;
    walk.writer.finish()
}

/// The names to take from a folder, each with those to take from it in turn.
#[derive(Default)]
struct Selection(BTreeMap<CString, Selection>);

/// An entry that is still to be sent, and what is known of it.
enum Pending {
    Listed(Option<Type>),
    Selected(Selection),
}

fn measure(sources: &Sources, path: &[u8]) -> u64 {
    let entries = WalkDir::new(roots::resolve(&sources.base, path)).follow_root_links(sources.follow);
    let sizes = entries.into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    sizes.filter(|meta| meta.is_file()).fold(0, |sum, meta| meta.len().saturating_add(sum))
}

/// Whether a failure concerns one entry or the whole copy.
enum Fault {
    Entry(io::Error),
    Stream(session::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Entry(error)
    }
}

impl From<Errno> for Fault {
    fn from(error: Errno) -> Self {
        Self::Entry(error.into())
    }
}

impl From<session::Error> for Fault {
    fn from(error: session::Error) -> Self {
        Self::Stream(error)
    }
}

/// How to reach an entry, and what to call it.
#[derive(Clone, Copy)]
struct Entry<'a> {
    folder: BorrowedFd<'a>,
    path: &'a CStr,
    follow: bool,
    /// `None` for a folder that stands for its contents.
    name: Option<&'a [u8]>,
}

impl Entry<'_> {
    fn open(self, flags: OFlag) -> nix::Result<OwnedFd> {
        let links = if self.follow { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        // A fifo put in a file's place would otherwise block the open.
        let careful = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        openat(self.folder, self.path, flags | links | careful, Mode::empty())
    }

    fn stat(self) -> nix::Result<FileStat> {
        fstatat(
            self.folder,
            self.path,
            if self.follow { AtFlags::empty() } else { AtFlags::AT_SYMLINK_NOFOLLOW },
        )
    }

    fn name(self) -> OsBytes {
        OsBytes(self.name.unwrap_or_default().to_vec())
    }
}

/// A folder that is being sent.
struct Level {
    folder: Dir,
    /// What is left of it, last first.
    entries: Vec<(CString, Pending)>,
    path_len: usize,
}

struct Walk {
    writer: Writer,
    /// The current entry, for naming it in a problem.
    path: Vec<u8>,
    levels: Vec<Level>,
    /// The files with several names that have been sent, and their numbers.
    links: HashMap<(dev_t, ino_t), u64>,
    linked_files: u64,
}

impl Walk {
    fn root(&mut self, sources: &Sources, name: Option<&[u8]>) -> Result<Option<Level>, Fault> {
        let path = roots::resolve(&sources.base, &self.path).into_os_string().into_vec();
        let path = CString::new(path).map_err(|_| Errno::EINVAL)?;
        self.entry(
            Entry { folder: AT_FDCWD, path: &path, follow: sources.follow, name },
            Pending::Listed(None),
        )
    }

    fn descend(&mut self) -> Result<(), session::Error> {
        while let Some(mut level) = self.levels.pop() {
            let Some((name, kind)) = level.entries.pop() else {
                self.writer.record(&Record::Leave)?;
                continue;
            };
            self.path.truncate(level.path_len);
            self.path.push(b'/');
            self.path.extend_from_slice(name.to_bytes());
            let folder = level.folder.as_fd();
            let outcome =
                self.entry(Entry { folder, path: &name, follow: false, name: Some(name.to_bytes()) }, kind);
            self.levels.push(level);
            self.settle(outcome)?;
        }
        Ok(())
    }

    fn settle(&mut self, outcome: Result<Option<Level>, Fault>) -> Result<(), session::Error> {
        match outcome {
            Ok(entered) => self.levels.extend(entered),
            Err(Fault::Entry(error)) => {
                self.writer.record(&Record::Problem(Problem::new(&self.path, error)))?
            }
            Err(Fault::Stream(error)) => return Err(error),
        }
        Ok(())
    }

    fn entry(&mut self, entry: Entry<'_>, pending: Pending) -> Result<Option<Level>, Fault> {
        let (kind, selection) = match pending {
            Pending::Listed(Some(Type::File)) => (SFlag::S_IFREG, None),
            Pending::Listed(Some(Type::Directory)) => (SFlag::S_IFDIR, None),
            Pending::Listed(_) => (kind_of(&entry.stat()?), None),
            Pending::Selected(below) if below.0.is_empty() => (kind_of(&entry.stat()?), Some(below)),
            Pending::Selected(below) => (SFlag::S_IFDIR, Some(below)),
        };
        match kind {
            SFlag::S_IFDIR => return self.folder(entry, selection).map(Some),
            SFlag::S_IFREG => self.file(entry, selection.is_none())?,
            SFlag::S_IFLNK => {
                let (meta, target) = ((&entry.stat()?).into(), readlinkat(entry.folder, entry.path)?.into());
                self.writer.record(&Record::Symlink { name: entry.name(), meta, target })?;
            }
            SFlag::S_IFIFO => return Err(refusal("a fifo cannot be copied").into()),
            SFlag::S_IFSOCK => return Err(refusal("a socket cannot be copied").into()),
            _ => return Err(refusal("a device cannot be copied").into()),
        }
        Ok(None)
    }

    fn folder(&mut self, entry: Entry<'_>, selection: Option<Selection>) -> Result<Level, Fault> {
        // The parent is off the stack while its entry is being sent.
        if self.levels.len() + 1 >= MAX_DEPTH {
            return Err(io::Error::other(format!("more than {MAX_DEPTH} folders deep")).into());
        }
        let mut folder = Dir::from_fd(entry.open(OFlag::O_DIRECTORY)?)?;
        let meta = (&fstat(&folder)?).into();
        let entries = match selection {
            Some(Selection(names)) => {
                names.into_iter().rev().map(|(name, below)| (name, Pending::Selected(below))).collect()
            }
            None => read_folder(&mut folder)?,
        };
        self.writer.record(&match entry.name {
            Some(_) => Record::Enter { name: entry.name(), meta: Some(meta) },
            None => Record::Contents(meta),
        })?;
        let path_len = self.path.strip_suffix(b"/").unwrap_or(&self.path).len();
        Ok(Level { folder, entries, path_len })
    }

    fn file(&mut self, entry: Entry<'_>, keep_links: bool) -> Result<(), Fault> {
        let file = entry.open(OFlag::empty())?;
        let stat = fstat(&file)?;
        if kind_of(&stat) != SFlag::S_IFREG {
            return Err(changed());
        }
        let (identity, linked) = ((stat.st_dev, stat.st_ino), keep_links && stat.st_nlink > 1);
        if linked && let Some(&to) = self.links.get(&identity) {
            return Ok(self.writer.record(&Record::HardLink { name: entry.name(), to })?);
        }
        self.writer.record(&Record::File { name: entry.name(), meta: (&stat).into(), linked })?;
        let outcome = self.content(file.as_fd(), &stat);
        if linked {
            self.links.extend(outcome.is_ok().then_some((identity, self.linked_files)));
            self.linked_files += 1;
        }
        self.writer.record(if outcome.is_ok() { &Record::Done } else { &Record::Abandon })?;
        outcome
    }

    /// Sends what reading gives, since files in /proc and /sys are not the size that they claim.
    fn content(&mut self, file: BorrowedFd<'_>, before: &FileStat) -> Result<(), Fault> {
        let size = before.st_size;
        let mut offset = 0;
        let mut seek_holes = size >= SEEK_HOLES_FROM || before.st_blocks.saturating_mul(BLOCK_SIZE) < size;
        let mut data_ends = if seek_holes { 0 } else { i64::MAX };
        loop {
            if seek_holes && offset >= data_ends {
                let (starts, ends) = next_data(file, offset, size)?;
                if starts > offset {
                    self.writer.record(&Record::Hole(starts.abs_diff(offset)))?;
                }
                seek_holes = ends < size;
                (offset, data_ends) = (starts, if seek_holes { ends } else { i64::MAX });
            }
            let count = self.writer.read_from(file, data_ends.abs_diff(offset))??;
            offset = offset.saturating_add_unsigned(count as u64);
            // Checking at each read past the old size keeps a growing file from going on for ever.
            if count == 0 || offset >= size {
                let now = fstat(file)?;
                if (now.st_size, now.st_mtime, now.st_mtime_nsec)
                    != (size, before.st_mtime, before.st_mtime_nsec)
                {
                    return Err(changed());
                }
                // A file with blocks behind it tells the truth, which saves the read that finds its end.
                if count == 0 || (offset == size && before.st_blocks > 0) {
                    return Ok(());
                }
            }
        }
    }
}

fn read_folder(folder: &mut Dir) -> nix::Result<Vec<(CString, Pending)>> {
    let mut entries = Vec::new();
    for listed in folder.iter() {
        let listed = listed?;
        if listed.file_name() != c"." && listed.file_name() != c".." {
            entries.push((listed.ino(), listed.file_name().to_owned(), listed.file_type()));
        }
    }
    // Disks store inodes in this order.
    entries.sort_unstable_by_key(|&(inode, ..)| std::cmp::Reverse(inode));
    Ok(entries.into_iter().map(|(_, name, kind)| (name, Pending::Listed(kind))).collect())
}

/// Moves to the first data at or after `offset`, and says where it starts and ends.
fn next_data(file: BorrowedFd<'_>, offset: i64, size: i64) -> nix::Result<(i64, i64)> {
    let (starts, ends) = match lseek(file, offset, Whence::SeekData) {
        Ok(starts) => (starts, lseek(file, starts, Whence::SeekHole).unwrap_or(size)),
        Err(Errno::ENXIO) => (size.max(offset), size),
        // The file system knows nothing of holes.
        Err(_) => return Ok((offset, size)),
    };
    lseek(file, starts, Whence::SeekSet).map(|_| (starts, ends))
}

fn changed() -> Fault {
    refusal("it changed while it was being read").into()
}
