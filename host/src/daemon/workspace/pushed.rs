//! Remembers the branches that boxes have pushed, so that a later box of the same name does not take one over.

use std::collections::BTreeSet;
use std::sync::Mutex;

use boxlink::{BoxName, Home, Repository, Result};
use boxlink_protocol::handshake::Token;
use serde::{Deserialize, Serialize};

use super::git::Git;
use super::project::BOX_REMOTES;
use crate::daemon::{lock, stored};

const FILE: &str = "pushed.json";

#[derive(Default, Serialize, Deserialize)]
struct Pushed {
    /// Each as the repository, a space and the branch.
    branches: BTreeSet<String>,
}

fn load(home: &Home) -> Result<Pushed> {
    stored::read(&home.state().join(FILE)).map(Option::unwrap_or_default)
}

/// Whether a later box of this name could be given `branch`. The bound keeps a box from filling the file.
pub fn could_be_given(name: &BoxName, branch: &str) -> bool {
    let is_count = |number: &str| number.parse::<u8>().is_ok_and(|count| count.to_string() == number);
    branch
        .strip_prefix(&name.branch())
        .is_some_and(|rest| rest.is_empty() || rest.strip_prefix('.').is_some_and(is_count))
}

pub fn record(home: &Home, repository: &Repository, branch: &str) -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    let mut pushed = load(home)?;
    if pushed.branches.insert(format!("{repository} {branch}")) {
        stored::write(&home.state().join(FILE), &pushed)
    } else {
        Ok(())
    }
}

/// `boxlink/NAME`, or `boxlink/NAME.2` and so on if that has been published before.
pub fn fresh_branch(
    home: &Home,
    name: &BoxName,
    origin: Option<&str>,
    project: Option<Git>,
) -> Result<String> {
    let (first, pushed, repository) =
        (name.branch(), load(home)?.branches, origin.and_then(Repository::of_url));
    let fetched =
        project.and_then(|git| git.refs(&format!("refs/remotes/*/{first}*")).ok()).unwrap_or_default();
    let remote_branches =
        fetched.iter().filter_map(|(name, _)| name.strip_prefix("refs/remotes/")?.split_once('/'));
    let published: Vec<_> = remote_branches
        .filter(|(remote, _)| !remote.starts_with(BOX_REMOTES))
        .map(|(_, branch)| branch)
        .collect();
    let is_taken = |branch: &String| {
        published.contains(&branch.as_str())
            || repository
                .as_ref()
                .is_some_and(|repository| pushed.contains(&format!("{repository} {branch}")))
    };
    let mut candidates =
        [first.clone()].into_iter().chain((2..=u8::MAX).map(|number| format!("{first}.{number}")));
    Ok(candidates.find(|branch| !is_taken(branch)).unwrap_or_else(|| format!("{first}.{}", Token::random())))
}
