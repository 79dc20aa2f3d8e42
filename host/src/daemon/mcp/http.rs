//! An MCP server that the host dials: by Streamable HTTP, or by the older transport with one stream of events.

use std::collections::BTreeMap;
use std::sync::Mutex;

use boxlink::{Error, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::header::{self, HeaderMap, HeaderName};
use hyper::{Method, Request, Response, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Client;
use crate::daemon::lock;
use crate::daemon::proxy::upstream::{Upstream, header_value};
use crate::daemon::proxy::{self, Body};

const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";

/// The longest message from a server.
const MAX_REPLY: usize = 64 << 20;

/// How many calls may be under way at once.
const MAX_CALLS: usize = 16;

/// JSON-RPC's code for a failure of the server's own.
const INTERNAL_ERROR: i32 = -32603;

struct Server<'a> {
    upstream: &'a Upstream,
    /// The user's, and those that the server has asked for since.
    headers: Mutex<HeaderMap>,
    replies: mpsc::Sender<Vec<u8>>,
}

/// A stream of server-sent events.
struct Events {
    body: Body,
    unread: Vec<u8>,
}

impl Events {
    fn of(response: Response<Body>) -> Self {
        Self { body: response.into_body(), unread: Vec::new() }
    }

    /// The next event's name and data.
    async fn next(&mut self) -> Option<(String, String)> {
        let (mut name, mut data, mut searched) = (String::new(), String::new(), 0);
        while data.len() + self.unread.len() <= MAX_REPLY {
            let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) else {
                searched = self.unread.len();
                self.unread.extend_from_slice(&proxy::next(&mut self.body).await.ok()??);
                continue;
            };
            let line: Vec<_> = self.unread.drain(..=std::mem::take(&mut searched) + end).collect();
            match String::from_utf8_lossy(&line).trim_end().split_once(':') {
                Some(("event", value)) => name = value.trim().into(),
                Some(("data", value)) => data += value,
                None if !data.is_empty() => return Some((name, data)),
                _ => {}
            }
        }
        None
    }
}

pub async fn run(
    upstream: &Upstream,
    url: &str,
    headers: &BTreeMap<String, String>,
    legacy_events: bool,
    Client { mut messages, replies }: Client,
) -> Result<()> {
    let header = |(name, value): (&String, &String)| {
        Ok((HeaderName::try_from(name).map_err(Error::failed)?, header_value(value)?))
    };
    let server =
        Server { upstream, headers: Mutex::new(headers.iter().map(header).collect::<Result<_>>()?), replies };
    let mut url: Uri = url.parse().map_err(|_| Error::failed("its URL is not valid"))?;
    let mut events = None;
    if legacy_events {
        let stream = events.insert(Events::of(server.send(Method::GET, &url, None).await?));
        let endpoint = stream.next().await.filter(|(name, _)| name == "endpoint");
        url = endpoint
            .and_then(|(_, path)| on_same_server(&url, path.trim()))
            .ok_or_else(|| Error::failed("it named no endpoint of its own"))?;
    }
    let (initialized, mut calls) = (tokio::sync::Notify::new(), FuturesUnordered::new());
    let listen = async {
        if let Some(events) = events {
            return server.pass_events(events).await;
        }
        initialized.notified().await;
        // A server with nothing to say unasked refuses this.
        if let Ok(response) = server.send(Method::GET, &url, None).await {
            server.pass_events(Events::of(response)).await;
        }
        std::future::pending().await
    };
    let talk = async {
        loop {
            tokio::select! {
                message = messages.recv(), if calls.len() < MAX_CALLS => match message {
                    Some(call) if call.get("id").is_some() && call.get("method").is_some_and(|method| method != "initialize") => calls.push(server.post(&url, call)),
                    // Anything else is taken at once, and must arrive before what follows it.
                    Some(other) => {
                        let is_last_step = other["method"] == "notifications/initialized";
                        server.post(&url, other).await;
                        is_last_step.then(|| initialized.notify_one());
                    }
                    None => break,
                },
                Some(()) = calls.next() => {}
            }
        }
        while calls.next().await.is_some() {}
    };
    tokio::select! {
        () = listen => return Err(Error::failed("the server ended its stream")),
        () = talk => {}
    }
    if lock(&server.headers).contains_key(SESSION) {
        let _ = server.send(Method::DELETE, &url, None).await;
    }
    Ok(())
}

/// The user's headers go only where the user's own URL leads.
fn on_same_server(url: &Uri, endpoint: &str) -> Option<Uri> {
    let origin = format!("{}://{}", url.scheme()?, url.authority()?);
    let path = endpoint.strip_prefix(&origin).unwrap_or(endpoint);
    path.starts_with('/').then(|| format!("{origin}{path}").parse().ok())?
}

impl Server<'_> {
    async fn send(&self, method: Method, url: &Uri, message: Option<&Value>) -> Result<Response<Body>> {
        let mut request = Request::new(proxy::full(message.map(Value::to_string).unwrap_or_default()));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, url.clone(), lock(&self.headers).clone());
        let of_message = |pointer| message?.pointer(pointer)?.as_str();
        for (name, value) in [
            ("accept", Some("application/json, text/event-stream")),
            ("content-type", message.map(|_| "application/json")),
            ("user-agent", Some("boxlink")),
            // The protocol's later versions repeat these outside the message.
            ("mcp-method", of_message("/method")),
            ("mcp-name", of_message("/params/name").or(of_message("/params/uri"))),
            (VERSION, of_message("/params/_meta/io.modelcontextprotocol~1protocolVersion")),
        ] {
            request.headers_mut().extend(
                value.and_then(|value| Some((HeaderName::from_static(name), header_value(value).ok()?))),
            );
        }
        let response = self.upstream.send(request).await?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED => Err(Error::failed(
                "the server wants a login; give it a token in a header of its settings on the host",
            )),
            status => Err(Error::failed(format_args!("the server answered {status}"))),
        }
    }

    /// A call that fails is answered with the reason.
    async fn post(&self, url: &Uri, message: Value) {
        let exchange = async {
            let response = self.send(Method::POST, url, Some(&message)).await?;
            lock(&self.headers).extend(
                response.headers().get(SESSION).map(|id| (HeaderName::from_static(SESSION), id.clone())),
            );
            if response
                .headers()
                .get(header::CONTENT_TYPE)
                .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
            {
                self.pass_events(Events::of(response)).await;
            } else if response.status() != StatusCode::ACCEPTED {
                self.pass(
                    &proxy::read_up_to(response.into_body(), MAX_REPLY)
                        .await
                        .map_err(Error::cannot("read the reply"))?,
                )
                .await;
            }
            Result::Ok(())
        };
        if let (Err(error), Some(id), Some(_)) = (exchange.await, message.get("id"), message.get("method")) {
            let error = json!({ "code": INTERNAL_ERROR, "message": format!("boxlink: {error}") });
            self.pass(json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string().as_bytes()).await;
        }
    }

    async fn pass_events(&self, mut events: Events) {
        while let Some((_, data)) = events.next().await {
            self.pass(data.as_bytes()).await;
        }
    }

    async fn pass(&self, json: &[u8]) {
        let Ok(message @ Value::Object(_)) = serde_json::from_slice(json) else { return };
        if let Some(Ok(version)) = message["result"]["protocolVersion"].as_str().map(header_value) {
            lock(&self.headers).insert(VERSION, version);
        }
        // It fails only once the box has gone.
        let _ = self.replies.send(format!("{message}\n").into()).await;
    }
}
