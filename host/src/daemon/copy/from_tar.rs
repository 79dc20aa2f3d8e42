//! Sends a tar stream as a tree.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use boxlink_protocol::os::OsBytes;
use boxlink_protocol::session;
use boxlink_protocol::tree::record::{Meta, Record, Time, Writer};
use boxlink_protocol::tree::{MAX_DEPTH, Problem};
use tar::{Archive, Entry, EntryType};

const BUFFER: usize = 256 << 10;

/// No file system of a box takes a longer name, and none a longer link.
const MAX_NAME: usize = 255;
const MAX_TARGET: usize = 4095;

type Names = Vec<Vec<u8>>;

/// The outer result is the stream's, and the inner one the archive's.
type Sent = Result<io::Result<()>, session::Error>;

pub fn send(tar: File, mut writer: Writer) -> Result<(), session::Error> {
    writer.record(&Record::Start { several: true, total: None })?;
    let mut unpacker = Unpacker {
        writer,
        inside: Vec::new(),
        folders: HashMap::new(),
        files: HashMap::new(),
        file_count: 0,
    };
    if let Err(error) = unpacker.archive(BufReader::with_capacity(BUFFER, tar))? {
        unpacker.problem(b"-", io::Error::other(format!("cannot read the tar stream: {error:.200}")))?;
    }
    unpacker.go_to(&[])?;
    unpacker.writer.finish()
}

struct Unpacker {
    writer: Writer,
    /// The folders that have been entered.
    inside: Names,
    /// An archive may come back to a folder, which must then get its time again.
    folders: HashMap<Names, Meta>,
    /// Each file's number, since any may turn out to be hard-linked.
    files: HashMap<Names, u64>,
    file_count: u64,
}

impl Unpacker {
    fn archive(&mut self, mut input: BufReader<File>) -> Sent {
        if input.fill_buf().is_ok_and(<[u8]>::is_empty) {
            return Ok(Err(io::Error::other("it is empty")));
        }
        let mut archive = Archive::new(input);
        let entries = match archive.entries() {
            Ok(entries) => entries,
            Err(error) => return Ok(Err(error)),
        };
        for entry in entries {
            let mut entry = match entry {
                Ok(entry) => entry,
                Err(error) => return Ok(Err(error)),
            };
            if let Err(error) = self.entry(&mut entry)? {
                self.problem(&entry.path_bytes(), error)?;
            }
        }
        // The entries end at a block of zeroes, but also where the stream does. A whole archive has a second block.
        let is_cut = archive.into_inner().fill_buf().is_ok_and(<[u8]>::is_empty);
        Ok(if is_cut { Err(io::Error::other("it stops before its end marker")) } else { Ok(()) })
    }

    fn problem(&mut self, path: &[u8], error: io::Error) -> Result<(), session::Error> {
        self.writer.record(&Record::Problem(Problem::new(path, error)))
    }

    fn entry(&mut self, entry: &mut Entry<'_, impl Read>) -> Sent {
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() {
            return Ok(Ok(()));
        }
        let (names, meta) = match names(&entry.path_bytes()).and_then(|names| Ok((names, meta(entry)?))) {
            Ok(described) => described,
            Err(error) => return Ok(Err(error)),
        };
        let Some((name, parents)) = names.split_last() else { return Ok(Ok(())) };
        let (name, target) =
            (OsBytes(name.clone()), entry.link_name_bytes().unwrap_or_default().into_owned());
        self.go_to(parents)?;
        let record = match kind {
            EntryType::Directory => {
                self.folders.insert(names.clone(), meta);
                return self.go_to(&names).map(Ok);
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.files.insert(names.clone(), self.file_count);
                self.file_count += 1;
                self.writer.record(&Record::File { name, meta, linked: true })?;
                let read = self.content(entry)?;
                self.writer.record(if read.is_ok() { &Record::Done } else { &Record::Abandon })?;
                return Ok(read);
            }
            EntryType::Symlink if target.len() <= MAX_TARGET => {
                Record::Symlink { name, meta, target: OsBytes(target) }
            }
            EntryType::Link => match self::names(&target).ok().and_then(|target| self.files.get(&target)) {
                Some(&to) => Record::HardLink { name, to },
                None => return Ok(Err(io::Error::other("it links to a file that is not in the archive"))),
            },
            _ => return Ok(Err(io::Error::other("only files, folders and links can be copied"))),
        };
        self.writer.record(&record).map(Ok)
    }

    fn content(&mut self, entry: &mut Entry<'_, impl Read>) -> Sent {
        let (mut left, sparse) = (entry.size(), entry.header().entry_type().is_gnu_sparse());
        let mut buffer = vec![0; BUFFER.min(usize::try_from(left).unwrap_or(BUFFER))];
        while left > 0 {
            let bytes = match entry.read(&mut buffer) {
                Ok(0) => return Ok(Err(io::Error::other("the tar stream ends in the middle of it"))),
                Ok(count) => &buffer[..count],
                Err(error) => return Ok(Err(error)),
            };
            if sparse && bytes.iter().all(|&byte| byte == 0) {
                self.writer.record(&Record::Hole(bytes.len() as u64))?;
            } else {
                self.writer.bytes(bytes)?;
            }
            left = left.saturating_sub(bytes.len() as u64);
        }
        Ok(Ok(()))
    }

    fn go_to(&mut self, folder: &[Vec<u8>]) -> Result<(), session::Error> {
        while !folder.starts_with(&self.inside) {
            self.inside.pop();
            self.writer.record(&Record::Leave)?;
        }
        for name in &folder[self.inside.len()..] {
            self.inside.push(name.clone());
            let meta = self.folders.get(&self.inside).copied();
            self.writer.record(&Record::Enter { name: OsBytes(name.clone()), meta })?;
        }
        Ok(())
    }
}

/// As with `tar`, a leading `/` is dropped.
fn names(path: &[u8]) -> io::Result<Names> {
    let names: Names = path
        .split(|&byte| byte == b'/')
        .filter(|name| !matches!(*name, b"" | b"."))
        .map(Into::into)
        .collect();
    if names.iter().any(|name| name == b"..") {
        return Err(io::Error::other("a path with .. would leave the destination"));
    }
    if names.len() > MAX_DEPTH || names.iter().any(|name| name.len() > MAX_NAME || name.contains(&0)) {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    Ok(names)
}

fn meta(entry: &mut Entry<'_, impl Read>) -> io::Result<Meta> {
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    let precise =
        extensions.find(|pair| pair.key() == Ok("mtime")).and_then(|pair| precise_time(pair.value().ok()?));
    let header = entry.header();
    let modified =
        precise.unwrap_or(Time { seconds: header.mtime().unwrap_or(0).cast_signed(), nanoseconds: 0 });
    let id = |field: io::Result<u64>| field.ok().and_then(|id| u32::try_from(id).ok()).unwrap_or(0);
    let mode = (header.mode()? & 0o7777) as u16;
    Ok(Meta { mode, uid: id(header.uid()), gid: id(header.gid()), accessed: modified, modified })
}

fn precise_time(text: &str) -> Option<Time> {
    const SECOND: i128 = 1_000_000_000;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let total: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    Some(Time {
        seconds: total.div_euclid(SECOND).try_into().ok()?,
        nanoseconds: total.rem_euclid(SECOND).try_into().ok()?,
    })
}
