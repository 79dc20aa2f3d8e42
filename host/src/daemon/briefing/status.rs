//! The text that tells whoever works in a box what it may do.

use std::fmt::Write as _;

use boxlink::ToolState;
use boxlink::settings::{AgentAccess, Asking, GithubAccess, GithubReach, HostAccess, Key, Settings};

use crate::daemon::boxes::Managed;

const MAX_NAMED: usize = 30;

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
    let own = sandbox.own_branch();
    if let Some(stored) = &sandbox.record().workspace {
        say(format!(
            "Workspace: branch `{}`. Commits reach the host by themselves; `boxlink-ctl land` makes `{}` a branch there.",
            stored.checkout.branch, own
        ));
    }
    let covered: Vec<_> =
        sandbox.record().covered.iter().take(MAX_NAMED).map(|path| format!("`{}`", path.display())).collect();
    if !covered.is_empty() {
        say(format!(
            "Read-only here, because the host's git runs them or because a credential is hidden: {}. Only the user can change them.",
            covered.join(", ")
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
    if !settings.mcp_servers.is_empty() {
        say(format!("MCP servers, which run on the host: {}.", listed("mcp.servers")));
    }
    sandbox.grants().iter().for_each(|grant| say(format!("Granted: {}.", grant.covers)));
    for tool in sandbox.tools.statuses().iter().filter(|tool| tool.state != ToolState::Off) {
        say(format!("Tool {}: {} ({}).", tool.tool.name(), tool.state, tool.detail));
    }
    text + &format!(
        "\nA refusal names the command that allows it. Only the user can run that, on the host; ask them. For example:\n\n    \
         boxlink up {name} --github push --ssh-agent sign --allow npm\n\n\
         A command that needs approval waits for it. If it ends first, tell the user, and run exactly the same again.\n\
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
    let reads = match settings.github_reach {
        GithubReach::Project => {
            "read the project's repositories and public ones; another private one asks the user"
        }
        GithubReach::All => "read anything",
    };
    match (settings.github_access, settings.asking) {
        (GithubAccess::Off, _) if settings.ssh_agent == AgentAccess::On => {
            "GitHub: git over SSH may fetch, and each push asks the user. No API.".into()
        }
        (GithubAccess::Off, _) => "GitHub: off.".into(),
        (GithubAccess::Read, _) => format!("GitHub: {reads}. No writes."),
        (_, Asking::Never) => {
            format!("GitHub: {reads}. Write anything that does not get or add a credential.")
        }
        (_, Asking::Risky) if !project.is_empty() => format!(
            "GitHub: {reads}. In {}: push {}, open and edit their pull requests, comment, review without approving, re-run their CI \
             and upload to LFS. Any other write asks the user.",
            project.join(", "),
            branches.join(", ")
        ),
        _ => format!(
            "GitHub: {reads}. Every write asks the user. This box's branches are {}.",
            branches.join(", ")
        ),
    }
}
