//! GitHub's REST API.

use boxlink::settings::{GithubAccess, GithubReach};
use boxlink::{Error, Result};
use hyper::{Response, header};
use serde_json::Value;

use super::api::{self, Held, MAX_BODY, carry_out};
use super::body::{self, Body};
use super::forge;
use super::intercept::Exchange;
use crate::daemon::approvals::{Ask, authorise, refuse};
use crate::daemon::policy::forges::Forge;
use crate::daemon::policy::pull_request::PullRequest;
use crate::daemon::policy::rest::{Facts, Question, Route, named_in};
use crate::daemon::policy::{Door, Kind, Need};
use crate::daemon::repositories;

async fn route(exchange: &Exchange<'_>, forge: &Forge, path: &str) -> Result<Route> {
    let route = Route::parse(&forge.web.name, path).filter(|_| {
        !percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase().starts_with("/graphql")
    });
    let route = route.ok_or_else(|| {
        refuse(exchange.sandbox, "api", format_args!("{} is not a plain path", exchange.describe()))
    })?;
    let Some(number) = route.repository_id() else { return Ok(route) };
    Ok(match repositories::by_number(exchange.sandbox, &exchange.settings, forge, number).await {
        Some(repository) => route.identified(repository),
        None => route,
    })
}

pub async fn handle(
    exchange: Exchange<'_>,
    forge: &Forge,
    path: &str,
    content: Body,
) -> Result<Response<Body>> {
    let route = route(&exchange, forge, path).await?;
    if exchange.is_read() {
        read(exchange, forge, &route).await
    } else {
        write(exchange, forge, &route, content).await
    }
}

async fn read(mut exchange: Exchange<'_>, forge: &Forge, route: &Route) -> Result<Response<Body>> {
    exchange.head.headers.remove(header::CONTENT_LENGTH);
    let (sandbox, caller, mut ask) =
        (exchange.sandbox, exchange.caller, Ask::new("api", exchange.describe()));
    // With no token, the forge shows only what anybody can see.
    if !forge::has_placeholder(&exchange) {
        return carry_out(exchange, forge, &ask.needing([Need::new(Kind::Read, None)]), body::empty()).await;
    }
    let query = exchange.head.uri.query().unwrap_or_default().to_owned();
    let (searches, others): (Vec<_>, Vec<_>) =
        form_urlencoded::parse(query.as_bytes()).partition(|(name, _)| name == "q");
    let searches: Vec<_> = searches.into_iter().map(|(_, search)| search.into_owned()).collect();
    let judged = route.read(&searches);
    let is_confined = exchange.settings.github_reach == GithubReach::Project;
    if let Some(search) = searches.first().filter(|_| judged.is_filtered && is_confined) {
        // It is written anew, so that the server reads the search that was judged.
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(others).append_pair("q", judged.narrowed_search.as_ref().unwrap_or(search));
        let url = format!("https://{}{}?{}", exchange.server, exchange.head.uri.path(), query.finish());
        exchange.head.uri = url.parse().map_err(Error::failed)?;
    }
    ask.details.extend(searches);
    ask.needs = judged.needs;
    if let Some(repository) = route.repository.as_ref().filter(|_| ask.needs.len() == 1)
        && repositories::is_missing(sandbox, &exchange.settings, repository).await
    {
        return Ok(body::not_found());
    }
    let response = carry_out(exchange, forge, &ask, body::empty()).await?;
    if !(judged.is_filtered && is_confined) {
        return Ok(response);
    }
    let mut claim = sandbox.share.claim();
    let mut held = Held::read(response, &mut claim).await?;
    let Some(json) = &mut held.json else { return Ok(held.release()) };
    let hidden =
        api::unreadable(sandbox, forge, named_in(&forge.web.name, json).into_iter().collect()).await?;
    let items = if json["items"].is_array() { &mut json["items"] } else { json };
    match items.as_array_mut() {
        _ if hidden.is_empty() => {}
        Some(items) => items.retain(|item| {
            named_in(&forge.web.name, item).iter().all(|named| !hidden.contains(&named.repository))
        }),
        None => {
            authorise(sandbox, &ask.needing(hidden.iter().map(Need::read)), Door::Https, Some(caller)).await?
        }
    }
    Ok(held.release())
}

/// Asks the forge itself. Anything that goes wrong leaves the facts unknown, which asks the user.
async fn look_up(exchange: &Exchange<'_>, forge: &Forge, route: &Route) -> Option<Facts> {
    let Exchange { sandbox, settings, .. } = exchange;
    let repository = route.repository.as_ref().filter(|_| settings.github_access == GithubAccess::Push)?;
    let get = async |path: String| {
        let answer = repositories::get(sandbox, settings, forge, &path).await?;
        answer.status().is_success().then(|| answer.into_body())
    };
    let below = |path: String| format!("/repos/{}/{path}", repository.path);
    let text = |value: &Value| value.as_str().map(String::from);
    let run = match route.question(exchange.head.method.as_str())? {
        Question::PullRequest(number) => {
            let found = get(below(format!("pulls/{number}"))).await?;
            let head_repository = repositories::named(forge, &found["head"]["repo"]);
            repositories::learn(sandbox, settings, head_repository.clone()).await;
            let (head, base) = (text(&found["head"]["ref"])?, text(&found["base"]["ref"])?);
            return Some(Facts::PullRequest(PullRequest { head, head_repository, base }));
        }
        Question::Author(path) => {
            let (comment, user) = (get(below(path)).await?, get("/user".into()).await?);
            return (text(&comment["user"]["login"])? == text(&user["login"])?)
                .then_some(Facts::WrittenByUser);
        }
        Question::Run(run) => run,
        Question::Job(job) => get(below(format!("actions/jobs/{job}"))).await?["run_id"].as_u64()?,
    };
    let found = get(below(format!("actions/runs/{run}"))).await?;
    let repository = repositories::named(forge, &found["head_repository"]);
    repositories::learn(sandbox, settings, repository.clone()).await;
    Some(Facts::Run { branch: text(&found["head_branch"])?, repository, event: text(&found["event"])? })
}

async fn write(
    mut exchange: Exchange<'_>,
    forge: &Forge,
    route: &Route,
    content: Body,
) -> Result<Response<Body>> {
    let (sandbox, mut claim) = (exchange.sandbox, exchange.sandbox.share.claim());
    let (bytes, parsed) = body::read_json(content, MAX_BODY, &mut claim)
        .await
        .map_err(|error| refuse(sandbox, "api", error))?;
    let parsed = if bytes.is_empty() { Some(Value::Null) } else { parsed };
    if parsed.as_ref().map_or(!route.takes_text(), |body| body.get("_method").is_some()) {
        return Err(refuse(sandbox, "api", "only a body of plain JSON can be judged"));
    }
    // The server takes parameters from the query as well.
    let understood = parsed.as_ref().filter(|_| exchange.head.uri.query().is_none());
    let facts = look_up(&exchange, forge, route).await.unwrap_or_default();
    let needs =
        route.write(exchange.head.method.as_str(), understood, &facts, &sandbox.standing(&exchange.settings));
    let mut ask = Ask::new("api", exchange.describe()).needing(needs);
    ask.details.extend(exchange.head.uri.query().map(|query| format!("?{query}")));
    if let Facts::Run { branch, event, .. } = &facts {
        ask.details.push(format!("a run on {branch}, for the event {event}"));
    }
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
    let route = route(&exchange, forge, path).await?;
    let need = Need::new(Kind::OtherWrite, route.repository.as_ref()).about("uploads");
    let mut ask = Ask::new("api", exchange.describe()).needing([need]);
    let size = exchange.head.headers.get(header::CONTENT_LENGTH).and_then(|size| size.to_str().ok());
    let query = exchange.head.uri.query().unwrap_or_default();
    ask.details.push(format!("?{query}, {} bytes", size.unwrap_or("any number of")));
    carry_out(exchange, forge, &ask, content).await
}
