//! Judges a call to GitHub's REST API by its method, path and body.

use boxlink::Repository;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Kind, Need, Standing, description_risk, remark_kinds};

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

/// A path, decoded and in lower case, since the server ignores both differences.
#[derive(Debug)]
pub struct Route {
    pub repository: Option<Repository>,
    /// What follows the repository, or the whole path if there is none.
    names: Vec<String>,
}

/// What has to be looked up before a call can be judged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullRequest {
    pub head: String,
    pub head_repository: Option<Repository>,
    pub base: String,
}

impl PullRequest {
    /// What editing it amounts to. `base` is the one that the edit sets.
    pub fn edit_kinds(found: Option<&Self>, base: &Value, standing: &Standing) -> Vec<Kind> {
        let at_home = |found: &&Self| {
            found.head_repository.as_ref().is_some_and(|repository| standing.project.contains(repository))
        };
        let is_own = found.filter(at_home).is_some_and(|found| standing.owns_branch(&found.head));
        let moves = !base.is_null() && found.map(|found| found.base.as_str()) != base.as_str();
        [if is_own { Kind::OwnPullRequest } else { Kind::OtherPullRequest }]
            .into_iter()
            .chain(moves.then_some(Kind::ChangeBase))
            .collect()
    }

    /// What opening one amounts to. `head` is `BRANCH` or `OWNER:BRANCH`.
    pub fn open_kind(head: &Value, standing: &Standing) -> Kind {
        let (owner, branch) = head.as_str().map_or((None, ""), |head| {
            head.split_once(':').map_or((None, head), |(owner, branch)| (Some(owner), branch))
        });
        let is_ours = |owner: &str| {
            standing
                .project
                .iter()
                .any(|repository| repository.path.starts_with(&format!("{}/", owner.to_lowercase())))
        };
        if standing.owns_branch(branch) && owner.is_none_or(is_ours) {
            Kind::OwnPullRequest
        } else {
            Kind::OtherPullRequest
        }
    }
}

impl Route {
    /// Refuses a path that the server might resolve to another.
    pub fn parse(host: &str, path: &str) -> Option<Self> {
        let decode = |name| percent_decode_str(name).decode_utf8().ok().map(|name| name.to_lowercase());
        let path = path.strip_prefix('/').unwrap_or(path);
        let mut names = path
            .strip_suffix('/')
            .unwrap_or(path)
            .split('/')
            .filter(|_| !path.is_empty())
            .map(decode)
            .collect::<Option<Vec<_>>>()?;
        let dotted = |name: &String| {
            name.split(['/', '\\']).any(|part| matches!(part.split(';').next(), Some("." | "..")))
        };
        if names.iter().any(|name| name.is_empty() || dotted(name) || name.contains(char::is_control)) {
            return None;
        }
        let repository = match names.as_slice() {
            [repos, owner, name, ..] if repos == "repos" && !format!("{owner}{name}").contains('/') => {
                Some(Repository::new(host, &format!("{owner}/{name}"))?)
            }
            _ => None,
        };
        names.drain(..if repository.is_some() { 3 } else { 0 });
        Some(Self { repository, names })
    }

    fn names(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }

    fn is_about_credentials(&self, is_read: bool) -> bool {
        // Below these come names that the user chose, such as a file's.
        let own_words = [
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
        ];
        let names = self.names.iter().flat_map(|name| name.split('/'));
        let chosen = self.repository.is_some() && names.clone().take(2).any(|name| own_words.contains(&name));
        let mut names = names.map(|name| name.split(['.', ';']).next().unwrap_or_default());
        !chosen && names.any(|name| CREDENTIAL_NAMES.contains(&name) && (!is_read || name.ends_with("token")))
    }

    /// The number of the pull request that an edit may be about.
    pub fn edited_pull_request(&self, method: &str) -> Option<u64> {
        match (method, self.names().as_slice()) {
            ("PATCH", ["pulls" | "issues", number])
            | (
                "POST" | "DELETE",
                ["pulls", number, "requested_reviewers"] | ["issues", number, "labels" | "assignees", ..],
            ) => number.parse().ok(),
            _ => None,
        }
    }

    /// `body` is `None` if the call has parameters that were not understood.
    pub fn needs(
        &self,
        method: &str,
        body: Option<&Value>,
        edited: Option<&PullRequest>,
        standing: &Standing,
    ) -> Vec<Need> {
        let is_read = matches!(method, "GET" | "HEAD" | "OPTIONS");
        let names = self.names();
        let mut kinds = match (method, names.as_slice(), body.filter(|_| self.repository.is_some())) {
            _ if self.is_about_credentials(is_read) => vec![Kind::Credential],
            _ if is_read => vec![Kind::Read],
            ("POST", ["markdown"] | ["markdown", "raw"], _) if self.repository.is_none() => vec![Kind::Read],
            ("POST", ["pulls"], Some(body))
                if body.get("issue").is_none() && body.get("head_repo").is_none() =>
            {
                vec![PullRequest::open_kind(&body["head"], standing)]
            }
            (_, ["pulls", ..], Some(body)) if self.edited_pull_request(method).is_some() => {
                PullRequest::edit_kinds(edited, &body["base"], standing)
            }
            (_, _, Some(_)) if edited.is_some() => PullRequest::edit_kinds(edited, &Value::Null, standing),
            (
                "POST",
                ["issues" | "pulls" | "commits", _, "comments"]
                | ["pulls", _, "comments", _, "replies"]
                | ["pulls", _, "reviews"]
                | ["pulls", _, "reviews", _, "events"],
                Some(body),
            ) => remark_kinds(body),
            (
                "POST",
                ["actions", "runs", _, "rerun" | "rerun-failed-jobs"] | ["actions", "jobs", _, "rerun"],
                Some(_),
            ) => vec![Kind::RerunCi],
            (_, ["pulls", _, "merge"] | ["merges"], _) => vec![Kind::Merge],
            ("DELETE", ["git", refs, ..], _) if refs.starts_with("refs") => vec![Kind::DeleteRef],
            (
                _,
                ["git", "refs", ..]
                | ["contents" | "releases" | "merge-upstream", ..]
                | ["pulls", _, "update-branch"]
                | ["branches", .., "rename"],
                _,
            ) => {
                vec![Kind::MoveRef]
            }
            _ => vec![Kind::OtherWrite],
        };
        kinds.extend(body.and_then(|body| description_risk(&kinds, body)));
        let call = names
            .iter()
            .map(|name| if name.parse::<u64>().is_ok() { "N" } else { name })
            .collect::<Vec<_>>()
            .join("/");
        let need = |kind| match kind {
            Kind::OtherWrite | Kind::MoveRef | Kind::DeleteRef => {
                Need::new(kind, self.repository.as_ref()).about(format_args!("{method} {call}"))
            }
            _ => Need::new(kind, self.repository.as_ref()),
        };
        kinds.into_iter().map(need).collect()
    }
}
