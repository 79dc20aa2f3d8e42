//! The forge's own branches, without their files' contents, for a push that the box's mirror cannot vouch for.
//!
//! That is a push on top of commits which the user has not fetched, or from another clone than the workspace.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use boxlink::rpc::Surroundings;
use boxlink::settings::Settings;
use boxlink::{Error, Repository, Result};
use boxlink_protocol::git::quoted;
use boxlink_protocol::message::tools::Digest;
use boxlink_protocol::os;

use super::evidence::{self, Evidence};
use crate::daemon::boxes::{Managed, layout};
use crate::daemon::git_ssh::SshLogin;
use crate::daemon::policy::forges::Forge;
use crate::daemon::policy::push::Update;
use crate::daemon::workspace::git::{Git, MAX_OBJECT, judge};

const BRANCHES: &str = "refs/forge/";

/// Held while a box's copies are used.
#[derive(Default)]
pub struct Turn(std::sync::Arc<tokio::sync::Mutex<()>>);

/// Examines a push against the forge's branches as they are now. `pack` is the push's own, if it is needed.
pub async fn examine(
    sandbox: &Managed,
    settings: &Settings,
    repository: &Repository,
    updates: Vec<Update>,
    pack: Option<File>,
) -> Result<Vec<Evidence>> {
    let forge = Forge::named(settings, &repository.host).ok_or_else(|| Error::failed("it is on no forge"))?;
    let surroundings = reaching(sandbox, settings, &forge, repository).await?;
    let folder =
        sandbox.folder().join(layout::FORGE_COPIES).join(Digest::of(repository.to_string()).to_string());
    let (mirror, turn) =
        (sandbox.folder().join(layout::MIRROR), sandbox.forge_copies.0.clone().lock_owned().await);
    let look = move || {
        let (_turn, is_sha256) =
            (turn, updates.iter().flat_map(|update| &update.new).any(|id| id.len() == 64));
        let git = Git::new(&folder, &surroundings);
        // The mirror may have dropped objects that an older copy relies on.
        refresh(&git, &mirror, is_sha256)
            .or_else(|_| fs::remove_dir_all(&folder).and_then(|()| refresh(&git, &mirror, is_sha256)))?;
        let published = evidence::excluding(&git, BRANCHES);
        let Some(pack) = pack else { return Ok(evidence::examine(&git, &published, &updates)) };
        let incoming = folder.join("incoming");
        os::if_present(fs::remove_dir_all(&incoming))?;
        let found = unpack(&git, &incoming, pack).map(|git| evidence::examine(&git, &published, &updates));
        fs::remove_dir_all(&incoming).and(found)
    };
    sandbox.share.job(move || look().map_err(|error: io::Error| Error::failed(error))).await
}

/// What git needs to reach the repository, in variables so that no file and no list of processes has the token.
async fn reaching(
    sandbox: &Managed,
    settings: &Settings,
    forge: &Forge,
    repository: &Repository,
) -> Result<Surroundings> {
    let (token, ssh) = (
        sandbox.forge_token(settings, forge).await.ok(),
        SshLogin::to(sandbox, settings, forge, Some(repository)),
    );
    let url = match &ssh {
        Some(ssh) if token.is_none() => ssh.url(&repository.path),
        _ => format!("https://{}/{}.git", forge.web, repository.path),
    };
    let ssh = ssh.map_or(Ok("false".into()), |ssh| shlex::try_join(ssh.program.iter().map(String::as_str)));
    let login = token.map(|token| format!("Authorization: Basic {}", token.basic()));
    let config = [
        ("remote.forge.url".into(), url),
        ("remote.forge.promisor".into(), "true".into()),
        ("remote.forge.partialCloneFilter".into(), "blob:none".into()),
        ("core.sshCommand".into(), ssh.map_err(Error::failed)?),
        ("ssh.variant".into(), "ssh".into()),
        ("credential.helper".into(), String::new()),
        ("http.lowSpeedLimit".into(), "1".into()),
        ("http.lowSpeedTime".into(), "60".into()),
        (format!("http.https://{}/.extraHeader", forge.web), login.unwrap_or_default()),
    ];
    let mut surroundings = sandbox.record().surroundings.clone();
    surroundings.variables.insert("GIT_CONFIG_COUNT".into(), config.len().to_string());
    for (index, (key, value)) in config.into_iter().enumerate() {
        surroundings
            .variables
            .extend([(format!("GIT_CONFIG_KEY_{index}"), key), (format!("GIT_CONFIG_VALUE_{index}"), value)]);
    }
    Ok(surroundings)
}

/// It borrows the mirror's objects, if there is one, so only what is new is fetched.
fn refresh(git: &Git, mirror: &Path, is_sha256: bool) -> io::Result<()> {
    if !git.folder().exists() {
        fs::create_dir_all(git.folder())?;
        let format = if is_sha256 { "--object-format=sha256" } else { "--object-format=sha1" };
        git.bytes(&["init", "--quiet", "--bare", "--template=", format, "."])?;
        if mirror.exists() {
            borrow(&git.folder().join("objects"), mirror.join("objects"))?;
            os::if_present(fs::copy(mirror.join("shallow"), git.folder().join("shallow")))?;
        }
    }
    let refspec = format!("+refs/heads/*:{BRANCHES}*");
    git.bytes(&[
        "fetch",
        "--quiet",
        "--prune",
        "--no-tags",
        "--no-recurse-submodules",
        "--filter=blob:none",
        "forge",
        &refspec,
    ])
    .map(drop)
}

fn borrow(objects: &Path, from: PathBuf) -> io::Result<()> {
    fs::create_dir_all(objects.join("info"))?;
    fs::write(objects.join("info/alternates"), quoted(&from.to_string_lossy()) + "\n")
}

/// Returns a git that has the pack's objects too, in `incoming`.
fn unpack(git: &Git, incoming: &Path, pack: File) -> io::Result<Git> {
    fs::create_dir_all(incoming.join("pack"))?;
    borrow(incoming, git.folder().join("objects"))?;
    let git = git
        .with("GIT_OBJECT_DIRECTORY", &incoming.to_string_lossy())
        .with("GIT_ALLOC_LIMIT", &MAX_OBJECT.to_string());
    judge(git.command(&["index-pack", "--stdin", "--fix-thin", "--fsck-objects"]).stdin(pack).output(), &[0])
        .map(|_| git)
}
