//! GitHub's GraphQL API.

use boxlink::Result;
use boxlink::settings::{GithubAccess, GithubReach};
use hyper::Response;
use serde_json::{Value, json};

use super::api::{self, Held, MAX_BODY, carry_out};
use super::body::{self, Body};
use super::forge;
use super::intercept::Exchange;
use crate::daemon::approvals::{Ask, Caller, authorise, refuse};
use crate::daemon::boxes::Managed;
use crate::daemon::policy::forges::Forge;
use crate::daemon::policy::graphql::answer::{self, Shown};
use crate::daemon::policy::graphql::{self, Document, Mutation, Nodes};
use crate::daemon::policy::{Door, Kind, Named, Need};
use crate::daemon::repositories;

pub async fn handle(mut exchange: Exchange<'_>, forge: &Forge, content: Body) -> Result<Response<Body>> {
    let (sandbox, caller) = (exchange.sandbox, exchange.caller);
    if exchange.head.method != hyper::Method::POST || exchange.head.uri.query().is_some() {
        return Err(refuse(sandbox, "api", "GraphQL has to be a POST with everything in its body"));
    }
    let mut claim = sandbox.share.claim();
    let (_, request) = body::read_json(content, MAX_BODY, &mut claim)
        .await
        .map_err(|error| refuse(sandbox, "api", error))?;
    let mut request = request.unwrap_or_default();
    let document =
        Document::parse(&forge.web.name, &request).map_err(|error| refuse(sandbox, "api", error))?;
    claim.add(document.weight).map_err(|error| refuse(sandbox, "api", error))?;

    let mut ask = describe(&exchange, forge, &document.mutations).await;
    ask.needs.push(Need::new(Kind::Read, None));
    ask.needs.extend(document.reads);
    for repository in &document.repositories {
        // The forge says best that there is no such thing, and the answer is still checked.
        if !repositories::is_missing(sandbox, &exchange.settings, repository).await {
            ask.needs.push(Need::read(repository));
        }
    }
    if let (Some(first), []) = (document.repositories.first(), &document.mutations[..]) {
        ask.action = format!("read {first} with GraphQL");
    }
    if ask.needs.iter().any(|need| matches!(need.kind, Kind::ReadAll | Kind::ReadUnknown)) {
        ask.details.extend(shown(&request));
    }
    let is_confined = exchange.settings.github_reach == GithubReach::Project
        && forge::has_placeholder(&exchange)
        && ask.needs.iter().all(|need| need.kind != Kind::ReadAll);
    let Some(marked) = document.marked.filter(|_| is_confined) else {
        let content = exchange.with_json(&request);
        return carry_out(exchange, forge, &ask, content).await;
    };
    let details = shown(&request);
    request["query"] = marked.into();
    let content = exchange.with_json(&request);
    let mut held = Held::read(carry_out(exchange, forge, &ask, content).await?, &mut claim).await?;
    if let Some(json) = &mut held.json {
        let ask = Ask { details, ..ask };
        confine(sandbox, forge, json, ask, document.mutations.is_empty().then_some(caller)).await?;
    }
    Ok(held.release())
}

fn shown(request: &Value) -> Vec<String> {
    let lines = request["query"].as_str().unwrap_or_default().lines().map(|line| line.replace('\t', "  "));
    lines.chain(request.get("variables").map(Value::to_string)).collect()
}

/// Asks about what the answer shows of other repositories, or leaves that out.
///
/// A mutation has no `caller` to wait, since a refusal would hide that it has been carried out.
async fn confine(
    sandbox: &Managed,
    forge: &Forge,
    json: &mut Value,
    ask: Ask,
    caller: Option<&Caller>,
) -> Result<()> {
    let Shown { mut repositories, unplaced } = Shown::in_answer(&forge.web.name, json);
    let was_allowed =
        |named: &Named| ask.needs.iter().any(|need| need.repository.as_ref() == Some(&named.repository));
    repositories.retain(|named, _| caller.is_some() || !was_allowed(named));
    let mut hidden = api::unreadable(sandbox, forge, repositories.keys().cloned().collect()).await?;
    let with_content = repositories.iter().filter(|(_, is_content)| **is_content && caller.is_some());
    let wanted: Vec<_> =
        with_content.map(|(named, _)| &named.repository).filter(|name| hidden.contains(name)).collect();
    let by_id = unplaced
        .iter()
        .map(|of_type| Need::new(Kind::ReadAll, None).about(format_args!("{of_type:.100} by id")));
    let needs: Vec<_> = wanted.iter().map(|repository| Need::read(repository)).chain(by_id).collect();
    if !needs.is_empty() {
        authorise(sandbox, &ask.needing(needs), Door::Https, caller).await?;
        hidden.retain(|repository| !wanted.contains(&repository));
    }
    answer::clean(&forge.web.name, json, &hidden);
    Ok(())
}

/// Asks the forge itself. Anything that goes wrong leaves the nodes unknown, which asks the user.
async fn look_up(exchange: &Exchange<'_>, forge: &Forge, mutations: &[Mutation]) -> Option<Nodes> {
    let Exchange { sandbox, settings, .. } = exchange;
    let named = mutations.iter().flat_map(|mutation| mutation.targets().chain(mutation.assignees()));
    let ids: Vec<_> = named.filter_map(Value::as_str).collect();
    if ids.is_empty() || settings.github_access != GithubAccess::Push {
        return None;
    }
    let (secret, question) = (
        sandbox.forge_token(settings, forge).await.ok()?,
        json!({ "query": graphql::LOOKUP, "variables": { "ids": ids } }),
    );
    let answer = sandbox.context.upstream.ask(&forge.graphql_url(), &secret, Some(&question)).await.ok()?;
    // The answers come in the order asked, and may spell the ids in a newer way.
    let found = answer.body()["data"]["nodes"].as_array().filter(|nodes| nodes.len() == ids.len())?;
    let places = found.iter().flat_map(|node| [node, &node["headRepository"]]);
    let places: Vec<_> = places
        .filter_map(|place| Named::new(&forge.web.name, &place["nameWithOwner"], &Value::Null))
        .collect();
    repositories::learn(sandbox, settings, places.into_iter().map(|named| named.repository)).await;
    Some(ids.into_iter().map(Into::into).zip(found.clone()).collect())
}

/// What the mutations need, and how to show them.
async fn describe(exchange: &Exchange<'_>, forge: &Forge, mutations: &[Mutation]) -> Ask {
    if mutations.is_empty() {
        return Ask::new("api", "make a GraphQL query".into());
    }
    let nodes = look_up(exchange, forge, mutations).await.unwrap_or_default();
    let standing = exchange.sandbox.standing(&exchange.settings);
    let needs: Vec<_> =
        mutations.iter().flat_map(|each| each.needs(&forge.web.name, &nodes, &standing)).collect();
    let fields: Vec<_> = mutations.iter().map(|mutation| mutation.field.as_str()).collect();
    let place = needs.iter().find_map(|need| need.repository.as_ref()).map(|place| format!(" in {place}"));
    let mut ask = Ask::new("api", format!("GraphQL {:.200}{}", fields.join(", "), place.unwrap_or_default()));
    for mutation in mutations {
        ask.details.push(format!("{} {}", mutation.field, mutation.input));
        let targets = mutation.targets().filter_map(|id| nodes.get(id.as_str()?));
        ask.details.extend(targets.filter(|node| node["number"].is_u64()).map(|node| {
            let [number, title, head, base] =
                ["number", "title", "headRefName", "baseRefName"].map(|name| &node[name]);
            format!("  pull request #{number} {title}: {head} into {base}")
        }));
    }
    ask.needing(needs)
}
