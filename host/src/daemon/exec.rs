//! Joins a client's descriptors to a command in a box.

use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use boxlink::{Attach, Error, ErrorKind, Exit, ProcessId, Result, Signal};
use boxlink_protocol::frame::Lane;
use boxlink_protocol::message::exec::{Event, Exec, Input};
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::session::{self, CloseOnDrop, Receiver, Sender, Session};
use tokio::io::AsyncReadExt;

use super::boxes::Managed;
use super::peer::{FromClient, Peer, ToClient};
use super::port::{self, Broken, Viewer};

/// What the client losing its reader means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnBrokenPipe {
    /// The command's own pipe is closed, and it decides.
    TellCommand,
    /// There is no more to show, and the command is not to be disturbed.
    Leave,
}

pub async fn run(sandbox: &Managed, mut command: Exec, peer: &mut Peer) -> Result<()> {
    if let Some((name, _)) = command.env.iter().find(|(name, _)| name.0.is_empty() || name.0.contains(&b'='))
    {
        return Err(Error::usage(format_args!("{name:?} cannot name a variable")));
    }
    sandbox.add_defaults(&mut command)?;
    if command.detach {
        let detached = peer.ask::<Event>(sandbox, &HostRequest::Exec(command)).await;
        peer.to.send(detached).await;
        return Ok(());
    }
    relay(sandbox, HostRequest::Exec(command), OnBrokenPipe::TellCommand, peer).await
}

/// Runs a command for the daemon's own purposes, and returns its stdout. Any status but 0 is an error.
pub async fn capture(session: &Session, command: Exec) -> Result<Vec<u8>> {
    const MAX_STDOUT: u64 = 64 << 20;
    const MAX_STDERR: u64 = 500;
    const TIME_LIMIT: Duration = Duration::from_secs(120);
    let (stream, mut control) = session.open(&HostRequest::Exec(command)).await?;
    let read = async |lane, most| {
        let (mut lane, mut bytes) = (stream.receiver(lane), Vec::new());
        let _ = (&mut lane).take(most).read_to_end(&mut bytes).await;
        (tokio::io::copy(&mut lane, &mut tokio::io::sink()).await.unwrap_or(0), bytes)
    };
    let all = async {
        tokio::join!(
            read(Lane::Data, MAX_STDOUT),
            read(Lane::Error, MAX_STDERR),
            control.receive::<Reply<Event>>()
        )
    };
    let ((excess, stdout), (_, stderr), ending) =
        tokio::time::timeout(TIME_LIMIT, all).await.map_err(|_| Error::failed("it took too long"))?;
    match ending?? {
        Event::Exited(exit) if exit.success() && excess == 0 => Ok(stdout),
        _ => Err(Error::failed(format_args!(
            "a command in the box failed: {}",
            String::from_utf8_lossy(&stderr).trim()
        ))),
    }
}

pub async fn ssh_server(sandbox: &Managed, peer: &mut Peer) -> Result<()> {
    let mut base = Exec::default();
    sandbox.add_defaults(&mut base)?;
    relay(sandbox, HostRequest::Ssh(base), OnBrokenPipe::Leave, peer).await
}

pub async fn attach(sandbox: &Managed, id: ProcessId, how: Attach, peer: &mut Peer) -> Result<()> {
    relay(sandbox, HostRequest::Attach(id, how), OnBrokenPipe::Leave, peer).await
}

async fn relay(
    sandbox: &Managed,
    request: HostRequest,
    on_broken_pipe: OnBrokenPipe,
    peer: &mut Peer,
) -> Result<()> {
    let (stdout, stderr, stdin) = (peer.descriptor()?, peer.descriptor()?, peer.descriptors.next());
    let is_typed_into = stdin.is_some() && !matches!(request, HostRequest::Exec(Exec { terminal: None, .. }));
    let viewer = if is_typed_into { Viewer::Typing } else { Viewer::Watching };
    let session = sandbox.session().await?;
    let (stream, mut control) = session.open(&request).await?;
    let stream = CloseOnDrop(stream);
    let results = async {
        let stdout = deliver(stream.receiver(Lane::Data), stdout, viewer, on_broken_pipe);
        let stderr = deliver(stream.receiver(Lane::Error), stderr, viewer, on_broken_pipe);
        match tokio::try_join!(stdout, stderr, last_event(&mut control.receiver, &mut peer.to)) {
            // A failure to start cuts both lanes, and is the thing to report.
            Ok((stdout, stderr, event)) => event.and_then(|event| Ok(stdout.and(stderr).map(|()| event)?)),
            Err(early) => early,
        }
    };
    let input = async {
        if let Some(stdin) = stdin
            && let Err(Broken::Descriptor(error)) = port::fill(stream.sender(Lane::Data), stdin).await
        {
            return Error::cannot("read the command's input")(error);
        }
        pending().await
    };
    let last = tokio::select! {
        last = results => last,
        error = input => Err(error),
        error = steer(&mut peer.from, &mut control.sender, &session) => Err(error),
    };
    peer.to.send(last).await;
    Ok(())
}

/// An end to the call that does not wait for the command.
type Early = Result<Event>;

async fn deliver(
    lane: Receiver,
    fd: OwnedFd,
    viewer: Viewer,
    on_broken_pipe: OnBrokenPipe,
) -> std::result::Result<std::result::Result<(), session::Error>, Early> {
    match port::drain(lane, fd, viewer).await {
        Ok(()) => Ok(Ok(())),
        Err(Broken::Lane(error)) => Ok(Err(error)),
        Err(Broken::Descriptor(error)) => match (error.kind(), on_broken_pipe) {
            (io::ErrorKind::BrokenPipe, OnBrokenPipe::TellCommand) => Ok(Ok(())),
            (io::ErrorKind::BrokenPipe, OnBrokenPipe::Leave) => {
                Err(Ok(Event::Exited(Exit::Signal(Signal::PIPE))))
            }
            _ => Err(Err(Error::cannot("write the command's output")(error))),
        },
    }
}

async fn last_event(
    events: &mut Receiver,
    client: &mut ToClient,
) -> std::result::Result<Result<Event>, Early> {
    loop {
        match events.receive_message::<Reply<Event>>().await {
            Ok(Ok(gap @ Event::Gap(_))) => client.send(Ok(gap)).await,
            Ok(reply) => return Ok(reply.map_err(Error::from)),
            Err(error) => return Ok(Err(error.into())),
        }
    }
}

/// Passes on signals and sizes, and returns when the call should be given up.
async fn steer(client: &mut FromClient, guest: &mut Sender, session: &Session) -> Error {
    while let Some(input) = client.receive().await {
        let wants_out = matches!(
            input,
            Input::Signal(Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT | Signal::KILL)
        );
        if wants_out && !session.is_connected() {
            let message = "interrupted while the link to the box was down: outcome unknown";
            return Error::new(ErrorKind::OutcomeUnknown, message);
        }
        // A command that has just ended is past steering, and its status is on the way.
        let _ = guest.send_message(&input).await;
    }
    Error::failed("the client left")
}
