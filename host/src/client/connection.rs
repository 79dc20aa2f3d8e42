//! One call to the daemon.

use std::io::{self, BufReader, IoSlice, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use boxlink_protocol::codec;
use nix::sys::socket::{ControlMessage, MsgFlags, recv, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Client;
use crate::rpc::{Answer, BoxId, Call, Request, dialect};
use crate::{Error, ErrorKind, Result};

/// A socket that a reader and any number of writers share.
#[derive(Debug, Clone)]
pub struct Socket(pub Arc<UnixStream>);

impl Socket {
    /// If the call is over, the next receive says how.
    pub fn send(&self, message: &impl codec::Message) {
        let _ = codec::encode(message).map(|bytes| (&*self.0).write_all(&bytes));
    }
}

impl io::Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

/// Dropping it ends the call.
#[derive(Debug)]
pub struct Connection {
    socket: BufReader<Socket>,
    /// Where to put the first answer, if that says which box the call found.
    pub(super) binding: Option<Arc<OnceLock<BoxId>>>,
}

impl Client {
    pub(super) fn call(&self, call: Call, descriptors: &[BorrowedFd<'_>]) -> Result<Connection> {
        Connection::open(self.dial_or_start()?, call, descriptors)
    }
}

impl Connection {
    pub fn open(mut socket: UnixStream, call: Call, descriptors: &[BorrowedFd<'_>]) -> Result<Self> {
        let request = codec::encode(&Request { release: dialect(), call })
            .map_err(|error| Error::usage(format_args!("the request is too large: {error}")))?;
        let raw: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = Some(ControlMessage::ScmRights(&raw)).filter(|_| !raw.is_empty());
        sendmsg::<()>(
            socket.as_raw_fd(),
            &[IoSlice::new(&request)],
            rights.as_slice(),
            MsgFlags::empty(),
            None,
        )
        .map_err(io::Error::from)
        .and_then(|sent| socket.write_all(&request[sent..]))
        .map_err(Error::cannot("talk to the daemon"))?;
        Ok(Self { socket: BufReader::new(Socket(Arc::new(socket))), binding: None })
    }

    pub fn receive<T: Serialize + DeserializeOwned>(&mut self) -> Result<T> {
        if let Some(binding) = self.binding.take() {
            // Of two first calls at once, either will do.
            let _ = binding.set(self.receive()?);
        }
        let gone = |_| {
            Error::new(ErrorKind::OutcomeUnknown, "the daemon stopped before it answered: outcome unknown")
        };
        codec::read_blocking::<Answer<T>>(&mut self.socket).map_err(gone)?.0
    }

    pub fn socket(&self) -> Socket {
        self.socket.get_ref().clone()
    }

    /// Whether the daemon is still there, on a call that has no answer waiting.
    pub fn is_open(&self) -> bool {
        let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        recv(self.socket.get_ref().0.as_raw_fd(), &mut [0], flags) == Err(nix::errno::Errno::EAGAIN)
    }

    /// Tells the daemon that this end is done, while still listening for its answer.
    pub fn finish(&self) {
        // It fails only if the daemon has gone, which the next receive reports.
        let _ = self.socket.get_ref().0.shutdown(Shutdown::Write);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if Arc::strong_count(&self.socket.get_ref().0) > 1 {
            self.finish();
        }
    }
}
