//! A client's connection, from the daemon's side.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;

use boxlink::rpc::{Answer, Call, MAX_DESCRIPTORS, RELEASE, Request, dialect};
use boxlink::{Error, Result};
use boxlink_protocol::codec::{self, Message};
use boxlink_protocol::message::HostRequest;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::timeout;

use super::boxes::Managed;

#[cfg(target_os = "linux")]
const RECEIVE: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVE: RecvFlags = RecvFlags::empty();

pub struct Peer {
    pub from: FromClient,
    pub to: ToClient,
    /// What came with the request, in the order that it was attached.
    pub descriptors: std::vec::IntoIter<OwnedFd>,
    /// The kernel drops those for which the daemon has no number left.
    lost_descriptors: bool,
}

pub struct FromClient {
    socket: OwnedReadHalf,
    /// Read together with the descriptors, and not yet parsed.
    early: io::Cursor<Vec<u8>>,
}

pub struct ToClient(OwnedWriteHalf);

impl Peer {
    pub async fn new(socket: UnixStream) -> io::Result<Self> {
        let mut early = vec![0; 1024];
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let message = recvmsg(&socket, &mut [IoSliceMut::new(&mut early)], &mut control, RECEIVE)?;
            let mut descriptors = Vec::new();
            for part in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = part {
                    descriptors.extend(rights);
                }
            }
            // macOS cannot set the flag as it receives them.
            #[cfg(not(target_os = "linux"))]
            descriptors
                .iter()
                .try_for_each(|fd| rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC))?;
            Ok((message.bytes, descriptors, message.flags.contains(ReturnFlags::CTRUNC)))
        };
        let (count, descriptors, lost_descriptors) = socket.async_io(Interest::READABLE, receive).await?;
        early.truncate(count);
        let (socket, writer) = socket.into_split();
        let from = FromClient { socket, early: io::Cursor::new(early) };
        Ok(Self { from, to: ToClient(writer), descriptors: descriptors.into_iter(), lost_descriptors })
    }

    pub async fn call(&mut self) -> Result<Call> {
        match self.from.receive().await {
            _ if self.lost_descriptors => Err(Error::failed("the daemon has too many open files")),
            Some(Request { release, call }) if release == dialect() => Ok(call),
            _ => Err(Error::failed(format_args!(
                "the daemon is of another release ({RELEASE}); run `boxlink daemon stop`, which leaves boxes running"
            ))),
        }
    }

    /// Makes a request of a box for this client, and gives up on the reply if the client leaves.
    pub async fn ask<T: Message>(&mut self, sandbox: &Managed, request: &HostRequest) -> Result<T> {
        let session = sandbox.session().await?;
        self.from.unless_left(sandbox.ask_on(&session, request)).await
    }

    pub fn descriptor(&mut self) -> Result<OwnedFd> {
        self.descriptors.next().ok_or_else(|| Error::failed("the call came without its descriptors"))
    }
}

impl FromClient {
    /// The next message, or `None` once the client has left.
    pub async fn receive<T: Message>(&mut self) -> Option<T> {
        codec::read(&mut (&mut self.early).chain(&mut self.socket)).await.ok()
    }

    pub async fn left(&mut self) {
        while self.receive::<()>().await.is_some() {}
    }

    /// For work that is safe to drop, and that a box could keep waiting for ever.
    pub async fn unless_left<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.left() => Err(Error::failed("the client left")),
        }
    }

    /// The same for work that is better finished. It gets a while longer once the client has left.
    pub async fn unless_long_gone<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        const GRACE: Duration = Duration::from_secs(10);
        let mut work = std::pin::pin!(work);
        tokio::select! {
            biased;
            outcome = &mut work => outcome,
            () = self.left() => timeout(GRACE, work).await.map_err(|_| Error::failed("the client left"))?,
        }
    }
}

impl ToClient {
    /// A client that has left is noticed by reading, so a failure to send is not reported.
    pub async fn send<T: Serialize + DeserializeOwned>(&mut self, answer: Result<T>) {
        let too_long = |error| codec::encode(&Answer::<()>(Err(Error::failed(error))));
        if let Ok(bytes) = codec::encode(&Answer(answer)).or_else(too_long) {
            let _ = self.0.write_all(&bytes).await;
        }
    }
}
