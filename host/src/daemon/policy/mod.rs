//! Decides what a box may do with the user's access. Nothing here does any I/O.

pub mod forges;
pub mod graphql;
pub mod push;
pub mod rest;

use boxlink::Repository;
use boxlink::settings::{AgentAccess, Asking, GithubAccess, HostAccess, Settings};

/// What a box is trying to do, as far as it matters to the user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    PushOwn,
    Advance,
    OwnPullRequest,
    Comment,
    RerunCi,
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
    SlashCommand,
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
            Self::SlashCommand => "comment with a command for a bot",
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

    pub fn about(self, target: impl ToString) -> Self {
        Self { target: target.to_string(), ..self }
    }

    /// What a grant for it says.
    pub fn words(&self) -> String {
        let target = if self.target.is_empty() { String::new() } else { format!(" ({})", self.target) };
        let place =
            self.repository.as_ref().map(|repository| format!(" in {repository}")).unwrap_or_default();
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
const ACCESS: &str = "github.access";

/// `project` is the repositories that are the project's.
pub fn decide(need: &Need, door: Door, settings: &Settings, project: &[Repository]) -> Verdict {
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
        (Kind::Read, GithubAccess::Off, _) if by_agent => Verdict::Allow("ssh.agent"),
        (_, GithubAccess::Off, _) if by_agent => Verdict::Ask("ssh.agent"),
        (Kind::Read, GithubAccess::Off, _) => Verdict::Deny(ACCESS, Some(GithubAccess::Read)),
        (Kind::Read, ..) => Verdict::Allow(ACCESS),
        (_, GithubAccess::Off | GithubAccess::Read, _) => Verdict::Deny(ACCESS, Some(GithubAccess::Push)),
        (_, _, Asking::Never) => Verdict::Allow("approvals.ask"),
        (_, _, Asking::Always) => Verdict::Ask("approvals.ask"),
        _ if !need.repository.as_ref().is_some_and(|repository| project.contains(repository)) => {
            Verdict::Ask("github.repos")
        }
        (kind, ..) if kind.is_routine() => Verdict::Allow(ACCESS),
        _ => Verdict::Ask(ACCESS),
    }
}

/// What the rules need to know about one box.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    /// The project's repositories.
    pub project: Vec<Repository>,
    /// Patterns for the full names of the refs that are the box's own.
    pub own_refs: Vec<String>,
    /// The branch that the user put the box on, unless that is the default branch.
    pub chosen: Option<String>,
}

impl Standing {
    pub fn owns_ref(&self, name: &str) -> bool {
        self.own_refs.iter().any(|pattern| wildmatch::WildMatch::new(pattern).matches(name))
    }

    /// Whether pull requests from it are the box's own.
    pub fn owns_branch(&self, branch: &str) -> bool {
        self.chosen.as_deref() == Some(branch) || self.owns_ref(&format!("refs/heads/{branch}"))
    }
}

/// Whether any text in a comment or review would make a bot act in the user's name.
pub fn commands_a_bot(value: &serde_json::Value) -> bool {
    const BOTS: [&str; 7] =
        ["@bors", "@dependabot", "@mergify", "@mergifyio", "@rustbot", "@pytorchbot", "@renovate"];
    let is_command = |line: &str| {
        let line = line.trim_start_matches(|c: char| !c.is_ascii_graphic()).to_lowercase();
        let slash =
            line.strip_prefix('/').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()));
        slash
            || line.starts_with("bors ")
            || line.starts_with("atlantis ")
            || BOTS.iter().any(|bot| line.contains(bot))
    };
    match value {
        serde_json::Value::String(text) => text.split(['\n', '\r']).any(is_command),
        serde_json::Value::Array(items) => items.iter().any(commands_a_bot),
        serde_json::Value::Object(fields) => {
            fields.iter().any(|(name, value)| name != "path" && commands_a_bot(value))
        }
        _ => false,
    }
}

/// What a comment or a review with this content is.
pub fn remark_kinds(content: &serde_json::Value) -> Vec<Kind> {
    let event = &content["event"];
    let harmless = event.is_null() || matches!(event.as_str(), Some("COMMENT" | "REQUEST_CHANGES"));
    let risks = [(!harmless).then_some(Kind::Approve), commands_a_bot(content).then_some(Kind::SlashCommand)];
    Some(risks.into_iter().flatten().collect::<Vec<_>>())
        .filter(|risks| !risks.is_empty())
        .unwrap_or(vec![Kind::Comment])
}

/// Bots read a pull request's description as they do its comments.
pub fn description_risk(kinds: &[Kind], content: &serde_json::Value) -> Option<Kind> {
    (kinds.contains(&Kind::OwnPullRequest) && commands_a_bot(&content["body"])).then_some(Kind::SlashCommand)
}

/// About the most that one value takes once it is parsed.
const VALUE_SIZE: usize = 256;

/// About the most memory that `json` can take once it is parsed, which may be a hundred times its length.
pub fn weight_of_json(json: &[u8]) -> usize {
    json.len() + VALUE_SIZE * json.iter().filter(|byte| matches!(byte, b',' | b':' | b'[' | b'{')).count()
}
