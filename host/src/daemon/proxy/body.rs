//! The bodies of requests and responses, and the headers that belong to one hop.

use std::io;

use boxlink::Error;
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::Value;

use crate::daemon::policy::weight_of_json;
use crate::daemon::share::Claim;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn empty() -> Body {
    full(Bytes::new())
}

pub fn passed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

/// The next bytes of a body, or `None` at its end.
pub async fn next(body: &mut Body) -> io::Result<Option<Bytes>> {
    while let Some(frame) = body.frame().await {
        if let Ok(bytes) = frame?.into_data() {
            return Ok(Some(bytes));
        }
    }
    Ok(None)
}

pub async fn read_up_to(body: Body, most: usize) -> io::Result<Bytes> {
    read_counting(body, most, |_| Ok(())).await
}

/// A body, and its value if it is JSON. Both are counted against a box's memory before they take any.
pub async fn read_json(body: Body, most: usize, claim: &mut Claim<'_>) -> io::Result<(Bytes, Option<Value>)> {
    // The bytes, the value's text, and what is written from it to be shown and sent.
    const COPIES: usize = 4;
    let bytes =
        read_counting(body, most, |piece| claim.add((COPIES - 1) * piece.len() + weight_of_json(piece)))
            .await?;
    let value = serde_json::from_slice(&bytes).ok();
    Ok((bytes, value))
}

async fn read_counting(
    mut body: Body,
    most: usize,
    mut count: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<Bytes> {
    let mut all = BytesMut::new();
    while let Some(bytes) = next(&mut body).await? {
        if all.len() + bytes.len() > most {
            return Err(io::Error::other(format!(
                "it is over {} KiB, which is too large to be judged",
                most >> 10
            )));
        }
        count(&bytes)?;
        all.extend_from_slice(&bytes);
    }
    Ok(all.freeze())
}

pub fn respond(status: StatusCode, content_type: &'static str, content: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(full(content));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// git prints plain text, and gh and git-lfs print the `message` of an object.
pub fn refusal(error: &Error, as_json: bool) -> Response<Body> {
    let (status, message) = (super::status_of(error), format!("boxlink: {error}"));
    if as_json {
        respond(status, "application/json", serde_json::json!({ "message": message }).to_string())
    } else {
        respond(status, "text/plain; charset=utf-8", message + "\n")
    }
}

/// What a forge says of a repository that is not there.
pub fn not_found() -> Response<Body> {
    respond(StatusCode::NOT_FOUND, "application/json", r#"{"message":"Not Found","status":"404"}"#)
}

pub fn strip_hop_headers(headers: &mut HeaderMap) {
    let named = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|names| names.split(','));
    let named: Vec<_> = named.map(|name| name.trim().to_lowercase()).collect();
    let always = [
        "connection",
        "expect",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    named.iter().map(String::as_str).chain(always).for_each(|name| _ = headers.remove(name));
}
