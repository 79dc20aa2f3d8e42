//! Brings a box's checkout up to the commit that the user is on, where that can lose nothing.

use boxlink::{Error, Result, Workspace};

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
    let count = async |revisions: &[&str]| {
        let counted = git(&[&["rev-list", "--count"], revisions].concat()).await?;
        String::from_utf8_lossy(&counted).trim().parse::<u32>().map_err(Error::failed)
    };
    // The commits that it began with are the user's, even if the user has since gone to another branch.
    let of_its_own = ["HEAD", "--not", &wanted, workspace.base.as_ref().unwrap_or(&wanted)];
    let (lacking, extra) = ([&wanted, "--not", "HEAD"], ["HEAD", "--not", &wanted]);
    let (ahead, behind, astray) = tokio::try_join!(count(&of_its_own), count(&lacking), count(&extra))?;
    let is_current = behind == 0 && astray == ahead;
    let own = sandbox.own_branch();
    let is_on_own = async || {
        workspace.checkout.branch == own
            && git(&["branch", "--show-current"]).await.is_ok_and(|name| name.trim_ascii() == own.as_bytes())
    };
    let name = &sandbox.name;
    let merge = format!("`boxlink exec {name} git merge {HOST}` brings yours in");
    let switch = ["checkout", "--quiet", "--no-overwrite-ignore", "-B", &own, &wanted];
    let obstacle = match () {
        () if is_current => None,
        () if !may_move => Some(format!("the agent is running; {merge}")),
        () if ahead > 0 => Some(format!("it has commits of its own; {merge}")),
        () if !is_on_own().await => Some(format!("it is on another branch; {merge}")),
        () => git(&switch)
            .await
            .err()
            .map(|_| format!("it has changed the same files; once it has committed them, {merge}")),
    };
    let commits = |count| format!("{count} commit{}", if count == 1 { "" } else { "s" });
    if let Some(obstacle) = obstacle {
        sandbox.amend_workspace(|stored| stored.offered = Some(wanted))?;
        let text = match behind {
            0 => format!(
                "the checkout began with {} that your branch lacks",
                commits(astray - ahead.min(astray))
            ),
            _ => format!("the checkout is {} behind yours, since {obstacle}", commits(behind)),
        };
        return Ok(Some(Lag { text, is_behind: true }));
    }
    sandbox.amend_workspace(|stored| stored.base = Some(wanted))?;
    if is_current {
        return Ok(None);
    }
    landing::fetch(sandbox, &session).await?;
    let text = match astray {
        0 => format!("the checkout caught up with {} of yours", commits(behind)),
        _ => "the checkout moved to the commit that you are on".into(),
    };
    Ok(Some(Lag { text, is_behind: false }))
}
