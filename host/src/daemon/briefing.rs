//! Tells a box how to use the host's access, and whoever works in it what it may do.

use std::fmt::Write as _;
use std::time::Duration;

use boxlink::settings::{AgentAccess, Asking, GithubAccess, HostAccess, Key, Settings};
use boxlink::{Error, Exposure, Result, ToolState};
use boxlink_protocol::git::quoted;
use boxlink_protocol::message::HostRequest;
use boxlink_protocol::message::access::{Briefing, Held};
use boxlink_protocol::session::Session;

use super::boxes::Managed;
use super::policy::forges::Forge;
use super::workspace::git::Git;
use super::{blocking, exposure, proxy};

/// How long a command that changes a box's access waits for the box to have heard.
const PATIENCE: Duration = Duration::from_secs(2);

/// Briefs the box if its link is up. If not, its next session starts with this.
pub async fn update(sandbox: &Managed) {
    // A guest that does not take it has only itself to go without.
    let _ = deliver(sandbox).await;
}

pub async fn deliver(sandbox: &Managed) -> Result<()> {
    let unreached = || Error::failed(format_args!("box {} cannot be reached", sandbox.name));
    // In turn, so that an older briefing cannot arrive after a newer one.
    let _turn = sandbox.briefing.lock().await;
    let (session, _) = sandbox.link.current().ok_or_else(unreached)?;
    let held = exposure::held(sandbox).await;
    tokio::time::timeout(PATIENCE, send(sandbox, &session, held)).await.map_err(|_| unreached())?
}

async fn send(sandbox: &Managed, session: &Session, held: Held) -> Result<()> {
    let exposure = sandbox.record().exposure.clone();
    let holds_token = exposure.as_ref().is_some_and(Exposure::is_token);
    let settings = sandbox.context.config.settings(&sandbox.name)?;
    let (granted, certified) = (
        settings.github_access != GithubAccess::Off && !holds_token,
        proxy::credential_hosts(&settings, true),
    );
    let git = Git::new("/", &sandbox.record().surroundings);
    let (signs, commits) = (
        settings.ssh_agent != AgentAccess::Off,
        settings.github_access == GithubAccess::Push || exposure.is_some(),
    );
    let briefing = Briefing {
        authority: sandbox.proxy.authority.certificate(&sandbox.folder(), &certified)?,
        credential_hosts: proxy::credential_hosts(&settings, granted)
            .iter()
            .map(|server| server.with_port())
            .collect(),
        certified_hosts: certified.iter().map(ToString::to_string).collect(),
        forges: Forge::all(&settings)
            .into_iter()
            .map(|forge| forge.web.name)
            .chain(["ssh.github.com".into()])
            .collect(),
        forges_granted: exposure.is_none() && (granted || settings.ssh_agent == AgentAccess::On),
        held,
        git_config: if signs || commits {
            blocking(move || Ok(git_config(&git, signs))).await?
        } else {
            String::new()
        },
        status: status(sandbox),
    };
    sandbox.ask_on(session, &HostRequest::Brief(briefing)).await
}

/// Who the user is and, if they sign with an SSH key and the box may too, which key that is.
fn git_config(git: &Git, may_sign: bool) -> String {
    let get = |key: &str| git.maybe(&["config", key]);
    let line = |section: &str, name: &str, value: Option<String>| {
        value.map(|value| format!("[{section}]\n\t{name} = {}\n", quoted(&value)))
    };
    let public_key = || {
        let named = git.maybe(&["config", "--type=path", "user.signingkey"])?;
        // git accepts the private key's file here, and only the public half is ever read.
        let in_file = || std::fs::read_to_string(format!("{}.pub", named.trim_end_matches(".pub"))).ok();
        let key = Some(named.trim_start_matches("key::").to_owned())
            .filter(|key| key.contains(" AAAA"))
            .or_else(in_file)?;
        Some(format!("key::{}", key.split_whitespace().take(2).collect::<Vec<_>>().join(" ")))
    };
    let key = (may_sign && get("gpg.format").as_deref() == Some("ssh")).then(public_key).flatten();
    let signing = key.map(|key| {
        let always =
            ["commit", "tag"].map(|section| line(section, "gpgsign", get(&format!("{section}.gpgsign"))));
        [line("gpg", "format", Some("ssh".into())), line("user", "signingkey", Some(key))]
            .into_iter()
            .chain(always)
    });
    ["name", "email"]
        .map(|name| line("user", name, get(&format!("user.{name}"))))
        .into_iter()
        .chain(signing.into_iter().flatten())
        .flatten()
        .collect()
}

pub fn status(sandbox: &Managed) -> String {
    let name = &sandbox.name;
    let Ok(file) = sandbox.context.config.file() else {
        return "The host's settings have a mistake, so nothing is allowed for now.\n".into();
    };
    let settings = file.resolve(Some(name));
    let listed =
        |key| Key::find(key).map(|key| file.lookup(Some(name), &key).0.join(", ")).unwrap_or_default();
    let mut text = format!(
        "# You are in the box `{name}`\n\ngit, gh and ssh work as usual. The keys and tokens are on the host, which decides what they may do.\n\n"
    );
    let mut say = |line: String| _ = writeln!(text, "- {line}");
    if let Some(stored) = &sandbox.record().workspace {
        say(format!(
            "Workspace: branch `{}`. Commits reach the host by themselves; `boxlink-ctl land` makes `{}` a branch there.",
            stored.checkout.branch,
            name.branch()
        ));
    }
    let exposure = sandbox.record().exposure.clone();
    say(exposure.map_or_else(
        || github(sandbox, &settings),
        |_| "GitHub: this box has a credential of its own, so it can push while the host is away.".into(),
    ));
    say(match sandbox.host_access() {
        HostAccess::Off => "The host's commands and files: off.".into(),
        access => format!(
            "The host's commands and files ({access}): `boxlink-ctl run --reason TEXT -- CMD...`, `boxlink-ctl cp host:PATH` and `boxlink-ctl cp FILE host:PATH`."
        ),
    });
    say(match settings.ssh_agent {
        AgentAccess::Off => "ssh-agent: off.".into(),
        AgentAccess::Sign => "ssh-agent: signs git commits and tags, and nothing else.".into(),
        AgentAccess::On => format!(
            "ssh-agent: signs git commits and tags, and logs in to {}. A login to a forge asks the user.",
            listed("ssh.hosts")
        ),
    });
    say(match listed("net.allow") {
        allowed if allowed.is_empty() => "Network through the host: none.".into(),
        allowed => format!("Network through the host: {allowed}."),
    });
    for (variable, key) in &settings.keys {
        say(format!(
            "`{variable}` is a placeholder that works only with {}.",
            key.hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
        ));
    }
    sandbox.grants().iter().for_each(|grant| say(format!("Granted: {}.", grant.covers)));
    for tool in sandbox.tools.statuses().iter().filter(|tool| tool.state != ToolState::Off) {
        say(format!("Tool {}: {} ({}).", tool.tool.name(), tool.state, tool.detail));
    }
    text + &format!(
        "\nA refusal names the command that allows it. Only the user can run that, on the host; ask them. For example:\n\n    \
         boxlink up {name} --github push --ssh-agent sign --allow npm\n\n\
         A command that needs approval waits for it. If yours gives up first, run exactly the same again once the user has answered.\n\
         `boxlink-ctl status` prints this as it stands now.\n"
    )
}

fn github(sandbox: &Managed, settings: &Settings) -> String {
    let standing = sandbox.standing(settings);
    let branches: Vec<_> = standing
        .own_refs
        .iter()
        .map(|name| format!("`{}`", name.trim_start_matches("refs/heads/")))
        .collect();
    let project: Vec<_> = standing.project.iter().map(ToString::to_string).collect();
    match (settings.github_access, settings.asking) {
        (GithubAccess::Off, _) if settings.ssh_agent == AgentAccess::On => {
            "GitHub: git over SSH may fetch, and each push asks the user. No API.".into()
        }
        (GithubAccess::Off, _) => "GitHub: off.".into(),
        (GithubAccess::Read, _) => "GitHub: read only (clone, fetch, LFS downloads and API reads).".into(),
        (_, Asking::Never) => {
            "GitHub: read and write, except for anything that gets or adds a credential.".into()
        }
        (_, Asking::Risky) if !project.is_empty() => format!(
            "GitHub: read anything. In {}: push {}, open and edit their pull requests, comment, review without approving, re-run CI \
             and upload to LFS. Any other write asks the user.",
            project.join(", "),
            branches.join(", ")
        ),
        _ => format!(
            "GitHub: read anything. Every write asks the user. This box's branches are {}.",
            branches.join(", ")
        ),
    }
}
