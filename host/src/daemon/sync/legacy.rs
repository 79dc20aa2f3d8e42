//! Reads the sync state that 0.2.0 stored, which does not say whose work each file is.

use std::path::{Path, PathBuf};

use boxlink::{Direction, Result};
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::sync::{Signature, Version};

use super::state::{self, Agreed, Base, History, Origin, Outcome, name_of};

const BASE: &str = "base.1";

type OldAgreed = (Version, [Option<Signature>; 2]);

fn pending_file(folder: &Path, direction: Direction) -> PathBuf {
    folder.join(format!("{}-pending.1", name_of(direction)))
}

/// The syncs that can still be undone tell where most files came from.
pub fn base(folder: &Path) -> Result<Base> {
    let paths = |direction| History::new(folder, direction).paths();
    let (downloaded, uploaded) = (paths(Direction::Download)?, paths(Direction::Upload)?);
    let convert = |(path, (version, signatures)): (OsBytes, OldAgreed)| {
        let origin = match (downloaded.contains(&path), uploaded.contains(&path)) {
            (false, false) => Origin::Start,
            (true, false) => Origin::From(Direction::Download),
            (false, true) => Origin::From(Direction::Upload),
            (true, true) => Origin::Both,
        };
        (path, Agreed { version: Some(version), signatures, origin })
    };
    Ok(state::read(&folder.join(BASE))?.into_iter().map(convert).collect())
}

pub fn pending(folder: &Path, direction: Direction) -> Result<Option<Vec<Outcome>>> {
    let convert = |(path, agreed, after): (OsBytes, Option<OldAgreed>, OsBytes)| {
        let agreed = Agreed::new(agreed.map(|(version, _)| version), Origin::From(direction));
        Outcome { path, agreed: Some(agreed), after }
    };
    let file = pending_file(folder, direction);
    file.exists().then(|| Ok(state::read(&file)?.into_iter().map(convert).collect())).transpose()
}

/// A file that cannot be removed only takes up room.
pub fn remove(folder: &Path) {
    let pending = [Direction::Download, Direction::Upload].map(|direction| pending_file(folder, direction));
    pending.into_iter().chain([folder.join(BASE)]).for_each(|file| _ = std::fs::remove_file(file));
}
