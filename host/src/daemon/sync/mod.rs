//! `download` and `upload`: plan, show, and on the client's word apply exactly that.

mod agents;
pub mod end;

mod legacy;
mod lineage;
mod plan;
pub mod rules;
mod state;
mod verdict;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use boxlink::agents::UserSetup;
use boxlink::rpc::Surroundings;
use boxlink::{
    Applied, Direction, EnvFiles, Error, ErrorKind, Problem, Propagate, Result, Subject, Workspace,
};
use boxlink_protocol::handshake::Token;
use boxlink_protocol::os::{OsBytes, tidied};
use boxlink_protocol::session::Session;
use boxlink_protocol::sync::{EDITED, Seen};
use boxlink_protocol::tree::MAX_PROBLEMS;
use tokio::time::timeout;

use self::end::{End, InBox, OnHost};
use self::plan::{Plan, Survey};
use self::state::{Agreed, Base, Exchange, Head, History, Origin, Outcome, Pending};
use super::blocking;
use super::boxes::{Managed, Registry, layout};
use super::peer::Peer;
use super::workspace::git::Git;
use super::workspace::{Ready, ready};

/// How many lines of a plan go to the client in one message.
const BATCH: usize = 500;

/// One box that does not answer must not hold up the rest.
const PROPAGATE_PATIENCE: Duration = Duration::from_secs(120);

pub fn on_host(sandbox: &Managed, root: impl Into<PathBuf>) -> OnHost {
    OnHost {
        git: Git::new(root, &sandbox.record().surroundings),
        journals: sandbox.folder().join(layout::JOURNALS),
        umask: 0o022,
    }
}

fn project_ends(sandbox: &Managed, session: Session) -> Result<(OnHost, InBox)> {
    let workspace = ready(sandbox)?.with_project()?;
    if workspace.checkout.mode == Workspace::Mount {
        return Err(Error::usage(format_args!(
            "box {} shares the working tree, so there is nothing to sync",
            sandbox.name
        )));
    }
    Ok((on_host(sandbox, workspace.checkout.top), InBox { session, root: workspace.path.into() }))
}

async fn load(sandbox: &Managed) -> Result<Base> {
    let folder = sandbox.folder();
    blocking(move || state::load(&folder)).await
}

async fn save(sandbox: &Managed, base: Base) -> Result<()> {
    let folder = sandbox.folder();
    blocking(move || state::save(&folder, base)).await
}

/// `files` as they have just arrived in the box.
pub async fn as_arrived(session: &Session, root: &Path, files: Vec<OsBytes>) -> Result<Base> {
    let seen =
        End::Box(&InBox { session: session.clone(), root: root.into() }).inspect(files.clone()).await?;
    let agreed = |(path, seen)| match seen {
        Seen::Present(version, signature) => {
            Some((path, Agreed::new(Some(version), Origin::Start).signed(Direction::Download, signature)))
        }
        _ => None,
    };
    Ok(files.into_iter().zip(seen).filter_map(agreed).collect())
}

/// Takes that for the state last exchanged.
pub async fn record_start(sandbox: &Managed, mut base: Base, uncommitted: &[OsBytes]) -> Result<()> {
    uncommitted.iter().for_each(|path| _ = base.get_mut(path).map(|agreed| agreed.origin = Origin::Carried));
    save(sandbox, base).await
}

/// What a download would list, of what is on none of the host's branches.
pub async fn not_downloaded(sandbox: &Managed, session: &Session) -> Result<Vec<boxlink::PlanEntry>> {
    let (host, inside) = project_ends(sandbox, session.clone())?;
    let survey = Survey {
        sandbox,
        counts_every_branch: true,
        host: &host,
        inside: &inside,
        direction: Direction::Download,
        paths: &[],
        env: EnvFiles::Without,
    };
    Ok(survey.plan(&mut load(sandbox).await?).await?.entries)
}

fn take_turn(sandbox: &Managed) -> Result<tokio::sync::MutexGuard<'_, ()>> {
    sandbox.syncing.try_lock().map_err(|_| {
        Error::failed(format_args!("another sync of {} is running, or waiting for an answer", sandbox.name))
    })
}

pub async fn serve(
    registry: &Registry,
    sandbox: &Managed,
    subject: Subject,
    caller: &Surroundings,
    umask: u32,
    peer: &mut Peer,
) -> Result<()> {
    let _turn = take_turn(sandbox)?;
    let session = sandbox.session().await?;
    let applied = match subject {
        Subject::Project { direction, paths, env } => {
            let (host, inside) = project_ends(sandbox, session)?;
            let host = OnHost { umask, ..host };
            let paths = paths
                .iter()
                .map(|path| within(host.git.folder(), path, caller))
                .collect::<Result<Vec<_>>>()?;
            project(
                sandbox,
                &Survey {
                    sandbox,
                    host: &host,
                    inside: &inside,
                    direction,
                    paths: &paths,
                    env,
                    counts_every_branch: false,
                },
                peer,
            )
            .await?
        }
        Subject::Agent(name, propagate) => {
            let agent = &registry.context.config.file()?.agent(&name)?;
            let mut variables = sandbox.lent.read(sandbox, |lent| lent.variables.clone()).await;
            variables.extend(caller.variables.clone());
            let host = on_host(
                sandbox,
                UserSetup::unread(agent, Path::new("/"), &variables)?.on_host(&agent.folder),
            );
            let (host, inside) = (OnHost { umask, ..host }, InBox { session, root: (&agent.folder).into() });
            let (mut plan, shared) =
                peer.from.unless_left(agents::plan(agent, sandbox, &inside, &host)).await?;
            if !agrees(peer, &mut plan).await {
                return Ok(());
            }
            let work = carry_out(sandbox, Direction::Download, &host, &inside, &mut plan, Vec::new());
            let mut applied = report(peer.from.unless_long_gone(work).await?);
            let project = sandbox.record().project.clone();
            let in_reach = |other: &Managed| {
                propagate.is_some_and(|reach| reach == Propagate::All || other.record().project == project)
            };
            for other in registry.all().iter().filter(|other| other.name != sandbox.name && in_reach(other)) {
                let added =
                    timeout(PROPAGATE_PATIENCE, agents::propagate(agent, &host, &shared, other)).await;
                let added = added.unwrap_or_else(|_| Err(Error::failed("it took too long")));
                applied.propagated.push((other.name.clone(), added.map_err(|error| error.to_string())));
            }
            Some(applied)
        }
    };
    if let Some(applied) = applied {
        peer.to.send(Ok(applied)).await;
    }
    Ok(())
}

async fn project(sandbox: &Managed, survey: &Survey<'_>, peer: &mut Peer) -> Result<Option<Applied>> {
    let planning = async {
        let mut base = load(sandbox).await?;
        settle(sandbox, Direction::Download, End::Host(survey.host), &mut base).await?;
        settle(sandbox, Direction::Upload, End::Box(survey.inside), &mut base).await?;
        Ok((survey.plan(&mut base).await?, base))
    };
    let ((mut plan, mut base), warning) =
        peer.from.unless_left(async { tokio::try_join!(planning, branch_warning(sandbox)) }).await?;
    plan.warning = warning;
    if plan.refreshed {
        save(sandbox, base.clone()).await?;
    }
    if !agrees(peer, &mut plan).await {
        return Ok(None);
    }
    if plan.outcomes.is_empty() {
        return Ok(Some(report(Vec::new())));
    }
    peer.from.unless_left(survey.save(std::mem::take(&mut plan.to_save))).await?;
    let before = plan.outcomes.iter().map(|outcome| (outcome.path.clone(), base.get(&outcome.path).copied()));
    let before = before.collect();
    let mut outcomes = std::mem::take(&mut plan.outcomes);
    let pending = announce(sandbox, survey.direction, outcomes.clone()).await?;
    let work = carry_out(sandbox, survey.direction, survey.host, survey.inside, &mut plan, before);
    let problems = peer.from.unless_long_gone(work).await?;
    let failed: HashSet<_> = problems.iter().map(|problem| &problem.path).collect();
    outcomes.retain(|outcome| !failed.contains(&outcome.after));
    conclude(sandbox, &pending, &mut base, outcomes).await?;
    Ok(Some(report(problems)))
}

/// A sync between two branches mixes them, which the user may not mean.
async fn branch_warning(sandbox: &Managed) -> Result<Option<String>> {
    let Ready { project, checkout, base: Some(base), .. } = ready(sandbox)? else { return Ok(None) };
    let holds_base =
        move || Ok(project.at(checkout.top).maybe(&["merge-base", "--is-ancestor", &base, "HEAD"]).is_some());
    let warning = format!(
        "box {} began at a commit that your branch lacks, so this may mix two branches",
        sandbox.name
    );
    Ok((!blocking(holds_base).await?).then_some(warning))
}

/// Stores what the base is to say if the changes that follow are made.
async fn announce(sandbox: &Managed, direction: Direction, outcomes: Vec<Outcome>) -> Result<Pending> {
    let pending = Pending::new(&sandbox.folder(), direction);
    blocking(move || pending.save(outcomes).map(|()| pending)).await
}

/// Enters those of the announced outcomes that hold.
async fn conclude(sandbox: &Managed, pending: &Pending, base: &mut Base, held: Vec<Outcome>) -> Result<()> {
    if !held.is_empty() {
        held.into_iter().for_each(|outcome| plan::set(base, outcome.path, outcome.agreed));
        save(sandbox, base.clone()).await?;
    }
    pending.clear()
}

/// Tells the base how far a sync got, if one was cut short.
async fn settle(
    sandbox: &Managed,
    direction: Direction,
    destination: End<'_>,
    base: &mut Base,
) -> Result<()> {
    let pending = Pending::new(&sandbox.folder(), direction);
    let stored = pending.clone();
    let Some(outcomes) = blocking(move || stored.load()).await? else { return Ok(()) };
    let seen = destination.inspect(outcomes.iter().map(|outcome| outcome.after.clone()).collect()).await?;
    let holds = |(outcome, seen): (Outcome, Seen)| {
        let is_readable = !matches!(seen, Seen::Unreadable(_));
        (is_readable && seen.version() == outcome.agreed.and_then(|agreed| agreed.version)).then_some(outcome)
    };
    let held = outcomes.into_iter().zip(seen).filter_map(holds).collect();
    conclude(sandbox, &pending, base, held).await
}

/// Shows the plan, and waits for the client to take it or leave.
async fn agrees(peer: &mut Peer, plan: &mut Plan) -> bool {
    peer.to.send(Ok(plan.warning.take())).await;
    for batch in std::mem::take(&mut plan.entries).chunks(BATCH).chain([[].as_slice()]) {
        peer.to.send(Ok(batch.to_vec())).await;
    }
    peer.from.receive::<()>().await.is_some()
}

/// The sync is recorded first, so that one that is cut short can be undone too.
async fn carry_out(
    sandbox: &Managed,
    direction: Direction,
    host: &OnHost,
    inside: &InBox,
    plan: &mut Plan,
    replaced: Vec<(OsBytes, Option<Agreed>)>,
) -> Result<Vec<Problem>> {
    let (changes, journal, history) =
        (std::mem::take(&mut plan.changes), Token::random(), History::new(&sandbox.folder(), direction));
    if changes.is_empty() && replaced.is_empty() {
        return Ok(Vec::new());
    }
    let root = if direction == Direction::Download { host.git.folder().into() } else { inside.root.clone() };
    let pushed = history.clone();
    let record = blocking(move || pushed.push(Exchange { head: Head { journal, root }, replaced })).await?;
    sandbox.note(state::name_of(direction), format_args!("{} changes", changes.len()));
    let outcome = match direction {
        Direction::Download => end::download(inside, host, changes, journal).await,
        Direction::Upload => end::upload(host, inside, changes, journal).await,
    };
    // Once its journal is written, a sync only reports problems. One that failed has changed nothing.
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Failed) {
        let _ = std::fs::remove_file(record);
    }
    history.forget_oldest();
    outcome
}

fn report(mut problems: Vec<Problem>) -> Applied {
    let failed = problems.len();
    problems.truncate(MAX_PROBLEMS);
    Applied { problems, failed, propagated: Vec::new() }
}

pub async fn undo(sandbox: &Managed, direction: Direction) -> Result<Applied> {
    let _turn = take_turn(sandbox)?;
    let history = History::new(&sandbox.folder(), direction);
    let (Exchange { head: Head { journal, root }, replaced }, file) =
        blocking(move || history.last()).await?;
    let destination = match direction {
        Direction::Download => End::Host(&on_host(sandbox, root.as_path())),
        Direction::Upload => End::Box(&InBox { session: sandbox.session().await?, root }),
    };
    let problems = if replaced.is_empty() {
        destination.undo(journal).await?
    } else {
        undo_with_base(sandbox, direction, destination, journal, replaced).await?
    };
    // What failed, as on a full disk, can be tried again.
    if problems.iter().all(|problem| problem.reason == EDITED) {
        std::fs::remove_file(file).map_err(Error::cannot("record the undo"))?;
    }
    Ok(report(problems))
}

/// The base goes back before the files do, so that a file which is restored never counts as exchanged.
/// Until the end, the state is that of the same sync cut short.
async fn undo_with_base(
    sandbox: &Managed,
    direction: Direction,
    destination: End<'_>,
    journal: Token,
    replaced: Vec<(OsBytes, Option<Agreed>)>,
) -> Result<Vec<Problem>> {
    let (mut base, mut outcomes) = (load(sandbox).await?, Vec::new());
    settle(sandbox, direction, destination, &mut base).await?;
    for (path, agreed) in replaced {
        outcomes.push(Outcome { path: path.clone(), agreed: base.get(&path).copied(), after: path.clone() });
        plan::set(&mut base, path, agreed.map(|agreed| Agreed::new(agreed.version, agreed.origin)));
    }
    let pending = announce(sandbox, direction, outcomes.clone()).await?;
    save(sandbox, base.clone()).await?;
    let problems = destination.undo(journal).await?;
    let kept: HashSet<_> = problems.iter().map(|problem| &problem.path).collect();
    outcomes.retain(|outcome| kept.contains(&outcome.path));
    conclude(sandbox, &pending, &mut base, outcomes).await?;
    Ok(problems)
}

/// `path`, which starts at the caller's folder if that is in the project, as a path from its top.
fn within(top: &Path, path: &OsBytes, caller: &Surroundings) -> Result<OsBytes> {
    let start = caller.folder.as_deref().filter(|folder| folder.starts_with(top)).unwrap_or(top);
    tidied(&start.join(path.as_path()))
        .strip_prefix(top)
        .map(Into::into)
        .map_err(|_| Error::usage(format_args!("{path} is not in {}", top.display())))
}
