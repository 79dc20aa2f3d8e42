//! Reads and writes a descriptor that a client handed over.
//!
//! One that blocks is shared with the client's shell and must be left that way, so it gets a thread.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use boxlink_protocol::descriptor::{BulkDetector, ChunkReader, Sink, Source, is_nonblocking};
use boxlink_protocol::session::{self, Receiver, Sender};
use boxlink_terminal::Filter;
use bytes::Bytes;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{SFlag, fstat};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

/// Which side of a transfer failed.
#[derive(Debug)]
pub enum Broken {
    Descriptor(io::Error),
    Lane(session::Error),
}

impl From<io::Error> for Broken {
    fn from(error: io::Error) -> Self {
        Self::Descriptor(error)
    }
}

impl From<session::Error> for Broken {
    fn from(error: session::Error) -> Self {
        Self::Lane(error)
    }
}

fn can_be_polled(fd: &OwnedFd) -> io::Result<bool> {
    let kind = boxlink_protocol::os::kind_of(&fstat(fd)?);
    Ok(is_nonblocking(fd)?
        && (matches!(kind, SFlag::S_IFIFO | SFlag::S_IFSOCK) || io::IsTerminal::is_terminal(fd)))
}

/// Whether the user types into the command whose output this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Viewer {
    Typing,
    Watching,
}

/// Writes all of a lane to `fd`. A terminal gets only the escape sequences that are safe from a box.
pub async fn drain(mut lane: Receiver, fd: OwnedFd, viewer: Viewer) -> Result<(), Broken> {
    // Many commands leave a stream empty, and then need neither a thread nor a registration.
    let Some(first) = lane.receive().await? else { return Ok(()) };
    let mut next = Some(first);
    let for_viewer =
        || Box::new(if viewer == Viewer::Typing { Filter::default() } else { Filter::for_watching() });
    let mut filter = io::IsTerminal::is_terminal(&fd).then(for_viewer);
    let mut shown = move |bytes: Bytes| match &mut filter {
        Some(filter) => Bytes::copy_from_slice(filter.pass(&bytes).as_bytes()),
        None => bytes,
    };
    if can_be_polled(&fd)? {
        let mut sink = Sink::new(fd)?;
        while let Some(bytes) = next {
            sink.write(shown(bytes)).await?;
            next = lane.receive().await?;
        }
        return Ok(());
    }
    let write = move || {
        let (mut file, mut bulk) = (File::from(fd), BulkDetector::default());
        while let Some(bytes) = next {
            bulk.note(file.as_fd(), bytes.len());
            file.write_all(&shown(bytes))?;
            next = Handle::current().block_on(lane.receive())?;
        }
        Ok(())
    };
    spawn_blocking(write).await.map_err(io::Error::from)?
}

/// Sends all of `fd` down a lane, and finishes the lane. Once cancelled, it reads no further.
pub async fn fill(mut lane: Sender, fd: OwnedFd) -> Result<(), Broken> {
    if can_be_polled(&fd)? {
        let mut source = Source::new(fd)?;
        loop {
            let bytes = tokio::select! {
                bytes = source.read() => bytes?,
                () = lane.stopped() => return Ok(()),
            };
            let Some(bytes) = bytes else { break };
            lane.send(bytes).await?;
        }
        lane.finish();
        return Ok(());
    }
    let (cancelled, _until_dropped) = io::pipe()?;
    let read = move || {
        let mut reader = ChunkReader::default();
        loop {
            let mut watched = [fd.as_fd(), cancelled.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut watched, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                Ok(_) if watched[1].any() == Some(true) => return Ok(()),
                other => other.map_err(io::Error::from)?,
            };
            match reader.read(fd.as_fd(), usize::MAX)? {
                bytes if bytes.is_empty() => break,
                bytes => Handle::current().block_on(lane.send(bytes))?,
            }
        }
        lane.finish();
        Ok(())
    };
    spawn_blocking(read).await.map_err(io::Error::from)?
}
