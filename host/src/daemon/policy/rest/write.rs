//! Judges a call that changes something.

use boxlink::Repository;
use serde_json::Value;

use super::super::comments::{comment_kinds, side_effects};
use super::super::pull_request::PullRequest;
use super::super::{Kind, Need, Standing};
use super::Route;

/// A path that has one of these names mints a credential, or adds one to an account.
const CREDENTIAL_NAMES: [&str; 17] = [
    "access_token",
    "access_tokens",
    "app-manifests",
    "applications",
    "authorizations",
    "credential-authorizations",
    "generate-jitconfig",
    "gpg_keys",
    "impersonation",
    "keys",
    "personal-access-token-requests",
    "personal-access-tokens",
    "registration-token",
    "remove-token",
    "ssh_signing_keys",
    "token",
    "tokens",
];

/// Below these come names that the user chose, such as a file's.
const BEFORE_CHOSEN_NAMES: [&str; 13] = [
    "blobs",
    "branches",
    "commits",
    "compare",
    "contents",
    "labels",
    "matching-refs",
    "readme",
    "ref",
    "refs",
    "tags",
    "trees",
    "workflows",
];

/// The events whose runs do no more than a push of the box's own would.
const OWN_EVENTS: [&str; 2] = ["push", "pull_request"];

/// What has to be asked of the forge before a call can be judged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Question {
    PullRequest(u64),
    Run(u64),
    /// The run of this job.
    Job(u64),
    /// Who wrote the comment at this path below the repository.
    Author(String),
}

/// The forge's answer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Facts {
    #[default]
    Unknown,
    PullRequest(PullRequest),
    Run {
        branch: String,
        repository: Option<Repository>,
        event: String,
    },
    WrittenByUser,
}

impl Route {
    pub(super) fn is_about_credentials(&self) -> bool {
        let names = self.names.iter().flat_map(|name| name.split('/'));
        let is_chosen = self.repository.is_some()
            && names.clone().take(2).any(|name| BEFORE_CHOSEN_NAMES.contains(&name));
        let mut names = names.map(|name| name.split(['.', ';']).next().unwrap_or_default());
        !is_chosen && names.any(|name| CREDENTIAL_NAMES.contains(&name))
    }

    pub fn question(&self, method: &str) -> Option<Question> {
        match (method, &self.names()[..]) {
            ("PATCH", ["pulls" | "issues", number])
            | (
                "POST" | "DELETE",
                ["pulls", number, "requested_reviewers"] | ["issues", number, "assignees"],
            ) => number.parse().ok().map(Question::PullRequest),
            ("POST", ["actions", "runs", id, "rerun" | "rerun-failed-jobs"]) => {
                id.parse().ok().map(Question::Run)
            }
            ("POST", ["actions", "jobs", id, "rerun"]) => id.parse().ok().map(Question::Job),
            ("PATCH", [kind @ ("issues" | "pulls"), "comments", id]) => {
                Some(Question::Author(format!("{kind}/comments/{}", id.parse::<u64>().ok()?)))
            }
            _ => None,
        }
    }

    /// `body` is `None` if the call has parameters that were not understood.
    pub fn write(&self, method: &str, body: Option<&Value>, facts: &Facts, standing: &Standing) -> Vec<Need> {
        let mut kinds = self.kinds(method, body.filter(|_| self.repository.is_some()), facts, standing);
        if let Some(body) = body.filter(|_| kinds.contains(&Kind::OwnPullRequest)) {
            kinds.extend(side_effects(body));
        }
        // Markdown that is rendered for a repository shows the titles of the issues that it refers to.
        let context = body.and_then(|body| Repository::new(&self.host, body["context"].as_str()?));
        let need = |kind| match kind {
            Kind::Read => Need::new(kind, context.as_ref()),
            Kind::OtherWrite | Kind::MoveRef | Kind::DeleteRef => {
                Need::new(kind, self.repository.as_ref()).about(format_args!("{method} {}", self.pattern()))
            }
            _ => Need::new(kind, self.repository.as_ref()),
        };
        kinds.into_iter().map(need).collect()
    }

    fn kinds(&self, method: &str, body: Option<&Value>, facts: &Facts, standing: &Standing) -> Vec<Kind> {
        let question = self.question(method);
        match (method, &self.names()[..], body, facts) {
            _ if self.is_about_credentials() => vec![Kind::Credential],
            ("POST", ["markdown"] | ["markdown", "raw"], ..) if self.repository.is_none() => vec![Kind::Read],
            ("POST", ["pulls"], Some(body), _)
                if body.get("issue").is_none() && body.get("head_repo").is_none() =>
            {
                vec![PullRequest::open_kind(&body["head"], standing)]
            }
            (_, [kind, ..], Some(body), Facts::PullRequest(found)) => PullRequest::edit_kinds(
                Some(found),
                if *kind == "pulls" { &body["base"] } else { &Value::Null },
                standing,
            ),
            (_, ["pulls", ..], Some(body), _) if matches!(question, Some(Question::PullRequest(_))) => {
                PullRequest::edit_kinds(None, &body["base"], standing)
            }
            (_, ["issues", _, "labels", ..], ..) => vec![Kind::Label],
            (_, _, Some(body), Facts::WrittenByUser)
            | (
                "POST",
                ["issues" | "pulls" | "commits", _, "comments"]
                | ["pulls", _, "comments", _, "replies"]
                | ["pulls", _, "reviews"]
                | ["pulls", _, "reviews", _, "events"],
                Some(body),
                _,
            ) => comment_kinds(body),
            (
                _,
                ["issues", _, "reactions", ..] | ["issues" | "pulls", "comments", _, "reactions", ..],
                Some(_),
                _,
            ) => {
                vec![Kind::Comment]
            }
            (_, _, Some(body), Facts::Run { branch, repository, event })
                if standing.owns_head(repository.as_ref(), branch)
                    && OWN_EVENTS.contains(&event.as_str())
                    && body
                        .as_object()
                        .into_iter()
                        .flatten()
                        .all(|(name, value)| name == "enable_debug_logging" || *value == false) =>
            {
                vec![Kind::RerunCi]
            }
            _ if matches!(question, Some(Question::Run(_) | Question::Job(_))) => vec![Kind::RerunOther],
            (_, ["pulls", _, "merge"] | ["merges"], ..) => vec![Kind::Merge],
            ("DELETE", ["git", refs, ..], ..) if refs.starts_with("refs") => vec![Kind::DeleteRef],
            (
                _,
                ["git", "refs", ..]
                | ["contents" | "releases" | "merge-upstream", ..]
                | ["pulls", _, "update-branch"]
                | ["branches", .., "rename"],
                ..,
            ) => vec![Kind::MoveRef],
            _ => vec![Kind::OtherWrite],
        }
    }
}
