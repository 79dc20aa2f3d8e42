//! The first request on a connection to the proxy, which both ends look at before they choose what to do.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

/// A request's head, and whatever was read after it.
#[derive(Debug)]
pub struct Head {
    bytes: BytesMut,
    length: usize,
}

impl Head {
    /// Reads until the head is complete.
    pub async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut bytes = BytesMut::with_capacity(4 << 10);
        while bytes.len() < MAX_HEAD && from.read_buf(&mut bytes).await? > 0 {
            let parsed = httparse::Request::new(&mut [httparse::EMPTY_HEADER; MAX_HEADERS]).parse(&bytes);
            if let httparse::Status::Complete(length) =
                parsed.map_err(|error| io::Error::other(error.to_string()))?
            {
                return Ok(Self { bytes, length });
            }
        }
        Err(io::Error::other("not an HTTP request"))
    }

    fn with<'a, T>(&'a self, look: impl FnOnce(httparse::Request<'_, 'a>) -> Option<T>) -> Option<T> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&self.bytes).ok()?;
        look(request)
    }

    /// `HOST:PORT`, if the request is a `CONNECT`.
    pub fn connect_target(&self) -> Option<&str> {
        self.with(|request| request.path.filter(|_| request.method == Some("CONNECT")))
    }

    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.with(|request| {
            str::from_utf8(
                request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value,
            )
            .ok()
        })
    }

    /// What came after the head.
    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.length..]
    }

    /// Everything that was read.
    pub fn into_bytes(self) -> Bytes {
        self.bytes.freeze()
    }
}

/// A whole response that refuses. Most clients show only the first line of an answer to `CONNECT`, so it says why there too.
pub fn refusal(status: u16, why: &str) -> Vec<u8> {
    let why = format!("boxlink: {}", why.replace(|c: char| !(c == ' ' || c.is_ascii_graphic()), "?"));
    let challenge = if status == 407 { "Proxy-Authenticate: Basic realm=\"boxlink\"\r\n" } else { "" };
    let length = why.len() + 1;
    format!("HTTP/1.1 {status} {why}\r\n{challenge}Content-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{why}\n").into()
}
