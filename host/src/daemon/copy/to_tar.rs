//! Writes a tree from a box as a tar stream that is safe to unpack.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use boxlink_protocol::os::OsBytes;
use boxlink_protocol::tree::record::Meta;
use boxlink_protocol::tree::{Error, Item, MAX_REMEMBERED, Piece, Problem, Reader, Report};
use tar::{Builder, EntryType, Header};
use tempfile::SpooledTempFile;

const BUFFER: usize = 256 << 10;

/// Each folder on the way is kept with its whole path.
const MAX_PATH: usize = 16 << 10;

/// A file is held in memory up to this size, and in a nameless temporary file beyond it.
const SPOOL_IN_MEMORY: usize = 8 << 20;

pub fn receive(mut reader: Reader, tar: File) -> Result<Report, Error> {
    for on_disk in [tar.try_clone(), File::open(std::env::temp_dir())].into_iter().flatten() {
        reader.leave_room_on(on_disk.into());
    }
    let builder = Builder::new(BufWriter::with_capacity(BUFFER, tar));
    let (folders, links, linked) = Default::default();
    let mut packer = Packer { builder, folders, links, linked, remembered: 0, report: Report::default() };
    let written = packer.all(&mut reader).inspect_err(|_| packer.spoil())?;
    let Packer { builder, mut report, .. } = packer;
    if let Err(error) = written.and_then(|()| builder.into_inner()?.flush()) {
        report.note(Problem::new(b"-", error));
    }
    Ok(report)
}

struct Packer {
    builder: Builder<BufWriter<File>>,
    folders: Vec<PathBuf>,
    /// The names that may be symbolic links, which no later entry may go through.
    links: HashSet<PathBuf>,
    linked: Vec<Option<PathBuf>>,
    remembered: usize,
    report: Report,
}

impl Packer {
    /// The outer result is the box's, and the inner one the output's.
    fn all(&mut self, reader: &mut Reader) -> Result<io::Result<()>, Error> {
        while let Some(item) = reader.item()? {
            if let Err(error) = self.item(item, reader)? {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    /// Promises what never comes, since tar takes an archive that stops between two entries for whole.
    fn spoil(&mut self) {
        let mut header = Header::new_ustar();
        header.set_entry_type(EntryType::XHeader);
        header.set_size(BUFFER as u64);
        header.set_cksum();
        let _ = self.builder.append(&header, io::empty());
    }

    fn remember(&mut self, path: &Path) -> Result<PathBuf, Error> {
        self.remembered += 4 * size_of::<PathBuf>() + path.as_os_str().len();
        if self.remembered > MAX_REMEMBERED {
            Err(Error::Refused("too many links".into()))
        } else {
            Ok(path.into())
        }
    }

    fn item(&mut self, item: Item, reader: &mut Reader) -> Result<io::Result<()>, Error> {
        match item {
            Item::Problem(problem) => self.report.note(problem),
            Item::Leave => drop(self.folders.pop()),
            Item::Enter { name: None, .. } => self.folders.push(PathBuf::new()),
            Item::Enter { name: Some(name), meta } => {
                let path = self.path(&name)?;
                self.folders.push(path.clone());
                return Ok(self.append(
                    EntryType::Directory,
                    &path.join(""),
                    meta.unwrap_or_default(),
                    0,
                    io::empty(),
                ));
            }
            Item::File { name, meta, linked } => {
                let (path, spooled) = (self.path(&name)?, spool(reader)?);
                if linked {
                    let kept = self.remember(&path)?;
                    self.linked.push(matches!(spooled, Ok(Some(_))).then_some(kept));
                }
                let Ok(Some((size, content))) = spooled else { return Ok(spooled.map(drop)) };
                self.report.count(size);
                return Ok(self.append(EntryType::Regular, &path, meta, size, reader.metered(content)));
            }
            Item::Symlink { name, meta, target } => {
                let path = self.path(&name)?;
                let kept = self.remember(&path)?;
                self.links.insert(kept);
                return Ok(self.append_link(EntryType::Symlink, &path, meta, target.as_os_str()));
            }
            Item::HardLink { name, to } => {
                let original = self.linked[to].clone().filter(|original| !self.links.contains(original));
                let original = original
                    .ok_or_else(|| Error::Refused("a hard link to a file that was not sent".into()))?;
                return Ok(self.append_link(
                    EntryType::Link,
                    &self.path(&name)?,
                    Meta::default(),
                    original.as_os_str(),
                ));
            }
        }
        Ok(Ok(()))
    }

    fn path(&self, name: &OsBytes) -> Result<PathBuf, Error> {
        let path = self.folders.last().map_or(Path::new(""), PathBuf::as_path).join(name.as_path());
        if path.as_os_str().len() > MAX_PATH {
            Err(Error::Refused(format!("a path of more than {MAX_PATH} bytes")))
        } else if self.links.contains(&path) {
            Err(Error::Refused(format!("{name:?} was sent twice")))
        } else {
            Ok(path)
        }
    }

    fn header(&mut self, kind: EntryType, meta: Meta, size: u64) -> io::Result<Header> {
        let nanoseconds =
            i128::from(meta.modified.seconds) * 1_000_000_000 + i128::from(meta.modified.nanoseconds);
        let (sign, digits) =
            (if nanoseconds < 0 { "-" } else { "" }, format!("{:010}", nanoseconds.unsigned_abs()));
        let (whole, fraction) = digits.split_at(digits.len() - 9);
        if kind != EntryType::Link {
            self.builder
                .append_pax_extensions([("mtime", format!("{sign}{whole}.{fraction}").as_bytes())])?;
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(u32::from(meta.mode) & 0o1777);
        header.set_uid(meta.uid.into());
        header.set_gid(meta.gid.into());
        header.set_mtime(meta.modified.seconds.try_into().unwrap_or(0));
        Ok(header)
    }

    fn append(
        &mut self,
        kind: EntryType,
        path: &Path,
        meta: Meta,
        size: u64,
        content: impl Read,
    ) -> io::Result<()> {
        let mut header = self.header(kind, meta, size)?;
        self.builder.append_data(&mut header, path, content)
    }

    fn append_link(&mut self, kind: EntryType, path: &Path, meta: Meta, target: &OsStr) -> io::Result<()> {
        self.report.count(0);
        let mut header = self.header(kind, meta, 0)?;
        // `append_link` tidies a short target, and keeps one that is too long for the header as it is.
        match header.set_link_name_literal(target.as_encoded_bytes()) {
            Ok(()) => self.builder.append_data(&mut header, path, io::empty()),
            Err(_) => self.builder.append_link(&mut header, path, target),
        }
    }
}

/// A header holds the size, which is known only once the whole file has come.
fn spool(reader: &mut Reader) -> Result<io::Result<Option<(u64, SpooledTempFile)>>, Error> {
    let (mut size, mut content) = (0u64, SpooledTempFile::new(SPOOL_IN_MEMORY));
    loop {
        let stored = match reader.piece()? {
            Piece::Data(bytes) => {
                size = size.saturating_add(bytes.len() as u64);
                content.write_all(&bytes)
            }
            Piece::Hole(length) => {
                size = size.saturating_add(length);
                content.set_len(size).and_then(|()| content.seek(SeekFrom::Start(size))).map(drop)
            }
            Piece::Abandoned => return Ok(Ok(None)),
            Piece::Done => return Ok(content.rewind().map(|()| Some((size, content)))),
        };
        if let Err(error) = stored {
            return Ok(Err(error));
        }
    }
}
