//! Brings a box's checkout up to the commit that the user is on, where that can lose nothing.

use boxlink::{Result, Workspace};

use super::{Ready, branches, landing, ready};
use crate::daemon::boxes::Managed;
use crate::daemon::exec::capture;

/// The box's name for the user's commit.
const HOST: &str = "boxlink/host";

/// What to tell the user.
pub struct Lag {
    pub text: String,
    pub is_behind: bool,
}

/// With `may_move` false, as under a running agent, it only says how far behind the box is.
pub async fn run(sandbox: &Managed, may_move: bool) -> Option<Lag> {
    let workspace = ready(sandbox).ok().filter(|workspace| workspace.checkout.mode == Workspace::Clone)?;
    catch_up(sandbox, &workspace, may_move).await.unwrap_or_else(|error| {
        Some(Lag { text: format!("the checkout may lack your latest commits: {error}"), is_behind: true })
    })
}

async fn catch_up(sandbox: &Managed, workspace: &Ready, may_move: bool) -> Result<Option<Lag>> {
    let Some(wanted) =
        workspace.host_head(sandbox).await?.filter(|head| Some(head) != workspace.base.as_ref())
    else {
        return Ok(None);
    };
    let session = sandbox.session().await?;
    let git = async |words: &[&str]| capture(&session, workspace.git_in_box(sandbox, words)).await;
    branches::offer(sandbox, &wanted, &format!("refs/{HOST}")).await?;
    let counted = git(&["rev-list", "--left-right", "--count", &format!("HEAD...{wanted}")]).await?;
    let counts: Vec<u32> =
        String::from_utf8_lossy(&counted).split_whitespace().filter_map(|count| count.parse().ok()).collect();
    let [ahead, behind] = counts[..] else { return Ok(None) };
    let own = sandbox.own_branch();
    let is_on_own = async || {
        workspace.checkout.branch == own
            && git(&["branch", "--show-current"]).await.is_ok_and(|name| name.trim_ascii() == own.as_bytes())
    };
    let obstacle = match () {
        () if behind == 0 => None,
        () if !may_move => Some("the agent is running"),
        () if ahead > 0 => Some("it has commits of its own"),
        () if !is_on_own().await => Some("it is on another branch"),
        () => git(&["merge", "--quiet", "--ff-only", "--no-overwrite-ignore", &wanted])
            .await
            .err()
            .map(|_| "it has changed the same files"),
    };
    let (name, commits) = (&sandbox.name, format!("{behind} commit{}", if behind == 1 { "" } else { "s" }));
    if let Some(obstacle) = obstacle {
        sandbox.amend_workspace(|stored| stored.offered = Some(wanted))?;
        let text = format!(
            "the checkout is {commits} behind yours, since {obstacle}; `boxlink exec {name} git merge {HOST}` brings them in"
        );
        return Ok(Some(Lag { text, is_behind: true }));
    }
    sandbox.amend_workspace(|stored| stored.base = Some(wanted))?;
    if behind == 0 {
        return Ok(None);
    }
    landing::fetch(sandbox, &session).await?;
    Ok(Some(Lag { text: format!("the checkout caught up with {commits} of yours"), is_behind: false }))
}
