//! Puts an API key in place of its placeholder, on requests to that key's own servers.

use base64::prelude::{BASE64_STANDARD, Engine};
use boxlink::audit::{Decision, Entry};
use boxlink::{Error, Result};
use hyper::Response;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::body::Body;
use super::intercept::Exchange;
use super::upstream::header_value;
use super::{announce_use, placeholder};
use crate::daemon::approvals::refuse;
use crate::daemon::credentials::Source;

/// Only such a header or parameter gets a key. A server may store or echo any other, in a form that cannot be recognised.
fn carries_keys(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name == "authorization" || name.ends_with("key") || name.ends_with("token") || name.ends_with("auth")
}

pub async fn handle(mut exchange: Exchange<'_>, content: Body) -> Result<Response<Body>> {
    let (sandbox, server) = (exchange.sandbox, exchange.server);
    let (id, surroundings) = (sandbox.id(), sandbox.record().surroundings.clone());
    let keys: Vec<_> =
        exchange.settings.keys.clone().into_iter().filter(|(_, key)| key.hosts.contains(server)).collect();
    let (first, _) = keys
        .first()
        .ok_or_else(|| refuse(sandbox, "api", format_args!("no key is for {server} any more")))?;
    sandbox.context.note(
        &Entry::new(Some(&sandbox.name), "api", exchange.describe())
            .decided(Decision::Allow, &format!("keys.{first}.hosts")),
    );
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
        let secret = sandbox
            .secret(&Source::for_key(variable, &key.source, Some(id)), &surroundings, variable)
            .await?;
        announce_use(sandbox, variable);
        exchange.scrubber.add(secret.expose());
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
            exchange.scrubber.add(encoded);
        }
    }
    exchange.send(content).await
}
