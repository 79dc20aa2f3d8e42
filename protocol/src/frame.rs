//! The unit on the wire: a fixed header and a payload.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use crate::chunks::Chunks;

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
    pub stamp: u32,
    /// What the frame says.
    pub body: Body,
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
    BadDeflate,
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
    pub fn encode_deflated(&self, out: &mut Chunks) -> bool {
        let Body::Data(stream, lane, bytes) = &self.body else { return false };
        let mut packed = Vec::with_capacity(bytes.len() / 10 * 9);
        let status =
            Compress::new(Compression::new(2), false).compress_vec(bytes, &mut packed, FlushCompress::Finish);
        let fits = matches!(status, Ok(Status::StreamEnd));
        if fits {
            self.encode_header(kind::DEFLATED, *stream, *lane, packed.len(), out);
            out.push(packed.into());
        }
        fits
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
            kind::DATA | kind::DEFLATED => 1..=MAX_PAYLOAD,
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

    fn with(self, mut payload: Bytes) -> Result<Frame, Error> {
        let Self { stream, lane, .. } = self;
        let body = match self.kind {
            kind::OPEN => Body::Open(stream),
            kind::DATA => Body::Data(stream, lane, payload),
            kind::DEFLATED => Body::Data(stream, lane, inflate(&payload).ok_or(Error::BadDeflate)?),
            kind::END => Body::End(stream, lane),
            kind::CREDIT => Body::Credit(stream, lane, payload.get_u32()),
            kind::STOP => Body::Stop(stream, lane),
            kind::CLOSE => Body::Close(stream),
            kind::ACK => Body::Ack(payload.get_u64()),
            _ => Body::Goodbye,
        };
        Ok(Frame { stamp: self.stamp, body })
    }
}

fn inflate(packed: &[u8]) -> Option<Bytes> {
    let mut bytes = Vec::with_capacity(MAX_PAYLOAD + 1);
    let status = Decompress::new(false).decompress_vec(packed, &mut bytes, FlushDecompress::Finish).ok()?;
    bytes.shrink_to_fit();
    (status == Status::StreamEnd && (1..=MAX_PAYLOAD).contains(&bytes.len())).then(|| bytes.into())
}

/// Cuts one connection's bytes into frames.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: BytesMut,
    awaited: Option<Header>,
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
        header.with(if small { Bytes::copy_from_slice(&payload) } else { payload }).map(Some)
    }
}
