//! Plain HTTP, which never carries a credential of the host's.

use std::convert::Infallible;
use std::io;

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
use super::outside::{self, Way};
use super::{net, placeholder};
use crate::daemon::approvals::refuse;
use crate::daemon::boxes::Managed;

pub async fn serve(sandbox: &Managed, connection: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
    let rules = net::settings(sandbox).unwrap_or_default().net_allow;
    let answer = service_fn(|request| async {
        Ok::<_, Infallible>(
            forward(sandbox, request).await.unwrap_or_else(|error| body::refusal(&error, false)),
        )
    });
    let serving = async {
        http1::Builder::new().half_close(true).serve_connection(TokioIo::new(connection), answer).await.ok()
    };
    super::until_revoked(sandbox, |now| rules.iter().any(|rule| !now.net_allow.contains(rule)), serving).await
}

async fn forward(sandbox: &Managed, request: Request<Incoming>) -> Result<Response<Body>> {
    let (mut head, content) = request.into_parts();
    let authority = head.uri.authority().filter(|_| head.uri.scheme_str() == Some("http")).cloned();
    let named = authority.as_ref().and_then(|authority| {
        Some((Endpoint::parse(authority.as_str(), 80).ok()?, HeaderValue::from_str(authority.as_str()).ok()?))
    });
    let (server, host) = named
        .ok_or_else(|| refuse(sandbox, "net", "this is a proxy; ask for an http:// URL, or use CONNECT"))?;
    placeholder::refuse_any(sandbox, &server, &head)?;
    let admitted = net::admit(sandbox, &net::settings(sandbox)?, &server).await?;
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
