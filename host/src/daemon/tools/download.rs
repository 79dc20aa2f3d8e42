//! Gets what is at an `https://`, `http://` or `file:///` URL.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use boxlink::{Error, Result};
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Uri};
use percent_encoding::percent_decode_str;

use crate::daemon::blocking;
use crate::daemon::proxy::upstream::{self, Upstream};
use crate::daemon::proxy::{self, Body};

const MAX_SIZE: usize = 256 << 20;
const MAX_REDIRECTS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(600);

/// Forges answer a client that calls itself git differently.
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("boxlink/", env!("CARGO_PKG_VERSION")));

/// Writes the content to `file`, and gives that back. No error holds the URL.
pub async fn save(upstream: &Upstream, url: &str, mut file: File) -> Result<File> {
    if let Some(path) = url.strip_prefix("file://") {
        let path = OsString::from_vec(percent_decode_str(path).collect());
        let copy = move || io::copy(&mut File::open(path)?.take(MAX_SIZE as u64), &mut file).map(|_| file);
        return blocking(move || copy().map_err(Error::cannot("copy it"))).await;
    }
    let download = async {
        let (mut chunks, mut size) = (get(upstream, url).await?.into_data_stream(), 0);
        while let Some(chunk) = chunks.try_next().await.map_err(Error::cannot("read it"))? {
            size += chunk.len();
            if size > MAX_SIZE {
                return Err(Error::failed(format_args!("it is over {} MiB", MAX_SIZE >> 20)));
            }
            file = blocking(move || file.write_all(&chunk).map(|()| file).map_err(Error::cannot("store it")))
                .await?;
        }
        Ok(file)
    };
    tokio::time::timeout(TIMEOUT, download).await.map_err(|_| Error::failed("it took too long"))?
}

/// A URL, taken apart as far as a redirect needs.
#[derive(Debug, PartialEq, Eq)]
struct Place {
    /// `SCHEME://HOST[:PORT]`.
    origin: String,
    /// With the query.
    path: String,
    /// `USER:PASSWORD`, still escaped.
    login: Option<String>,
}

impl Place {
    fn parse(url: &str) -> Option<Self> {
        let url: Uri = url.parse().ok()?;
        let authority = url.authority()?.as_str();
        let (login, server) =
            authority.rsplit_once('@').map_or((None, authority), |(login, server)| (Some(login), server));
        Some(Self {
            origin: format!("{}://{server}", url.scheme_str()?).to_ascii_lowercase(),
            path: url.query().map_or(url.path().into(), |query| format!("{}?{query}", url.path())),
            login: login.map(|login| if login.contains(':') { login.into() } else { format!("{login}:") }),
        })
    }

    /// Where `location` leads from here. The login goes along only to the same origin.
    fn follow(self, location: &str) -> Option<Self> {
        let Self { origin, path, login } = self;
        let next = match location.split('/').collect::<Vec<_>>()[..] {
            ["", "", ..] => format!("{}:{location}", origin.split_once(':')?.0),
            ["", ..] => format!("{origin}{location}"),
            [scheme, "", ..] if scheme.ends_with(':') && !scheme.contains('?') => location.into(),
            _ => format!("{origin}{}/{location}", path.split('?').next()?.rsplit_once('/')?.0),
        };
        let next = Self::parse(&next)?;
        Some(Self { login: next.login.or(login.filter(|_| next.origin == origin)), ..next })
    }
}

async fn get(upstream: &Upstream, url: &str) -> Result<Body> {
    let mut place = Place::parse(url).ok_or_else(|| Error::failed("its URL is not valid"))?;
    for _ in 0..=MAX_REDIRECTS {
        let url = format!("{}{}", place.origin, place.path);
        let mut request = upstream::request(Method::GET, &url, &[], proxy::empty())?;
        request.headers_mut().insert(header::USER_AGENT, USER_AGENT);
        if let Some(login) = &place.login {
            let login = BASE64_STANDARD.encode(percent_decode_str(login).collect::<Vec<_>>());
            request
                .headers_mut()
                .insert(header::AUTHORIZATION, upstream::header_value(&format!("Basic {login}"))?);
        }
        let response = upstream.send(request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let location = response.headers().get(header::LOCATION).filter(|_| status.is_redirection());
        place = (location.and_then(|location| place.follow(location.to_str().ok()?)))
            .ok_or_else(|| Error::failed(format_args!("it answered {status}")))?;
    }
    Err(Error::failed(format_args!("it redirected more than {MAX_REDIRECTS} times")))
}

#[cfg(test)]
mod tests {
    use super::Place;

    #[test]
    fn a_redirect_keeps_the_login_only_within_its_origin() {
        for (location, expected) in [
            ("c?to=http://d", "https://me:pw@m.test/a/c?to=http://d"),
            ("/c", "https://me:pw@m.test/c"),
            ("https://M.test/c", "https://me:pw@m.test/c"),
            ("//other.test/c", "https://other.test/c"),
            ("http://m.test/c", "http://m.test/c"),
            ("https://m.test:8443/c", "https://m.test:8443/c"),
        ] {
            let next = Place::parse("https://me:pw@m.test/a/b?x=/y").unwrap().follow(location).unwrap();
            assert_eq!(Some(next), Place::parse(expected), "{location}");
        }
    }
}
