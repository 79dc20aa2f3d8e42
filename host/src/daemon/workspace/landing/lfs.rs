//! Lands the files that a box's commits hold only pointers to.
//!
//! Each is checked against its pointer on its way into the mirror, and then linked into the user's own store.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use boxlink::{Error, Result};
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::sync::{Kind, Scope, Version};
use walkdir::WalkDir;

use super::repository::{OnHost, Repository};
use crate::daemon::sync::end::{self, End, InBox};

/// In a git folder.
const STORE: &str = "lfs/objects";

/// LFS takes nothing larger for a pointer.
const MAX_POINTER: u64 = 1023;

/// How many files the box is asked about at once.
const BATCH: usize = 2000;

/// The file that `pointer` stands for, by its path in a store.
fn target_of(pointer: &[u8]) -> Option<(OsBytes, Version)> {
    let text = str::from_utf8(pointer).ok().filter(|text| text.starts_with("version https://"))?;
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
    let (digest, size): (Digest, _) = (field("oid sha256:")?.parse().ok()?, field("size ")?.parse().ok()?);
    let name = digest.to_string();
    Some((
        format!("{}/{}/{name}", &name[..2], &name[2..4]).as_str().into(),
        Version { kind: Kind::File, size, digest },
    ))
}

fn users_store(host: &OnHost) -> PathBuf {
    let chosen = host.project.maybe(&["config", "lfs.storage"]).filter(|folder| !folder.is_empty());
    host.project.folder().join(chosen.map_or(STORE.into(), |folder| format!("{folder}/objects")))
}

/// The files of the commits in `range` that are nowhere on the host.
fn lacking(host: &OnHost, range: &str) -> io::Result<BTreeMap<OsBytes, Version>> {
    let filter = format!("--filter=blob:limit={}", MAX_POINTER + 1);
    let words = [
        "rev-list",
        "--objects",
        "--no-object-names",
        "--missing=allow-any",
        &filter,
        "--ignore-missing",
        "--stdin",
    ];
    let (ids, mut files) = (host.mirror.bounded(&words, range)?, BTreeMap::new());
    let ids = String::from_utf8_lossy(&ids);
    host.mirror.small_blobs(&ids.lines().collect::<Vec<_>>(), MAX_POINTER, |_, blob| {
        files.extend(target_of(blob))
    })?;
    if !files.is_empty() {
        let stores = [users_store(host), host.mirror.folder().join(STORE)];
        files.retain(|path: &OsBytes, _| !stores.iter().any(|store| store.join(path.as_path()).exists()));
    }
    Ok(files)
}

/// A file that the box lacks too, as when it never checked that commit out, is not the box's to lose.
pub async fn land(repository: &Repository<'_>, range: &str) -> Result<()> {
    let range = range.to_owned();
    let mut lacking = repository.on_host(move |host| lacking(host, &range)).await?;
    if !lacking.is_empty() {
        let git_folder =
            repository.in_box.join(repository.ask_box(&["rev-parse", "--git-common-dir"]).await?);
        let store = InBox { session: repository.session.clone(), root: git_folder.join(STORE).into() };
        let mut files = Vec::new();
        for batch in lacking.keys().cloned().collect::<Vec<_>>().chunks(BATCH) {
            let present = End::Box(&store).list(Scope::Paths(batch.into())).await?;
            files.extend(present.iter().filter_map(|listed| lacking.remove_entry(&listed.path)));
        }
        if files.iter().fold(0, |sum: u64, (_, version)| sum.saturating_add(version.size))
            > repository.room().await?
        {
            return Err(Error::failed("the box's LFS files come to more than git.land_limit"));
        }
        let problems =
            end::fetch(repository.sandbox, &store, repository.host.mirror.folder().join(STORE), files)
                .await?;
        if let Some(problem) = problems.first() {
            repository.on_host(publish).await?;
            return Err(Error::failed(format_args!(
                "its LFS file {} is not what its pointer says",
                problem.path
            )));
        }
    }
    repository.on_host(publish).await
}

/// Gives the user's store each file that has landed, even one that `git lfs prune` has taken out of it since.
pub fn publish(host: &OnHost) -> io::Result<()> {
    let landed = host.mirror.folder().join(STORE);
    if !landed.exists() || !host.project.folder().exists() {
        return Ok(());
    }
    let store = users_store(host);
    for file in
        WalkDir::new(&landed).min_depth(3).into_iter().flatten().filter(|file| file.file_name().len() == 64)
    {
        let place = store.join(file.path().strip_prefix(&landed).map_err(io::Error::other)?);
        let Some(folder) = place.parent().filter(|_| !place.exists()) else { continue };
        fs::create_dir_all(folder)?;
        if fs::hard_link(file.path(), &place).is_err() {
            let copy = tempfile::NamedTempFile::new_in(folder)?;
            fs::copy(file.path(), &copy)?;
            copy.as_file().sync_data()?;
            copy.persist(place)?;
        }
    }
    Ok(())
}
