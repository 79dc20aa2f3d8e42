//! GitHub's REST and GraphQL APIs.

use boxlink::settings::GithubAccess;
use boxlink::{Repository, Result};
use hyper::{Response, header};
use serde_json::{Value, json};

use super::body::{self, Body};
use super::forge::{self, Login};
use super::intercept::Exchange;
use crate::daemon::approvals::{Ask, authorise, refuse};
use crate::daemon::policy::forges::Forge;
use crate::daemon::policy::graphql::{self, Document, Nodes};
use crate::daemon::policy::rest::{PullRequest, Route};
use crate::daemon::policy::{Door, Kind, Need};

/// The largest body that is read in order to be judged.
const MAX_BODY: usize = 2 << 20;

/// Asks the forge itself, with the user's token. Anything that goes wrong leaves the answer unknown, which asks the user.
async fn look_up(
    exchange: &Exchange<'_>,
    forge: &Forge,
    url: &str,
    content: Option<&Value>,
) -> Option<Value> {
    if exchange.settings.github_access != GithubAccess::Push {
        return None;
    }
    let secret = exchange.sandbox.forge_token(&exchange.settings, forge).await.ok()?;
    let answer = exchange.sandbox.context.upstream.ask(url, &secret, content).await.ok()?;
    answer.status().is_success().then(|| answer.into_body())
}

async fn carry_out(
    mut exchange: Exchange<'_>,
    forge: &Forge,
    ask: &Ask,
    content: Body,
) -> Result<Response<Body>> {
    authorise(exchange.sandbox, ask, Door::Https, Some(exchange.caller)).await?;
    exchange.scrubber = exchange.scrubber.with_api_fields();
    forge::send(exchange, forge, Login::InPlaceOfPlaceholder, content).await
}

fn route(exchange: &Exchange<'_>, forge: &Forge, path: &str) -> Result<Route> {
    let route = Route::parse(&forge.web.name, path).filter(|_| {
        !percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase().starts_with("/graphql")
    });
    route.ok_or_else(|| {
        refuse(exchange.sandbox, "api", format_args!("{} is not a plain path", exchange.describe()))
    })
}

pub async fn rest(
    mut exchange: Exchange<'_>,
    forge: &Forge,
    path: &str,
    content: Body,
) -> Result<Response<Body>> {
    let (route, method, standing) = (
        route(&exchange, forge, path)?,
        exchange.head.method.to_string(),
        exchange.sandbox.standing(&exchange.settings),
    );
    let mut ask = Ask::new("api", exchange.describe());
    if exchange.is_read() {
        exchange.head.headers.remove(header::CONTENT_LENGTH);
        return carry_out(
            exchange,
            forge,
            &ask.needing(route.needs(&method, None, None, &standing)),
            body::empty(),
        )
        .await;
    }
    let (sandbox, mut claim) = (exchange.sandbox, exchange.sandbox.share.claim());
    let (bytes, parsed) = body::read_json(content, MAX_BODY, &mut claim)
        .await
        .map_err(|error| refuse(sandbox, "api", error))?;
    let parsed = if bytes.is_empty() { Some(Value::Null) } else { parsed };
    // The server takes parameters from the query as well, and a form can override the method.
    let understood = parsed.as_ref().filter(|_| exchange.head.uri.query().is_none());
    if parsed.is_none() && !path.starts_with("/markdown")
        || parsed.as_ref().is_some_and(|body| body.get("_method").is_some())
    {
        return Err(refuse(exchange.sandbox, "api", "only a body of plain JSON can be judged"));
    }
    let mut edited = None;
    if let Some((repository, number)) = route.repository.as_ref().zip(route.edited_pull_request(&method)) {
        let found = look_up(
            &exchange,
            forge,
            &forge.rest_url(&format!("/repos/{}/pulls/{number}", repository.path)),
            None,
        )
        .await;
        edited = found.and_then(|found| {
            let head_repository = found["head"]["repo"]["full_name"]
                .as_str()
                .and_then(|name| Repository::new(&forge.web.name, name));
            Some(PullRequest {
                head: found["head"]["ref"].as_str()?.into(),
                head_repository,
                base: found["base"]["ref"].as_str()?.into(),
            })
        });
    }
    ask.needs = route.needs(&method, understood, edited.as_ref(), &standing);
    ask.details.extend(exchange.head.uri.query().map(|query| format!("?{query}")));
    let content = match parsed {
        Some(Value::Null) if bytes.is_empty() => body::empty(),
        Some(parsed) => {
            ask.details.push(parsed.to_string());
            exchange.with_json(&parsed)
        }
        None => {
            exchange
                .head
                .headers
                .insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain"));
            body::full(bytes)
        }
    };
    carry_out(exchange, forge, &ask, content).await
}

/// An upload streams, so it is shown by its place and size.
pub async fn upload(
    exchange: Exchange<'_>,
    forge: &Forge,
    path: &str,
    content: Body,
) -> Result<Response<Body>> {
    let route = route(&exchange, forge, path)?;
    let need = if exchange.is_read() {
        Need::new(Kind::Read, None)
    } else {
        Need::new(Kind::OtherWrite, route.repository.as_ref()).about("uploads")
    };
    let mut ask = Ask::new("api", exchange.describe()).needing([need]);
    let size = exchange
        .head
        .headers
        .get(header::CONTENT_LENGTH)
        .and_then(|size| size.to_str().ok())
        .unwrap_or("any number of");
    ask.details.push(format!("?{}, {size} bytes", exchange.head.uri.query().unwrap_or_default()));
    carry_out(exchange, forge, &ask, content).await
}

pub async fn graphql(mut exchange: Exchange<'_>, forge: &Forge, content: Body) -> Result<Response<Body>> {
    let sandbox = exchange.sandbox;
    if exchange.head.method != hyper::Method::POST || exchange.head.uri.query().is_some() {
        return Err(refuse(sandbox, "api", "GraphQL has to be a POST with everything in its body"));
    }
    let mut claim = sandbox.share.claim();
    let (_, request) = body::read_json(content, MAX_BODY, &mut claim)
        .await
        .map_err(|error| refuse(sandbox, "api", error))?;
    let request = request.unwrap_or_default();
    let Document { mutations, reads_token, weight } =
        Document::parse(&request).map_err(|error| refuse(sandbox, "api", error))?;
    claim.add(weight).map_err(|error| refuse(sandbox, "api", error))?;

    let ids: Vec<_> =
        mutations.iter().flat_map(|mutation| mutation.targets()).filter(|id| id.is_string()).collect();
    let question = json!({ "query": graphql::LOOKUP, "variables": { "ids": ids } });
    let found = if ids.is_empty() {
        None
    } else {
        look_up(&exchange, forge, &forge.graphql_url(), Some(&question)).await
    };
    // The answers come in the order asked, and may spell the ids in a newer way.
    let found = found
        .and_then(|found| found["data"]["nodes"].as_array().cloned())
        .filter(|nodes| nodes.len() == ids.len());
    let nodes: Nodes =
        ids.iter().filter_map(|id| id.as_str().map(Into::into)).zip(found.unwrap_or_default()).collect();

    let standing = sandbox.standing(&exchange.settings);
    let needs = mutations.iter().flat_map(|mutation| mutation.needs(&forge.web.name, &nodes, &standing));
    let needs: Vec<_> =
        needs.chain([Need::new(if reads_token { Kind::Credential } else { Kind::Read }, None)]).collect();
    let fields: Vec<_> = mutations.iter().map(|mutation| mutation.field.as_str()).collect();
    let place = needs
        .iter()
        .find_map(|need| need.repository.as_ref())
        .map(|place| format!(" in {place}"))
        .unwrap_or_default();
    let action = if fields.is_empty() {
        "GraphQL query".into()
    } else {
        format!("GraphQL {:.200}{place}", fields.join(", "))
    };
    let mut ask = Ask::new("api", action).needing(needs);
    for mutation in &mutations {
        ask.details.push(format!("{} {}", mutation.field, mutation.input));
        let targets = mutation
            .targets()
            .filter_map(|id| nodes.get(id.as_str()?))
            .filter(|node| node["number"].is_u64());
        ask.details.extend(targets.map(|node| {
            format!(
                "  pull request #{} {}: {} into {}",
                node["number"], node["title"], node["headRefName"], node["baseRefName"]
            )
        }));
    }
    let content = exchange.with_json(&request);
    carry_out(exchange, forge, &ask, content).await
}
