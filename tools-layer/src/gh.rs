//! Keeps the pinned gh in the guest's own folder.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use boxlink_protocol::digest::copy_hashed;
use boxlink_protocol::handshake::Token;
use boxlink_protocol::message::tools::{Digest, State};
use boxlink_protocol::os::{Stage, if_present};

use crate::ledger::{Gh, Ledger};
use crate::{Outcome, Outside, Site, cannot, off};

/// For shells that reset `PATH`, and for processes that boxlink did not start.
const LINK: &str = "/usr/local/bin/gh";

fn binary(site: &Site) -> PathBuf {
    site.folder.join("bin/gh")
}

pub fn ensure(site: &Site, ledger: &mut Ledger, archive: Digest, outside: &mut dyn Outside) -> Outcome {
    let path = binary(site);
    let expected =
        ledger.gh.as_ref().filter(|gh| gh.archive == archive.to_string()).map(|gh| gh.binary.clone());
    let intact = expected.as_ref().is_some_and(|digest| is_intact(site, digest).unwrap_or(false));
    if !intact {
        install(site, ledger, archive, outside)?;
    }
    // The box's own gh stays, and a read-only /usr costs nothing but the link.
    if site.find("gh").is_none() {
        let _ = symlink(&path, site.on_disk(LINK));
    }
    let repaired =
        if expected.is_some() && !intact { " (it had been changed, and was repaired)" } else { "" };
    Ok((State::Installed, format!("{}{repaired}", path.display())))
}

fn is_intact(site: &Site, digest: &str) -> io::Result<bool> {
    let path = site.on_disk(binary(site));
    let meta = fs::symlink_metadata(&path)?;
    let runs = meta.is_file() && meta.permissions().mode() & 0o7777 == 0o755;
    Ok(runs && copy_hashed(File::open(&path)?, io::sink())?.to_string() == digest)
}

fn install(site: &Site, ledger: &mut Ledger, archive: Digest, outside: &mut dyn Outside) -> io::Result<()> {
    let (path, folder) = (site.on_disk(binary(site)), site.on_disk(site.folder.join("bin")));
    let (promised, bytes) = outside.fetch_gh()?;
    let folder =
        fs::create_dir_all(&folder).and_then(|()| File::open(&folder)).map_err(cannot("write", &path))?;
    let stage = || {
        let staged = Stage::default().create(folder.as_fd())?;
        if copy_hashed(bytes, &staged.file)? != promised {
            return Err(io::Error::other("what arrived does not match its digest"));
        }
        staged.file.set_permissions(Permissions::from_mode(0o755))?;
        Ok(staged)
    };
    let staged = stage().map_err(cannot("write", &path))?;
    ledger.gh = Some(Gh { archive: archive.to_string(), binary: promised.to_string() });
    ledger.save()?;
    // It is closed before it gets its name, since a file that is open for writing cannot be run.
    staged
        .into_temporary(Token::random())
        .and_then(|closed| closed.rename_to("gh".as_ref()))
        .map_err(cannot("write", &path))
}

pub fn remove(site: &Site, ledger: &mut Ledger) -> Outcome {
    if ledger.gh.take().is_some() {
        let (path, link) = (site.on_disk(binary(site)), site.on_disk(LINK));
        if fs::read_link(&link).is_ok_and(|target| target == binary(site)) {
            fs::remove_file(&link).map_err(cannot("remove", &link))?;
        }
        if_present(fs::remove_file(&path)).map_err(cannot("remove", &path))?;
        ledger.save()?;
    }
    off()
}
