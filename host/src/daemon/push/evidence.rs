//! What the host can tell about the commits of a push.

use std::process::Command;

use crate::daemon::policy::push::Update;
use crate::daemon::workspace::git::{Git, feed};

/// The files that say what CI runs, with the project's secrets.
const CI_DEFINITIONS: [&str; 12] = [
    ".buildkite",
    ".circleci",
    ".drone.yml",
    ".forgejo/workflows",
    ".gitea/workflows",
    ".github/actions",
    ".github/workflows",
    ".gitlab-ci.yml",
    ".gitlab/ci",
    ".travis.yml",
    "Jenkinsfile",
    "azure-pipelines.yml",
];

/// How many commits of each ref are listed, and how many refs of a push are looked into.
const MAX_LISTED: usize = 20;
const MAX_EXAMINED: usize = 50;

/// What is known of one update of a ref.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    /// The commits that it adds, if the host has them.
    pub added: Option<Vec<String>>,
    /// The commits that it drops, if the host can tell.
    pub lost: Option<Vec<String>>,
    pub changes_ci: bool,
}

/// The ids of the refs below `prefix`, as revisions that leave them out.
pub fn excluding(git: &Git, prefix: &str) -> String {
    git.refs(prefix).unwrap_or_default().iter().map(|(_, id)| format!("^{id}\n")).collect()
}

/// `git` has the commits, if the host does. `published` leaves out those that the forge has.
pub fn examine(git: &Git, published: &str, updates: &[Update]) -> Vec<Evidence> {
    let examined = updates.iter().take(MAX_EXAMINED).map(|update| Evidence::of(git, published, update));
    examined.chain(std::iter::repeat_with(Evidence::default)).take(updates.len()).collect()
}

fn lines(log: Command, revisions: &str) -> Option<Vec<String>> {
    let listed = feed(log, revisions.as_bytes(), &[0]).ok()?;
    let text = String::from_utf8_lossy(&listed);
    Some(text.lines().map(str::trim_end).filter(|line| !line.is_empty()).map(Into::into).collect())
}

impl Evidence {
    fn of(git: &Git, published: &str, update: &Update) -> Self {
        let commit = |id: &Option<String>| git.commit(id.as_ref()?).ok()?;
        let (Some(new), old) = (commit(&update.new), commit(&update.old)) else { return Self::default() };
        let log = |more: &[&str]| git.command(&[&["log", "--stdin", "--no-show-signature"], more].concat());
        let list = |revisions: &str| {
            lines(log(&["--format=%h %<(70,trunc)%s", &format!("--max-count={}", MAX_LISTED + 1)]), revisions)
        };
        let unpublished =
            format!("{new}\n{}{published}", old.iter().map(|old| format!("^{old}\n")).collect::<String>());
        // With `-c`, a merge counts only for what it changes by itself.
        let files = ["--format=", "--name-only", "--no-renames", "--root", "-c", "--full-history", "--"];
        Self {
            changes_ci: lines(log(&[&files[..], &CI_DEFINITIONS].concat()), &unpublished)
                .is_none_or(|files| !files.is_empty()),
            added: list(&old.as_ref().map_or(unpublished, |old| format!("{new}\n^{old}\n"))),
            lost: old.and_then(|old| list(&format!("{old}\n^{new}\n"))),
        }
    }

    /// Commits that the host has not seen could change anything.
    pub fn may_change_ci(&self, update: &Update) -> bool {
        self.changes_ci || (update.new.is_some() && self.added.is_none())
    }

    pub fn describe(&self, update: &Update) -> Vec<String> {
        let id = |id: &Option<String>| id.clone().unwrap_or("nothing".into());
        let list = |sign: &str, commits: &[String]| {
            let more = (commits.len() > MAX_LISTED).then(|| format!("  {sign} and more"));
            commits
                .iter()
                .take(MAX_LISTED)
                .map(|commit| format!("  {sign} {commit}"))
                .chain(more)
                .collect::<Vec<_>>()
        };
        let mut lines = vec![format!("{}: {} -> {}", update.name, id(&update.old), id(&update.new))];
        match &self.added {
            Some(added) => lines.extend(list("+", added)),
            None => lines.extend(update.new.as_ref().map(|_| "  the host has not seen these commits".into())),
        }
        match (&update.old, &self.lost) {
            (None, _) => {}
            (_, Some(lost)) if lost.is_empty() => lines.push("  no commit would be lost".into()),
            (_, Some(lost)) => {
                lines.extend(["  these commits would be LOST:".into()].into_iter().chain(list("-", lost)))
            }
            (_, None) => {
                lines.push("  commits may be lost: the host cannot prove that this is a fast-forward".into())
            }
        }
        lines.extend(self.changes_ci.then(|| "  it changes CI definitions".into()));
        lines
    }
}
