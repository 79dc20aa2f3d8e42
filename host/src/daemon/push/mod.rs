//! Judges a fetch or a push, over HTTPS or SSH.

mod evidence;
mod forge_copy;

use std::io::{self, SeekFrom};

use boxlink::settings::{Asking, Settings};
use boxlink::{Error, Repository, Result};
use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use self::evidence::Evidence;
pub use self::forge_copy::Turn;
use super::approvals::{Ask, Caller, Ruling, authorise, refuse, rule};
use super::boxes::Managed;
use super::policy::push::{Arriving, Commands, Update};
use super::policy::{Door, Kind, Need, Standing};
use super::repositories;
use super::share::Claim;
use super::workspace::{landing, pushed, ready};

/// How many times its length the start of a push takes, once it is read, judged and described.
const EXPANSION: usize = 16;

const READ_SIZE: usize = 256 << 10;

pub type Pieces<'a> = BoxStream<'a, io::Result<Bytes>>;

pub fn fetching(repository: &Repository) -> Ask {
    Ask::new("git.fetch", format!("fetch {repository}")).needing([Need::read(repository)])
}

/// For a later request of a fetch, whose first has been logged, and for the list of refs that a push starts with.
pub async fn may_read(sandbox: &Managed, repository: &Repository, door: Door, caller: &Caller) -> Result<()> {
    let ask = fetching(repository);
    match rule(sandbox, &ask, door) {
        Ok(Ruling::Allowed(_)) => Ok(()),
        _ => authorise(sandbox, &ask, door, Some(caller)).await,
    }
}

/// git shows a refusal best before it has sent anything. A push that may be tried is logged once it is judged.
pub async fn may_try(sandbox: &Managed, repository: &Repository, door: Door, caller: &Caller) -> Result<()> {
    let ask = Ask::new("git.push", format!("push to {repository}"))
        .needing([Need::new(Kind::PushOwn, Some(repository))]);
    match rule(sandbox, &ask, door) {
        Ok(_) => may_read(sandbox, repository, door, caller).await,
        Err(_) => authorise(sandbox, &ask, door, None).await,
    }
}

/// A push, from its first byte to its verdict.
pub struct Push<'a> {
    sandbox: &'a Managed,
    start: Arriving,
    /// Its pack, if that had to be read before the verdict.
    spool: Option<File>,
    claim: Claim<'a>,
}

impl<'a> Push<'a> {
    pub fn new(sandbox: &'a Managed) -> Self {
        Self { sandbox, start: Arriving::default(), spool: None, claim: sandbox.share.claim() }
    }

    /// Returns the commands once they are complete.
    pub fn add(&mut self, piece: &[u8]) -> Result<Option<Commands>> {
        self.claim.add(EXPANSION * piece.len()).map_err(|error| refuse(self.sandbox, "git.push", error))?;
        self.start.add(piece).map_err(|error| refuse(self.sandbox, "git.push", error))
    }

    /// Returns all that has been read, once it may go on. `rest` is what has not.
    pub async fn authorise(
        mut self,
        commands: &Commands,
        rest: Pieces<'_>,
        repository: &Repository,
        door: Door,
        caller: &Caller,
    ) -> Result<Pieces<'static>> {
        let (sandbox, settings) = (self.sandbox, self.sandbox.settings_or_refusal()?);
        repositories::learn(sandbox, &settings, [repository.clone()]).await;
        let standing = sandbox.standing(&settings);
        let mut evidence = from_mirror(sandbox, repository, commands).await?;
        let doubted =
            || commands.updates.iter().zip(&evidence).filter(|(update, found)| found.may_change_ci(update));
        if standing.project.contains(repository)
            && settings.asking != Asking::Never
            && doubted().next().is_some()
        {
            let is_unseen = doubted().any(|(_, found)| found.added.is_none());
            let pack = if is_unseen { Some(self.spool(rest, &settings).await?) } else { None };
            // If this fails, the doubt stays, and asks the user.
            let updates = commands.updates.clone();
            evidence =
                forge_copy::examine(sandbox, &settings, repository, updates, pack).await.unwrap_or(evidence);
        }
        authorise(sandbox, &ask_for(sandbox, &standing, repository, commands, &evidence), door, Some(caller))
            .await?;
        remember(sandbox, repository, commands).await?;
        self.replay().await.map_err(Error::cannot("read the push again"))
    }

    /// Reads the pack into a file, as far as the limit on what may land.
    async fn spool(&mut self, mut rest: Pieces<'_>, settings: &Settings) -> Result<std::fs::File> {
        let (folder, start) = (self.sandbox.folder(), self.start.take_pack());
        let spool = async {
            let (mut file, mut size) = (File::from_std(tempfile::tempfile_in(folder)?), 0);
            file.write_all(&start).await?;
            while size < settings.land_limit
                && let Some(piece) = rest.next().await.transpose()?
            {
                file.write_all(&piece).await?;
                size += piece.len() as u64;
            }
            file.flush().await?;
            file.seek(SeekFrom::Start(0)).await?;
            Ok::<_, io::Error>(self.spool.insert(file).try_clone().await?.into_std().await)
        };
        spool.await.map_err(Error::cannot("read the push"))
    }

    async fn replay(mut self) -> io::Result<Pieces<'static>> {
        if let Some(file) = &mut self.spool {
            file.seek(SeekFrom::Start(0)).await?;
        }
        let spooled = stream::try_unfold(self.spool, |file| async {
            let Some(mut file) = file else { return Ok(None) };
            let mut piece = BytesMut::with_capacity(READ_SIZE);
            Ok((file.read_buf(&mut piece).await? > 0).then(|| (piece.freeze(), Some(file))))
        });
        Ok(stream::iter([Ok(self.start.bytes.freeze())]).chain(spooled).boxed())
    }
}

/// A later box of the same name must not take over these branches.
async fn remember(sandbox: &Managed, repository: &Repository, commands: &Commands) -> Result<()> {
    let branches = commands.updates.iter().filter_map(|update| update.name.strip_prefix("refs/heads/"));
    let branches: Vec<String> =
        branches.filter(|branch| pushed::could_be_given(&sandbox.name, branch)).map(Into::into).collect();
    let (home, repository) = (sandbox.context.home.clone(), repository.clone());
    sandbox
        .share
        .job(move || branches.iter().try_for_each(|branch| pushed::record(&home, &repository, branch)))
        .await
}

/// What the commits that have landed show, beside the origin's branches as the user last fetched them.
async fn from_mirror(
    sandbox: &Managed,
    repository: &Repository,
    commands: &Commands,
) -> Result<Vec<Evidence>> {
    let updates = commands.updates.clone();
    let Ok(workspace) = ready(sandbox) else { return Ok(vec![Evidence::default(); updates.len()]) };
    if commands.has_pack() {
        // If this fails, the commits count as unseen.
        let _ = landing::fetch(sandbox, &sandbox.linked().await?).await;
    }
    let origin = workspace
        .checkout
        .origin
        .clone()
        .filter(|_| sandbox.origin().is_some_and(|origin| origin.host == repository.host));
    let look = move || {
        let tracking = origin.map(|origin| format!("refs/remotes/{}/", origin.name));
        let published = tracking.map(|prefix| evidence::excluding(&workspace.project, &prefix));
        Ok(evidence::examine(&workspace.mirror, &published.unwrap_or_default(), &updates))
    };
    sandbox.share.job(look).await
}

/// What an update is, and whether a grant for it is for that ref alone.
fn kind_of(update: &Update, evidence: &Evidence, standing: &Standing, is_origin: bool) -> (Kind, bool) {
    let keeps_all = update.old.is_none() || evidence.lost.as_ref().is_some_and(Vec::is_empty);
    let is_chosen =
        standing.chosen.is_some() && update.name.strip_prefix("refs/heads/") == standing.chosen.as_deref();
    match () {
        () if update.new.is_none() => (Kind::DeleteRef, true),
        () if standing.owns_ref(&update.name) => (Kind::PushOwn, false),
        () if update.name.starts_with("refs/tags/") && update.old.is_none() => (Kind::PushTag, false),
        () if !keeps_all => (Kind::Rewrite, true),
        () if is_chosen && is_origin => (Kind::Advance, false),
        () => (Kind::PushOther, true),
    }
}

/// What a push needs, and how to show it.
fn ask_for(
    sandbox: &Managed,
    standing: &Standing,
    repository: &Repository,
    commands: &Commands,
    evidence: &[Evidence],
) -> Ask {
    let names: Vec<_> =
        commands.updates.iter().map(|update| update.name.trim_start_matches("refs/heads/")).collect();
    let mut ask = Ask::new("git.push", format!("push {:.200} to {repository}", names.join(", ")));
    let (need, is_origin) =
        (|kind| Need::new(kind, Some(repository)), sandbox.origin().as_ref() == Some(repository));
    for (update, evidence) in commands.updates.iter().zip(evidence) {
        let (kind, per_ref) = kind_of(update, evidence, standing, is_origin);
        let in_doubt = evidence.may_change_ci(update) && standing.project.contains(repository);
        ask.needs.push(need(kind).about(if per_ref { &update.name } else { "" }));
        ask.needs.extend((evidence.changes_ci || in_doubt).then(|| need(Kind::PushCi)));
        ask.details.extend(evidence.describe(update));
    }
    // GitLab opens and merges merge requests on these.
    ask.needs.extend((!commands.options.is_empty()).then(|| need(Kind::OtherWrite).about("push options")));
    ask.details.extend(commands.options.iter().map(|option| format!("with the option {option}")));
    ask
}
