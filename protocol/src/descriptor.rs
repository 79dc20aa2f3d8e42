//! Moves bytes between lanes and non-blocking descriptors: pipes, terminals and sockets.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytes::{Buf, Bytes, BytesMut};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::frame::MAX_PAYLOAD;
use crate::os;

const FIRST_READ: usize = 16 << 10;

/// Reads in pieces whose size follows the traffic: a quiet source costs little and a busy one few calls.
#[derive(Debug)]
pub struct ChunkReader {
    size: usize,
}

impl Default for ChunkReader {
    fn default() -> Self {
        Self { size: FIRST_READ }
    }
}

impl ChunkReader {
    /// One read, of at most `most` bytes. Empty means the end.
    pub fn read(&mut self, fd: BorrowedFd<'_>, most: usize) -> io::Result<Bytes> {
        let mut buffer = BytesMut::new();
        let count = os::read_into(fd, &mut buffer, self.size.min(most))?;
        if count == self.size && self.size < MAX_PAYLOAD {
            self.size *= 2;
            if self.size == MAX_PAYLOAD / 2 {
                enlarge_pipe(fd);
            }
        }
        // What is sent is kept until it is acknowledged, so it must not hold on to a large buffer.
        Ok(if count < buffer.capacity() / 4 { Bytes::copy_from_slice(&buffer) } else { buffer.freeze() })
    }
}

/// Lets a pipe that carries bulk hold more, so that its two ends switch less often.
///
/// Pipe memory is rationed per user, so this is not done for every pipe. It has no effect on anything else.
pub fn enlarge_pipe(fd: BorrowedFd<'_>) {
    #[cfg(target_os = "linux")]
    let _ = fcntl(fd, FcntlArg::F_SETPIPE_SZ(1 << 20));
    #[cfg(not(target_os = "linux"))]
    let _ = fd;
}

/// Counts what is written to a descriptor, and enlarges it once that looks like bulk.
#[derive(Debug, Default)]
pub struct BulkDetector(usize);

impl BulkDetector {
    /// Notes that `count` bytes are about to be written.
    pub fn note(&mut self, fd: BorrowedFd<'_>, count: usize) {
        if self.0 < MAX_PAYLOAD {
            self.0 += count;
            if self.0 >= MAX_PAYLOAD {
                enlarge_pipe(fd);
            }
        }
    }
}

/// Whether calls on `fd` return instead of waiting.
pub fn is_nonblocking(fd: impl AsFd) -> io::Result<bool> {
    Ok(OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?).contains(OFlag::O_NONBLOCK))
}

/// Makes calls on `fd` return instead of waiting. Every copy of the descriptor is affected.
pub fn set_nonblocking(fd: impl AsFd) -> io::Result<()> {
    Ok(fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
}

/// A non-blocking descriptor to read from.
#[derive(Debug)]
pub struct Source {
    fd: AsyncFd<OwnedFd>,
    reader: ChunkReader,
}

impl Source {
    /// Takes a descriptor that is already non-blocking.
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self { fd: os::register(fd, Interest::READABLE)?, reader: ChunkReader::default() })
    }

    /// The next bytes, or `None` at the end. It can be cancelled safely.
    pub async fn read(&mut self) -> io::Result<Option<Bytes>> {
        let Self { fd, reader } = self;
        let bytes = fd.async_io(Interest::READABLE, |fd| reader.read(fd.as_fd(), usize::MAX)).await?;
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    /// Up to `most` bytes that are there now.
    pub fn read_ready(&mut self, most: usize) -> Option<Bytes> {
        self.reader.read(self.fd.as_fd(), most).ok().filter(|bytes| !bytes.is_empty())
    }
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A non-blocking descriptor to write to.
#[derive(Debug)]
pub struct Sink {
    fd: AsyncFd<OwnedFd>,
    bulk: BulkDetector,
}

impl Sink {
    /// Takes a descriptor that is already non-blocking.
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        Ok(Self { fd: os::register(fd, Interest::WRITABLE)?, bulk: BulkDetector::default() })
    }

    /// Writes all of `bytes`.
    pub async fn write(&mut self, mut bytes: Bytes) -> io::Result<()> {
        self.bulk.note(self.fd.as_fd(), bytes.len());
        // Trying first saves a new descriptor the wait for its first readiness event.
        let mut outcome = nix::unistd::write(&self.fd, &bytes).map_err(io::Error::from);
        loop {
            match outcome {
                Ok(count) => bytes.advance(count),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            if bytes.is_empty() {
                return Ok(());
            }
            let mut ready = self.fd.writable().await?;
            let hung_up = ready.ready().is_write_closed();
            outcome = match ready.try_io(|fd| Ok(nix::unistd::write(fd, &bytes)?)) {
                Ok(outcome) => outcome,
                // A full terminal whose other side is closed stays ready and never drains.
                Err(_) if hung_up => Err(io::ErrorKind::BrokenPipe.into()),
                Err(_) => Ok(0),
            };
        }
    }
}
