//! Lands the submodules' commits that a box's commits record, in the submodules that the user has checked out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use boxlink::{Result, Workspace};
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::sync::Root;

use super::repository::{OnHost, Repository};
use crate::daemon::boxes::layout;
use crate::daemon::workspace::git::{Git, feed};
use crate::daemon::workspace::objects::{self, Entry, LOG_CHANGES};
use crate::daemon::workspace::remote;
use crate::daemon::workspace::seed::Source;

/// In the project's mirror: the mirrors of submodules at any depth.
const MIRRORS: &str = "modules";

/// In a submodule: a ref for each commit that has landed, for as long as no other ref holds it.
const LANDED: &str = "refs/boxlink.landed/";

/// How many commits are named to git at once.
const BATCH: usize = 500;

/// The commits that `range` records for each path.
fn recorded(host: &OnHost, range: &str) -> io::Result<BTreeMap<OsBytes, BTreeSet<String>>> {
    let mut commits = BTreeMap::<_, BTreeSet<_>>::new();
    if host.tree.folder().join(".gitmodules").exists() {
        let log =
            host.mirror.bounded(&[&LOG_CHANGES[..], &["--ignore-missing", "--stdin"]].concat(), range)?;
        for (path, entry) in objects::changes(&log) {
            if let Some(Entry { mode: Entry::SUBMODULE, id }) = entry {
                commits.entry(path).or_default().insert(id);
            }
        }
    }
    Ok(commits)
}

/// The user's submodule at `path`, with a mirror of its own, and the commit that it is on.
fn open(above: &OnHost, path: &OsBytes, mirrors: &Path) -> io::Result<Option<(OnHost, Option<String>)>> {
    let is_checked_out = Root::open(above.tree.folder())?.has(&[&path.0, b"/.git".as_slice()].concat())?;
    if !is_checked_out || !above.tree.has_submodule(&path.0)? {
        return Ok(None);
    }
    let tree = above.tree.at(above.tree.folder().join(path.as_path()));
    let project = tree.at(tree.folder().join(tree.text(&["rev-parse", "--git-common-dir"])?));
    let name = Digest::of(tree.folder().as_os_str().as_encoded_bytes()).to_string();
    let (mirror, source) = (tree.at(mirrors.join(&name[..16])), Source::read(tree.clone())?);
    if !mirror.folder().join("objects/info/alternates").exists() {
        source.make_mirror(mirror.folder(), "given")?;
    }
    Ok(Some((OnHost { project, tree, mirror }, source.head)))
}

/// A commit that the box lacks too is not the box's to lose.
pub async fn land(above: &Repository<'_>, range: &str) -> Result<()> {
    let (range, sandbox) = (range.to_owned(), above.sandbox);
    for (path, commits) in above.on_host(move |host| recorded(host, &range)).await? {
        let in_box = above.in_box.join(path.as_path());
        // In a shared tree, the box can write to any git folder that was not covered when it was made.
        let is_exposed = {
            let (record, git_folder) = (sandbox.record(), in_box.join(".git"));
            record.mode() == Workspace::Mount
                && record.all_mounts().iter().all(|mount| mount.path != git_folder)
        };
        let mirrors = sandbox.folder().join(layout::MIRROR).join(MIRRORS);
        let opened =
            above.on_host(move |host| if is_exposed { Ok(None) } else { open(host, &path, &mirrors) });
        let Some((host, given)) = opened.await? else { continue };
        let submodule = Repository { sandbox, session: above.session, host, in_box, given };
        for batch in commits.iter().map(String::as_str).collect::<Vec<_>>().chunks(BATCH) {
            let words = [&["rev-list", "--no-walk", "--ignore-missing"], batch, &["--"]].concat();
            let present = submodule.ask_box(&words).await.unwrap_or_default();
            let ids: Vec<_> =
                batch.iter().filter(|id| present.contains(**id)).map(ToString::to_string).collect();
            if !ids.is_empty() {
                let refspecs: Vec<_> = ids.iter().map(|id| format!("+{id}:{LANDED}{id}")).collect();
                submodule.fetch_by_id(&refspecs).await?;
                submodule.complete(ids.clone()).await?;
                submodule.on_host(move |host| publish(host, &ids)).await?;
            }
        }
    }
    Ok(())
}

fn publish(OnHost { project, mirror, .. }: &OnHost, ids: &[String]) -> io::Result<()> {
    remote::fetch_from(
        mirror,
        project,
        &ids.iter().map(|id| format!("+{LANDED}{id}:{LANDED}{id}")).collect::<Vec<_>>(),
    )?;
    let landed = project.refs(LANDED)?;
    let range = objects::range(landed.iter().map(|(_, id)| id), []);
    let needed = project.heads_of(&range, &["--not", "--branches", "--tags", "--remotes"])?;
    let spare =
        landed.iter().filter(|(_, id)| !needed.contains(id)).map(|(name, _)| format!("delete {name}\n"));
    feed(project.command(&["update-ref", "--stdin"]), spare.collect::<String>().as_bytes(), &[0]).map(drop)
}

/// Whether each of these commits has landed in some submodule. It blocks.
pub fn have_landed(top_mirror: &Git, commits: &str) -> io::Result<bool> {
    let mut lacking: BTreeSet<_> = commits.lines().collect();
    let mirrors: Vec<PathBuf> = fs::read_dir(top_mirror.folder().join(MIRRORS))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    for mirror in mirrors {
        let found = top_mirror
            .at(mirror)
            .bounded(&["rev-list", "--no-walk", "--ignore-missing", "--stdin"], commits)?;
        String::from_utf8_lossy(&found).lines().for_each(|id| _ = lacking.remove(id));
    }
    Ok(lacking.is_empty())
}
