//! What the host knows of a box's checkout. None of it comes from the box.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{BoxName, Workspace};

/// A git project as a box has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    /// Whether the box has a copy of the working tree, or shares it.
    pub mode: Workspace,
    /// The top of the working tree on the host.
    pub top: PathBuf,
    /// The host's git folder, which all of the project's worktrees share.
    pub git_dir: PathBuf,
    /// The branch that the box was put on.
    pub branch: String,
    /// Whether the user put it there, and it is known not to be the default branch.
    pub may_advance: bool,
    /// Where the project is published, as it was when the box was made.
    pub origin: Option<Origin>,
}

/// All that a box has done to its checkout, as ids in its mirror.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    /// The commit of yours that it began at, or last caught up with.
    pub fork: Option<String>,
    /// The same, as a commit or a tree, with the uncommitted work of yours that it was given.
    pub began: String,
    /// The commit that it is on.
    pub head: Option<String>,
    /// A commit on top of that, of its files as they are now.
    pub snapshot: String,
    /// Its branches with commits that neither that one nor your checkout has.
    pub other_branches: Vec<String>,
    /// Its submodules with changes that they have not committed, which none of the above holds.
    pub changed_submodules: Vec<String>,
    /// The agent that is still at work in it.
    pub agent: Option<String>,
}

/// A remote of the project.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Its name, usually `origin`.
    pub name: String,
    /// Where pushes go, without any secret.
    pub url: String,
    /// Its branch that the host was following, or its default one.
    pub base: Option<String>,
    /// The repository that it is, with any alias of ssh's resolved.
    #[serde(default)]
    pub repository: Option<Repository>,
}

impl BoxName {
    /// The branch that a box starts on.
    pub fn branch(&self) -> String {
        format!("boxlink/{self}")
    }

    /// The host's git remote for the box.
    pub fn remote(&self) -> String {
        format!("boxlink-{self}")
    }

    /// The host's ref for one of the box's branches.
    pub fn tracking_ref(&self, branch: &str) -> String {
        format!("refs/remotes/{}/{branch}", self.remote())
    }

    /// The host's ref for one of the box's tags. git finds it as `boxlink-NAME/tags/TAG`, and never pushes it.
    pub fn tag_ref(&self, tag: &str) -> String {
        format!("refs/{}/tags/{tag}", self.remote())
    }
}

/// `url` without a password, a token in place of a user, or a query.
pub fn public_url(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    match login.split(':').next().filter(|user| !user.is_empty() && scheme.contains("ssh")) {
        Some(user) => format!("{scheme}://{user}@{host}{path}"),
        None => format!("{scheme}://{host}{path}"),
    }
}

/// A repository on a forge.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Repository {
    /// The forge's host name, in lower case.
    pub host: String,
    /// Its owner and name, in lower case and without `.git`.
    pub path: String,
}

impl Repository {
    /// The repository at `path` on `host`. Forges ignore letter case, and anything but plain names is refused.
    pub fn new(host: &str, path: &str) -> Option<Self> {
        let path = path.trim_matches('/').to_ascii_lowercase();
        let path = path.strip_suffix(".git").unwrap_or(&path);
        let plain = |name: &str| {
            !matches!(name, "" | "." | "..")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-~".contains(&byte))
        };
        (plain(host) && path.split('/').all(plain) && !path.starts_with('-'))
            .then(|| Self { host: host.to_ascii_lowercase(), path: path.into() })
    }

    /// The repository that a remote's URL names, in any of git's spellings.
    pub fn of_url(url: &str) -> Option<Self> {
        let (authority, path) = match url.split_once("://") {
            Some((_, rest)) => rest.split_once('/')?,
            None => url.split_once(':')?,
        };
        Self::new(authority.rsplit('@').next()?.split(':').next()?, path)
    }
}

impl std::fmt::Display for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.host, self.path)
    }
}
