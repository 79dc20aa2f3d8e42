//! The compressed forms of a data frame.
//!
//! A *run* is one zstd stream, cut into frames of one lane on one connection. Later frames refer back
//! to earlier ones, which makes a tree of similar files a third smaller than frames on their own.

use std::fmt;

use bytes::Bytes;
use flate2::{Decompress, FlushDecompress, Status};
use zstd_safe::zstd_sys::ZSTD_EndDirective::ZSTD_e_flush;
use zstd_safe::{CCtx, CParameter, DCtx, DParameter, InBuffer, OutBuffer};

use crate::frame::{Lane, MAX_PAYLOAD, StreamId};

const LEVEL: i32 = 2;

/// A run refers at most 2 MiB back, which bounds a receiver's memory.
const WINDOW_LOG: u32 = 21;

/// Where a frame stands in its run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    First,
    Next,
}

/// Lanes never share a run, so what one carries cannot be guessed from how well another shrinks.
struct Run<Context> {
    lane: (StreamId, Lane),
    context: Context,
}

impl<Context> fmt::Debug for Run<Context> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lane.fmt(f)
    }
}

/// Compresses one connection's frames.
#[derive(Debug, Default)]
pub struct Packer(Option<Run<CCtx<'static>>>);

impl Packer {
    /// Gives nothing, and ends the run, unless it saves a tenth.
    pub(crate) fn pack(&mut self, lane: (StreamId, Lane), bytes: &[u8]) -> Option<(Place, Vec<u8>)> {
        let (place, mut context) = match self.0.take() {
            Some(run) if run.lane == lane => (Place::Next, run.context),
            _ => {
                let mut context = CCtx::try_create()?;
                context.set_parameter(CParameter::CompressionLevel(LEVEL)).ok()?;
                context.set_parameter(CParameter::WindowLog(WINDOW_LOG)).ok()?;
                (Place::First, context)
            }
        };
        let (mut packed, mut input) = (Vec::with_capacity(bytes.len() / 10 * 9), InBuffer::around(bytes));
        let left = context.compress_stream2(&mut OutBuffer::around(&mut packed), &mut input, ZSTD_e_flush);
        (left == Ok(0) && input.pos() == bytes.len()).then(|| {
            self.0 = Some(Run { lane, context });
            (place, packed)
        })
    }

    /// Frees the run of a stream that is over.
    pub fn forget(&mut self, stream: StreamId) {
        self.0.take_if(|run| run.lane.0 == stream);
    }
}

/// Restores one connection's frames. Anything corrupt, empty or larger than a frame gives nothing.
#[derive(Debug, Default)]
pub(crate) struct Unpacker(Option<Run<DCtx<'static>>>);

impl Unpacker {
    pub fn unpack(&mut self, lane: (StreamId, Lane), place: Place, packed: &[u8]) -> Option<Bytes> {
        if place == Place::First {
            let mut context = DCtx::try_create()?;
            context.set_parameter(DParameter::WindowLogMax(WINDOW_LOG)).ok()?;
            self.0 = Some(Run { lane, context });
        }
        let context = &mut self.0.as_mut().filter(|run| run.lane == lane)?.context;
        let mut input = InBuffer::around(packed);
        within_a_frame(|bytes| {
            context.decompress_stream(&mut OutBuffer::around(bytes), &mut input).is_ok()
                && input.pos() == packed.len()
        })
    }

    pub fn forget(&mut self, stream: StreamId) {
        self.0.take_if(|run| run.lane.0 == stream);
    }
}

pub(crate) fn inflate(packed: &[u8]) -> Option<Bytes> {
    within_a_frame(|bytes| {
        let status = Decompress::new(false).decompress_vec(packed, bytes, FlushDecompress::Finish);
        matches!(status, Ok(Status::StreamEnd))
    })
}

/// `fill` gets room for one byte more than a frame, and says whether it used all of its input.
fn within_a_frame(fill: impl FnOnce(&mut Vec<u8>) -> bool) -> Option<Bytes> {
    let mut bytes = Vec::with_capacity(MAX_PAYLOAD + 1);
    let whole = fill(&mut bytes);
    bytes.shrink_to_fit();
    (whole && (1..=MAX_PAYLOAD).contains(&bytes.len())).then(|| bytes.into())
}
