//! Makes a box's files ready for the trash: finds whether there are any to keep, and takes logins out of them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use boxlink::{Error, ErrorKind, Removal, Result};
use boxlink_protocol::message::HostRequest;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::session::Session;
use indicatif::HumanBytes;
use tokio::time::timeout;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use super::activity::Orphans;
use super::record::{Kind, Record};
use super::{Managed, image};
use crate::daemon::blocking;
use crate::daemon::exec::capture;
use crate::daemon::transport::container::Cli;

/// How long the guest gets to look through its files. After that, it is taken to have some worth keeping.
const SEARCH_PATIENCE: Duration = Duration::from_secs(20);

/// Where a local box keeps files.
const LOCAL_FOLDERS: [&str; 3] = ["/home/box", "/workspace", "/tmp"];

/// What a container's engine and boxlink put there.
const NOT_A_CONTAINERS_OWN: [&str; 10] = [
    "/proc",
    "/sys",
    "/dev",
    "/run",
    "/.boxlink",
    "/.dockerenv",
    "/etc/hosts",
    "/etc/hostname",
    "/etc/resolv.conf",
    "/etc/mtab",
];

/// Deletes each `FILE`, and each `FILE#WORD` that has that word in it.
const DELETE_LOGINS: &str = r##"cd || exit 0; for login; do file=${login%%"#"*}; word=${login#"$file"}; ! grep -qsF -e "${word#"#"}" "$file" || rm -f -- "$file" || exit; done"##;

/// A local box's /tmp is in memory. A socket there cannot be copied, and is not missed.
const SAVE_TMP: &str = r#"rm -rf "$BOXLINK_GUEST/tmp"; cp -ax /tmp "$BOXLINK_GUEST/tmp" || :"#;
const RESTORE_TMP: &str = r#"cp -an "$BOXLINK_GUEST/tmp/." /tmp; rm -rf "$BOXLINK_GUEST/tmp" || :"#;

async fn run(session: &Session, script: &str, words: Vec<String>) -> Result<()> {
    let argv = ["sh", "-c", script, "sh"].into_iter().chain(words.iter().map(String::as_str));
    match capture(session, Exec { argv: argv.map(Into::into).collect(), ..Exec::default() }).await {
        // No agent runs where there is no shell.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.map(drop),
    }
}

/// From now on, what is written in a new box is the user's. A box with no mark is always worth keeping.
pub async fn mark(sandbox: &Managed) {
    if let Some((session, _)) = sandbox.link.current().filter(|_| sandbox.record().is_owned()) {
        let _ = timeout(SEARCH_PATIENCE, sandbox.ask_on::<()>(&session, &HostRequest::Mark)).await;
    }
}

async fn was_written(sandbox: &Managed, session: &Session, record: &Record) -> bool {
    let (own, shared): (Vec<_>, Vec<_>) =
        record.all_mounts().into_iter().partition(|mount| mount.source.starts_with(sandbox.folder()));
    let (roots, except): (&[&str], &[&str]) =
        if record.is_image() { (&["/"], &NOT_A_CONTAINERS_OWN) } else { (&LOCAL_FOLDERS, &[]) };
    let with = |paths: &[&str], mounts: Vec<boxlink::Mount>| -> Vec<OsBytes> {
        paths
            .iter()
            .map(PathBuf::from)
            .chain(mounts.into_iter().map(|mount| mount.path))
            .map(Into::into)
            .collect()
    };
    let request = HostRequest::WrittenSinceMark { roots: with(roots, own), except: with(except, shared) };
    // Whatever is still running may write at any moment.
    !matches!(sandbox.in_background(Orphans::Count).await, Ok(None))
        || !matches!(timeout(SEARCH_PATIENCE, sandbox.ask_on(session, &request)).await, Ok(Ok(false)))
}

/// Returns the room that the box will take in the trash, or `None` if it is not to go there.
pub async fn prepare_for_trash(sandbox: &Managed, removal: Removal) -> Result<Option<u64>> {
    let (record, name) = (sandbox.record().clone(), &sandbox.name);
    let file = sandbox.context.config.last_valid_file();
    let limit = file.resolve(None).trash_limit;
    // A box that does not start still has its files.
    let session = if record.is_owned() { sandbox.session().await.ok() } else { None };
    let is_worth_keeping = match &session {
        _ if limit == 0 => false,
        Some(session) => removal == Removal::ToTrash || was_written(sandbox, session, &record).await,
        None => record.is_owned() || record.workspace.is_some(),
    };
    if removal == Removal::ToTrash {
        sandbox.land_last_commits().await;
    }
    if !is_worth_keeping {
        return Ok(None);
    }
    if let (Some(session), Kind::Local { .. }) = (&session, &record.kind) {
        run(session, SAVE_TMP, Vec::new()).await.or_else(|error| unless_forced(error, removal))?;
    }
    let size = measure(sandbox, &record).await?;
    if size > limit {
        let message = format!(
            "box {name} is kept: at {} it is too large for the trash; raise trash.limit, or delete it for good with `boxlink rm -f {name}`",
            HumanBytes(size)
        );
        return Err(Error::new(ErrorKind::UnsavedWork, message));
    }
    if let Some(session) = &session {
        let logins = |agent: &boxlink::Agent| -> Vec<_> {
            agent.sign_in_files.iter().map(|name| agent.path(name).display().to_string()).collect()
        };
        run(session, DELETE_LOGINS, file.agents()?.iter().flat_map(logins).collect())
            .await
            .or_else(|error| unless_forced(error, removal))?;
    }
    Ok(Some(size))
}

/// A box must not be able to keep itself from being removed.
fn unless_forced(error: Error, removal: Removal) -> Result<()> {
    if removal == Removal::ToTrash {
        Ok(())
    } else {
        Err(Error::failed(format_args!("cannot make the box ready for the trash: {error}")))
    }
}

async fn measure(sandbox: &Managed, record: &Record) -> Result<u64> {
    let layer = match record.kind {
        Kind::Image { engine, .. } => {
            image::size(Cli(engine, &record.surroundings), &sandbox.name, record.id)
                .await
                .map_err(Error::cannot("measure the container"))?
        }
        _ => 0,
    };
    let folder = sandbox.folder();
    blocking(move || Ok(layer + size_of_folder(&folder))).await
}

fn size_of_folder(folder: &Path) -> u64 {
    WalkDir::new(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.metadata().ok())
        .map(|meta| meta.blocks() * 512)
        .sum()
}

/// Puts back what [`prepare_for_trash`] had to move.
pub async fn unpack(sandbox: &Managed) -> Result<()> {
    if !matches!(sandbox.record().kind, Kind::Local { .. }) {
        return Ok(());
    }
    run(&sandbox.linked().await?, RESTORE_TMP, Vec::new()).await
}
