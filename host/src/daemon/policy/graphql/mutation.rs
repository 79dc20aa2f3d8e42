//! Judges a mutation by its name, its input, and what the forge says of the things that it names.

use std::collections::HashMap;

use boxlink::Repository;
use serde_json::Value;

use super::super::comments::{comment_kinds, is_bot, side_effects};
use super::super::pull_request::PullRequest;
use super::super::{Kind, Need, Standing};

/// The inputs that name what a mutation acts on.
const TARGETS: [&str; 13] = [
    "assignableId",
    "headRepositoryId",
    "id",
    "inReplyTo",
    "issueId",
    "labelableId",
    "pullRequestId",
    "pullRequestReviewCommentId",
    "pullRequestReviewId",
    "pullRequestReviewThreadId",
    "repositoryId",
    "subjectId",
    "threadId",
];

/// The inputs that name who is to work on it.
const ASSIGNEES: [&str; 2] = ["actorIds", "assigneeIds"];

/// Asks about the things that a mutation names. It takes the variable `ids`.
pub const LOOKUP: &str = "query($ids: [ID!]!) { nodes(ids: $ids) { id __typename ... on User { login } \
    ... on Repository { nameWithOwner } ... on RepositoryNode { repository { nameWithOwner } } \
    ... on PullRequestReviewThread { repository { nameWithOwner } } ... on Comment { viewerDidAuthor } \
    ... on PullRequest { number title headRefName baseRefName headRepository { nameWithOwner } } } }";

/// What the forge says of each node, by its id.
pub type Nodes = HashMap<String, Value>;

/// A root field of a mutation, with its variables filled in.
#[derive(Debug, Clone, PartialEq)]
pub struct Mutation {
    pub field: String,
    pub input: Value,
}

impl Mutation {
    /// The ids of what it acts on.
    pub fn targets(&self) -> impl Iterator<Item = &Value> {
        TARGETS.iter().map(|name| &self.input[name]).filter(|id| !id.is_null())
    }

    /// GraphQL takes a single value for a list of one.
    pub fn assignees(&self) -> impl Iterator<Item = &Value> {
        let given = ASSIGNEES.iter().map(|name| &self.input[name]).filter(|ids| !ids.is_null());
        given.flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice))
    }

    pub fn needs(&self, host: &str, nodes: &Nodes, standing: &Standing) -> Vec<Need> {
        let node = |id: &Value| id.as_str().and_then(|id| nodes.get(id)).unwrap_or(&Value::Null);
        let named = |repository: &Value| Repository::new(host, repository["nameWithOwner"].as_str()?);
        let pull_request = self.targets().map(node).find_map(|node| {
            let (head, base) = (node["headRefName"].as_str()?.into(), node["baseRefName"].as_str()?.into());
            Some(PullRequest { head, head_repository: named(&node["headRepository"]), base })
        });
        let is_users_own = self.targets().map(node).all(|node| node["viewerDidAuthor"] == true);
        let mut kinds = self.kinds(pull_request.as_ref(), is_users_own, standing);
        if kinds.contains(&Kind::OwnPullRequest) {
            let assigns_bot =
                self.assignees().map(node).any(|node| node["login"].as_str().is_none_or(is_bot));
            kinds.extend(side_effects(&self.input).chain(assigns_bot.then_some(Kind::BotCommand)));
        }
        // Each target counts, so one in the project cannot vouch for another that is not.
        let mut places: Vec<_> =
            self.targets().map(node).map(|node| named(node).or_else(|| named(&node["repository"]))).collect();
        places.extend(places.is_empty().then_some(None));
        let need = |kind, place: &Option<Repository>| {
            let is_general = matches!(kind, Kind::OtherWrite | Kind::MoveRef);
            Need::new(kind, place.as_ref()).about(if is_general { &self.field } else { "" })
        };
        kinds.iter().flat_map(|&kind| places.iter().map(move |place| need(kind, place))).collect()
    }

    fn kinds(
        &self,
        pull_request: Option<&PullRequest>,
        is_users_own: bool,
        standing: &Standing,
    ) -> Vec<Kind> {
        const CREDENTIALS: [&str; 5] = ["Token", "DeployKey", "SshKey", "PublicKey", "Credential"];
        match self.field.as_str() {
            field if CREDENTIALS.iter().any(|word| field.contains(word)) => vec![Kind::Credential],
            "createPullRequest" => vec![PullRequest::open_kind(&self.input["headRefName"], standing)],
            "updatePullRequest"
            | "closePullRequest"
            | "reopenPullRequest"
            | "markPullRequestReadyForReview"
            | "convertPullRequestToDraft"
            | "requestReviews"
            | "requestReviewsByLogin" => {
                PullRequest::edit_kinds(pull_request, &self.input["baseRefName"], standing)
            }
            "replaceActorsForAssignable" | "addAssigneesToAssignable" | "removeAssigneesFromAssignable"
                if pull_request.is_some() =>
            {
                PullRequest::edit_kinds(pull_request, &Value::Null, standing)
            }
            "addLabelsToLabelable" | "removeLabelsFromLabelable" | "clearLabelsFromLabelable" => {
                vec![Kind::Label]
            }
            "addComment"
            | "addPullRequestReview"
            | "submitPullRequestReview"
            | "addPullRequestReviewComment"
            | "addPullRequestReviewThread"
            | "addPullRequestReviewThreadReply" => comment_kinds(&self.input),
            "updateIssueComment" | "updatePullRequestReview" | "updatePullRequestReviewComment"
                if is_users_own =>
            {
                comment_kinds(&self.input)
            }
            "resolveReviewThread" | "unresolveReviewThread" | "addReaction" | "removeReaction" => {
                vec![Kind::Comment]
            }
            "mergePullRequest" | "enablePullRequestAutoMerge" | "enqueuePullRequest" | "mergeBranch" => {
                vec![Kind::Merge]
            }
            "createCommitOnBranch"
            | "createRef"
            | "updateRef"
            | "updateRefs"
            | "deleteRef"
            | "updatePullRequestBranch"
            | "revertPullRequest"
            | "createLinkedBranch" => vec![Kind::MoveRef],
            _ => vec![Kind::OtherWrite],
        }
    }
}
