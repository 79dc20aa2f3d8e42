//! Ends TLS in a server's name, and makes sure that each request is for that server and no other.

use std::convert::Infallible;
use std::sync::Mutex;

use boxlink::settings::{Endpoint, Settings};
use boxlink::{Error, Result};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::body::{self, Body};
use super::scrub::Scrubber;
use super::websocket::{self, WebSocket};
use super::{forge, http2, keys, placeholder};
use crate::daemon::approvals::{Caller, refuse};
use crate::daemon::boxes::Managed;
use crate::daemon::lock;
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
    upgrade: Option<Upgrade<'a>>,
}

/// A connection that the box asks to make a WebSocket, and where to leave one that the server agrees to.
type Upgrade<'a> = (OnUpgrade, &'a Mutex<Option<WebSocket>>);

pub async fn serve(
    sandbox: &Managed,
    server: &Endpoint,
    caller: &Caller,
    connection: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Option<()> {
    let tls =
        TlsAcceptor::from(sandbox.proxy.authority.server(&server.name)?).accept(connection).await.ok()?;
    let name_agrees =
        tls.get_ref().1.server_name().is_some_and(|name| name.eq_ignore_ascii_case(&server.name));
    let switched = &Mutex::new(None);
    let answer = |request: Request<Body>| {
        let accepts =
            request.headers().get(header::ACCEPT).and_then(|types| types.to_str().ok()).unwrap_or_default();
        let as_json = accepts.contains("json")
            || accepts.contains("vnd.github")
            || server.name.starts_with("api.")
            || request.uri().path().starts_with("/api/");
        async move {
            let (mut head, content) = request.into_parts();
            let upgrade = head.extensions.remove().filter(|_| websocket::is_asked_for(&head.headers));
            let answer = async {
                let exchange = Exchange::check(sandbox, caller, server, head, name_agrees)?;
                dispatch(exchange, upgrade.zip(Some(switched)), content).await
            };
            Ok::<_, Infallible>(answer.await.unwrap_or_else(|error| body::refusal(&error, as_json)))
        }
    };
    if tls.get_ref().1.alpn_protocol() == Some(b"h2") {
        return http2::serve(tls, answer).await;
    }
    let answer = |request: Request<Incoming>| answer(request.map(body::passed));
    http1::Builder::new()
        .serve_connection(TokioIo::new(tls), service_fn(answer))
        .with_upgrades()
        .await
        .ok()?;
    let socket = lock(switched).take()?;
    socket.relay().await
}

/// A forge gets no WebSocket, since what is sent over one could not be judged.
async fn dispatch<'a>(
    exchange: Exchange<'a>,
    upgrade: Option<Upgrade<'a>>,
    content: Body,
) -> Result<Response<Body>> {
    match Forge::serving(&exchange.settings, exchange.server) {
        Some(forge) => forge::handle(exchange, &forge, content).await,
        None => keys::handle(Exchange { upgrade, ..exchange }, content).await,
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
        let host_agrees = match hosts[..] {
            [] => head.version == Version::HTTP_2 && head.uri.authority().is_some(),
            [host] => host.to_str().is_ok_and(is_ours),
            _ => false,
        };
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
            upgrade: None,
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
        let Self { sandbox, mut head, server, scrubber, settings, upgrade, .. } = self;
        placeholder::refuse_any(sandbox, server, &head)?;
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.headers.remove("grpc-accept-encoding");
        if let Some((_, origin)) = settings.net_aliases.iter().find(|(name, _)| name == server) {
            let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
            head.uri = format!("{origin}{path}").parse().map_err(Error::failed)?;
        }
        if upgrade.is_some() {
            websocket::set_headers(&mut head.headers);
        } else if head.version == Version::HTTP_2 {
            head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        let mut response = sandbox.context.upstream.send(Request::from_parts(head, content)).await?;
        body::strip_hop_headers(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (with_box, switched) =
                upgrade.ok_or_else(|| Error::failed(format_args!("{server} switched protocols unasked")))?;
            let with_server = hyper::upgrade::on(&mut response);
            *lock(switched) = Some(WebSocket { with_box, with_server, scrubber: scrubber.clone() });
            websocket::set_headers(response.headers_mut());
        }
        scrubber.apply(response).map_err(Error::cannot(format_args!("pass on the reply of {server}")))
    }
}
