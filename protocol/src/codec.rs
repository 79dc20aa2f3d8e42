//! Turns messages into bytes: a big-endian `u32` length, then bincode.

use std::io;

use bincode::config::{self, Config};
use bytes::{BufMut, BytesMut};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The size of the length that precedes each message.
pub const PREFIX_LEN: usize = 4;

/// No message of any type is longer.
pub const MAX_MESSAGE: usize = 8 << 20;

/// Something that is sent as one unit.
pub trait Message: Serialize + DeserializeOwned {
    /// The longest encoding that a receiver accepts.
    const LIMIT: usize = 1 << 20;
}

impl Message for () {}

/// Why bytes could not become a message, or the reverse.
#[derive(Debug, Clone, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("a message of {length} bytes is over the limit of {limit}")]
    TooLong { length: usize, limit: usize },
    #[error("malformed message: {0}")]
    Malformed(String),
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// The limit is on what decoding may allocate, which can exceed the encoded length.
fn format() -> impl Config {
    config::standard().with_limit::<{ 4 * MAX_MESSAGE }>()
}

/// Appends `message` and its length to `out`, or nothing if it is too long.
pub fn encode_into<T: Message>(message: &T, out: &mut BytesMut) -> Result<(), Error> {
    let start = out.len();
    out.put_u32(0);
    let written = bincode::serde::encode_into_std_write(message, &mut out.writer(), format())
        .map_err(|error| Error::Malformed(error.to_string()))
        .and_then(|length| match u32::try_from(length) {
            Ok(prefix) if length <= T::LIMIT => Ok(prefix),
            _ => Err(Error::TooLong { length, limit: T::LIMIT }),
        });
    let prefix = written.inspect_err(|_| out.truncate(start))?;
    out[start..start + PREFIX_LEN].copy_from_slice(&prefix.to_be_bytes());
    Ok(())
}

/// Returns `message` behind its length.
pub fn encode<T: Message>(message: &T) -> Result<BytesMut, Error> {
    let mut out = BytesMut::with_capacity(128);
    encode_into(message, &mut out).map(|()| out)
}

/// Reads a length prefix and checks it against the limit for `T`.
pub fn body_len<T: Message>(prefix: [u8; PREFIX_LEN]) -> Result<usize, Error> {
    match u32::from_be_bytes(prefix) as usize {
        length if length <= T::LIMIT => Ok(length),
        length => Err(Error::TooLong { length, limit: T::LIMIT }),
    }
}

/// Decodes the bytes that followed a length prefix.
pub fn decode<T: Message>(body: &[u8]) -> Result<T, Error> {
    match bincode::serde::decode_from_slice(body, format()) {
        Ok((message, used)) if used == body.len() => Ok(message),
        Ok(_) => Err(Error::Malformed("trailing bytes".into())),
        Err(error) => Err(Error::Malformed(error.to_string())),
    }
}

/// Reads exactly one message and nothing after it.
pub async fn read<T: Message>(from: &mut (impl AsyncRead + Unpin + ?Sized)) -> io::Result<T> {
    let mut prefix = [0; PREFIX_LEN];
    from.read_exact(&mut prefix).await?;
    let mut body = vec![0; body_len::<T>(prefix)?];
    from.read_exact(&mut body).await?;
    Ok(decode(&body)?)
}

/// [`read`], for a blocking source.
pub fn read_blocking<T: Message>(from: &mut impl io::Read) -> io::Result<T> {
    let mut prefix = [0; PREFIX_LEN];
    from.read_exact(&mut prefix)?;
    let mut body = vec![0; body_len::<T>(prefix)?];
    from.read_exact(&mut body)?;
    Ok(decode(&body)?)
}
