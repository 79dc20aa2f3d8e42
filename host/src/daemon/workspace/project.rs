//! Finds the project that a new box is for.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use boxlink::rpc::Surroundings;
use boxlink::settings::Settings;
use boxlink::{BoxName, Checkout, Error, Home, Origin, Result, Workspace, public_url};

use super::git::Git;
use super::pushed;
use super::remotes::{Remotes, Role};

/// The start of the names of the remotes that stand for boxes.
pub const BOX_REMOTES: &str = "boxlink-";

/// What a new box is for.
pub struct Found {
    pub checkout: Option<Checkout>,
    /// Where the project is published, even if the box gets no checkout of it.
    pub origin: Option<String>,
    pub remotes: Remotes,
    pub branch: String,
}

pub fn for_new_box(
    home: &Home,
    name: &BoxName,
    asked: Option<Workspace>,
    settings: &Settings,
    caller: &Surroundings,
) -> Result<Found> {
    let checkout = find(name, asked, caller)?;
    let project = checkout.clone().or_else(|| find(name, None, caller).ok()?);
    let remotes = project.as_ref().map(|Checkout { top, origin, .. }| {
        Remotes::find(
            &Git::new(top, caller),
            origin.as_ref().map(|origin| origin.name.as_str()),
            settings,
            caller,
        )
    });
    let remotes = remotes.unwrap_or_default();
    let repository = remotes.with(Role::Origin).next().cloned();
    let origin = repository.as_ref().map(|repository| format!("https://{repository}"));
    let git = project.map(|project| Git::new(project.git_dir, caller));
    let branch = pushed::fresh_branch(home, name, origin.as_deref(), git)?;
    Ok(Found {
        checkout: checkout.map(|checkout| Checkout {
            branch: branch.clone(),
            origin: checkout.origin.map(|origin| Origin { repository, ..origin }),
            ..checkout
        }),
        origin,
        remotes,
        branch,
    })
}

fn repository_of(caller: &Surroundings) -> Option<&Path> {
    caller.folder.as_ref()?.ancestors().find(|above| above.join(".git").exists())
}

/// The git project that the caller is in.
pub fn top_of(caller: &Surroundings) -> Option<&Path> {
    let same = |one: &Path, other: &Path| one.canonicalize().ok() == other.canonicalize().ok();
    // A home folder that is a repository, or lies in one, holds everything that a box must not have.
    repository_of(caller)
        .filter(|top| !caller.home().is_some_and(|home| home.ancestors().any(|above| same(above, top))))
}

/// The checkout for a box, or `None` if it is to have no workspace.
fn find(name: &BoxName, asked: Option<Workspace>, surroundings: &Surroundings) -> Result<Option<Checkout>> {
    if let Some(top) = surroundings.misnamed_project.as_ref().filter(|_| asked != Some(Workspace::None)) {
        return Err(Error::failed(format_args!(
            "the project's path, {top}, is not UTF-8; rename it, or use --workspace none"
        )));
    }
    match (asked, top_of(surroundings)) {
        (Some(Workspace::None), _) | (None, None) => Ok(None),
        (Some(_), None) if repository_of(surroundings).is_some() => {
            Err(Error::usage("the home folder cannot be a workspace; run this in a project"))
        }
        (Some(_), None) => {
            Err(Error::usage("this folder is not in a git project; run `git init`, or use --workspace none"))
        }
        (asked, Some(top)) => describe(name, asked.unwrap_or(Workspace::Clone), &Git::new(top, surroundings))
            .map(Some)
            .map_err(|error| {
                Error::failed(format_args!(
                    "cannot read the project ({error}); use --workspace none to go without it"
                ))
            }),
    }
}

fn describe(name: &BoxName, mode: Workspace, git: &Git) -> io::Result<Checkout> {
    let git_dir = git.folder().join(git.text(&["rev-parse", "--git-common-dir"])?).canonicalize()?;
    let mut remotes = remotes(git)?;
    let upstream = git.maybe(&["rev-parse", "--symbolic-full-name", "@{upstream}"]);
    let branch_of =
        |remote: &str, full: &str| full.strip_prefix(&format!("refs/remotes/{remote}/")).map(str::to_owned);
    let followed = remotes
        .keys()
        .find(|remote| upstream.as_ref().is_some_and(|full| branch_of(remote, full).is_some()))
        .cloned();
    let chosen = remotes
        .remove_entry("origin")
        .or_else(|| remotes.remove_entry(&followed?))
        .or_else(|| remotes.pop_first());
    let origin = chosen.map(|(name, urls)| {
        let default = || git.maybe(&["symbolic-ref", &format!("refs/remotes/{name}/HEAD")]);
        let base =
            upstream.and_then(|full| branch_of(&name, &full)).or_else(|| branch_of(&name, &default()?));
        Origin { name, url: urls.push, base, repository: None }
    });
    Ok(Checkout {
        mode,
        top: git.folder().canonicalize()?,
        git_dir,
        branch: name.branch(),
        may_advance: false,
        origin,
    })
}

#[derive(Debug, Default)]
pub struct Urls {
    pub fetch: String,
    pub push: String,
}

/// The project's own remotes, after the user's `insteadOf` rules and without secrets.
pub fn remotes(git: &Git) -> io::Result<BTreeMap<String, Urls>> {
    let mut remotes = BTreeMap::<String, Urls>::new();
    for (name, rest) in
        git.text(&["remote", "--verbose"])?.lines().rev().filter_map(|line| line.split_once('\t'))
    {
        match (rest.rsplit_once(" (fetch)"), rest.strip_suffix(" (push)")) {
            _ if name.starts_with(BOX_REMOTES) => {}
            (_, Some(url)) => remotes.entry(name.into()).or_default().push = public_url(url),
            (Some((url, _)), _) => remotes.entry(name.into()).or_default().fetch = public_url(url),
            _ => {}
        }
    }
    Ok(remotes)
}
