//! Judges a fetch or a push at either door, with the commits that have landed on the host as the evidence.

use boxlink::{Repository, Result};

use super::approvals::{Ask, Caller, authorise, refuse, rule};
use super::boxes::Managed;
use super::policy::push::{Arriving, Commands, Update};
use super::policy::{Door, Kind, Need, Standing};
use super::share::Claim;
use super::workspace::git::feed;
use super::workspace::{Ready, landing, pushed, ready};

/// How many times its length the start of a push takes, once it is read, judged and described.
const EXPANSION: usize = 16;

pub fn fetching(repository: &Repository) -> Ask {
    Ask::new("git.fetch", format!("fetch {repository}")).needing([Need::new(Kind::Read, Some(repository))])
}

/// git shows a refusal best before it has sent anything. A push that may be tried is logged once it is judged.
pub async fn may_try(sandbox: &Managed, repository: &Repository, door: Door) -> Result<()> {
    let ask = Ask::new("git.push", format!("push to {repository}"))
        .needing([Need::new(Kind::PushOwn, Some(repository))]);
    match rule(sandbox, &ask, door) {
        Ok(_) => Ok(()),
        Err(_) => authorise(sandbox, &ask, door, None).await,
    }
}

/// A push, from its first byte to its verdict.
pub struct Push<'a> {
    sandbox: &'a Managed,
    start: Arriving,
    claim: Claim<'a>,
}

impl<'a> Push<'a> {
    pub fn new(sandbox: &'a Managed) -> Self {
        Self { sandbox, start: Arriving::default(), claim: sandbox.share.claim() }
    }

    /// Returns the commands once they are complete.
    pub fn add(&mut self, piece: &[u8]) -> Result<Option<Commands>> {
        self.claim.add(EXPANSION * piece.len()).map_err(|error| refuse(self.sandbox, "git.push", error))?;
        self.start.add(piece).map_err(|error| refuse(self.sandbox, "git.push", error))
    }

    /// Returns all that has been read, once it may go on.
    pub async fn authorise(
        self,
        commands: &Commands,
        repository: &Repository,
        door: Door,
        caller: &Caller,
    ) -> Result<bytes::Bytes> {
        let standing = self.sandbox.standing(&self.sandbox.settings_or_refusal()?);
        let ask = ask_for(self.sandbox, &standing, repository, commands).await?;
        authorise(self.sandbox, &ask, door, Some(caller)).await?;
        let branches = commands.updates.iter().filter_map(|update| update.name.strip_prefix("refs/heads/"));
        let branches: Vec<String> = branches
            .filter(|branch| pushed::could_be_given(&self.sandbox.name, branch))
            .map(Into::into)
            .collect();
        let (home, repository) = (self.sandbox.context.home.clone(), repository.clone());
        let remember =
            move || branches.iter().try_for_each(|branch| pushed::record(&home, &repository, branch));
        self.sandbox.share.job(remember).await.map(|()| self.start.bytes.freeze())
    }
}

/// The files that say what CI runs, with the project's secrets.
const CI_DEFINITIONS: [&str; 12] = [
    ".buildkite",
    ".circleci",
    ".drone.yml",
    ".forgejo/workflows",
    ".gitea/workflows",
    ".github/actions",
    ".github/workflows",
    ".gitlab-ci.yml",
    ".gitlab/ci",
    ".travis.yml",
    "Jenkinsfile",
    "azure-pipelines.yml",
];

/// How many commits of each ref are listed, and how many refs of a push are looked into.
const MAX_LISTED: usize = 20;
const MAX_EXAMINED: usize = 50;

/// What the host can tell about an update of a ref.
#[derive(Debug, Default)]
struct Evidence {
    /// The commits that it adds, if the host has them.
    added: Option<Vec<String>>,
    /// The commits that it drops, if the host can tell.
    lost: Option<Vec<String>>,
    changes_ci: bool,
}

/// How the box stands to the repository that is pushed to.
struct Relation<'a> {
    standing: &'a Standing,
    /// Whether the box has a workspace whose commits would be pushed there.
    has_workspace: bool,
    /// The ref that the user put the box on, unless that is the default branch.
    advancing: Option<String>,
}

fn judge(update: &Update, evidence: &Evidence, relation: &Relation<'_>) -> Vec<(Kind, bool)> {
    let keeps_all = update.old.is_none() || evidence.lost.as_ref().is_some_and(Vec::is_empty);
    let (kind, per_ref) = match () {
        () if update.new.is_none() => (Kind::DeleteRef, true),
        () if relation.standing.owns_ref(&update.name) => (Kind::PushOwn, false),
        () if update.name.starts_with("refs/tags/") && update.old.is_none() => (Kind::PushTag, false),
        () if !keeps_all => (Kind::Rewrite, true),
        () if relation.advancing.as_ref() == Some(&update.name) => (Kind::Advance, false),
        () => (Kind::PushOther, true),
    };
    // Commits that are kept off every branch would otherwise get past this.
    let unseen = relation.has_workspace && update.new.is_some() && evidence.added.is_none();
    [(kind, per_ref)]
        .into_iter()
        .chain((evidence.changes_ci || unseen).then_some((Kind::PushCi, false)))
        .collect()
}

fn examine(workspace: &Ready, published: &str, update: &Update) -> Evidence {
    let git = &workspace.mirror;
    let commit = |id: &Option<String>| git.commit(id.as_ref()?).ok()?;
    let (Some(new), old) = (commit(&update.new), commit(&update.old)) else { return Evidence::default() };
    let log = |revisions: String, more: &[&str]| {
        let words = [&["log", "--stdin", "--no-show-signature", "--format=%h %<(70,trunc)%s"], more].concat();
        let listed = feed(git.command(&words), revisions.as_bytes(), &[0]).ok()?;
        Some(
            String::from_utf8_lossy(&listed)
                .lines()
                .map(|line| line.trim_end().into())
                .filter(|line: &String| !line.is_empty())
                .collect::<Vec<_>>(),
        )
    };
    let most = format!("--max-count={}", MAX_LISTED + 1);
    let unpublished =
        format!("{new}\n{}{published}", old.iter().map(|old| format!("^{old}\n")).collect::<String>());
    // With `-c`, a merge counts only for what it changes by itself.
    let ci = log(
        unpublished.clone(),
        &[&["--format=", "--name-only", "-c", "--full-history", "--"], CI_DEFINITIONS.as_slice()].concat(),
    );
    Evidence {
        added: log(old.as_ref().map_or(unpublished, |old| format!("{new}\n^{old}\n")), &[&most]),
        lost: old.and_then(|old| log(format!("{old}\n^{new}\n"), &[&most])),
        changes_ci: ci.is_none_or(|files| !files.is_empty()),
    }
}

fn describe(update: &Update, evidence: &Evidence) -> Vec<String> {
    let id = |id: &Option<String>| id.clone().unwrap_or("nothing".into());
    let list = |sign: &str, commits: &[String]| {
        let more = (commits.len() > MAX_LISTED).then(|| format!("  {sign} and more"));
        commits
            .iter()
            .take(MAX_LISTED)
            .map(|commit| format!("  {sign} {commit}"))
            .chain(more)
            .collect::<Vec<_>>()
    };
    let mut lines = vec![format!("{}: {} -> {}", update.name, id(&update.old), id(&update.new))];
    match &evidence.added {
        Some(added) => lines.extend(list("+", added)),
        None => lines.extend(update.new.as_ref().map(|_| "  the host has not seen these commits".into())),
    }
    match (&update.old, &evidence.lost) {
        (None, _) => {}
        (_, Some(lost)) if lost.is_empty() => lines.push("  no commit would be lost".into()),
        (_, Some(lost)) => {
            lines.extend(["  these commits would be LOST:".into()].into_iter().chain(list("-", lost)))
        }
        (_, None) => {
            lines.push("  commits may be lost: the host cannot prove that this is a fast-forward".into())
        }
    }
    lines.extend(evidence.changes_ci.then(|| "  it changes CI definitions".into()));
    lines
}

/// What a push needs, and how to show it.
async fn ask_for(
    sandbox: &Managed,
    standing: &Standing,
    repository: &Repository,
    commands: &Commands,
) -> Result<Ask> {
    let workspace = ready(sandbox).ok();
    let origin = workspace.as_ref().and_then(|workspace| workspace.checkout.origin.clone());
    let is_origin =
        origin.as_ref().is_some_and(|origin| Repository::of_url(&origin.url).as_ref() == Some(repository));
    let checkout = workspace.as_ref().map(|workspace| &workspace.checkout).filter(|_| is_origin);
    let advancing = checkout
        .filter(|checkout| checkout.may_advance)
        .map(|checkout| format!("refs/heads/{}", checkout.branch));
    let relation = Relation {
        standing,
        has_workspace: workspace.is_some() && standing.project.contains(repository),
        advancing,
    };
    if workspace.is_some() && commands.has_pack() {
        // If this fails, the commits count as unseen.
        let _ = landing::fetch(sandbox, &sandbox.linked().await?).await;
    }
    let updates = commands.updates.clone();
    let evidence: Vec<Evidence> = sandbox
        .share
        .job(move || {
            let published = workspace.as_ref().zip(origin).and_then(|(workspace, origin)| {
                workspace.project.maybe(&[
                    "for-each-ref",
                    "--format=^%(objectname)",
                    &format!("refs/remotes/{}/", origin.name),
                ])
            });
            let published =
                published.filter(|refs| !refs.is_empty()).map(|refs| refs + "\n").unwrap_or_default();
            let examined = |(index, update)| {
                Some(examine(workspace.as_ref().filter(|_| index < MAX_EXAMINED)?, &published, update))
            };
            Ok(updates.iter().enumerate().map(|update| examined(update).unwrap_or_default()).collect())
        })
        .await?;

    let names: Vec<_> =
        commands.updates.iter().map(|update| update.name.trim_start_matches("refs/heads/")).collect();
    let mut ask = Ask::new("git.push", format!("push {:.200} to {repository}", names.join(", ")));
    for (update, evidence) in commands.updates.iter().zip(&evidence) {
        let need = |(kind, per_ref)| {
            Need::new(kind, Some(repository)).about(if per_ref { &update.name } else { "" })
        };
        ask.needs.extend(judge(update, evidence, &relation).into_iter().map(need));
        ask.details.extend(describe(update, evidence));
    }
    // GitLab opens and merges merge requests on these.
    ask.needs.extend(
        (!commands.options.is_empty())
            .then(|| Need::new(Kind::OtherWrite, Some(repository)).about("push options")),
    );
    ask.details.extend(commands.options.iter().map(|option| format!("with the option {option}")));
    Ok(ask)
}
