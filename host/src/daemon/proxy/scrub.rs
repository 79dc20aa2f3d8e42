//! Blanks credentials in replies as they stream past. Lengths stay the same, so framing is untouched.

use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::Frame;
use hyper::header::{self, HeaderMap, HeaderValue};
use memchr::memmem;

use super::body::Body;

const BLANK: u8 = b'x';

/// The fields of GitHub's JSON that hold a credential: all of the string, or what follows the `?` of a URL.
const FIELDS: [(&[u8], Place); 2] = [
    (b"\"temp_clone_token\"", Place::BeforeValue(Part::All)),
    (b"\"download_url\"", Place::BeforeValue(Part::Query)),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Part {
    All,
    Query,
}

/// Where the stream stands relative to one of [`FIELDS`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Outside,
    BeforeValue(Part),
    InValue(Part),
}

#[derive(Debug, Clone, Default)]
pub struct Scrubber {
    secrets: Vec<Vec<u8>>,
    fields: &'static [(&'static [u8], Place)],
    place: Place,
    /// The end of the last chunk, if it could be the start of something to find.
    held: BytesMut,
}

impl Scrubber {
    pub fn add(&mut self, secret: impl Into<Vec<u8>>) {
        self.secrets.push(secret.into());
    }

    /// Also blanks the credentials that GitHub's API hands out by itself.
    pub fn with_api_fields(self) -> Self {
        Self { fields: &FIELDS, ..self }
    }

    pub fn blank_secrets(&self, bytes: &mut [u8]) {
        for secret in &self.secrets {
            let found: Vec<_> = memmem::find_iter(bytes, secret).collect();
            found.into_iter().for_each(|start| bytes[start..start + secret.len()].fill(BLANK));
        }
    }

    fn blank_fields(&mut self, bytes: &mut [u8]) {
        let mut starts: Vec<_> = self
            .fields
            .iter()
            .flat_map(|&(name, place)| memmem::find_iter(bytes, name).map(move |at| (at + name.len(), place)))
            .collect();
        starts.sort_unstable_by_key(|&(at, _)| at);
        for (start, place) in [(0, self.place)].into_iter().chain(starts) {
            self.place = place;
            for byte in &mut bytes[start..] {
                self.place = match (self.place, *byte) {
                    (Place::BeforeValue(_), b':' | b' ' | b'\t' | b'\r' | b'\n') => self.place,
                    (Place::BeforeValue(part), b'"') => Place::InValue(part),
                    (Place::Outside | Place::BeforeValue(_), _) | (Place::InValue(_), b'"') => Place::Outside,
                    (Place::InValue(Part::Query), b'?') => Place::InValue(Part::All),
                    (Place::InValue(Part::Query), _) => self.place,
                    (Place::InValue(Part::All), _) => {
                        *byte = BLANK;
                        self.place
                    }
                };
                if self.place == Place::Outside {
                    break;
                }
            }
        }
    }

    /// How much of the end of `bytes` could be the start of something to find. Nothing else waits, so events stay live.
    fn undecided(&self, bytes: &[u8]) -> usize {
        let wanted = self.secrets.iter().map(Vec::as_slice).chain(self.fields.iter().map(|(name, _)| *name));
        let longest = wanted
            .filter_map(|wanted| (1..wanted.len()).rev().find(|&length| bytes.ends_with(&wanted[..length])))
            .max();
        // A name's closing quote could also open another, and the whole name has to stay together.
        longest
            .max(self.fields.iter().find(|(name, _)| bytes.ends_with(name)).map(|(name, _)| name.len()))
            .unwrap_or(0)
    }

    /// `None` is the end of the stream.
    pub fn pass(&mut self, chunk: Option<Bytes>) -> Bytes {
        let is_last = chunk.is_none();
        let chunk = chunk.unwrap_or_default();
        let untouched = || {
            self.secrets.iter().all(|secret| memmem::find(&chunk, secret).is_none())
                && self.undecided(&chunk) == 0
        };
        if self.held.is_empty() && self.fields.is_empty() && untouched() {
            return chunk;
        }
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(&chunk);
        self.blank_secrets(&mut bytes);
        self.held = bytes.split_off(bytes.len() - if is_last { 0 } else { self.undecided(&bytes) });
        self.blank_fields(&mut bytes);
        bytes.freeze()
    }

    /// A body that is compressed cannot be searched, so requests ask for none and one that comes anyway is refused.
    pub fn apply(mut self, mut response: Response<Body>) -> io::Result<Response<Body>> {
        // A file or a diff may have the same words in it, and is left as it is.
        let kind = response
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        if ["text/", ".raw", ".diff", ".patch", "octet-stream"].iter().any(|word| kind.contains(word)) {
            self.fields = &[];
        }
        response.headers_mut().remove(header::SET_COOKIE);
        if self.secrets.is_empty() && self.fields.is_empty() {
            return Ok(response);
        }
        let encodings = ["content-encoding", "grpc-encoding"].map(|name| response.headers().get(name));
        if encodings.into_iter().flatten().any(|encoding| encoding != "identity") {
            return Err(io::Error::other("it is compressed, so it cannot be searched for credentials"));
        }
        response.extensions_mut().clear();
        self.blank_headers(response.headers_mut())?;
        let frames = |content: Body| {
            let frames = futures_util::stream::try_unfold(Some((self, content)), |state| async move {
                let Some((mut scrubber, mut content)) = state else { return io::Result::Ok(None) };
                let (chunk, trailers) = match content.frame().await.transpose()?.map(Frame::into_data) {
                    Some(Ok(chunk)) => (Some(chunk), None),
                    last => (None, last.and_then(|frame| frame.err()?.into_trailers().ok())),
                };
                let goes_on = chunk.is_some();
                let data = Some(scrubber.pass(chunk)).filter(|data| !data.is_empty());
                let trailers =
                    trailers.map(|mut all| scrubber.blank_headers(&mut all).map(|()| Frame::trailers(all)));
                let frames = data.map(|data| Ok(Frame::data(data))).into_iter().chain(trailers);
                Ok(Some((futures_util::stream::iter(frames), goes_on.then_some((scrubber, content)))))
            });
            StreamBody::new(frames.try_flatten()).boxed_unsync()
        };
        Ok(response.map(frames))
    }

    fn blank_headers(&self, headers: &mut HeaderMap) -> io::Result<()> {
        headers.values_mut().try_for_each(|value| {
            let mut bytes = value.as_bytes().to_vec();
            self.blank_secrets(&mut bytes);
            HeaderValue::from_bytes(&bytes).map(|blanked| *value = blanked).map_err(io::Error::other)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_blanked_wherever_the_chunks_are_cut() {
        let text = r#"{"a":"sesecretsecret!","temp_clone_token" : "AB","download_url":"u?token=T","temp_clone_token":null,"b":"?kept"}"#;
        let blanked = r#"{"a":"sexxxxxxxxxxxx!","temp_clone_token" : "xx","download_url":"u?xxxxxxx","temp_clone_token":null,"b":"?kept"}"#;
        for size in 1..=text.len() {
            let mut scrubber = Scrubber::default().with_api_fields();
            scrubber.add("secret");
            let chunks =
                text.as_bytes().chunks(size).map(|chunk| Some(Bytes::copy_from_slice(chunk))).chain([None]);
            assert_eq!(
                String::from_utf8(chunks.flat_map(|chunk| scrubber.pass(chunk)).collect()).unwrap(),
                blanked,
                "in chunks of {size}"
            );
        }
    }
}
