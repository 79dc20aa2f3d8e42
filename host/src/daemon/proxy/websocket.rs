//! Relays a WebSocket to a server that was given a key, and blanks that key in what comes back.

use std::io;

use bytes::{BufMut, BytesMut};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::scrub::Scrubber;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;
const MASKED: u8 = 0x80;

/// The longest payload whose length fits in a frame's second byte, as a control frame's must.
const SHORT: u8 = 125;
const TWO_BYTES_FOLLOW: u8 = 126;
const EIGHT_BYTES_FOLLOW: u8 = 127;

const BUFFER: usize = 64 << 10;

/// A connection that the server has switched over, and the box's once it has been told so.
pub struct WebSocket {
    pub with_box: OnUpgrade,
    pub with_server: OnUpgrade,
    pub scrubber: Scrubber,
}

pub fn is_asked_for(headers: &HeaderMap) -> bool {
    headers
        .get(header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Asks for, or agrees to, a WebSocket with no extension. A compressed one could not be searched.
pub fn set_headers(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
}

impl WebSocket {
    pub async fn relay(self) -> Option<()> {
        let (with_box, with_server) = tokio::try_join!(self.with_box, self.with_server).ok()?;
        let (mut from_box, mut to_box) = tokio::io::split(TokioIo::new(with_box));
        let (from_server, mut to_server) = tokio::io::split(TokioIo::new(with_server));
        let from_server = BufReader::with_capacity(BUFFER, from_server);
        tokio::select! {
            _ = tokio::io::copy(&mut from_box, &mut to_server) => to_server.shutdown().await.ok(),
            _ = pass_scrubbed(from_server, &mut to_box, self.scrubber) => to_box.shutdown().await.ok(),
        }
    }
}

/// Each piece goes on at once as a fragment of its own, so no message is held whole.
async fn pass_scrubbed(
    mut from: impl AsyncBufRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    mut scrubber: Scrubber,
) -> io::Result<()> {
    loop {
        let (first, second) = (from.read_u8().await?, from.read_u8().await?);
        let mut left = match second {
            _ if first & RESERVED != 0 || second & MASKED != 0 => {
                return Err(io::ErrorKind::InvalidData.into());
            }
            ..=SHORT if first & CONTROL != 0 => {
                let mut payload = vec![0; second.into()];
                from.read_exact(&mut payload).await?;
                scrubber.blank_secrets(&mut payload);
                send_frame(to, first, &payload).await?;
                continue;
            }
            TWO_BYTES_FOLLOW => from.read_u16().await?.into(),
            EIGHT_BYTES_FOLLOW => from.read_u64().await?,
            length => length.into(),
        };
        let mut opcode = first & !FINAL;
        loop {
            let arrived = if left == 0 { &[][..] } else { from.fill_buf().await? };
            let count = arrived.len().min(left.try_into().unwrap_or(usize::MAX));
            if count == 0 && left > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut payload = scrubber.pass(Some(arrived[..count].to_vec().into())).to_vec();
            from.consume(count);
            left -= count as u64;
            let ends_message = if left == 0 { first & FINAL } else { 0 };
            if ends_message != 0 {
                payload.extend(scrubber.pass(None));
            }
            send_frame(to, ends_message | std::mem::replace(&mut opcode, CONTINUATION), &payload).await?;
            if left == 0 {
                break;
            }
        }
    }
}

async fn send_frame(to: &mut (impl AsyncWrite + Unpin), first: u8, payload: &[u8]) -> io::Result<()> {
    let mut frame = BytesMut::from(&[first][..]);
    match u16::try_from(payload.len()).map(u16::to_be_bytes) {
        Ok([0, length @ ..=SHORT]) => frame.put_u8(length),
        Ok(length) => frame.extend([TWO_BYTES_FOLLOW].into_iter().chain(length)),
        Err(_) => frame.extend([EIGHT_BYTES_FOLLOW].into_iter().chain((payload.len() as u64).to_be_bytes())),
    }
    frame.put(payload);
    to.write_all(&frame).await?;
    to.flush().await
}
