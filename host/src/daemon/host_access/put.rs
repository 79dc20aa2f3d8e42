//! Copies files of a box's to the host, at the box's request.

use std::collections::HashSet;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use boxlink::{Action, Error, Result};
use boxlink_protocol::git::touches_git;
use boxlink_protocol::os::{OsBytes, Stage, about, mode_of};
use boxlink_protocol::parcel::{Landing, Piece};
use boxlink_protocol::session::Receiver;
use boxlink_protocol::sync::is_plain_path;
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;

use super::places::{self, Places};
use super::spool::{Concern, Spool};
use crate::daemon::approvals::{Ask, Caller, authorise, refuse};
use crate::daemon::blocking;
use crate::daemon::boxes::Managed;
use crate::daemon::policy::{Door, Kind};
use crate::daemon::workspace::secrets;

const EVENT: &str = "host.put";

/// A file or folder as it was announced.
struct Offered {
    path: OsBytes,
    /// `None` for a folder.
    executable: Option<bool>,
}

/// Where one goes, and whether something stood there when the user was asked.
struct Target {
    place: PathBuf,
    replaces: bool,
}

pub async fn put(
    sandbox: &Managed,
    caller: &Caller,
    destination: OsBytes,
    from: &mut Receiver,
) -> Result<u8> {
    let turn = super::admit_copy(sandbox, EVENT).await?;
    let refuse = |error: io::Error| refuse(sandbox, EVENT, error);
    let (mut spool, mut offered) = (Spool::new(&sandbox.folder()).map_err(refuse)?, Vec::<Offered>::new());
    let mut folders = HashSet::from([PathBuf::new()]);
    loop {
        let piece = from.receive_message().await?;
        spool.add(&piece).map_err(refuse)?;
        let next = match piece {
            Piece::Folder(path) => Offered { path, executable: None },
            Piece::File { path, executable } => Offered { path, executable: Some(executable) },
            Piece::Data(data)
                if !data.0.is_empty() && offered.last().is_some_and(|last| last.executable.is_some()) =>
            {
                continue;
            }
            Piece::Data(_) => {
                return Err(refuse(io::Error::other("there is content that belongs to no file")));
            }
            Piece::End => break,
        };
        if !is_plain_path(&next.path.0) {
            return Err(refuse(io::Error::other("a name is too long, or leads out of the copy")));
        }
        let parent = next.path.as_path().parent().unwrap_or(Path::new(""));
        if !folders.contains(parent) {
            return Err(refuse(io::Error::other("there is a file whose folder was not sent")));
        }
        folders.extend(next.executable.is_none().then(|| next.path.as_path().to_owned()));
        offered.push(next);
    }
    let places = Places::of(sandbox);
    let planned = blocking(move || {
        Ok(plan(&places, &destination, &offered, &mut spool).map(|plan| (plan, spool, turn)))
    });
    let ((targets, ask), mut spool, _turn) = planned.await?.map_err(refuse)?;
    tokio::select! {
        allowed = authorise(sandbox, &ask, Door::Https, Some(caller)) => allowed?,
        _ = from.receive() => return Err(Error::failed("the caller left")),
    }
    blocking(move || write(&mut spool, &targets).map(|()| 0).map_err(Error::cannot("finish the copy"))).await
}

fn plan(
    places: &Places,
    destination: &OsBytes,
    offered: &[Offered],
    spool: &mut Spool,
) -> io::Result<(Vec<Target>, Ask)> {
    let roots: HashSet<_> = offered.iter().map(|each| each.path.as_path().iter().next()).collect();
    let destination = places.absolute(destination);
    let root = places.resolve(&destination).map_err(about(&destination))?;
    let action = format!("to {} on the host", root.display());
    let landing = Landing::new(destination, roots.len());
    let target = |each: &Offered| {
        let written = landing.place(&each.path);
        let place = places.resolve(&written).map_err(about(&written))?;
        if [&written, &place].iter().any(|path| touches_git(path.as_os_str().as_encoded_bytes())) {
            return Err(about(&written)(io::Error::other("nothing is ever copied into a .git")));
        }
        Ok(Target { replaces: place.symlink_metadata().is_ok(), place })
    };
    let targets = offered.iter().map(target).collect::<io::Result<Vec<_>>>()?;
    let verdicts = places.screen(&targets.iter().map(|target| target.place.as_path()).collect::<Vec<_>>());
    let (may_run, mut concerns) = (places.may_run(), Vec::new());
    for ((each, Target { place, replaces }), verdict) in offered.iter().zip(&targets).zip(verdicts) {
        let (why, is_warning) = match verdict {
            Some(Action::Refuse(why)) => return Err(about(place)(io::Error::other(why))),
            _ if *replaces && each.executable.is_some() => ("it would be overwritten".into(), true),
            _ if secrets::by_name(place.as_os_str().as_encoded_bytes()) => {
                ("it is where a secret is kept".into(), true)
            }
            _ if may_run(place) || each.executable == Some(true) => ("the host may run it".into(), true),
            Some(_) if !place.starts_with(&root) => ("a link leads there".into(), true),
            Some(_) if holds_settings(place) => ("programs may take it for their settings".into(), true),
            Some(Action::Skip(why)) => (why, false),
            _ => continue,
        };
        concerns.push(Concern { path: place.clone(), why, is_warning });
    }
    Ok((targets, spool.ask((EVENT, Kind::HostWrite), action, concerns)?))
}

fn holds_settings(place: &Path) -> bool {
    place.iter().any(|name| name.as_encoded_bytes().starts_with(b".") || name.eq_ignore_ascii_case("library"))
}

fn write(spool: &mut Spool, targets: &[Target]) -> io::Result<()> {
    let mut piece = spool.read()?;
    for target in targets {
        piece = match piece {
            Piece::File { executable, .. } => write_file(spool, target, executable),
            _ => places::open(&target.place, true).and_then(|_| spool.read()),
        }
        .map_err(about(&target.place))?;
    }
    Ok(())
}

/// Returns the piece that follows the file's content.
fn write_file(spool: &mut Spool, Target { place, replaces }: &Target, executable: bool) -> io::Result<Piece> {
    let (parent, name) = place.parent().zip(place.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let folder = places::open(parent, true)?;
    let mut staged = Stage::default().create(folder.as_fd())?;
    // A private file stays private.
    let old = fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW).map(|old| mode_of(&old) & 0o775);
    staged.file.set_permissions(Permissions::from_mode(old.unwrap_or(if executable {
        0o755
    } else {
        0o644
    })))?;
    loop {
        match spool.read()? {
            Piece::Data(data) => staged.file.write_all(&data.0)?,
            next if *replaces => return staged.commit(name).map(|()| next),
            next => return Ok(staged.commit_to_vacant(name).map(|()| next)?),
        }
    }
}
