//! Decides which other servers a box may be connected to.

use std::io;

use boxlink::settings::{AgentAccess, Endpoint, NetRule, Settings};
use boxlink::{Error, Result};
use boxlink_protocol::os;

use super::outside::Reach;
use crate::daemon::approvals::{self, Ask, Ruling};
use crate::daemon::boxes::Managed;
use crate::daemon::policy::{Door, Kind, Need};

/// Why a connection was allowed.
#[derive(Debug, Clone, Copy)]
pub struct Admitted {
    pub reach: Reach,
    /// Whether it was by something that is used up, and so cannot be taken back.
    once: bool,
}

/// Only a server that the user named exactly may be on the host's own networks.
fn by_settings(settings: &Settings, server: &Endpoint) -> Option<(Reach, &'static str)> {
    let is_ssh_host =
        settings.ssh_hosts.iter().any(|host| (&host.name, host.port) == (&server.name, server.port));
    let mut rules = settings.net_allow.iter().filter(|rule| rule.matches(server)).peekable();
    match rules.peek() {
        _ if is_ssh_host && settings.ssh_agent == AgentAccess::On => Some((Reach::Anywhere, "ssh.hosts")),
        None => None,
        Some(_) => Some((
            if rules.any(|rule| matches!(rule, NetRule::Exact(..))) {
                Reach::Anywhere
            } else {
                Reach::Public
            },
            "net.allow",
        )),
    }
}

fn ask_for(server: &Endpoint) -> Ask {
    let place = if server.port == 80 { server.name.clone() } else { server.to_string() };
    Ask::new("net", format!("connect to {place}")).needing([Need::new(Kind::Network, None).about(place)])
}

fn is_granted(sandbox: &Managed, server: &Endpoint) -> bool {
    matches!(approvals::rule(sandbox, &ask_for(server), Door::Https), Ok(Ruling::Allowed(_)))
}

/// Whether the settings or a grant allow it, which leaves no request if they do not.
pub fn is_allowed(sandbox: &Managed, settings: &Settings, server: &Endpoint) -> bool {
    by_settings(settings, server).is_some() || is_granted(sandbox, server)
}

pub async fn admit(sandbox: &Managed, settings: &Settings, server: &Endpoint) -> Result<Admitted> {
    let of_a_forge =
        settings.github_hosts.iter().any(|forge| server.name.ends_with(&format!(".{}", forge.name)));
    let reach = if of_a_forge { Reach::Anywhere } else { Reach::Public };
    let named = || sandbox.proxy.vault.was_named(server).then_some((reach, "named by the forge"));
    let standing = by_settings(settings, server);
    if let Some((reach, rule)) = standing.or_else(named) {
        sandbox.note_allowed("net", rule, &ask_for(server).action).await?;
        return Ok(Admitted { reach, once: standing.is_none() });
    }
    if sandbox.proxy.is_noise(server) && !is_granted(sandbox, server) {
        return Err(failure(
            sandbox,
            server,
            &io::Error::new(io::ErrorKind::PermissionDenied, "is not allowed for this box"),
        ));
    }
    approvals::authorise(sandbox, &ask_for(server), Door::Https, None).await?;
    Ok(Admitted { reach: Reach::Public, once: !is_granted(sandbox, server) })
}

/// Fails as the proxy would for any URL in `text`, and leaves the same request, but uses no answer up.
pub async fn check_urls(sandbox: &Managed, text: &str) -> Result<()> {
    const MAX_URLS: usize = 20;
    let settings = sandbox.settings_or_refusal()?;
    let words = text.split(|c: char| c.is_whitespace() || "\"'<>(),\\".contains(c));
    let urls = words.filter(|word| word.starts_with("http://") || word.starts_with("https://"));
    for server in urls.filter_map(|url| super::upstream::server_of(&url.parse().ok()?)).take(MAX_URLS) {
        let passes = super::upstream::is_localhost(&server)
            || super::credential_hosts(&settings, true).contains(&server)
            || is_allowed(sandbox, &settings, &server)
            || approvals::is_answered(sandbox, &ask_for(&server));
        if !passes {
            admit(sandbox, &settings, &server).await?;
        }
    }
    Ok(())
}

impl Admitted {
    pub fn still_holds(self, sandbox: &Managed, settings: &Settings, server: &Endpoint) -> bool {
        self.once || is_allowed(sandbox, settings, server)
    }
}

/// What to tell the box when a server that was allowed could not be reached.
pub fn failure(sandbox: &Managed, server: &Endpoint, error: &io::Error) -> Error {
    let (name, reason) = (&sandbox.name, os::reason(error));
    match error.kind() {
        io::ErrorKind::PermissionDenied => approvals::refuse(
            sandbox,
            "net",
            format_args!(
                "{server} {reason}; to allow it, run on the host: boxlink up {name} --allow {server}"
            ),
        ),
        _ => Error::failed(format_args!("the host cannot reach {server}: {reason}")),
    }
}
