//! Decides what a box may do with the user's access. Nothing here does any I/O.

mod comments;
pub mod forges;
pub mod graphql;
pub mod pull_request;
pub mod push;
pub mod rest;
mod search;
mod tables;

use boxlink::Repository;
use boxlink::settings::{AgentAccess, Asking, GithubAccess, GithubReach, HostAccess, Settings};
use serde_json::Value;

/// What a box is trying to do, as far as it matters to the user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Reading one repository, or with none what is open to anybody.
    Read,
    /// A read that may show any repository of the user's.
    ReadAll,
    ReadUnknown,
    PushOwn,
    Advance,
    OwnPullRequest,
    Comment,
    /// Re-running the checks of one of the box's own branches.
    RerunCi,
    RerunOther,
    Label,
    LfsUpload,
    PushOther,
    /// A push to a branch that would, or might, drop commits from it.
    Rewrite,
    PushTag,
    DeleteRef,
    PushCi,
    OtherPullRequest,
    ChangeBase,
    Approve,
    Merge,
    BotCommand,
    MoveRef,
    OtherWrite,
    /// Getting a credential, or adding one to the account.
    Credential,
    ForgeLogin,
    Network,
    /// Reading the project's ordinary files on the host, or adding new ones.
    HostProject,
    HostRead,
    HostWrite,
    HostRun,
    Browse,
}

impl Kind {
    /// Whether an agent does this in a day's work, and it can be put right.
    fn is_routine(self) -> bool {
        matches!(
            self,
            Self::PushOwn
                | Self::Advance
                | Self::OwnPullRequest
                | Self::Comment
                | Self::RerunCi
                | Self::LfsUpload
        )
    }

    /// Grants are stored by these words, so they stay as they are.
    pub fn words(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::ReadAll => "read across all your repositories",
            Self::ReadUnknown => "make a read that boxlink does not know",
            Self::RerunOther => "re-run other workflows than its own branches' checks",
            Self::Label => "change labels",
            Self::PushOwn => "push its own branches",
            Self::Advance => "fast-forward the branch that it was put on",
            Self::OwnPullRequest => "open and edit its own pull requests",
            Self::Comment => "comment and review",
            Self::RerunCi => "re-run CI",
            Self::LfsUpload => "upload LFS objects",
            Self::PushOther => "push to another branch",
            Self::Rewrite => "push what may drop commits from a branch",
            Self::PushTag => "push tags",
            Self::DeleteRef => "delete refs",
            Self::PushCi => "push changes to CI definitions",
            Self::OtherPullRequest => "open and edit pull requests of other branches",
            Self::ChangeBase => "change a pull request's base",
            Self::Approve => "approve pull requests",
            Self::Merge => "merge",
            Self::BotCommand => "comment with a command for a bot",
            Self::MoveRef => "move refs through the API",
            Self::OtherWrite => "write through the API",
            Self::Credential => "get or add a credential",
            Self::ForgeLogin => "log in by SSH, which can push anywhere",
            Self::Network => "connect",
            Self::HostProject => "copy the project's ordinary files",
            Self::HostRead => "read",
            Self::HostWrite => "write",
            Self::HostRun => "run on the host",
            Self::Browse => "open pages in your browser",
        }
    }
}

/// One thing that a request needs to be allowed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Need {
    pub kind: Kind,
    pub repository: Option<Repository>,
    /// Narrows a grant further: to a branch, a call or a server.
    pub target: String,
}

impl Need {
    pub fn new(kind: Kind, repository: Option<&Repository>) -> Self {
        Self { kind, repository: repository.cloned(), target: String::new() }
    }

    /// A wiki is read as part of its repository.
    pub fn read(repository: &Repository) -> Self {
        let path = repository.path.strip_suffix(".wiki").unwrap_or(&repository.path).into();
        Self::new(Kind::Read, Some(&Repository { path, ..repository.clone() }))
    }

    pub fn about(self, target: impl ToString) -> Self {
        Self { target: target.to_string(), ..self }
    }

    /// What a grant for it says.
    pub fn words(&self) -> String {
        let target = if self.target.is_empty() { String::new() } else { format!(" ({})", self.target) };
        let link = if self.kind == Kind::Read { " " } else { " in " };
        let place =
            self.repository.as_ref().map(|repository| format!("{link}{repository}")).unwrap_or_default();
        format!("{}{target}{place}", self.kind.words())
    }
}

/// How a request reached the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Door {
    Https,
    /// With the user's SSH keys, which the agent's being on grants a little of.
    Ssh,
}

/// A decision, and the setting or rule that made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Allow(&'static str),
    Ask(&'static str),
    /// With the value of `github.access` that would help, if any would.
    Deny(&'static str, Option<GithubAccess>),
}

pub const HOST_ACCESS: &str = "host.access";
pub const BROWSER: &str = "browser";
pub const REACH: &str = "github.read";
const ACCESS: &str = "github.access";

pub fn decide(need: &Need, door: Door, settings: &Settings, standing: &Standing) -> Verdict {
    let is_in =
        |list: &[Repository]| need.repository.as_ref().is_some_and(|repository| list.contains(repository));
    let by_agent = door == Door::Ssh && settings.ssh_agent == AgentAccess::On;
    match (need.kind, settings.github_access, settings.asking) {
        (Kind::Credential, ..) => Verdict::Deny("always", None),
        (Kind::HostProject | Kind::HostRead | Kind::HostWrite | Kind::HostRun, ..) => {
            match settings.host_access {
                HostAccess::Off => Verdict::Deny(HOST_ACCESS, None),
                HostAccess::Ask if need.kind != Kind::HostProject => Verdict::Ask(HOST_ACCESS),
                _ => Verdict::Allow(HOST_ACCESS),
            }
        }
        (Kind::Browse, ..) => Verdict::Ask(BROWSER),
        (Kind::ForgeLogin, ..) => Verdict::Ask("always"),
        (Kind::Network, ..) => Verdict::Ask("net.allow"),
        (Kind::Read | Kind::ReadAll | Kind::ReadUnknown, GithubAccess::Off, _) if !by_agent => {
            Verdict::Deny(ACCESS, Some(GithubAccess::Read))
        }
        (Kind::ReadUnknown, ..) => Verdict::Ask("always"),
        (Kind::ReadAll, ..) if settings.github_reach == GithubReach::Project => Verdict::Ask(REACH),
        (Kind::Read, ..)
            if need.repository.as_ref().is_some_and(|named| !standing.may_read(named, settings)) =>
        {
            Verdict::Ask(REACH)
        }
        (Kind::Read, GithubAccess::Off, _) => Verdict::Allow("ssh.agent"),
        (Kind::Read | Kind::ReadAll, ..) => Verdict::Allow(ACCESS),
        (_, GithubAccess::Off, _) if by_agent => Verdict::Ask("ssh.agent"),
        (_, GithubAccess::Off | GithubAccess::Read, _) => Verdict::Deny(ACCESS, Some(GithubAccess::Push)),
        (_, _, Asking::Never) => Verdict::Allow("approvals.ask"),
        (_, _, Asking::Always) => Verdict::Ask("approvals.ask"),
        (Kind::OwnPullRequest | Kind::Comment, ..) if is_in(&standing.upstream) => Verdict::Allow(ACCESS),
        _ if !is_in(&standing.project) => Verdict::Ask("github.repos"),
        (kind, ..) if kind.is_routine() => Verdict::Allow(ACCESS),
        _ => Verdict::Ask(ACCESS),
    }
}

/// What the rules need to know about one box.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    /// The repositories that the project is pushed to.
    pub project: Vec<Repository>,
    /// Its other remotes and what it is a fork of, where its pull requests may go.
    pub upstream: Vec<Repository>,
    /// Its submodules, and what is known to be public or has just been allowed.
    pub readable: Vec<Repository>,
    /// Patterns for the full names of the refs that are the box's own.
    pub own_refs: Vec<String>,
    /// The branch that the user put the box on, unless that is the default branch.
    pub chosen: Option<String>,
}

impl Standing {
    pub fn may_read(&self, repository: &Repository, settings: &Settings) -> bool {
        settings.github_reach == GithubReach::All
            || [&self.project, &self.upstream, &self.readable].iter().any(|list| list.contains(repository))
    }

    /// Whether a pull request or a run from this branch of this repository is the box's own.
    pub fn owns_head(&self, repository: Option<&Repository>, branch: &str) -> bool {
        repository.is_some_and(|repository| self.project.contains(repository)) && self.owns_branch(branch)
    }

    pub fn owns_ref(&self, name: &str) -> bool {
        self.own_refs.iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(name))
    }

    /// Whether pull requests from it are the box's own.
    pub fn owns_branch(&self, branch: &str) -> bool {
        self.chosen.as_deref() == Some(branch) || self.owns_ref(&format!("refs/heads/{branch}"))
    }
}

/// A repository as an answer of the forge's names it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Named {
    pub repository: Repository,
    /// Whether the answer says that it is not private.
    pub is_public: bool,
}

impl Named {
    pub fn new(host: &str, name: &Value, is_private: &Value) -> Option<Self> {
        Some(Self { repository: Repository::new(host, name.as_str()?)?, is_public: *is_private == false })
    }
}

/// About the most that one value takes once it is parsed.
const VALUE_SIZE: usize = 256;

/// About the most memory that `json` can take once it is parsed, which may be a hundred times its length.
pub fn weight_of_json(json: &[u8]) -> usize {
    json.len() + VALUE_SIZE * json.iter().filter(|byte| matches!(byte, b',' | b':' | b'[' | b'{')).count()
}
