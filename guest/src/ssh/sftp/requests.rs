//! What each of the protocol's own requests does.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, ReadDir};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;

use super::attributes::{self, Changes};
use super::extensions;
use super::wire::{Fields, MAX_DATA, Reply, kind};

/// Below the usual limit on descriptors.
pub const MAX_HANDLES: usize = 1000;

/// This many of the longest names fit in a packet.
const NAMES_PER_REPLY: usize = 256;

enum Open {
    File(File),
    Folder(ReadDir),
}

#[derive(Default)]
pub struct Server {
    /// Handles are never reused, so a stale one cannot reach another file.
    open: HashMap<Vec<u8>, Open>,
    opened: u64,
}

impl Server {
    /// Writes the fields of the reply and returns its type. The caller writes those of a status.
    pub fn answer(&mut self, request: u8, fields: &mut Fields<'_>, reply: &mut Reply) -> io::Result<u8> {
        let described = |metadata: Metadata, reply: &mut Reply| {
            attributes::write(&metadata, reply);
            kind::ATTRS
        };
        Ok(match request {
            kind::OPEN => self.keep(|| open(fields).map(Open::File), reply)?,
            kind::OPENDIR => self.keep(|| fs::read_dir(fields.path()?).map(Open::Folder), reply)?,
            kind::READ => read(self.file(fields)?, fields.u64()?, fields.u32()?, reply)?,
            kind::READDIR => match self.open.get_mut(fields.string()?) {
                Some(Open::Folder(entries)) => list(entries, reply)?,
                _ => return Err(Errno::EBADF.into()),
            },
            kind::STAT => described(fields.path()?.metadata()?, reply),
            kind::LSTAT => described(fields.path()?.symlink_metadata()?, reply),
            kind::FSTAT => described(self.file(fields)?.metadata()?, reply),
            kind::REALPATH => reply.path(&real_path(fields.path()?)?),
            kind::READLINK => reply.path(&fields.path()?.read_link()?),
            kind::EXTENDED => extensions::answer(self, fields, reply)?,
            _ => self.change(request, fields).map(|()| kind::STATUS)?,
        })
    }

    fn change(&mut self, request: u8, fields: &mut Fields<'_>) -> io::Result<()> {
        match request {
            kind::CLOSE => match self.open.remove(fields.string()?).ok_or(Errno::EBADF)? {
                // A network file system may report a failed write only now.
                Open::File(file) => Ok(nix::unistd::close(file)?),
                Open::Folder(_) => Ok(()),
            },
            kind::WRITE => {
                let (file, offset) = (self.file(fields)?, fields.u64()?);
                file.write_all_at(fields.string()?, offset)
            }
            kind::SETSTAT => {
                let path = fields.path()?;
                Changes::read(fields)?.apply_to_path(path)
            }
            kind::FSETSTAT => {
                let file = self.file(fields)?;
                Changes::read(fields)?.apply_to_file(file)
            }
            kind::MKDIR => {
                let path = fields.path()?;
                DirBuilder::new().mode(Changes::read(fields)?.mode.unwrap_or(0o777)).create(path)
            }
            kind::REMOVE => fs::remove_file(fields.path()?),
            kind::RMDIR => fs::remove_dir(fields.path()?),
            kind::RENAME => match (fields.path()?, fields.path()?) {
                (_, to) if to.symlink_metadata().is_ok() => Err(Errno::EEXIST.into()),
                (from, to) => fs::rename(from, to),
            },
            // Clients follow OpenSSH, which has these two the other way round from the draft.
            kind::SYMLINK => symlink(fields.path()?, fields.path()?),
            _ => Err(ErrorKind::Unsupported.into()),
        }
    }

    /// The file whose handle is the next field.
    pub fn file(&self, fields: &mut Fields<'_>) -> io::Result<&File> {
        match self.open.get(fields.string()?) {
            Some(Open::File(file)) => Ok(file),
            _ => Err(Errno::EBADF.into()),
        }
    }

    fn keep(&mut self, open: impl FnOnce() -> io::Result<Open>, reply: &mut Reply) -> io::Result<u8> {
        if self.open.len() >= MAX_HANDLES {
            return Err(Errno::EMFILE.into());
        }
        self.opened += 1;
        let handle = self.opened.to_be_bytes();
        self.open.insert(handle.into(), open()?);
        reply.string(&handle);
        Ok(kind::HANDLE)
    }
}

fn open(fields: &mut Fields<'_>) -> io::Result<File> {
    const READ: u32 = 1;
    const WRITE: u32 = 2;
    const OTHERS: [(u32, libc::c_int); 4] =
        [(4, libc::O_APPEND), (8, libc::O_CREAT), (16, libc::O_TRUNC), (32, libc::O_EXCL)];
    let (path, flags, changes) = (fields.path()?, fields.u32()?, Changes::read(fields)?);
    let others = OTHERS.iter().filter(|(bit, _)| flags & bit != 0).fold(0, |all, (_, flag)| all | flag);
    OpenOptions::new()
        .read(flags & READ != 0 || flags & WRITE == 0)
        .write(flags & WRITE != 0)
        // Waiting for the other end of a named pipe would hold up every later request.
        .custom_flags(others | libc::O_NONBLOCK | libc::O_NOCTTY)
        .mode(changes.mode.unwrap_or(0o666))
        .open(path)
}

fn read(file: &File, offset: u64, wanted: u32, reply: &mut Reply) -> io::Result<u8> {
    match reply.fill(MAX_DATA.min(wanted as usize), |space| file.read_at(space, offset))? {
        0 if wanted > 0 => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(kind::DATA),
    }
}

fn list(entries: &mut ReadDir, reply: &mut Reply) -> io::Result<u8> {
    let described = entries.map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.metadata()?))));
    let still_there =
        described.filter(|entry| !matches!(entry, Err(error) if error.kind() == ErrorKind::NotFound));
    let batch = still_there.take(NAMES_PER_REPLY).collect::<io::Result<Vec<_>>>()?;
    if batch.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    reply.count(batch.len());
    for (name, metadata) in batch {
        reply.string(name.as_bytes());
        reply.string(&[attributes::listing(&metadata).as_bytes(), name.as_bytes()].concat());
        attributes::write(&metadata, reply);
    }
    Ok(kind::NAME)
}

/// The last part need not exist: `scp -r` asks about the folder that it is going to make.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    path.canonicalize().or_else(|error| match (error.kind(), path.parent(), path.file_name()) {
        (ErrorKind::NotFound, Some(parent), Some(name)) => Ok(parent.canonicalize()?.join(name)),
        _ => Err(error),
    })
}
