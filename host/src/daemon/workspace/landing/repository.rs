//! The project or one of its submodules, in the box, in its mirror and on the host.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use boxlink::{Error, Result};
use boxlink_protocol::os;
use boxlink_protocol::session::Session;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use super::{lfs, submodules};
use crate::daemon::boxes::{Managed, layout};
use crate::daemon::exec::capture;
use crate::daemon::workspace::conduit::{self, BOX};
use crate::daemon::workspace::git::{Git, is_id};
use crate::daemon::workspace::objects::range;
use crate::daemon::workspace::project::BOX_REMOTES;
use crate::daemon::workspace::remote::FETCH;
use crate::daemon::workspace::{git_in_box, project_is_gone, ready};

/// In a mirror: the latest commits whose LFS files and submodules have landed too.
const COMPLETE: &str = "complete";
const MAX_COMPLETE: usize = 5000;

const TIME_LIMIT: Duration = Duration::from_secs(600);

/// git in each of a repository's folders on the host.
#[derive(Clone)]
pub struct OnHost {
    /// The user's git folder.
    pub project: Git,
    /// The user's working tree.
    pub tree: Git,
    pub mirror: Git,
}

pub struct Repository<'a> {
    pub sandbox: &'a Managed,
    pub session: &'a Session,
    pub host: OnHost,
    pub in_box: PathBuf,
    /// A commit that the box was given.
    pub given: Option<String>,
}

impl<'a> Repository<'a> {
    pub fn top(sandbox: &'a Managed, session: &'a Session) -> Result<Self> {
        let workspace = ready(sandbox)?;
        if !workspace.checkout.git_dir.exists() {
            return Err(project_is_gone(&workspace.checkout.git_dir));
        }
        let host = OnHost {
            tree: workspace.project.at(workspace.checkout.top),
            project: workspace.project,
            mirror: workspace.mirror,
        };
        Ok(Self { sandbox, session, host, in_box: workspace.path, given: workspace.base })
    }

    pub async fn on_host<T: Send + 'static>(
        &self,
        work: impl FnOnce(&OnHost) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let host = self.host.clone();
        self.sandbox.share.job(move || work(&host).map_err(Error::failed)).await
    }

    /// What git prints in the box. It never falls back on a repository further up.
    pub async fn ask_box(&self, words: &[&str]) -> Result<String> {
        let git = git_in_box(self.sandbox, &self.in_box, &[&["--git-dir=.git"], words].concat());
        Ok(String::from_utf8_lossy(&capture(self.session, git).await?).trim_end().into())
    }

    /// How much more may land.
    pub async fn room(&self) -> Result<u64> {
        let Managed { name, context, .. } = self.sandbox;
        let mirror = self.sandbox.folder().join(layout::MIRROR);
        Ok(context
            .config
            .last_valid(name)
            .land_limit
            .saturating_sub(self.on_host(move |_| Ok(sweep(&mirror))).await?))
    }

    /// Fetches into the mirror, and returns what the box advertised of the refs that are `shown`.
    pub async fn fetch(&self, shown: &[String], refspecs: &[String], protocol: u8) -> Result<Vec<u8>> {
        let hidden = ["refs/".into()].into_iter().chain(shown.iter().map(|prefix| format!("!{prefix}")));
        let settings: Vec<_> = hidden.map(|prefix| format!("uploadpack.hideRefs={prefix}")).collect();
        let service: Vec<_> =
            settings.iter().flat_map(|setting| ["-c", setting]).chain(["upload-pack", "."]).collect();
        let mut service = git_in_box(self.sandbox, &self.in_box, &service);
        service.env.push(("GIT_PROTOCOL".into(), format!("version={protocol}").as_str().into()));
        let words = ["-c", "fetch.fsckObjects=true"].into_iter().chain(FETCH).chain([BOX]);
        let words: Vec<_> = words.chain(refspecs.iter().map(String::as_str)).collect();
        match conduit::exchange(self.session, service, &self.host.mirror, &words, self.room().await?).await {
            Err(error) => self.room().await.and(Err(error)),
            advertisement => advertisement,
        }
    }

    /// Only that version of git's protocol fetches a commit that is on no branch.
    pub async fn fetch_by_id(&self, refspecs: &[String]) -> Result<()> {
        self.fetch(&["refs/heads/".into()], refspecs, 2).await.map(drop)
    }

    /// Lands what the commits up to `tips` refer to, and a fetch does not bring.
    pub async fn complete(&self, tips: Vec<String>) -> Result<()> {
        let given = self.given.clone();
        let (new, complete) = self.on_host(move |host| host.incomplete(tips, given)).await?;
        let Some(new) = new else { return self.on_host(lfs::publish).await };
        let both = async { lfs::land(self, &new).await.and(Box::pin(submodules::land(self, &new)).await) };
        tokio::time::timeout(TIME_LIMIT, both)
            .await
            .map_err(|_| Error::failed("the box took too long"))??;
        self.on_host(move |host| fs::write(host.mirror.folder().join(COMPLETE), complete.join("\n"))).await
    }
}

impl OnHost {
    /// For when the mirror may have lost commits that were complete.
    pub fn forget_complete(&self) -> io::Result<()> {
        os::if_present(fs::remove_file(self.mirror.folder().join(COMPLETE))).map(drop)
    }

    /// The range of commits that have not been looked into, if any, and what will be complete once they have.
    fn incomplete(
        &self,
        tips: Vec<String>,
        given: Option<String>,
    ) -> io::Result<(Option<String>, Vec<String>)> {
        let listed = os::if_present(os::read_text(self.mirror.folder().join(COMPLETE)))?.unwrap_or_default();
        let mut complete: Vec<String> =
            listed.lines().filter(|line| is_id(line)).map(Into::into).chain(given).collect();
        let new: Vec<_> = tips.into_iter().filter(|tip| !complete.contains(tip)).collect();
        if new.is_empty() {
            return Ok((None, complete));
        }
        let of_boxes = format!("refs/remotes/{BOX_REMOTES}");
        let published = self.project.refs("refs/remotes/")?;
        let published = published.iter().filter(|(name, _)| !name.starts_with(&of_boxes)).map(|(_, id)| id);
        let range = range(&new, complete.iter().chain(published));
        complete.splice(..0, new);
        complete.truncate(MAX_COMPLETE);
        Ok((Some(range), complete))
    }
}

/// Removes what a git that failed or was killed has left in the mirrors, and returns the room that their objects take.
fn sweep(mirror: &Path) -> u64 {
    let mut size = 0;
    for file in WalkDir::new(mirror).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let (name, path) =
            (file.file_name().as_encoded_bytes(), file.path().strip_prefix(mirror).unwrap_or(file.path()));
        let kind = path.iter().find(|folder| ["objects", "refs"].iter().any(|kind| folder == kind));
        let is_object = kind.is_some_and(|kind| kind == "objects");
        if name.ends_with(b".lock") || (is_object && (name.starts_with(b"tmp_") || name.ends_with(b".keep")))
        {
            let _ = fs::remove_file(file.path());
        } else if is_object {
            size += file.metadata().map_or(0, |meta| meta.blocks() * 512);
        }
    }
    size
}
