//! A byte queue that passes large buffers through untouched and merges small ones.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

/// A buffer shorter than this is cheaper to copy than to track.
const MERGE_BELOW: usize = 4 << 10;

/// Merging starts a new buffer past this size.
const MERGED_MAX: usize = 64 << 10;

/// The queue. Its memory is proportional to its length however the bytes were split.
#[derive(Debug, Default)]
pub struct Chunks {
    sealed: VecDeque<Bytes>,
    tail: Vec<u8>,
    len: usize,
}

impl Chunks {
    /// The number of bytes queued.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing is queued.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends `bytes`, without a copy if they are large.
    pub fn push(&mut self, bytes: Bytes) {
        if bytes.len() < MERGE_BELOW {
            return self.copy(&bytes);
        }
        self.seal();
        self.len += bytes.len();
        self.sealed.push_back(bytes);
    }

    /// Appends a copy of `bytes`.
    pub fn copy(&mut self, bytes: &[u8]) {
        if self.tail.len() >= MERGED_MAX {
            self.seal();
        }
        self.len += bytes.len();
        self.tail.extend_from_slice(bytes);
    }

    /// Takes up to `most` bytes from the first buffer.
    pub fn pop(&mut self, most: usize) -> Option<Bytes> {
        if self.sealed.is_empty() {
            self.seal();
        }
        let first = self.sealed.front_mut()?;
        let taken = if first.len() > most { first.split_to(most) } else { self.sealed.pop_front()? };
        self.len -= taken.len();
        Some(taken)
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.sealed.push_back(std::mem::take(&mut self.tail).into());
        }
    }
}

impl Buf for Chunks {
    fn remaining(&self) -> usize {
        self.len
    }

    fn chunk(&self) -> &[u8] {
        self.sealed.front().map_or(&self.tail, |first| first)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let tail = Some(self.tail.as_slice()).filter(|tail| !tail.is_empty());
        let buffers = self.sealed.iter().map(Bytes::as_ref).chain(tail);
        slices.iter_mut().zip(buffers).map(|(slice, buffer)| *slice = IoSlice::new(buffer)).count()
    }

    fn advance(&mut self, mut count: usize) {
        while count > 0 {
            count -= self.pop(count).expect("advanced past the end of the queue").len();
        }
    }
}
