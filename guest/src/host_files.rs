//! `boxlink-ctl cp`. The files are read and written here, with the caller's own rights.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use boxlink_protocol::codec;
use boxlink_protocol::message::control::Call;
use boxlink_protocol::os::{OsBytes, Stage, about};
use boxlink_protocol::parcel::{self, Landing, Piece};
use nix::sys::stat::{Mode, umask};

use crate::ctl::{self, Answers};

fn on_host(word: &OsString) -> Option<OsBytes> {
    word.as_bytes().strip_prefix(b"host:").map(|path| OsBytes(path.into()))
}

pub fn copy(mut words: Vec<OsString>) -> io::Result<u8> {
    let usage = || io::Error::other("use `cp host:PATH... [DEST]` or `cp SRC... host:PATH`");
    if words.first().and_then(on_host).is_some() {
        let destination = words.pop_if(|last| on_host(last).is_none());
        return get(words.iter().map(on_host).collect::<Option<_>>().ok_or_else(usage)?, destination);
    }
    let destination = words.pop().as_ref().and_then(on_host).ok_or_else(usage)?;
    if words.iter().any(|word| on_host(word).is_some()) {
        return Err(usage());
    }
    let (sources, mut host) =
        (words.into_iter().map(PathBuf::from).collect::<Vec<_>>(), ctl::dial(&Call::Put { destination })?);
    match parcel::pack(&sources, |path| File::open(path), |piece| host.write_all(&codec::encode(&piece)?)) {
        // The host may have stopped reading in order to say why.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Answers::new(host)?.status(),
    }
}

fn new_folder() -> io::Result<PathBuf> {
    let parent = std::env::home_dir().ok_or(io::ErrorKind::NotFound)?.join("host-files");
    fs::create_dir_all(&parent).map_err(about(&parent))?;
    let folder = tempfile::Builder::new().prefix("").tempdir_in(parent)?.keep();
    writeln!(io::stdout(), "{}", folder.display()).map(|()| folder)
}

fn get(paths: Vec<OsBytes>, destination: Option<OsString>) -> io::Result<u8> {
    let sources = paths.len();
    let mut landing = destination.map(|path| Landing::new(path.into(), sources));
    let mut host = Answers::new(ctl::dial(&Call::Get { paths })?)?;
    let mut next = host.piece()?;
    loop {
        let piece = match next {
            Continue(piece) => piece,
            Break(status) => return Ok(status),
        };
        let landing = match &mut landing {
            Some(landing) => landing,
            none => none.insert(Landing::new(new_folder()?, sources)),
        };
        next = match piece {
            Piece::Folder(path) => {
                fs::create_dir_all(landing.place(&path)).map_err(about(path.as_path()))?;
                host.piece()?
            }
            Piece::File { path, executable } => {
                receive_file(&mut host, &std::path::absolute(landing.place(&path))?, executable)?
            }
            Piece::Data(_) | Piece::End => host.piece()?,
        };
    }
}

/// Returns what follows the file's data. The file appears only if that is a piece, which shows that it is whole.
fn receive_file(host: &mut Answers, place: &Path, executable: bool) -> io::Result<ControlFlow<u8, Piece>> {
    let (folder, name) = place.parent().zip(place.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let folder = fs::create_dir_all(folder).and_then(|()| File::open(folder)).map_err(about(place))?;
    let mut staged = Stage::default().create(folder.as_fd()).map_err(about(place))?;
    // The mask can be read only by setting it, and no other thread makes files.
    let mask = umask(Mode::empty());
    umask(mask);
    let mode = Permissions::from_mode(u32::from(parcel::mode(executable)) & !mask.bits());
    // Some file systems have no modes.
    let _ = staged.file.set_permissions(mode);
    loop {
        match host.piece()? {
            Continue(Piece::Data(data)) => staged.file.write_all(&data.0).map_err(about(place))?,
            next @ Continue(_) => return staged.commit(name).map(|()| next).map_err(about(place)),
            ended => return Ok(ended),
        }
    }
}
