//! Carries a coding agent's settings from a box's home to the host's, and on to other boxes. It only adds.

use boxlink::{Action, Agent, Error, PlanEntry, Result};
use boxlink_protocol::os::OsBytes;
use boxlink_protocol::sync::{Kind, NOT_TO_UNDO, Scope, Seen, Version};

use super::end::{self, End, InBox, OnHost};
use super::plan::Plan;
use super::rules;
use crate::daemon::boxes::Managed;
use crate::daemon::coding_agents::setup::files_made_for;
use crate::daemon::workspace::secrets;

/// The plan, and every setting of the box's that the host will then have too.
pub async fn plan(
    agent: &Agent,
    sandbox: &Managed,
    inside: &InBox,
    host: &OnHost,
) -> Result<(Plan, Vec<(OsBytes, Version)>)> {
    let settings: Vec<_> = agent.downloaded().cloned().collect();
    let among =
        |path: &OsBytes, starts: &[String]| starts.iter().any(|start| path.as_path().starts_with(start));
    let listed = End::Box(inside)
        .list(Scope::Paths(settings.iter().map(|name| name.as_str().into()).collect()))
        .await?;
    let mut paths: Vec<_> =
        listed.into_iter().map(|listed| listed.path).filter(|path| among(path, &settings)).collect();
    paths.sort_unstable();
    paths.dedup();
    let (here, there) =
        tokio::try_join!(End::Box(inside).inspect(paths.clone()), End::Host(host).inspect(paths.clone()))?;
    let mut made = files_made_for(&sandbox.folder(), &agent.name)?;
    let was_told = sandbox.record().agent.as_ref() == Some(&agent.name);
    made.extend(agent.instructions.iter().filter(|_| was_told).map(|name| agent.path(name)));
    let (mut plan, mut shared) = (Plan::default(), Vec::new());
    for ((path, here), there) in paths.into_iter().zip(here).zip(there) {
        let Some(version) = here.version() else { continue };
        let action = match (rules::objection(&path.0), there) {
            (Some(objection), _) => Action::Refuse(objection.into()),
            _ if secrets::by_name(&path.0) => Action::Skip("it looks like a login".into()),
            _ if made.contains(&agent.folder.join(path.as_path())) => {
                Action::Skip("boxlink wrote it for the box".into())
            }
            // A link could make the agent read any file of the host's into its prompt.
            _ if version.kind == Kind::Link => Action::Skip("it is a link".into()),
            (_, Seen::Present(theirs, _)) if theirs == version => {
                shared.push((path, version));
                continue;
            }
            (_, Seen::Absent) => Action::Add,
            (_, Seen::BehindLink) => Action::Refuse("a link stands where one of its folders would".into()),
            _ => Action::Skip("the host has its own".into()),
        };
        if action == Action::Add {
            plan.changes.push(end::addition(path.clone(), version));
            shared.push((path.clone(), version));
        }
        let may_run = among(&path, &agent.runs) || version.kind == Kind::Executable;
        plan.entries.push(PlanEntry { path, action, size: version.size, kind: Some(version.kind), may_run });
    }
    Ok((plan, shared))
}

/// Adds the `settings` that another box lacks, and says how many that was.
pub async fn propagate(
    agent: &Agent,
    host: &OnHost,
    settings: &[(OsBytes, Version)],
    to: &Managed,
) -> Result<usize> {
    let _turn = to.equipping.lock().await;
    let (session, _) = to.link.current().ok_or_else(|| Error::failed("it is not running"))?;
    let inside = InBox { session, root: (&agent.folder).into() };
    let seen = End::Box(&inside).inspect(settings.iter().map(|(path, _)| path.clone()).collect()).await?;
    let lacking = settings.iter().zip(seen).filter(|(_, seen)| *seen == Seen::Absent);
    let changes: Vec<_> = lacking.map(|((path, version), _)| end::addition(path.clone(), *version)).collect();
    let count = changes.len();
    let problems =
        if count == 0 { Vec::new() } else { end::upload(host, &inside, changes, NOT_TO_UNDO).await? };
    problems.first().map_or(Ok(count), |problem| {
        Err(Error::failed(format_args!("{}: {:.200}", problem.path, problem.reason)))
    })
}
