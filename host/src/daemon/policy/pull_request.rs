//! Tells a box's own pull requests from others.

use boxlink::Repository;
use serde_json::Value;

use super::{Kind, Standing};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullRequest {
    pub head: String,
    pub head_repository: Option<Repository>,
    pub base: String,
}

impl PullRequest {
    /// What editing it amounts to. `base` is the one that the edit sets.
    pub fn edit_kinds(found: Option<&Self>, base: &Value, standing: &Standing) -> Vec<Kind> {
        let is_own =
            found.is_some_and(|found| standing.owns_head(found.head_repository.as_ref(), &found.head));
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
            let start = format!("{}/", owner.to_lowercase());
            standing.project.iter().any(|repository| repository.path.starts_with(&start))
        };
        if standing.owns_branch(branch) && owner.is_none_or(is_ours) {
            Kind::OwnPullRequest
        } else {
            Kind::OtherPullRequest
        }
    }
}
