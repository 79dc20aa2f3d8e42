//! The host's end of a box's proxy port. It stands in for servers that it holds credentials for, and tunnels to allowed ones.

mod api;
pub mod authority;
mod body;
mod forge;
mod git;
mod graphql;
mod http2;
mod intercept;
mod keys;
mod lfs;
mod net;
pub mod outside;
pub mod placeholder;
mod plain;
mod rest;
mod scrub;
pub mod upstream;
mod vault;
mod websocket;

pub use self::git::Target;
pub use self::net::check_urls;

use std::collections::HashSet;
use std::io::Cursor;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use boxlink::settings::{Endpoint, GithubAccess, NetRule, Settings};
use boxlink::{Error, ErrorKind, Result};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::http::{Head, refusal};
use boxlink_protocol::session::Stream;
use boxlink_protocol::tcp;
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

pub use self::body::{Body, empty, full, next, read_up_to, streamed};
pub use self::scrub::Scrubber;
use super::approvals::Caller;
use super::boxes::Managed;
use super::lock;
use super::policy::forges::Forge;

const ESTABLISHED: Bytes = Bytes::from_static(b"HTTP/1.1 200 Connection established\r\n\r\n");

/// How long a client gets to say what it wants.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// How often an open connection looks for settings that were edited by hand, and grants that ran out.
const RECHECK: Duration = Duration::from_secs(1);

const AGENT_START: Duration = Duration::from_secs(30);

/// What the proxy remembers about one box.
#[derive(Default)]
pub struct State {
    pub authority: authority::Slot,
    pub credentials: super::credentials::Cache,
    vault: vault::Vault,
    /// The credentials whose first use has been announced.
    announced: Mutex<HashSet<String>>,
    /// The servers that an agent calls by itself as it starts, and when it did.
    noise: Mutex<Option<(Vec<NetRule>, Instant)>>,
}

impl State {
    /// For a moment, refusing one of these servers leaves no request, since nobody asked for it.
    pub fn expect_noise(&self, servers: &[String]) {
        *lock(&self.noise) =
            Some((servers.iter().filter_map(|rule| rule.parse().ok()).collect(), Instant::now()));
    }

    fn is_noise(&self, server: &Endpoint) -> bool {
        let noise = lock(&self.noise);
        noise.iter().any(|(rules, since)| {
            since.elapsed() < AGENT_START && rules.iter().any(|rule| rule.matches(server))
        })
    }
}

/// The servers that a box's requests to are read, because a credential may go with them.
pub fn credential_hosts(settings: &Settings, with_forges: bool) -> Vec<Endpoint> {
    let forges = Forge::all(settings).into_iter().filter(|_| with_forges).flat_map(|forge| forge.servers());
    let of_keys = settings.keys.values().flat_map(|key| key.hosts.clone());
    let aliases = settings.net_aliases.iter().map(|(name, _)| name.clone());
    let mut all: Vec<_> = forges.chain(of_keys).chain(aliases).collect();
    all.sort();
    all.dedup();
    all
}

pub async fn serve(sandbox: &Managed, stream: &Stream, caller: Caller) {
    let serve = async {
        let mut from_box = stream.receiver(Lane::Data);
        let head = timeout(HEAD_TIMEOUT, Head::read(&mut from_box)).await.ok()?.ok()?;
        let mut to_box = stream.sender(Lane::Data);
        let Some(target) = head.connect_target() else {
            return plain::serve(
                sandbox,
                tokio::io::join(Cursor::new(head.into_bytes()).chain(from_box), to_box),
            )
            .await;
        };
        match route(sandbox, target).await {
            Ok(Route::Intercept(server, settings)) => {
                to_box.send(ESTABLISHED).await.ok()?;
                let connection = tokio::io::join(Cursor::new(head.rest().to_vec()).chain(from_box), to_box);
                until_revoked(
                    sandbox,
                    |now| narrows(&settings, now),
                    intercept::serve(sandbox, &server, &caller, connection),
                )
                .await
            }
            Ok(Route::Tunnel(server, mut socket, admitted)) => {
                to_box.send(ESTABLISHED).await.ok()?;
                socket.write_all(head.rest()).await.ok()?;
                let revoked = |now: &Settings| !admitted.still_holds(sandbox, now, &server);
                until_revoked(sandbox, revoked, async {
                    tcp::relay(socket, stream).await;
                    Some(())
                })
                .await
            }
            Err(error) => {
                // Most clients show no more of the answer than its status.
                caller.tell(error.to_string()).await;
                to_box.send(refusal(status_of(&error).as_u16(), &error.to_string()).into()).await.ok()?;
                to_box.finish();
                Some(())
            }
        }
    };
    // A caller that has gone must not have its request carried out when an answer comes.
    tokio::select! {
        biased;
        _ = serve => {}
        () = stream.closed() => {}
    }
}

enum Route {
    Intercept(Endpoint, Box<Settings>),
    Tunnel(Endpoint, tokio::net::TcpStream, net::Admitted),
}

async fn route(sandbox: &Managed, target: &str) -> Result<Route> {
    let server: Endpoint = target.parse().map_err(|_| {
        super::approvals::refuse(sandbox, "net", format_args!("{target:.100?} is not a server"))
    })?;
    let settings = sandbox.settings_or_refusal()?;
    if credential_hosts(&settings, true).contains(&server) {
        return Ok(Route::Intercept(server, settings.into()));
    }
    let admitted = net::admit(sandbox, &settings, &server).await?;
    let socket = outside::tunnel(&server, admitted.reach)
        .await
        .map_err(|error| net::failure(sandbox, &server, &error))?;
    Ok(Route::Tunnel(server, socket, admitted))
}

/// Whether anything that an open connection may be using has been taken away.
pub fn narrows(before: &Settings, now: &Settings) -> bool {
    let source = |settings: &Settings| (settings.credentials, settings.credential_command.clone());
    now.github_access < before.github_access
        || now.github_reach < before.github_reach
        || now.ssh_agent < before.ssh_agent
        || (before.github_access != GithubAccess::Off && source(now) != source(before))
        || Forge::all(before).iter().any(|forge| !Forge::all(now).contains(forge))
        || before.keys.iter().any(|(name, key)| now.keys.get(name) != Some(key))
        || before.net_aliases.iter().any(|alias| !now.net_aliases.contains(alias))
        || (before.github_access == GithubAccess::Off
            && before.net_allow.iter().any(|rule| !now.net_allow.contains(rule)))
}

/// Runs `work` until it ends, or until the settings are such that `revoked` says so.
pub async fn until_revoked<T>(
    sandbox: &Managed,
    revoked: impl Fn(&Settings) -> bool,
    work: impl Future<Output = Option<T>>,
) -> Option<T> {
    let watch = async {
        let (mut settings, mut grants) =
            (sandbox.context.config.changes(), sandbox.context.approvals.grant_changes());
        while sandbox.context.config.settings(&sandbox.name).is_ok_and(|now| !revoked(&now)) {
            let _ = timeout(RECHECK, async {
                tokio::select! { _ = settings.changed() => {}, _ = grants.changed() => {} }
            })
            .await;
        }
    };
    tokio::select! {
        biased;
        () = watch => None,
        done = work => done,
    }
}

fn status_of(error: &Error) -> hyper::StatusCode {
    match error.kind() {
        ErrorKind::Denied | ErrorKind::Unanswered => hyper::StatusCode::FORBIDDEN,
        _ => hyper::StatusCode::BAD_GATEWAY,
    }
}

/// Tells the user the first time that a box uses a credential.
pub fn announce_use(sandbox: &Managed, what: &str) {
    if lock(&sandbox.proxy.announced).insert(what.into()) {
        let text = format!("first use of your {what}");
        sandbox.note("credential", &text);
        super::approvals::notify(sandbox, &serde_json::json!({ "box": sandbox.name, "news": text }));
        sandbox.context.approvals.announce(&sandbox.name, text);
    }
}
