//! Sends requests to the real servers, over pooled and verified TLS. It never follows a redirect.

use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use boxlink::settings::Endpoint;
use boxlink::{Error, Result};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, Uri, Version};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls_platform_verifier::BuilderVerifierExt;
use serde_json::Value;
use tokio::net::TcpStream;

use super::body::{self, Body};
use super::outside::{self, Reach};
use crate::daemon::credentials::Secret;

/// The most that the host reads of an answer to a question of its own.
const MAX_ANSWER: usize = 4 << 20;

#[allow(deprecated, reason = "russh needs ring too, and it builds with a plain C compiler")]
pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

#[derive(Clone)]
struct Connector;

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        Box::pin(async move {
            outside::tunnel(&server_of(&url).ok_or(io::ErrorKind::InvalidInput)?, Reach::Anywhere)
                .await
                .map(TokioIo::new)
        })
    }
}

/// Whether it has one of the usual names of the machine that dials it.
pub fn is_localhost(server: &Endpoint) -> bool {
    ["localhost", "127.0.0.1", "::1"].contains(&server.name.as_str())
}

pub fn server_of(url: &Uri) -> Option<Endpoint> {
    Endpoint::parse(url.authority()?.as_str(), if url.scheme_str() == Some("http") { 80 } else { 443 }).ok()
}

type Pool = Client<HttpsConnector<Connector>, Body>;

/// Each pool is set up at its first use, which most daemons never come to.
#[derive(Default)]
pub struct Upstream {
    http1: OnceLock<Result<Pool>>,
    /// For requests that came as HTTP/2. A server that lacks it gets HTTP/1.1.
    either: OnceLock<Result<Pool>>,
}

fn pool(with_http2: bool) -> Result<Pool> {
    let tls = rustls::ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
    let tls = tls
        .and_then(BuilderVerifierExt::with_platform_verifier)
        .map_err(Error::failed)?
        .with_no_client_auth();
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    let connector = if with_http2 {
        builder.enable_http2().wrap_connector(Connector)
    } else {
        builder.wrap_connector(Connector)
    };
    Ok(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
}

/// How a secret is put in an `Authorization` header.
#[derive(Debug, Clone, Copy)]
pub enum Scheme {
    Basic,
    Token,
}

pub fn header_value(text: &str) -> Result<HeaderValue> {
    let mut value =
        HeaderValue::from_str(text).map_err(|_| Error::failed("a header cannot hold that text"))?;
    value.set_sensitive(true);
    Ok(value)
}

pub fn authorization(secret: &Secret, scheme: Scheme) -> Result<HeaderValue> {
    header_value(&match scheme {
        Scheme::Basic => format!("Basic {}", secret.basic()),
        Scheme::Token => format!("Bearer {}", secret.expose()),
    })
}

/// A request of the host's own.
pub fn request(
    method: Method,
    url: &str,
    headers: &[(&'static str, &str)],
    content: Body,
) -> Result<Request<Body>> {
    let request = Request::builder()
        .method(method)
        .uri(url)
        .header(header::USER_AGENT, concat!("git/2 (boxlink ", env!("CARGO_PKG_VERSION"), ")"));
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .body(content)
        .map_err(Error::failed)
}

const ANSWER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

impl Upstream {
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>> {
        let server = request.uri().host().unwrap_or_default().to_owned();
        let with_http2 = std::mem::replace(request.version_mut(), Version::HTTP_11) == Version::HTTP_2;
        let slot = if with_http2 { &self.either } else { &self.http1 };
        let response = slot
            .get_or_init(|| pool(with_http2))
            .as_ref()
            .map_err(Error::clone)?
            .request(request)
            .await
            .map_err(|error| {
                let cause = std::iter::successors(error.source(), |&cause| cause.source())
                    .last()
                    .map_or(error.to_string(), ToString::to_string);
                Error::failed(format_args!("the host cannot reach {server}: {cause}"))
            })?;
        Ok(response.map(body::passed))
    }

    /// Calls an API with the user's token: a POST if there is `content`.
    pub async fn ask(&self, url: &str, secret: &Secret, content: Option<&Value>) -> Result<Response<Value>> {
        let (method, content) = content
            .map_or((Method::GET, body::empty()), |content| (Method::POST, body::full(content.to_string())));
        let mut request = request(method, url, &[("content-type", "application/json")], content)?;
        request.headers_mut().insert(header::AUTHORIZATION, authorization(secret, Scheme::Token)?);
        let answer = async {
            let (head, content) = self.send(request).await?.into_parts();
            let content = body::read_up_to(content, MAX_ANSWER)
                .await
                .map_err(Error::cannot("read the forge's answer"))?;
            Ok(Response::from_parts(head, serde_json::from_slice(&content).unwrap_or_default()))
        };
        tokio::time::timeout(ANSWER_TIMEOUT, answer)
            .await
            .map_err(|_| Error::failed("the forge did not answer in time"))?
    }
}
