//! git's smart HTTP.

use std::io;

use boxlink::{Error, Repository, Result};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::{Method, Response, StatusCode, header};

use super::body::{self, Body};
use super::forge::{self, Login};
use super::intercept::Exchange;
use crate::daemon::approvals::{Ask, authorise, refuse, rule};
use crate::daemon::policy::forges::{Flavour, Forge};
use crate::daemon::policy::push::{self, Arriving};
use crate::daemon::policy::{Door, Kind, Need, refs};

/// A path that is about a repository's git or LFS service.
#[derive(Debug)]
pub struct Target {
    pub repository: Repository,
    /// The repository as the box spelled it.
    pub path: String,
    pub tail: String,
}

const LFS: &str = "/info/lfs/";

impl Target {
    pub fn parse(forge: &Forge, path: &str) -> Option<Self> {
        let tail = ["/info/refs", "/git-upload-pack", "/git-receive-pack"]
            .into_iter()
            .find(|tail| path.ends_with(tail));
        let (path, tail) = path.split_at(path.find(LFS).or(tail.map(|tail| path.len() - tail.len()))?);
        let repository = Repository::new(&forge.web.name, path)
            .filter(|_| !path.contains("//") && !path.ends_with('/'))?;
        // Under any other route of the forge's, the same ending would take the token somewhere else.
        let depth = repository.path.split('/').count();
        let is_repository =
            if forge.flavour == Flavour::Other { depth <= 2 || path.ends_with(".git") } else { depth == 2 };
        (is_repository && !repository.path.starts_with("api/") && !repository.path.contains("/-/"))
            .then(|| Self { repository, path: path.trim_start_matches('/').into(), tail: tail.into() })
    }

    pub fn is_lfs(&self) -> bool {
        self.tail.starts_with(LFS)
    }
}

pub async fn handle(
    exchange: Exchange<'_>,
    forge: &Forge,
    target: &Target,
    content: Body,
) -> Result<Response<Body>> {
    let (sandbox, repository) = (exchange.sandbox, &target.repository);
    let fetch = Ask::new("git.fetch", format!("fetch {repository}"))
        .needing([Need::new(Kind::Read, Some(repository))]);
    match (&exchange.head.method, target.tail.as_str(), exchange.head.uri.query()) {
        (&Method::GET, "/info/refs", Some("service=git-upload-pack")) => {
            authorise(sandbox, &fetch, Door::Https, None).await?
        }
        // A fetch takes several of these, and its first request has been logged.
        (&Method::POST, "/git-upload-pack", None) => {
            _ = rule(sandbox, &fetch, Door::Https).map_err(|(_, error)| error)?
        }
        (&Method::GET, "/info/refs", Some("service=git-receive-pack")) => {
            may_try_pushing(&exchange, repository).await?
        }
        (&Method::POST, "/git-receive-pack", None) => {
            return push(exchange, forge, repository, content).await;
        }
        _ => return Err(refuse(sandbox, "git.fetch", "this is not a request of git's smart protocol")),
    }
    forge::send(exchange, forge, Login::Always, content).await
}

/// git shows a refusal best before it has sent anything.
async fn may_try_pushing(exchange: &Exchange<'_>, repository: &Repository) -> Result<()> {
    let ask = Ask::new("git.push", format!("push to {repository}"))
        .needing([Need::new(Kind::PushOwn, Some(repository))]);
    match rule(exchange.sandbox, &ask, Door::Https) {
        Ok(_) => Ok(()),
        Err(_) => authorise(exchange.sandbox, &ask, Door::Https, None).await,
    }
}

async fn push(
    exchange: Exchange<'_>,
    forge: &Forge,
    repository: &Repository,
    mut content: Body,
) -> Result<Response<Body>> {
    let sandbox = exchange.sandbox;
    may_try_pushing(&exchange, repository).await?;
    if exchange.head.headers.contains_key(header::CONTENT_ENCODING) {
        return Err(refuse(sandbox, "git.push", "a compressed push cannot be judged"));
    }
    let mut start = Arriving::default();
    let commands = loop {
        let piece = body::next(&mut content).await.map_err(Error::cannot("read the push"))?;
        let read = piece.ok_or(push::Error::Short).and_then(|piece| start.add(&piece));
        if let Some(commands) = read.map_err(|error| refuse(sandbox, "git.push", error))? {
            break commands;
        }
    };
    let report = |bytes| body::respond(StatusCode::OK, "application/x-git-receive-pack-result", bytes);
    // Before a large push, git tries the connection with no commands.
    if commands.updates.is_empty() {
        return Ok(report(Vec::new()));
    }
    let ask = refs::ask_for(sandbox, &sandbox.standing(&exchange.settings), repository, &commands).await?;
    if let Err(error) = authorise(sandbox, &ask, Door::Https, Some(exchange.caller)).await {
        // git reads the report only once it has sent its pack.
        while let Ok(Some(_)) = body::next(&mut content).await {}
        return Ok(report(commands.refusal(&error.to_string())));
    }
    let whole =
        stream::once(async { io::Result::Ok(start.bytes.freeze()) }).chain(content.into_data_stream());
    forge::send(exchange, forge, Login::Always, body::streamed(whole)).await
}
