//! The latest output of a detached command, both streams in the order that they were read.

use std::collections::VecDeque;

use boxlink_protocol::frame::Lane;
use bytes::Bytes;

/// How much output is kept for each command.
pub const CAPACITY: usize = 1 << 20;

/// Writes to the same stream are joined into pieces of up to this size.
const MAX_PIECE: usize = 16 << 10;

/// Bounds the memory of a command that switches streams at every byte.
const MAX_PIECES: usize = 16 << 10;

#[derive(Debug)]
struct Piece {
    /// How much was written before it.
    offset: u64,
    lane: Lane,
    bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Scrollback {
    pieces: VecDeque<Piece>,
    written: u64,
    /// Whether the command has ended and all of its output is here.
    pub complete: bool,
}

impl Scrollback {
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Where the output that is still kept starts.
    pub fn start(&self) -> u64 {
        self.pieces.front().map_or(self.written, |piece| piece.offset)
    }

    pub fn append(&mut self, lane: Lane, bytes: &[u8]) {
        for bytes in bytes.chunks(MAX_PIECE) {
            match self.pieces.back_mut() {
                Some(last) if last.lane == lane && last.bytes.len() + bytes.len() <= MAX_PIECE => {
                    last.bytes.extend(bytes)
                }
                _ => self.pieces.push_back(Piece { offset: self.written, lane, bytes: bytes.into() }),
            }
            self.written += bytes.len() as u64;
        }
        let enough_from = |piece: &Piece| self.written - piece.offset >= CAPACITY as u64;
        while self.pieces.len() > MAX_PIECES || self.pieces.get(1).is_some_and(enough_from) {
            self.pieces.pop_front();
        }
    }

    /// The bytes at `offset`, which must be at least [`Self::start`], if any have been written.
    pub fn at(&self, offset: u64) -> Option<(Lane, Bytes)> {
        let piece =
            &self.pieces[self.pieces.partition_point(|piece| piece.offset <= offset).checked_sub(1)?];
        let rest = piece.bytes.get(usize::try_from(offset - piece.offset).ok()?..)?;
        (!rest.is_empty()).then(|| (piece.lane, Bytes::copy_from_slice(rest)))
    }
}
