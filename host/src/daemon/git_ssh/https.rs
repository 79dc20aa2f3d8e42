//! Serves git over SSH from the forge's HTTPS service, for a user who has a token and no key.

use boxlink::settings::Settings;
use boxlink::{Error, ErrorKind, Result};
use boxlink_protocol::session::Sender;
use bytes::BytesMut;
use futures_util::{StreamExt, stream};
use hyper::{Method, header};

use super::{Git, Judged, Place, Service, pieces, show};
use crate::daemon::pkt_line;
use crate::daemon::proxy::upstream::{self, Scheme};
use crate::daemon::proxy::{self, Body};

pub async fn relay(mut git: Git<'_>, settings: &Settings, place: &Place, service: Service) -> Result<u8> {
    if service == (Service::Fetch { version_2: false }) {
        return Err(Error::failed("with no SSH key on the host, fetching needs git's protocol.version=2"));
    }
    let (sandbox, name) = (git.sandbox, service.name());
    if proxy::Target::parse(&place.forge, &format!("/{}/info/refs", place.path))
        .is_none_or(|target| target.is_lfs())
    {
        return Err(Error::failed(format_args!("{} is not the path of a repository", place.path)));
    }
    let token = sandbox.forge_token(settings, &place.forge).await;
    let send = async |method, tail: &str, content: Body| {
        let (url, kind) = (
            format!("https://{}/{}/{tail}", place.forge.web, place.path),
            format!("application/x-{name}-request"),
        );
        let version = if service == Service::Push { "version=0" } else { "version=2" };
        let mut request =
            upstream::request(method, &url, &[("content-type", &kind), ("git-protocol", version)], content)?;
        if let Ok(secret) = &token {
            request
                .headers_mut()
                .insert(header::AUTHORIZATION, upstream::authorization(secret, Scheme::Basic)?);
        }
        let response = sandbox.context.upstream.send(request).await?;
        match response.status() {
            hyper::StatusCode::OK => Ok(response.into_body()),
            status => Err(token
                .clone()
                .err()
                .unwrap_or_else(|| Error::new(ErrorKind::Failed, format_args!("{url} answered {status}")))),
        }
    };
    let mut listed = send(Method::GET, &format!("info/refs?service={name}"), proxy::empty()).await?;
    // Only over HTTP does the list start with the service's name.
    let heading =
        [pkt_line::encode(b"", format!("# service={name}\n").as_bytes()), pkt_line::FLUSH.into()].concat();
    let mut start = BytesMut::new();
    while start.len() < heading.len()
        && let Some(bytes) = proxy::next(&mut listed).await.map_err(Error::cannot("read the forge's refs"))?
    {
        start.extend_from_slice(&bytes);
    }
    show(git.to, start.strip_prefix(heading.as_slice()).unwrap_or(&start)).await?;
    pass_on(listed, git.to).await?;

    if service == Service::Push {
        if let Judged::Allowed(commands, start) = git.judge_push(place).await? {
            let whole = start.chain(pieces(git.from).take(if commands.has_pack() { usize::MAX } else { 0 }));
            pass_on(send(Method::POST, name, proxy::streamed(whole)).await?, git.to).await?;
        }
        return Ok(0);
    }
    let (mut held, mut claim) = (BytesMut::new(), sandbox.share.claim());
    while let Some(request) = git.request(&mut held, &mut claim).await? {
        pass_on(
            send(Method::POST, name, proxy::streamed(stream::once(async { Ok(request) }))).await?,
            git.to,
        )
        .await?;
    }
    Ok(0)
}

async fn pass_on(mut answer: Body, to: &mut Sender) -> Result<()> {
    while let Some(bytes) =
        proxy::next(&mut answer).await.map_err(Error::cannot("read the forge's answer"))?
    {
        show(to, &bytes).await?;
    }
    Ok(())
}
