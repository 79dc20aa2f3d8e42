//! What calls to GitHub's REST and GraphQL APIs have in common.

use boxlink::{Error, Repository, Result};
use hyper::{Response, header};
use serde_json::Value;

use super::body::{self, Body};
use super::forge::{self, Login};
use super::intercept::Exchange;
use crate::daemon::approvals::{Ask, Ruling, authorise, rule};
use crate::daemon::boxes::Managed;
use crate::daemon::policy::forges::Forge;
use crate::daemon::policy::{Door, Named, Need};
use crate::daemon::repositories;
use crate::daemon::share::Claim;

/// The largest body of a request that is read in order to be judged.
pub const MAX_BODY: usize = 2 << 20;

/// The same for an answer.
const MAX_ANSWER: usize = 12 << 20;

pub async fn carry_out(
    mut exchange: Exchange<'_>,
    forge: &Forge,
    ask: &Ask,
    content: Body,
) -> Result<Response<Body>> {
    authorise(exchange.sandbox, ask, Door::Https, Some(exchange.caller)).await?;
    exchange.scrubber = exchange.scrubber.with_api_fields();
    forge::send(exchange, forge, Login::InPlaceOfPlaceholder, content).await
}

/// Those of `named` that the box may not read without asking.
pub async fn unreadable(sandbox: &Managed, forge: &Forge, named: Vec<Named>) -> Result<Vec<Repository>> {
    let settings = sandbox.settings_or_refusal()?;
    let is_hidden = |repository: &Repository| {
        let ask = Ask::new("api", String::new()).needing([Need::read(repository)]);
        !matches!(rule(sandbox, &ask, Door::Https), Ok(Ruling::Allowed(_)))
    };
    let private = named.into_iter().filter(|named| !(named.is_public && forge.public_is_open()));
    let mut hidden: Vec<_> = private.map(|named| named.repository).filter(is_hidden).collect();
    repositories::learn(sandbox, &settings, hidden.clone()).await;
    hidden.retain(is_hidden);
    Ok(hidden)
}

/// An answer that is held back until it has been judged.
pub struct Held {
    head: hyper::http::response::Parts,
    bytes: bytes::Bytes,
    /// `None` if it is empty, or a failure that is not JSON.
    pub json: Option<Value>,
}

impl Held {
    pub async fn read(response: Response<Body>, claim: &mut Claim<'_>) -> Result<Self> {
        let (head, content) = response.into_parts();
        let (bytes, json) = body::read_json(content, MAX_ANSWER, claim)
            .await
            .map_err(Error::cannot("read the forge's answer"))?;
        if json.is_none() && head.status.is_success() && !bytes.is_empty() {
            return Err(Error::failed("the forge's answer is not JSON, so it cannot be judged"));
        }
        Ok(Self { head, bytes, json })
    }

    pub fn release(mut self) -> Response<Body> {
        self.head.headers.remove(header::CONTENT_LENGTH);
        Response::from_parts(
            self.head,
            body::full(self.json.map_or(self.bytes, |json| json.to_string().into())),
        )
    }
}
