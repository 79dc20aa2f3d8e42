//! Git LFS. The links and logins that a server hands out for objects stay on the host.

use boxlink::settings::GithubAccess;
use boxlink::{Error, Result};
use hyper::header::{self, HeaderName};
use hyper::{HeaderMap, Method, Response};
use serde_json::{Value, json};

use super::body::{self, Body};
use super::forge;
use super::git::Target;
use super::intercept::Exchange;
use super::scrub::Scrubber;
use super::upstream::{self, Scheme};
use super::vault::Link;
use crate::daemon::approvals::{Ask, authorise, refuse};
use crate::daemon::git_ssh;
use crate::daemon::policy::forges::Forge;
use crate::daemon::policy::{Door, Kind, Need};

const MAX_BATCH: usize = 4 << 20;

const BATCH: &str = "/info/lfs/objects/batch";

pub async fn handle(
    mut exchange: Exchange<'_>,
    forge: &Forge,
    target: &Target,
    content: Body,
) -> Result<Response<Body>> {
    let (sandbox, repository, tail) = (exchange.sandbox, &target.repository, target.tail.as_str());
    let mut claim = sandbox.share.claim();
    let (_, request) = body::read_json(content, MAX_BATCH, &mut claim)
        .await
        .map_err(|error| refuse(sandbox, "lfs", error))?;
    let mut request = request.unwrap_or_default();
    let is_lock = |id: &str| {
        id.strip_suffix("/unlock").is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
    };
    let (kind, operation) =
        match (&exchange.head.method, tail.trim_start_matches("/info/lfs/"), request["operation"].as_str()) {
            (&Method::POST, "objects/batch", Some("download")) | (&Method::GET, "locks", _) => {
                (Kind::Read, "download")
            }
            (&Method::POST, "locks/verify", _) => (Kind::Read, "upload"),
            (&Method::POST, "objects/batch", Some("upload")) => (Kind::LfsUpload, "upload"),
            (&Method::POST, locks, _)
                if locks == "locks" || locks.strip_prefix("locks/").is_some_and(is_lock) =>
            {
                (Kind::OtherWrite, "upload")
            }
            _ => return Err(refuse(sandbox, "lfs", "this is not a request of LFS's batch or lock API")),
        };
    if tail == BATCH {
        // Servers differ on keys that differ only in case, so only those that were judged go on.
        let kept = ["operation", "objects", "ref", "hash_algo"].map(|name| (name, request[name].take()));
        request = kept
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .chain([("transfers", json!(["basic"]))])
            .collect();
    }
    let need =
        Need::new(kind, Some(repository)).about(if kind == Kind::OtherWrite { "LFS locks" } else { "" });
    let mut ask =
        Ask::new("lfs", format!("LFS {} in {repository}", if tail == BATCH { operation } else { "locks" }))
            .needing([Need::read(repository), need]);
    ask.details.push(request.to_string());
    let door = if exchange.settings.github_access == GithubAccess::Off { Door::Ssh } else { Door::Https };
    authorise(sandbox, &ask, door, Some(exchange.caller)).await?;

    let token =
        if door == Door::Https { sandbox.forge_token(&exchange.settings, forge).await.ok() } else { None };
    exchange.head.headers.remove(header::AUTHORIZATION);
    match token {
        Some(secret) => forge::add_token(&mut exchange, &secret, Scheme::Basic)?,
        // With neither a token nor a key, a public repository still answers.
        None => _ = log_in_by_ssh(&mut exchange, forge, target, operation).await,
    }
    // The reply is read here first, since a server may repeat the request's own login in it.
    let (scrubber, server) = (std::mem::take(&mut exchange.scrubber), exchange.server);
    let login = exchange.head.headers.get(header::AUTHORIZATION).cloned();
    let asked = upstream::server_of(&exchange.head.uri);
    let content = if exchange.is_read() { body::empty() } else { exchange.with_json(&request) };
    let (mut head, reply) = exchange.send(content).await?.into_parts();
    if head.status == hyper::StatusCode::UNAUTHORIZED {
        return Err(Error::new(
            boxlink::ErrorKind::Denied,
            format_args!("{} wants a login that the host lacks; run `boxlink access` there", forge.web),
        ));
    }
    let (mut reply, batch) =
        body::read_json(reply, MAX_BATCH, &mut claim).await.map_err(Error::cannot("read the LFS reply"))?;
    if let Some(mut batch) = batch {
        for object in batch
            .get_mut("objects")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter(|object| object.is_object())
        {
            let actions = object["actions"].as_object().into_iter().flatten().filter_map(|(name, action)| {
                let mut link = link(name, action)?;
                // A client would send its own login to the same server.
                let inherits = upstream::server_of(&link.url) == asked
                    && !link.headers.contains_key(header::AUTHORIZATION);
                link.headers
                    .extend(login.clone().filter(|_| inherits).map(|login| (header::AUTHORIZATION, login)));
                Some((name.clone(), json!({ "href": sandbox.proxy.vault.keep(server, link) })))
            });
            let actions: Value = actions.collect();
            *object = json!({ "oid": object["oid"], "size": object["size"], "error": object["error"], "authenticated": true, "actions": actions });
        }
        reply = batch.to_string().into();
    }
    head.headers.remove(header::CONTENT_LENGTH);
    Scrubber::apply(scrubber, Response::from_parts(head, body::full(reply)))
        .map_err(Error::cannot("pass on the LFS reply"))
}

fn headers_of(action: &Value) -> HeaderMap {
    let header = |(name, value): (&String, &Value)| {
        Some((name.parse::<HeaderName>().ok()?, upstream::header_value(value.as_str()?).ok()?))
    };
    action["header"].as_object().into_iter().flatten().filter_map(header).collect()
}

fn link(name: &str, action: &Value) -> Option<Link> {
    let method = match name {
        "download" => Method::GET,
        "upload" => Method::PUT,
        "verify" => Method::POST,
        _ => return None,
    };
    let mut headers = headers_of(action);
    body::strip_hop_headers(&mut headers);
    Some(Link { url: action["href"].as_str()?.parse().ok()?, headers, method })
}

/// Gets a login with the user's SSH key, as git-lfs itself would.
async fn log_in_by_ssh(
    exchange: &mut Exchange<'_>,
    forge: &Forge,
    target: &Target,
    operation: &str,
) -> Option<()> {
    let granted =
        git_ssh::lfs_login(exchange.sandbox, &exchange.settings, forge, &target.path, operation).await?;
    let tail = exchange.head.uri.path_and_query()?.as_str().split_once("/info/lfs")?.1;
    if let Some(place) = granted["href"].as_str() {
        exchange.head.uri = format!("{}{tail}", place.trim_end_matches('/')).parse().ok()?;
    }
    let headers = headers_of(&granted);
    headers.get(header::AUTHORIZATION).into_iter().for_each(|login| exchange.scrubber.add(login.as_bytes()));
    exchange.head.headers.extend(headers);
    Some(())
}
