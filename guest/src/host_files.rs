//! `boxlink-ctl cp`. The files are read and written here, with the caller's own rights.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use boxlink_protocol::codec;
use boxlink_protocol::message::control::Call;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::os::about;
use boxlink_protocol::parcel::{self, Landing, Piece};
use tempfile::NamedTempFile;

use crate::ctl;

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
        _ => ctl::answers(host, |_| Ok(())),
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
    let mut open: Option<(NamedTempFile, PathBuf)> = None;
    ctl::answers(ctl::dial(&Call::Get { paths })?, |piece| {
        if let (Piece::Data(data), Some((file, _))) = (&piece, &mut open) {
            return file.write_all(&data.0);
        }
        if let Some((file, place)) = open.take() {
            file.persist(&place).map_err(|error| about(&place)(error.error))?;
        }
        let landing = match &mut landing {
            Some(landing) => landing,
            none => none.insert(Landing::new(new_folder()?, sources)),
        };
        match piece {
            Piece::Folder(path) => fs::create_dir_all(landing.place(&path)).map_err(about(path.as_path())),
            Piece::File { path, executable } => {
                let place = std::path::absolute(landing.place(&path))?;
                let (folder, mode) = (
                    place.parent().unwrap_or(&place),
                    Permissions::from_mode(parcel::mode(executable).into()),
                );
                let staged = fs::create_dir_all(folder)
                    .and_then(|()| tempfile::Builder::new().permissions(mode).tempfile_in(folder));
                open = Some((staged.map_err(about(&place))?, place));
                Ok(())
            }
            Piece::Data(_) | Piece::End => Ok(()),
        }
    })
}
