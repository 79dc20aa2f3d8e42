//! The unit on the wire: a fixed header and a payload.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::chunks::Chunks;
use crate::compression::{self, Packer, Place, Unpacker};

/// The size of a frame's header.
pub const HEADER_LEN: usize = 16;

/// The most that one frame carries.
pub const MAX_PAYLOAD: usize = 256 << 10;

/// A payload of at least this size is read into a buffer of its own and never copied.
const LARGE_PAYLOAD: usize = 16 << 10;

const STREAM_ID_LEN: usize = 6;

/// Names a stream for the life of a link. The host opens odd ones and the guest even ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId(pub u64);

/// One of a stream's byte channels. Each has its own credit, so none can block another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Messages, starting with the stream's request.
    Control,
    /// Raw bytes: stdin and stdout, a tree, a forwarded connection.
    Data,
    /// A command's stderr.
    Error,
}

impl Lane {
    /// Every lane, in the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Control, Self::Data, Self::Error];
}

/// What a frame says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body {
    /// Starts a stream.
    Open(StreamId),
    /// Bytes on a lane.
    Data(StreamId, Lane, Bytes),
    /// The sender has written all that it will on a lane.
    End(StreamId, Lane),
    /// The sender can take this many more bytes on a lane.
    Credit(StreamId, Lane, u32),
    /// The sender will read no more from a lane.
    Stop(StreamId, Lane),
    /// The sender is done with a stream.
    Close(StreamId),
    /// The sender has received this many numbered frames. Also the keepalive.
    Ack(u64),
    /// The link is over and will not be resumed.
    Goodbye,
}

/// A body and its header's stamp.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    /// Tells this frame from one that a peer restored from a snapshot would put in its place.
    /// In an acknowledgement it holds the sender's [`Abilities`].
    pub stamp: u32,
    /// What the frame says.
    pub body: Body,
}

/// What a peer takes beyond the least that the protocol asks for, as bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Abilities(pub u32);

impl Abilities {
    /// Frames that are compressed with zstd.
    pub const ZSTD: Self = Self(1);
    /// Credit of up to [`MAX_DISTANT_WINDOW`](crate::link::limits::MAX_DISTANT_WINDOW).
    pub const WIDE_WINDOWS: Self = Self(2);
    /// Those of this implementation.
    pub const OURS: Self = Self(Self::ZSTD.0 | Self::WIDE_WINDOWS.0);

    /// Whether `ability` is among them.
    pub fn include(self, ability: Self) -> bool {
        self.0 & ability.0 != 0
    }
}

mod kind {
    pub const OPEN: u8 = 1;
    pub const DATA: u8 = 2;
    pub const END: u8 = 3;
    pub const CREDIT: u8 = 4;
    pub const STOP: u8 = 5;
    pub const CLOSE: u8 = 6;
    pub const ACK: u8 = 7;
    pub const GOODBYE: u8 = 8;
    pub const DEFLATED: u8 = 9;
    pub const ZSTD_FIRST: u8 = 10;
    pub const ZSTD_NEXT: u8 = 11;
}

/// Why bytes are not a frame.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("unknown frame kind {0}")]
    UnknownKind(u8),
    #[error("unknown lane {0}")]
    UnknownLane(u8),
    #[error("a frame of kind {kind} cannot be {length} bytes long")]
    WrongLength { kind: u8, length: usize },
    #[error("compressed data that is corrupt or larger than a frame")]
    BadCompression,
}

impl Frame {
    /// The bytes of data that the frame carries.
    pub fn data_len(&self) -> usize {
        match &self.body {
            Body::Data(_, _, bytes) => bytes.len(),
            _ => 0,
        }
    }

    fn encode_header(&self, kind: u8, stream: StreamId, lane: Lane, length: usize, out: &mut Chunks) {
        let mut bytes = [0; HEADER_LEN];
        let mut fields = bytes.as_mut_slice();
        fields.put_u8(kind);
        fields.put_u8(lane as u8);
        fields.put_uint(stream.0, STREAM_ID_LEN);
        fields.put_u32(self.stamp);
        fields.put_uint(length as u64, 4);
        out.copy(&bytes);
    }

    /// Appends a data frame in compressed form, if that saves a tenth of it, and says whether it did.
    #[must_use]
    pub fn encode_packed(&self, packer: &mut Packer, out: &mut Chunks) -> bool {
        let Body::Data(stream, lane, ref bytes) = self.body else { return false };
        let Some((place, packed)) = packer.pack((stream, lane), bytes) else { return false };
        let kind = if place == Place::First { kind::ZSTD_FIRST } else { kind::ZSTD_NEXT };
        self.encode_header(kind, stream, lane, packed.len(), out);
        out.push(packed.into());
        true
    }

    /// Appends the frame to `out`.
    pub fn encode(&self, out: &mut Chunks) {
        let mut header = |kind, stream, lane, length| self.encode_header(kind, stream, lane, length, out);
        match self.body {
            Body::Open(stream) => header(kind::OPEN, stream, Lane::Control, 0),
            Body::End(stream, lane) => header(kind::END, stream, lane, 0),
            Body::Stop(stream, lane) => header(kind::STOP, stream, lane, 0),
            Body::Close(stream) => header(kind::CLOSE, stream, Lane::Control, 0),
            Body::Goodbye => header(kind::GOODBYE, StreamId(0), Lane::Control, 0),
            Body::Data(stream, lane, ref bytes) => {
                header(kind::DATA, stream, lane, bytes.len());
                out.push(bytes.clone());
            }
            Body::Credit(stream, lane, bytes) => {
                header(kind::CREDIT, stream, lane, size_of_val(&bytes));
                out.copy(&bytes.to_be_bytes());
            }
            Body::Ack(frames) => {
                header(kind::ACK, StreamId(0), Lane::Control, size_of_val(&frames));
                out.copy(&frames.to_be_bytes());
            }
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct Header {
    kind: u8,
    lane: Lane,
    stream: StreamId,
    stamp: u32,
    length: usize,
}

impl Header {
    /// Judges the header before any of its payload is waited for or given memory.
    fn parse(bytes: &mut impl Buf) -> Result<Self, Error> {
        let (kind, lane) = (bytes.get_u8(), bytes.get_u8());
        let stream = StreamId(bytes.get_uint(STREAM_ID_LEN));
        let (stamp, length) = (bytes.get_u32(), bytes.get_u32() as usize);
        let lengths = match kind {
            kind::OPEN | kind::END | kind::STOP | kind::CLOSE | kind::GOODBYE => 0..=0,
            kind::DATA | kind::DEFLATED | kind::ZSTD_FIRST | kind::ZSTD_NEXT => 1..=MAX_PAYLOAD,
            kind::CREDIT => 4..=4,
            kind::ACK => 8..=8,
            _ => return Err(Error::UnknownKind(kind)),
        };
        if !lengths.contains(&length) {
            return Err(Error::WrongLength { kind, length });
        }
        let lane = *Lane::ALL.get(usize::from(lane)).ok_or(Error::UnknownLane(lane))?;
        Ok(Self { kind, lane, stream, stamp, length })
    }

    fn with(self, mut payload: Bytes, unpacker: &mut Unpacker) -> Result<Frame, Error> {
        let Self { stream, lane, .. } = self;
        let data = |bytes: Option<_>| {
            bytes.map(|bytes| Body::Data(stream, lane, bytes)).ok_or(Error::BadCompression)
        };
        let body = match self.kind {
            kind::OPEN => Body::Open(stream),
            kind::DATA => Body::Data(stream, lane, payload),
            kind::DEFLATED => data(compression::inflate(&payload))?,
            kind::ZSTD_FIRST => data(unpacker.unpack((stream, lane), Place::First, &payload))?,
            kind::ZSTD_NEXT => data(unpacker.unpack((stream, lane), Place::Next, &payload))?,
            kind::END => Body::End(stream, lane),
            kind::CREDIT => Body::Credit(stream, lane, payload.get_u32()),
            kind::STOP => Body::Stop(stream, lane),
            kind::CLOSE => {
                unpacker.forget(stream);
                Body::Close(stream)
            }
            kind::ACK => Body::Ack(payload.get_u64()),
            _ => Body::Goodbye,
        };
        Ok(Frame { stamp: self.stamp, body })
    }
}

/// Cuts one connection's bytes into frames.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: BytesMut,
    awaited: Option<Header>,
    unpacker: Unpacker,
}

impl Decoder {
    /// Where to read the connection's next bytes, up to the buffer's capacity.
    ///
    /// No payload keeps more than twice its size alive, so credit bounds memory.
    pub fn buffer(&mut self) -> &mut BytesMut {
        let (needed, fresh) = match self.awaited {
            // With room for the next header, a run of large frames takes one read each.
            Some(Header { length, .. }) if length >= LARGE_PAYLOAD => (length, length + HEADER_LEN),
            _ => (LARGE_PAYLOAD, 2 * LARGE_PAYLOAD),
        };
        if self.buffer.capacity() < needed {
            let mut larger = BytesMut::with_capacity(fresh);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        &mut self.buffer
    }

    /// The next frame, once all of it has been read.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, Error> {
        if self.awaited.is_none() && self.buffer.len() >= HEADER_LEN {
            self.awaited = Some(Header::parse(&mut self.buffer)?);
        }
        let Some(header) = self.awaited.take_if(|header| self.buffer.len() >= header.length) else {
            return Ok(None);
        };
        let payload = self.buffer.split_to(header.length).freeze();
        let small = header.length < LARGE_PAYLOAD;
        header
            .with(if small { Bytes::copy_from_slice(&payload) } else { payload }, &mut self.unpacker)
            .map(Some)
    }
}
