//! Lands the tags that a box has made.

use std::collections::BTreeSet;

use boxlink::Result;

use super::repository::Repository;
use crate::daemon::workspace::git::{LIST_REFS, parse_refs};

/// How many of a box's own tags land. The latest come first.
const MAX_TAGS: usize = 1000;

/// A project may have far more tags than a box may advertise, so only those that the host lacks are asked for.
pub async fn fetch(top: &Repository<'_>) -> Result<()> {
    let listed = top
        .ask_box(&[&LIST_REFS[..], &["--sort=-creatordate", "--count=100000", "refs/tags/"]].concat())
        .await?;
    let find = move |host: &super::repository::OnHost| {
        let (in_box, landed) = (parse_refs(&listed), BTreeSet::from_iter(host.mirror.refs("refs/tags/")?));
        let users = if in_box.is_empty() {
            BTreeSet::new()
        } else {
            host.project.refs("refs/tags/")?.into_iter().collect()
        };
        let own: BTreeSet<_> = in_box.into_iter().filter(|tag| !users.contains(tag)).take(MAX_TAGS).collect();
        Ok((own != landed).then(|| own.into_iter().map(|(name, _)| name).collect::<Vec<_>>()))
    };
    let Some(names) = top.on_host(find).await? else { return Ok(()) };
    top.fetch(&names, &["+refs/tags/*:refs/tags/*".into()], 0).await.map(drop)
}
