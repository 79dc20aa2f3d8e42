//! Ends TLS in a server's name, and makes sure that each request is for that server and no other.

use std::convert::Infallible;
use std::sync::Arc;

use boxlink::settings::{Endpoint, Settings};
use boxlink::{Error, Result};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::body::{self, Body};
use super::scrub::Scrubber;
use super::{forge, keys, placeholder};
use crate::daemon::approvals::{Caller, refuse};
use crate::daemon::boxes::Managed;
use crate::daemon::policy::forges::Forge;

/// With any of these, a server would act on another method, path or host than the one that was judged.
const OVERRIDES: [&str; 8] = [
    "forwarded",
    "x-forwarded-host",
    "x-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

const METHODS: [Method; 7] =
    [Method::GET, Method::HEAD, Method::OPTIONS, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// One request, on its way.
pub struct Exchange<'a> {
    pub sandbox: &'a Managed,
    pub caller: &'a Caller,
    pub settings: Settings,
    /// Its URL is absolute, and for `server` unless the host has changed it.
    pub head: Parts,
    pub server: &'a Endpoint,
    /// Knows each secret that has been put in the request.
    pub scrubber: Scrubber,
}

pub async fn serve(
    sandbox: &Managed,
    server: &Endpoint,
    caller: Arc<Caller>,
    connection: impl AsyncRead + AsyncWrite + Unpin,
) -> Option<()> {
    let tls =
        TlsAcceptor::from(sandbox.proxy.authority.server(&server.name)?).accept(connection).await.ok()?;
    let name_agrees =
        tls.get_ref().1.server_name().is_some_and(|name| name.eq_ignore_ascii_case(&server.name));
    let answer = service_fn(|request: Request<Incoming>| {
        let accepts =
            request.headers().get(header::ACCEPT).and_then(|types| types.to_str().ok()).unwrap_or_default();
        let as_json = accepts.contains("json")
            || accepts.contains("vnd.github")
            || server.name.starts_with("api.")
            || request.uri().path().starts_with("/api/");
        let caller = &caller;
        async move {
            let (head, content) = request.into_parts();
            let answer = async {
                dispatch(Exchange::check(sandbox, caller, server, head, name_agrees)?, body::passed(content))
                    .await
            };
            Ok::<_, Infallible>(answer.await.unwrap_or_else(|error| body::refusal(&error, as_json)))
        }
    });
    http1::Builder::new().serve_connection(TokioIo::new(tls), answer).await.ok()
}

async fn dispatch(exchange: Exchange<'_>, content: Body) -> Result<Response<Body>> {
    match Forge::serving(&exchange.settings, exchange.server) {
        Some(forge) => forge::handle(exchange, &forge, content).await,
        None => keys::handle(exchange, content).await,
    }
}

impl<'a> Exchange<'a> {
    fn check(
        sandbox: &'a Managed,
        caller: &'a Caller,
        server: &'a Endpoint,
        mut head: Parts,
        name_agrees: bool,
    ) -> Result<Self> {
        let is_ours = |host: &str| host.parse().as_ref() == Ok(server);
        let hosts: Vec<_> = head.headers.get_all(header::HOST).iter().collect();
        let host_agrees = matches!(hosts[..], [host] if host.to_str().is_ok_and(is_ours));
        if !(name_agrees
            && host_agrees
            && head.uri.authority().is_none_or(|authority| is_ours(authority.as_str())))
        {
            return Err(refuse(
                sandbox,
                "proxy",
                format_args!("the connection is to {server}, and the TLS name or Host is another"),
            ));
        }
        let query =
            percent_encoding::percent_decode_str(head.uri.query().unwrap_or_default()).decode_utf8_lossy();
        let overridden = OVERRIDES
            .iter()
            .any(|name| head.headers.keys().any(|header| header.as_str().replace('_', "-") == *name));
        if overridden
            || query.split(['&', ';']).any(|pair| pair.starts_with("_method"))
            || !METHODS.contains(&head.method)
        {
            return Err(refuse(
                sandbox,
                "proxy",
                "this method, or overriding the method, path or host, is not allowed",
            ));
        }
        let path = head
            .uri
            .path_and_query()
            .map(|path| path.as_str())
            .filter(|path| path.starts_with('/'))
            .unwrap_or("/");
        head.uri = format!("https://{server}{path}").parse().map_err(Error::failed)?;
        body::strip_hop_headers(&mut head.headers);
        head.headers.remove(header::HOST);
        Ok(Self {
            sandbox,
            caller,
            settings: sandbox.settings_or_refusal()?,
            head,
            server,
            scrubber: Scrubber::default(),
        })
    }

    /// The method and place, without the query, which may hold anything.
    pub fn describe(&self) -> String {
        format!("{} {}{:.300}", self.head.method, self.server, self.head.uri.path())
    }

    pub fn is_read(&self) -> bool {
        [Method::GET, Method::HEAD, Method::OPTIONS].contains(&self.head.method)
    }

    /// Replaces the body by what was judged, so that the server cannot read it differently.
    pub fn with_json(&mut self, value: &serde_json::Value) -> Body {
        self.head.headers.remove(header::CONTENT_LENGTH);
        self.head.headers.remove(header::CONTENT_ENCODING);
        if !self
            .head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/vnd.git-lfs+json"))
        {
            self.head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        body::full(value.to_string())
    }

    pub async fn send(self, content: Body) -> Result<Response<Body>> {
        let Self { sandbox, mut head, server, scrubber, .. } = self;
        placeholder::refuse_any(sandbox, server, &head)?;
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.version = hyper::Version::HTTP_11;
        let mut response = sandbox.context.upstream.send(Request::from_parts(head, content)).await?;
        body::strip_hop_headers(response.headers_mut());
        scrubber.apply(response).map_err(Error::cannot(format_args!("pass on the reply of {server}")))
    }
}
