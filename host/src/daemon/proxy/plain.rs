//! Plain HTTP, which never carries a credential of the host's.

use std::convert::Infallible;
use std::io;
use std::sync::Mutex;

use boxlink::Result;
use boxlink::settings::Endpoint;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::body::{self, Body};
use super::net::{self, Admitted};
use super::outside::{self, Way};
use super::placeholder;
use crate::daemon::approvals::refuse;
use crate::daemon::boxes::Managed;
use crate::daemon::lock;

pub async fn serve(sandbox: &Managed, connection: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
    // A connection carries one request at a time.
    let current = Mutex::new(None);
    let answer = service_fn(|request| async {
        Ok::<_, Infallible>(
            forward(sandbox, request, &current).await.unwrap_or_else(|error| body::refusal(&error, false)),
        )
    });
    let serving = async {
        http1::Builder::new().half_close(true).serve_connection(TokioIo::new(connection), answer).await.ok()
    };
    let revoked = |now: &_| {
        lock(&current).as_ref().is_some_and(|(server, admitted)| !admitted.still_holds(sandbox, now, server))
    };
    super::until_revoked(sandbox, revoked, serving).await
}

async fn forward(
    sandbox: &Managed,
    request: Request<Incoming>,
    current: &Mutex<Option<(Endpoint, Admitted)>>,
) -> Result<Response<Body>> {
    let (mut head, content) = request.into_parts();
    let authority = head.uri.authority().filter(|_| head.uri.scheme_str() == Some("http")).cloned();
    let named = authority.as_ref().and_then(|authority| {
        Some((Endpoint::parse(authority.as_str(), 80).ok()?, HeaderValue::from_str(authority.as_str()).ok()?))
    });
    let (server, host) = named
        .ok_or_else(|| refuse(sandbox, "net", "this is a proxy; ask for an http:// URL, or use CONNECT"))?;
    placeholder::refuse_any(sandbox, &server, &head)?;
    let admitted = net::admit(sandbox, &sandbox.settings_or_refusal()?, &server).await?;
    *lock(current) = Some((server.clone(), admitted));
    body::strip_hop_headers(&mut head.headers);
    head.headers.insert(header::HOST, host);
    let exchange = async {
        let (socket, way) = outside::connect(&server, "http", admitted.reach).await?;
        match way {
            Way::Direct => head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default(),
            Way::Proxy(login) => head.headers.extend(login.map(|login| (header::PROXY_AUTHORIZATION, login))),
        }
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        sender.send_request(Request::from_parts(head, content)).await.map_err(io::Error::other)
    };
    let mut response = exchange.await.map_err(|error| net::failure(sandbox, &server, &error))?;
    body::strip_hop_headers(response.headers_mut());
    Ok(response.map(body::passed))
}
