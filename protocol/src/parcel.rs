//! The files of one `boxlink-ctl cp`: few enough to be taken whole and judged before any is written.
//!
//! Links are followed by the sender, so a parcel has only folders and files.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::codec::Message;
use crate::os::{OsBytes, about};

/// The most content in a parcel.
pub const MAX_BYTES: u64 = 100_000_000;

/// The most files in a parcel, and the most folders.
pub const MAX_FILES: usize = 10_000;

const DATA_SIZE: u64 = 128 << 10;

/// A path starts with the name of one of the sources.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Piece {
    Folder(OsBytes),
    File {
        path: OsBytes,
        executable: bool,
    },
    /// More of the last file.
    Data(OsBytes),
    End,
}

impl Message for Piece {}

/// How much of a parcel there has been.
#[derive(Debug, Default)]
#[allow(missing_docs)]
pub struct Tally {
    pub files: usize,
    pub folders: usize,
    pub bytes: u64,
}

impl Tally {
    /// Fails once the parcel is past a limit.
    pub fn count(&mut self, piece: &Piece) -> io::Result<()> {
        match piece {
            Piece::Folder(_) => self.folders += 1,
            Piece::File { .. } => self.files += 1,
            Piece::Data(data) => self.bytes += data.0.len() as u64,
            Piece::End => {}
        }
        if self.bytes > MAX_BYTES || self.files.max(self.folders) > MAX_FILES {
            return Err(io::Error::new(
                io::ErrorKind::FileTooLarge,
                "one copy takes at most 100 MB and 10,000 files",
            ));
        }
        Ok(())
    }
}

/// Turns `sources` into pieces. `open` gets each file and folder first, and may refuse it.
pub fn pack(
    sources: &[PathBuf],
    mut open: impl FnMut(&Path) -> io::Result<File>,
    mut emit: impl FnMut(Piece) -> io::Result<()>,
) -> io::Result<()> {
    let (mut tally, mut names) = (Tally::default(), Vec::new());
    let mut emit = |piece| tally.count(&piece).and_then(|()| emit(piece));
    for source in sources {
        let real = source.canonicalize().map_err(about(source))?;
        let name =
            source.file_name().or(real.file_name()).map(PathBuf::from).filter(|name| !names.contains(name));
        let name = name.ok_or_else(|| about(source)(io::Error::other("it has no name of its own")))?;
        for entry in WalkDir::new(source).follow_links(true).sort_by_file_name() {
            let entry = entry.map_err(io::Error::other)?;
            let (kind, place) = (entry.file_type(), entry.path());
            if !(kind.is_dir() || kind.is_file()) {
                return Err(about(place)(io::Error::other("only files and folders can be copied")));
            }
            let below = place.strip_prefix(source).map_err(io::Error::other)?;
            let path = name.components().chain(below.components()).collect::<PathBuf>().into();
            let file = open(place).map_err(about(place))?;
            if kind.is_dir() {
                emit(Piece::Folder(path))?;
                continue;
            }
            emit(Piece::File { path, executable: file.metadata()?.permissions().mode() & 0o100 != 0 })?;
            let mut data = Vec::new();
            while (&file).take(DATA_SIZE).read_to_end(&mut data).map_err(about(place))? > 0 {
                emit(Piece::Data(OsBytes(std::mem::take(&mut data))))?;
            }
        }
        names.push(name);
    }
    emit(Piece::End)
}

/// Where a parcel's paths go, as with `cp -r`.
#[derive(Debug)]
pub struct Landing {
    destination: PathBuf,
    /// Whether the lone source takes the destination's name, instead of going into it.
    renames: bool,
}

impl Landing {
    /// For a parcel of this many sources.
    pub fn new(destination: PathBuf, sources: usize) -> Self {
        let is_folder = destination.is_dir() || destination.as_os_str().as_encoded_bytes().ends_with(b"/");
        Self { destination, renames: sources == 1 && !is_folder }
    }

    /// Where the piece with this path goes.
    pub fn place(&self, path: &OsBytes) -> PathBuf {
        self.destination.components().chain(path.as_path().components().skip(self.renames.into())).collect()
    }
}

/// The mode of a new file, before the umask.
pub fn mode(executable: bool) -> u16 {
    if executable { 0o777 } else { 0o666 }
}
