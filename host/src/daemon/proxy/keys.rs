//! Puts an API key in place of its placeholder, on requests to that key's own servers.

use base64::prelude::{BASE64_STANDARD, Engine};
use boxlink::{Error, Result};
use hyper::Response;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::body::Body;
use super::intercept::Exchange;
use super::upstream::header_value;
use super::{announce_use, placeholder};
use crate::daemon::approvals::refuse;
use crate::daemon::credentials::{SHORTEST_SECRET, Source};

/// Only such a header or parameter gets a key. A server may store or echo any other, in a form that cannot be recognised.
fn carries_keys(name: &str) -> bool {
    const NAMES: [&str; 13] = [
        "access_token",
        "api-key",
        "api_key",
        "apikey",
        "authorization",
        "key",
        "private-token",
        "token",
        "x-api-key",
        "x-auth-token",
        "x-goog-api-key",
        "x-subscription-token",
        "xi-api-key",
    ];
    NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Whether the request also logs in as somebody else, in whose records the user's key could end up.
fn has_foreign_login(head: &hyper::http::request::Parts, stand_ins: &[String]) -> bool {
    let headers = head
        .headers
        .iter()
        .filter(|(name, _)| carries_keys(name.as_str()) || *name == hyper::header::COOKIE)
        .map(|(_, value)| placeholder::readable(value).to_string());
    let pairs = head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let mut logins =
        headers.chain(pairs.filter(|(name, _)| carries_keys(name)).map(|(_, value)| value.into()));
    logins.any(|login| !stand_ins.iter().any(|stand_in| login.contains(stand_in)))
}

pub async fn handle(mut exchange: Exchange<'_>, content: Body) -> Result<Response<Body>> {
    let (sandbox, server) = (exchange.sandbox, exchange.server);
    let (id, surroundings) = (sandbox.id(), sandbox.record().surroundings.clone());
    let keys: Vec<_> =
        exchange.settings.keys.clone().into_iter().filter(|(_, key)| key.hosts.contains(server)).collect();
    let is_alias = exchange.settings.net_aliases.iter().any(|(name, _)| name == server);
    let rule = keys
        .first()
        .map(|(first, _)| format!("keys.{first}.hosts"))
        .or(is_alias.then(|| "net.aliases".into()));
    let rule = rule.ok_or_else(|| refuse(sandbox, "api", format_args!("no key is for {server} any more")))?;
    let stand_ins: Vec<_> = keys.iter().map(|(variable, _)| placeholder::of(id, variable)).collect();
    let is_mixed = has_foreign_login(&exchange.head, &stand_ins);
    for (variable, key) in &keys {
        let stand_in = placeholder::of(id, variable);
        let in_headers = exchange.head.headers.iter().any(|(name, value)| {
            carries_keys(name.as_str()) && placeholder::readable(value).contains(&stand_in)
        });
        let query = exchange.head.uri.query().unwrap_or_default().to_owned();
        let is_its = |pair: &str| {
            pair.split_once('=').is_some_and(|(name, value)| carries_keys(name) && value == stand_in)
        };
        if !in_headers && !query.split('&').any(is_its) {
            continue;
        }
        if is_mixed {
            return Err(refuse(
                sandbox,
                "api",
                format_args!("{variable} is not added to a request that has another login"),
            ));
        }
        if !key.covers(exchange.head.uri.path()) {
            let why = format!("{variable} is not for {}; see keys.{variable}.paths", exchange.describe());
            return Err(refuse(sandbox, "api", why));
        }
        let secret = sandbox
            .secret(&Source::for_key(variable, &key.source, Some(id)), &surroundings, variable)
            .await?;
        announce_use(sandbox, variable);
        let is_telling = secret.expose().len() >= SHORTEST_SECRET;
        if is_telling {
            exchange.scrubber.add(secret.expose());
        }
        for (_, value) in exchange.head.headers.iter_mut().filter(|(name, _)| carries_keys(name.as_str())) {
            let readable = placeholder::readable(value);
            let mut swapped = readable.replace(&stand_in, secret.expose());
            if swapped != readable && readable.as_bytes() != value.as_bytes() {
                let login = BASE64_STANDARD.encode(swapped);
                swapped = format!("Basic {login}");
                exchange.scrubber.add(login);
            } else if swapped == readable {
                continue;
            }
            *value = header_value(&swapped)?;
        }
        if query.split('&').any(is_its) {
            let encoded = utf8_percent_encode(secret.expose(), NON_ALPHANUMERIC).to_string();
            let pairs: Vec<_> = query
                .split('&')
                .map(|pair| if is_its(pair) { pair.replace(&stand_in, &encoded) } else { pair.into() })
                .collect();
            exchange.head.uri = format!("https://{server}{}?{}", exchange.head.uri.path(), pairs.join("&"))
                .parse()
                .map_err(Error::failed)?;
            is_telling.then(|| exchange.scrubber.add(encoded));
        }
    }
    sandbox.note_allowed("api", &rule, &exchange.describe()).await?;
    exchange.send(content).await
}
