//! Gets a project into a box, and its commits back out.

pub mod branches;
pub mod catch_up;
mod conduit;
pub mod dropped;
pub mod filters;
pub mod git;
mod hooks;
pub mod landing;
pub mod objects;
mod populate;
pub mod project;
pub mod pushed;
mod remote;
pub mod remotes;
pub mod secrets;
pub mod seed;
pub mod unsaved;
pub mod work;

use std::path::{Path, PathBuf};

use boxlink::{Checkout, Error, Mount, Result, Workspace};
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::os::OsBytes;
use serde::{Deserialize, Serialize};

use self::git::Git;
pub use self::populate::covers;
use super::blocking;
use super::boxes::{Managed, layout};

/// The box's files need not belong to the user that its guest runs as.
pub const GIT_IN_BOX: [&str; 3] = ["git", "-c", "safe.directory=*"];

/// A box's workspace, as its record holds it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub checkout: Checkout,
    /// Where it is in the box, once all of it is there.
    pub path: Option<PathBuf>,
    /// What a shared working tree takes.
    pub mounts: Vec<Mount>,
    /// The user's commit that the box began at, or last caught up with.
    #[serde(default)]
    pub base: Option<String>,
    /// A later one that it was given to merge.
    #[serde(default)]
    pub offered: Option<String>,
    /// A commit in the mirror with the uncommitted work that it began with.
    #[serde(default)]
    pub carried: Option<String>,
    /// Whether its remote is free of the program's path, which 0.2.0 wrote there.
    #[serde(default)]
    pub has_portable_remote: bool,
}

impl Stored {
    pub fn new(checkout: Checkout) -> Self {
        Self {
            checkout,
            path: None,
            mounts: Vec::new(),
            base: None,
            offered: None,
            carried: None,
            has_portable_remote: true,
        }
    }
}

/// A workspace that is complete, and git on the host's two repositories for it.
pub struct Ready {
    pub checkout: Checkout,
    pub path: PathBuf,
    pub project: Git,
    pub mirror: Git,
    pub base: Option<String>,
}

pub fn ready(sandbox: &Managed) -> Result<Ready> {
    let (record, name) = (sandbox.record(), &sandbox.name);
    let none = || Error::failed(format_args!("box {name} has no workspace; `boxlink cp` copies files"));
    let Stored { checkout, path, base, .. } = record.workspace.clone().ok_or_else(none)?;
    let unfinished = || {
        Error::failed(format_args!(
            "the workspace of {name} was not finished; run `boxlink rm -f {name}` and make it again"
        ))
    };
    let project = Git::new(&checkout.git_dir, &record.surroundings);
    Ok(Ready {
        path: path.ok_or_else(unfinished)?,
        mirror: project.at(sandbox.folder().join(layout::MIRROR)),
        project,
        checkout,
        base,
    })
}

impl Ready {
    /// Fails if the project is no longer where the box was made.
    pub fn with_project(self) -> Result<Self> {
        let gone = [&self.checkout.top, &self.checkout.git_dir].into_iter().find(|folder| !folder.exists());
        gone.map(|folder| project_is_gone(folder)).map_or(Ok(self), Err)
    }

    /// The commit that the user's own checkout is on.
    async fn host_head(&self, sandbox: &Managed) -> Result<Option<String>> {
        let git = self.project.at(&self.checkout.top);
        sandbox.share.job(move || git.commit("HEAD").map_err(Error::failed)).await
    }

    fn git_in_box(&self, sandbox: &Managed, words: &[&str]) -> Exec {
        git_in_box(sandbox, &self.path, words)
    }
}

/// git, in a folder of the box.
pub fn git_in_box(sandbox: &Managed, folder: &Path, words: &[&str]) -> Exec {
    let argv = GIT_IN_BOX.iter().chain(words).map(Into::into).collect();
    Exec { argv, dir: Some(folder.into()), env: sandbox.variables(), ..Exec::default() }
}

fn unfinished(sandbox: &Managed, mode: Workspace) -> Option<(Checkout, Git)> {
    let record = sandbox.record();
    let stored =
        record.workspace.as_ref().filter(|stored| stored.path.is_none() && stored.checkout.mode == mode)?;
    Some((stored.checkout.clone(), Git::new(&stored.checkout.top, &record.surroundings)))
}

/// Sets up a shared working tree, which has to be there when the box starts.
pub async fn before_start(sandbox: &Managed) -> Result<()> {
    let Some((checkout, git)) = unfinished(sandbox, Workspace::Mount) else { return Ok(()) };
    let (folder, top) = (sandbox.folder(), checkout.top.clone());
    let (mounts, start) = blocking(move || {
        populate::mounts(&checkout, &git, &folder).map_err(Error::cannot("share the project"))
    })
    .await?;
    finish(sandbox, top, mounts, start).await
}

/// Copies the project in, and returns the paths that were left out.
pub async fn after_start(sandbox: &Managed) -> Result<Vec<OsBytes>> {
    let Some((checkout, git)) = unfinished(sandbox, Workspace::Clone) else { return Ok(Vec::new()) };
    let (path, left_out, start) = populate::clone(sandbox, &checkout, git).await?;
    finish(sandbox, path, Vec::new(), start).await?;
    sandbox.follow_commits(sandbox.linked().await?);
    Ok(left_out)
}

/// Fills a new box's LFS store from its own files, so that a checkout or a reset there needs no server.
pub async fn store_lfs_files(sandbox: &Managed) {
    /// Unless the filter is required, git leaves an empty file for one that LFS cannot find.
    const SCRIPT: &str = r#"store='git lfs version && git config filter.lfs.required true && git status'; eval "$store"; git submodule foreach --recursive "$store""#;
    let Some(workspace) =
        ready(sandbox).ok().filter(|workspace| workspace.checkout.git_dir.join("lfs/objects").exists())
    else {
        return;
    };
    let script =
        Exec { argv: ["sh", "-c", SCRIPT].map(Into::into).into(), ..workspace.git_in_box(sandbox, &[]) };
    // A box may have no LFS.
    if let Some((session, _)) = sandbox.link.current() {
        let _ = super::exec::capture(&session, script).await;
    }
}

async fn finish(sandbox: &Managed, path: PathBuf, mounts: Vec<Mount>, start: populate::Start) -> Result<()> {
    sandbox.amend_workspace(|stored| {
        (stored.path, stored.mounts, stored.base, stored.carried) =
            (Some(path), mounts, start.base, start.carried);
    })?;
    add_remote(sandbox).await
}

/// Makes the box a remote of its project, if it has a workspace.
pub async fn add_remote(sandbox: &Managed) -> Result<()> {
    let Ok(Ready { project, mirror, .. }) = ready(sandbox) else { return Ok(()) };
    let (name, home) = (sandbox.name.clone(), sandbox.context.home.clone());
    blocking(move || {
        remote::add(&project, &mirror, &name, &home).map_err(Error::cannot("add the box as a git remote"))
    })
    .await
}

/// Replaces a remote that an upgrade or a move of the program would break.
pub async fn repair_remote(sandbox: &Managed) -> Result<()> {
    let is_sound = sandbox.record().workspace.as_ref().is_none_or(|stored| stored.has_portable_remote);
    let Some(Ready { project, mirror, .. }) =
        ready(sandbox).ok().filter(|workspace| !is_sound && workspace.project.folder().exists())
    else {
        return Ok(());
    };
    let (name, home) = (sandbox.name.clone(), sandbox.context.home.clone());
    let cannot = Error::cannot(format!("repair the git remote of box {name}"));
    blocking(move || remote::rewrite(&project, &mirror, &name, &home).map_err(cannot)).await?;
    sandbox.amend_workspace(|stored| stored.has_portable_remote = true)
}

/// Takes the box's remote out of the project, and returns the refs that stay because they hold its work.
pub async fn forget(sandbox: &Managed) -> Result<Vec<String>> {
    let (Ok(Ready { project, .. }), name) = (ready(sandbox), sandbox.name.clone()) else {
        return Ok(Vec::new());
    };
    blocking(move || remote::remove(&project, &name).map_err(Error::cannot("remove the box's git remote")))
        .await
}

pub fn project_is_gone(folder: &Path) -> Error {
    Error::failed(format_args!(
        "its project was at {}, which is gone; move that back, or leave a link to its new place there",
        folder.display()
    ))
}
