//! Moves bytes between lanes and non-blocking descriptors: pipes, terminals and sockets.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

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

/// Notices a writer whose small writes come faster than any reply could, so that it awaits none.
#[derive(Debug)]
struct Chatter {
    last_read: Instant,
    streak: u8,
}

impl Chatter {
    const SMALL: usize = 2 << 10;
    const QUICK: Duration = Duration::from_micros(60);
    const STREAK: u8 = 16;

    /// Waking a reader costs a writer more than the write does, so it is left alone for this long.
    const REST: Duration = Duration::from_millis(1);

    /// Notes a read, and says until when to put the next one off.
    fn note(&mut self, count: usize, now: Instant) -> Option<Instant> {
        let quick = now - std::mem::replace(&mut self.last_read, now) < Self::QUICK;
        self.streak = if quick && count < Self::SMALL { self.streak % Self::STREAK + 1 } else { 0 };
        (self.streak == Self::STREAK).then_some(now + Self::REST)
    }
}

#[derive(Debug)]
enum Attention {
    Watching(AsyncFd<Arc<OwnedFd>>),
    Resting(Instant),
}

/// A non-blocking descriptor to read from.
#[derive(Debug)]
pub struct Source {
    fd: Arc<OwnedFd>,
    attention: Attention,
    reader: ChunkReader,
    chatter: Chatter,
}

impl Source {
    /// Takes a descriptor that is already non-blocking.
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        let fd = Arc::new(fd);
        Ok(Self {
            attention: Attention::Watching(os::register(fd.clone(), Interest::READABLE)?),
            fd,
            reader: ChunkReader::default(),
            chatter: Chatter { last_read: Instant::now(), streak: 0 },
        })
    }

    /// The next bytes, or `None` at the end. It can be cancelled safely.
    pub async fn read(&mut self) -> io::Result<Option<Bytes>> {
        let Self { fd, attention, reader, chatter } = self;
        let bytes = loop {
            match attention {
                Attention::Watching(fd) => {
                    break fd.async_io(Interest::READABLE, |fd| reader.read(fd.as_fd(), usize::MAX)).await?;
                }
                Attention::Resting(until) => {
                    tokio::time::sleep_until((*until).into()).await;
                    *attention = Attention::Watching(os::register(fd.clone(), Interest::READABLE)?);
                }
            }
        };
        if let Some(until) = chatter.note(bytes.len(), Instant::now()) {
            *attention = Attention::Resting(until);
        }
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
    fd: AsyncFd<Arc<OwnedFd>>,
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

#[cfg(test)]
mod tests {
    use super::*;

    fn rests(count: usize, gap: Duration) -> usize {
        let start = Instant::now();
        let mut chatter = Chatter { last_read: start, streak: 0 };
        (1..=160).filter_map(|read| chatter.note(count, start + gap * read)).count()
    }

    #[test]
    fn only_small_writes_in_quick_succession_are_left_to_gather() {
        assert_eq!(rests(1, Duration::from_micros(5)), 10);
        assert_eq!(rests(1, Duration::from_micros(100)), 0);
        assert_eq!(rests(64 << 10, Duration::from_micros(5)), 0);
    }
}
