//! git's smart HTTP.

use boxlink::{Error, Repository, Result};
use futures_util::StreamExt;
use http_body_util::BodyExt;
use hyper::{Method, Response, StatusCode, header};

use super::body::{self, Body};
use super::forge::{self, Login};
use super::intercept::Exchange;
use crate::daemon::approvals::{authorise, refuse};
use crate::daemon::policy::forges::{Flavour, Forge};
use crate::daemon::policy::{self, Door};
use crate::daemon::push::{self, Push};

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

    match (&exchange.head.method, target.tail.as_str(), exchange.head.uri.query()) {
        (&Method::GET, "/info/refs", Some("service=git-upload-pack")) => {
            authorise(sandbox, &push::fetching(repository), Door::Https, Some(exchange.caller)).await?
        }
        (&Method::POST, "/git-upload-pack", None) => {
            push::may_read(sandbox, repository, Door::Https, exchange.caller).await?
        }
        (&Method::GET, "/info/refs", Some("service=git-receive-pack")) => {
            push::may_try(sandbox, repository, Door::Https, exchange.caller).await?
        }
        (&Method::POST, "/git-receive-pack", None) => {
            return push(exchange, forge, repository, content).await;
        }
        _ => return Err(refuse(sandbox, "git.fetch", "this is not a request of git's smart protocol")),
    }
    forge::send(exchange, forge, Login::Always, content).await
}

async fn push(
    exchange: Exchange<'_>,
    forge: &Forge,
    repository: &Repository,
    mut content: Body,
) -> Result<Response<Body>> {
    let sandbox = exchange.sandbox;
    push::may_try(sandbox, repository, Door::Https, exchange.caller).await?;
    if exchange.head.headers.contains_key(header::CONTENT_ENCODING) {
        return Err(refuse(sandbox, "git.push", "a compressed push cannot be judged"));
    }
    let mut start = Push::new(sandbox);
    let commands = loop {
        let piece = body::next(&mut content).await.map_err(Error::cannot("read the push"))?;
        let piece = piece.ok_or_else(|| refuse(sandbox, "git.push", policy::push::Error::Short))?;
        if let Some(commands) = start.add(&piece)? {
            break commands;
        }
    };
    let report = |bytes| body::respond(StatusCode::OK, "application/x-git-receive-pack-result", bytes);
    // Before a large push, git tries the connection with no commands.
    if commands.updates.is_empty() {
        return Ok(report(Vec::new()));
    }
    let rest = (&mut content).into_data_stream().boxed();
    let read = match start.authorise(&commands, rest, repository, Door::Https, exchange.caller).await {
        Ok(read) => read,
        Err(error) => {
            // git reads the report only once it has sent its pack.
            while let Ok(Some(_)) = body::next(&mut content).await {}
            return Ok(report(commands.refusal(&error.to_string())));
        }
    };
    let whole = read.chain(content.into_data_stream());
    forge::send(exchange, forge, Login::Always, body::streamed(whole)).await
}
