//! Copies files of the host's to a box that asks for them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use boxlink::{Action, Error, ErrorKind, Result};
use boxlink_protocol::message::control::Answer;
use boxlink_protocol::os::{OsBytes, about};
use boxlink_protocol::parcel::{self, Piece};
use boxlink_protocol::session::Sender;

use super::places::{self, Places};
use super::spool::{Concern, Spool};
use crate::daemon::approvals::{Ask, Caller, authorise, refuse};
use crate::daemon::blocking;
use crate::daemon::boxes::Managed;
use crate::daemon::policy::{Door, Kind, Need};
use crate::daemon::workspace::secrets;

const EVENT: &str = "host.get";

pub async fn get(sandbox: &Managed, caller: &Caller, paths: Vec<OsBytes>, to: &mut Sender) -> Result<u8> {
    let turn = super::admit_copy(sandbox, EVENT).await?;
    let (places, folder) = (Places::of(sandbox), sandbox.folder());
    let sources: Vec<_> = paths.iter().map(|path| places.absolute(path)).collect();
    let refused = |error: io::Error| {
        // Only the log says which file it was, since nobody has agreed to the box learning names.
        let cause = refuse(sandbox, EVENT, error).to_string();
        let cause = cause.rsplit(": ").next().unwrap_or_default();
        Error::new(ErrorKind::Denied, format_args!("cannot copy from the host: {cause}"))
    };
    let roots = sources.iter().map(|path| places.resolve(path).map_err(about(path)));
    let roots = roots.collect::<io::Result<Vec<_>>>().map_err(refused)?;
    let shown: Vec<_> = roots.iter().map(|root| root.display().to_string()).collect();
    let action = format!("{} from the host", shown.join(", "));
    let need = Need::new(Kind::HostRead, None).about(&action);
    let mut looking = Ask::new(EVENT, format!("copy {action}")).needing([need]);
    let is_in_project = roots.iter().all(|root| places.is_in_project(root));
    let (taken, _turn) =
        blocking(move || Ok((take(&places, &sources, roots, action, &folder), turn))).await?;
    let (mut spool, ask) = match taken {
        Ok(taken) => taken,
        Err(error) if is_in_project || error.kind() == io::ErrorKind::FileTooLarge => {
            return Err(refused(error));
        }
        // An answer at once would tell the box what the host has.
        Err(error) => {
            looking.details.push(format!("It cannot be copied, and the box would learn that: {error}"));
            authorise(sandbox, &looking, Door::Https, Some(caller)).await?;
            return Err(refused(error));
        }
    };
    authorise(sandbox, &ask, Door::Https, Some(caller)).await?;
    loop {
        let piece = spool.read().map_err(Error::cannot("read the copy"))?;
        let is_last = matches!(piece, Piece::End);
        to.send_message(&Answer::Piece(piece)).await?;
        if is_last {
            return Ok(0);
        }
    }
}

fn take(
    places: &Places,
    sources: &[PathBuf],
    roots: Vec<PathBuf>,
    action: String,
    folder: &Path,
) -> io::Result<(Spool, Ask)> {
    let roots = HashSet::<PathBuf>::from_iter(roots);
    // Each resolved path, and whether it looks like a secret.
    let (mut spool, found) = (Spool::new(folder)?, RefCell::new(Vec::<(PathBuf, bool)>::new()));
    let open = |path: &Path| {
        let real = places.resolve(path)?;
        let file = places::open(&real, false)?;
        let by_name = [path, &real].iter().any(|path| secrets::by_name(path.as_os_str().as_encoded_bytes()));
        found.borrow_mut().push((real, by_name));
        Ok(file)
    };
    parcel::pack(sources, open, |piece| {
        if let (Piece::Data(data), Some((_, secret))) = (&piece, found.borrow_mut().last_mut()) {
            *secret |= secrets::holds_secret(&data.0);
        }
        spool.add(&piece)
    })?;
    let found = found.into_inner();
    let verdicts = places.screen(&found.iter().map(|(path, _)| path.as_path()).collect::<Vec<_>>());
    let concerns = found.into_iter().zip(verdicts).filter_map(|((path, secret), verdict)| {
        let is_elsewhere = !path.ancestors().any(|above| roots.contains(above));
        let (why, is_warning) = match verdict {
            _ if secret => ("it looks like a secret".into(), true),
            Some(_) if is_elsewhere => ("a link leads to it".into(), true),
            Some(Action::Skip(why) | Action::Refuse(why)) => (why, false),
            _ => return None,
        };
        Some(Concern { path, why, is_warning })
    });
    let ask = spool.ask((EVENT, Kind::HostRead), action, concerns.collect())?;
    Ok((spool, ask))
}
