//! The table of keys.

use std::time::Duration;

use super::Settings;
use super::credentials::{alias, named_server, repository};
use super::values::{choice, mebibytes, parse_duration, path, project_access, url};

type Parsed = Result<(), String>;

/// How a key's text becomes part of [`Settings`].
#[derive(Debug)]
pub enum Store {
    One(fn(&mut Settings, &str) -> Parsed),
    List(fn(&mut Settings, &[String]) -> Parsed),
    /// The parts of an API key, whose variable stands in place of the `*` in the name.
    KeyHosts,
    KeyPaths,
    KeySource,
}

#[derive(Debug)]
pub struct Row {
    pub name: &'static str,
    pub help: &'static str,
    pub default: &'static [&'static str],
    pub store: Store,
}

pub fn each<T>(items: &[String], parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    items.iter().map(|item| parse(item)).collect()
}

fn keepalive(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(50)..=Duration::from_secs(3600);
    Some(parse_duration(text)?)
        .filter(|time| allowed.contains(time))
        .ok_or_else(|| "expected 50ms to 1h".into())
}

fn command(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("expected a command".into()) } else { Ok(text.into()) }
}

pub const ROWS: &[Row] = &[
    Row {
        name: "approvals.agent_wait",
        help: "how long a command in a coding agent's box waits for an answer before it is told to try again",
        default: &["1m"],
        store: Store::One(|all, text| parse_duration(text).map(|value| all.agent_wait = value)),
    },
    Row {
        name: "approvals.ask",
        help: "which writes wait for you in a box that may push: risky, always or never",
        default: &["risky"],
        store: Store::One(|all, text| choice(text).map(|value| all.asking = value)),
    },
    Row {
        name: "approvals.notify",
        help: "a command to run for each new request, which it gets as JSON on stdin",
        default: &[],
        store: Store::One(|all, text| command(text).map(|value| all.notify = Some(value))),
    },
    Row {
        name: "approvals.timeout",
        help: "how long a request waits for an answer",
        default: &["10m"],
        store: Store::One(|all, text| parse_duration(text).map(|value| all.approval_timeout = value)),
    },
    Row {
        name: "git.forges",
        help: "other forges, such as GitLab or Gitea, whose git and LFS follow the same rules",
        default: &[],
        store: Store::List(|all, items| each(items, named_server).map(|value| all.git_forges = value)),
    },
    Row {
        name: "git.land_limit",
        help: "the most, in MiB, that a box's commits and their LFS files may take on the host",
        default: &["1024"],
        store: Store::One(|all, text| mebibytes(text).map(|value| all.land_limit = value)),
    },
    Row {
        name: "git.push_refs",
        help: "more branches that count as a box's own; * matches anything",
        default: &[],
        store: Store::List(|all, items| {
            each(items, |name| Ok(name.into())).map(|value| all.push_refs = value)
        }),
    },
    Row {
        name: "github.access",
        help: "what a box may do on GitHub and other forges: off, read or push",
        default: &["off"],
        store: Store::One(|all, text| choice(text).map(|value| all.github_access = value)),
    },
    Row {
        name: "github.app_id",
        help: "a GitHub App's id or client id, for leases and github.credentials = app",
        default: &[],
        store: Store::One(|all, text| {
            all.app_id = Some(text.into());
            Ok(())
        }),
    },
    Row {
        name: "github.app_key",
        help: "the file that holds that App's private key",
        default: &[],
        store: Store::One(|all, text| path(text).map(|value| all.app_key = Some(value))),
    },
    Row {
        name: "github.command",
        help: "a command that prints the token, for github.credentials = command",
        default: &[],
        store: Store::One(|all, text| command(text).map(|value| all.credential_command = Some(value))),
    },
    Row {
        name: "github.credentials",
        help: "where tokens come from: gh, key (the keychain), command, app or off",
        default: &["gh"],
        store: Store::One(|all, text| choice(text).map(|value| all.credentials = value)),
    },
    Row {
        name: "github.hosts",
        help: "GitHub Enterprise servers",
        default: &[],
        store: Store::List(|all, items| each(items, named_server).map(|value| all.github_hosts = value)),
    },
    Row {
        name: "github.read",
        help: "which private repositories a box reads without asking: project or all",
        default: &["project"],
        store: Store::One(|all, text| choice(text).map(|value| all.github_reach = value)),
    },
    Row {
        name: "github.repos",
        help: "the repositories that a box works in; by default the project's origin and remote.pushDefault",
        default: &[],
        store: Store::List(|all, items| each(items, repository).map(|value| all.repositories = value)),
    },
    Row {
        name: "github.user",
        help: "which of gh's accounts to use; by default the one that the project's origin logs in as",
        default: &[],
        store: Store::One(|all, text| {
            all.github_user = Some(text.into());
            Ok(())
        }),
    },
    Row {
        name: "guest.dir",
        help: "the folder that holds boxlink-guest, if it is not beside boxlink",
        default: &[],
        store: Store::One(|all, text| path(text).map(|value| all.guest_dir = Some(value))),
    },
    Row {
        name: "host.access",
        help: "whether a box may run commands and copy files on the host: off, ask or always",
        default: &["off"],
        store: Store::One(|all, text| choice(text).map(|value| all.host_access = value)),
    },
    Row {
        name: "host.projects",
        help: "host.access for the boxes of a project, each as FOLDER=ACCESS",
        default: &[],
        store: Store::List(|all, items| each(items, project_access).map(|value| all.host_projects = value)),
    },
    Row {
        name: "image.engine",
        help: "podman or docker, for --image; by default the first that is installed",
        default: &[],
        store: Store::One(|all, text| choice(text).map(|value| all.image_engine = Some(value))),
    },
    Row {
        name: "keys.*.hosts",
        help: "the only servers that the API key in this variable is sent to",
        default: &[],
        store: Store::KeyHosts,
    },
    Row {
        name: "keys.*.paths",
        help: "the only paths on those servers that it is sent to, with all below them; empty means all",
        default: &[],
        store: Store::KeyPaths,
    },
    Row {
        name: "keys.*.source",
        help: "where that key comes from: key (the keychain), given, command:COMMAND or file:PATH",
        default: &["key"],
        store: Store::KeySource,
    },
    Row {
        name: "link.keepalive",
        help: "how often an idle link is checked; three times this in silence means that it broke",
        default: &["5s"],
        store: Store::One(|all, text| keepalive(text).map(|value| all.keepalive = value)),
    },
    Row {
        name: "link.resume_timeout",
        help: "how long calls wait for a broken link to return",
        default: &["2m"],
        store: Store::One(|all, text| parse_duration(text).map(|value| all.resume_timeout = value)),
    },
    Row {
        name: "mcp.servers",
        help: "those of your MCP servers that a coding agent in a box may use",
        default: &[],
        store: Store::List(|all, items| {
            each(items, |name| Ok(name.into())).map(|value| all.mcp_servers = value)
        }),
    },
    Row {
        name: "net.aliases",
        help: "HTTPS names in the box for servers that the host dials, each as NAME=URL",
        default: &[],
        store: Store::List(|all, items| each(items, alias).map(|value| all.net_aliases = value)),
    },
    Row {
        name: "net.allow",
        help: "servers that a box with no network may reach: names, *.wildcards, :ports and presets",
        default: &[],
        store: Store::List(|all, items| each(items, str::parse).map(|value| all.net_allow = value)),
    },
    Row {
        name: "ssh.agent",
        help: "off, sign (git signatures only) or on (also logins to ssh.hosts)",
        default: &["off"],
        store: Store::One(|all, text| choice(text).map(|value| all.ssh_agent = value)),
    },
    Row {
        name: "ssh.agent_socket",
        help: "the agent to use, instead of that of the command that granted access",
        default: &[],
        store: Store::One(|all, text| path(text).map(|value| all.ssh_agent_socket = Some(value))),
    },
    Row {
        name: "ssh.hosts",
        help: "the servers that a box may log in to, as HOST or HOST:PORT",
        default: &["github.com"],
        store: Store::List(|all, items| each(items, str::parse).map(|value| all.ssh_hosts = value)),
    },
    Row {
        name: "ssh.keys",
        help: "the only keys that a box may see and use, by fingerprint; * is all of them",
        default: &["*"],
        store: Store::List(|all, items| {
            let listed: Vec<_> = items.iter().filter(|item| *item != "*").cloned().collect();
            each(&listed, str::parse).map(|keys| all.ssh_keys = (items != ["*"]).then_some(keys))
        }),
    },
    Row {
        name: "ssh.known_hosts",
        help: "the files that say which keys the servers in ssh.hosts have",
        default: &["~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts"],
        store: Store::List(|all, items| each(items, path).map(|value| all.ssh_known_hosts = value)),
    },
    Row {
        name: "tools.gh.sha256",
        help: "the digest of the archive at tools.gh.url, if it is not the pinned one",
        default: &[],
        store: Store::One(|all, text| Ok(text.parse().map(|value| all.gh_sha256 = Some(value))?)),
    },
    Row {
        name: "tools.gh.url",
        help: "a mirror of gh's release archive; {arch} stands for amd64 or arm64",
        default: &[],
        store: Store::One(|all, text| url(text).map(|value| all.gh_url = Some(value))),
    },
    Row {
        name: "trash.keep",
        help: "how long a box that was removed can be restored",
        default: &["7d"],
        store: Store::One(|all, text| parse_duration(text).map(|value| all.trash_keep = value)),
    },
    Row {
        name: "trash.limit",
        help: "the most, in MiB, that removed boxes may take; 0 turns the trash off",
        default: &["20480"],
        store: Store::One(|all, text| mebibytes(text).map(|value| all.trash_limit = value)),
    },
];
