//! Sorts a request to a forge by what it is for, and sends it on with the token once it is allowed.

use boxlink::settings::{AgentAccess, GithubAccess};
use boxlink::{Error, ErrorKind, Result};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Response, StatusCode, Uri};

use super::body::{self, Body};
use super::intercept::Exchange;
use super::upstream::{self, Scheme};
use super::vault::{self, Link};
use super::{git, graphql, lfs, net, placeholder, rest};
use crate::daemon::approvals::{Ask, authorise, refuse};
use crate::daemon::boxes::Managed;
use crate::daemon::credentials::Secret;
use crate::daemon::policy::forges::{Flavour, Forge, Service};
use crate::daemon::policy::{Door, Kind, Need};
use crate::daemon::repositories;

/// When a request gets the user's token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Login {
    /// git and LFS send no credential until they are challenged, so they get it unasked.
    Always,
    InPlaceOfPlaceholder,
}

pub async fn handle(mut exchange: Exchange<'_>, forge: &Forge, content: Body) -> Result<Response<Body>> {
    let (sandbox, path) = (exchange.sandbox, exchange.head.uri.path().to_owned());
    let service = forge.service(exchange.server, &path);
    let target = git::Target::parse(forge, &path).filter(|_| service == Service::Web);
    if let Some(name) = path.strip_prefix(vault::PATH) {
        return follow_link(exchange, forge, name, content).await;
    }
    if exchange.settings.github_access == GithubAccess::Off {
        let by_ssh = exchange.settings.ssh_agent == AgentAccess::On
            && target.as_ref().is_some_and(git::Target::is_lfs);
        // With no access, a forge is a server like any other, and nothing is added to its requests.
        if !by_ssh
            && !has_placeholder(&exchange)
            && net::is_allowed(sandbox, &exchange.settings, exchange.server)
        {
            net::admit(sandbox, &exchange.settings, exchange.server).await?;
            return exchange.send(content).await;
        }
    }
    exchange.head.headers.remove(header::COOKIE);
    if let Some(target) = &target
        && repositories::is_missing(sandbox, &exchange.settings, &target.repository).await
    {
        return Ok(body::not_found());
    }
    match (service, target) {
        (_, Some(target)) if target.is_lfs() => lfs::handle(exchange, forge, &target, content).await,
        (_, Some(target)) => git::handle(exchange, forge, &target, content).await,
        (Service::GraphQl, _) => graphql::handle(exchange, forge, content).await,
        (Service::Rest(path), _) => rest::handle(exchange, forge, path, content).await,
        (Service::Uploads(path), _) if exchange.is_read() => {
            rest::handle(exchange, forge, path, content).await
        }
        (Service::Uploads(path), _) => rest::upload(exchange, forge, path, content).await,
        (Service::Gists, _) if exchange.is_read() || path.ends_with("/git-upload-pack") => {
            anonymously(exchange, forge, content).await
        }
        (Service::Web, None) if exchange.is_read() => page(exchange, forge, &path).await,
        (Service::Files(path), None) if exchange.is_read() => page(exchange, forge, path).await,
        _ => Err(refuse(
            sandbox,
            "web",
            format_args!("{} is neither git nor an API that boxlink can judge", exchange.describe()),
        )),
    }
}

/// A page or a file gets the token only as part of a repository that the box may read.
async fn page(exchange: Exchange<'_>, forge: &Forge, path: &str) -> Result<Response<Body>> {
    // Of another forge's routes, none is understood.
    let wants_token = forge.flavour != Flavour::Other && has_placeholder(&exchange);
    let need = match forge.repository_at(path).filter(|_| wants_token) {
        // Only those who can read the issue that has an attachment know its name.
        Some(named) if named.path.starts_with("user-attachments/") => Need::new(Kind::Read, None),
        Some(named) if !repositories::is_missing(exchange.sandbox, &exchange.settings, &named).await => {
            Need::read(&named)
        }
        _ => return anonymously(exchange, forge, body::empty()).await,
    };
    let ask = Ask::new("web", exchange.describe()).needing([need]);
    authorise(exchange.sandbox, &ask, Door::Https, Some(exchange.caller)).await?;
    send(exchange, forge, Login::InPlaceOfPlaceholder, body::empty()).await
}

async fn anonymously(mut exchange: Exchange<'_>, forge: &Forge, content: Body) -> Result<Response<Body>> {
    let ask = Ask::new("web", exchange.describe()).needing([Need::new(Kind::Read, None)]);
    authorise(exchange.sandbox, &ask, Door::Https, Some(exchange.caller)).await?;
    if has_placeholder(&exchange) {
        exchange.head.headers.remove(header::AUTHORIZATION);
    }
    send(exchange, forge, Login::InPlaceOfPlaceholder, content).await
}

pub fn has_placeholder(exchange: &Exchange<'_>) -> bool {
    let stand_in = placeholder::of(exchange.sandbox.id(), placeholder::FORGE);
    exchange
        .head
        .headers
        .get(header::AUTHORIZATION)
        .is_some_and(|value| placeholder::readable(value).contains(&stand_in))
}

pub fn add_token(exchange: &mut Exchange<'_>, secret: &Secret, scheme: Scheme) -> Result<()> {
    exchange.head.headers.insert(header::AUTHORIZATION, upstream::authorization(secret, scheme)?);
    exchange.scrubber.add(secret.expose());
    exchange.scrubber.add(secret.basic());
    Ok(())
}

/// Sends a request that has been allowed.
pub async fn send(
    mut exchange: Exchange<'_>,
    forge: &Forge,
    login: Login,
    content: Body,
) -> Result<Response<Body>> {
    let sandbox = exchange.sandbox;
    let wanted = login == Login::Always || has_placeholder(&exchange);
    let token = if wanted { Some(sandbox.forge_token(&exchange.settings, forge).await) } else { None };
    match &token {
        Some(Ok(secret)) => add_token(
            &mut exchange,
            secret,
            if login == Login::Always { Scheme::Basic } else { Scheme::Token },
        )?,
        Some(Err(error)) if login != Login::Always => return Err(error.clone()),
        // A public repository needs none.
        Some(Err(_)) => _ = exchange.head.headers.remove(header::AUTHORIZATION),
        None => {}
    }
    let is_download = forge.flavour != Flavour::Other && is_download(exchange.head.uri.path());
    let response = exchange.send(content).await?;
    // Given a 401, git would ask for a password, and gh would tell the user to log in inside the box.
    match token.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
        None => Ok(redirected(sandbox, forge, response, is_download)),
        Some(Err(error)) => Err(error),
        Some(Ok(_)) => {
            sandbox.proxy.credentials.clear();
            Err(Error::new(
                ErrorKind::Denied,
                format_args!("{} refused the host's token; run `boxlink access` on the host", forge.web),
            ))
        }
    }
}

/// Only these lead where the forge chooses. A login or a wiki can lead where anybody does.
fn is_download(path: &str) -> bool {
    const NAMES: [&str; 11] = [
        "archive",
        "assets",
        "databases",
        "download",
        "fetch-report",
        "files",
        "logs",
        "raw",
        "tarball",
        "zip",
        "zipball",
    ];
    !path.starts_with("/login")
        && path.split('/').nth(3) != Some("wiki")
        && !path.contains("/../")
        && !path.contains("/./")
        && path.split('/').any(|name| NAMES.contains(&name))
}

/// Lets the box follow a download's redirect, without handing it a token that the forge put in the link.
fn redirected(
    sandbox: &Managed,
    forge: &Forge,
    mut response: Response<Body>,
    is_download: bool,
) -> Response<Body> {
    let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
    let Some(url) = location
        .and_then(|url| Uri::try_from(url.as_bytes()).ok())
        .filter(|url| url.scheme_str() == Some("https"))
    else {
        return response;
    };
    let has_token = url.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("token=")));
    // A storage server takes a signature in the query in place of a login.
    let is_signed = url.query().is_some()
        && upstream::server_of(&url)
            .is_some_and(|server| server.port == 443 && !forge.servers().contains(&server));
    if has_token && !is_download {
        response =
            body::refusal(&refuse(sandbox, "web", "this redirects with a token, and is no download"), false);
    } else if has_token || (is_signed && is_download) {
        let stand_in = sandbox
            .proxy
            .vault
            .keep(&forge.web, Link { url, headers: HeaderMap::new(), method: Method::GET });
        let mut redirect = body::respond(response.status(), "text/plain", "");
        redirect.headers_mut().extend(HeaderValue::from_str(&stand_in).map(|url| (header::LOCATION, url)));
        response = redirect;
    } else if let Some(server) = upstream::server_of(&url).filter(|server| is_download && server.port == 443)
    {
        sandbox.proxy.vault.name(server);
    }
    response
}

async fn follow_link(
    mut exchange: Exchange<'_>,
    forge: &Forge,
    name: &str,
    content: Body,
) -> Result<Response<Body>> {
    let (sandbox, settings) = (exchange.sandbox, &exchange.settings);
    let method =
        if exchange.head.method == Method::HEAD { Method::GET } else { exchange.head.method.clone() };
    // The link was allowed when it was made, and lasts only as long as the access that it was made with.
    let needed = if method == Method::GET { GithubAccess::Read } else { GithubAccess::Push };
    let still_allowed = settings.github_access >= needed
        || (settings.github_access == GithubAccess::Off && settings.ssh_agent == AgentAccess::On);
    let link = sandbox.proxy.vault.link(name).filter(|link| link.method == method && still_allowed);
    let Link { url, headers, .. } =
        link.ok_or_else(|| refuse(sandbox, "web", "this link has run out; ask for it again"))?;
    exchange.head.headers.remove(header::AUTHORIZATION);
    headers.get(header::AUTHORIZATION).into_iter().for_each(|login| exchange.scrubber.add(login.as_bytes()));
    exchange.head.headers.extend(headers);
    exchange.head.uri = url;
    exchange.send(content).await.map(|response| redirected(sandbox, forge, response, true))
}
