//! SHA-256 of bytes in passing.

use std::io::{self, Read, Write};

use sha2::{Digest as _, Sha256};

use crate::message::tools::Digest;

/// A writer that also hashes.
#[derive(Debug)]
pub struct Hashing<W>(W, Sha256);

impl<W> Hashing<W> {
    /// Passes everything on to `writer`.
    pub fn new(writer: W) -> Self {
        Self(writer, Sha256::new())
    }

    /// The digest of what was written.
    pub fn finish(self) -> Digest {
        Digest(self.1.finalize().into())
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&count| self.1.update(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Digest {
    /// The digest of `bytes`.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

/// Copies `from` to `to` and returns the digest of what passed.
pub fn copy_hashed(from: impl Read, to: impl Write) -> io::Result<Digest> {
    let mut to = Hashing::new(to);
    io::copy(&mut io::BufReader::with_capacity(64 << 10, from), &mut to).map(|_| to.finish())
}
