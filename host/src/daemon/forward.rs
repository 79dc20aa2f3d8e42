//! Port forwards. They are part of a box's record, so they come back with the box and with the daemon.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boxlink::{Error, Forward, ForwardStatus, Result};
use boxlink_protocol::message::{HostRequest, Reply};
use boxlink_protocol::session::{Session, Stream};
use boxlink_protocol::tcp;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::boxes::Managed;
use super::lock;

const SIGN_IN_TIME: Duration = Duration::from_secs(300);

/// What keeps one forward open. Dropping it closes the listener and every connection through it.
enum Open {
    Here {
        _serving: JoinSet<()>,
    },
    /// The guest listens for as long as the stream lasts.
    InBox {
        _stream: Stream,
        connections: JoinSet<()>,
    },
}

/// The state of each of a box's forwards.
#[derive(Default)]
pub struct Forwards {
    stored: Mutex<BTreeMap<Forward, Result<Open>>>,
    /// Those that a sign-in comes back through, by port, each with when it ends.
    brief: Mutex<BTreeMap<u16, (Open, Instant)>>,
}

impl Forwards {
    pub fn close_all(&self) {
        lock(&self.stored).clear();
        lock(&self.brief).clear();
    }
}

fn listen_here(sandbox: &Arc<Managed>, forward: &mut Forward) -> Result<Open> {
    let listener = tcp::Listener::bind(forward.host_port)
        .map_err(Error::cannot(format_args!("listen on port {}", forward.host_port)))?;
    forward.host_port = listener.port();
    let (sandbox, port, mut serving) = (sandbox.clone(), forward.box_port, JoinSet::new());
    serving.spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                socket = listener.accept() => drop(connections.spawn(carry_in(sandbox.clone(), port, socket))),
                Some(_) = connections.join_next() => {}
            }
        }
    });
    Ok(Open::Here { _serving: serving })
}

/// Joins a port of the host to the same one in the box, for as long as a sign-in takes.
pub fn for_a_while(sandbox: &Arc<Managed>, port: u16) -> Result<()> {
    let (mut forward, until) =
        (Forward { reverse: false, host_port: port, box_port: port }, Instant::now() + SIGN_IN_TIME);
    if lock(&sandbox.forwards.stored).get(&forward).is_some_and(Result::is_ok) {
        return Ok(());
    }
    let earlier = lock(&sandbox.forwards.brief).remove(&port);
    let open = earlier.map_or_else(|| listen_here(sandbox, &mut forward), |(open, _)| Ok(open))?;
    lock(&sandbox.forwards.brief).insert(port, (open, until));
    let sandbox = sandbox.clone();
    tokio::spawn(async move {
        tokio::time::sleep_until(until).await;
        lock(&sandbox.forwards.brief).retain(|_, (_, ends)| *ends > until);
    });
    Ok(())
}

/// A stopped box is not started for this: nothing in it would be listening.
async fn carry_in(sandbox: Arc<Managed>, port: u16, socket: tokio::net::TcpStream) {
    #[cfg(target_os = "linux")]
    match super::socket_owner::of_peer(&socket) {
        Ok(Some(user)) if user.is_root() || user == nix::unistd::geteuid() => {}
        Ok(Some(user)) => {
            sandbox.note_refusal(
                "forward",
                "always",
                format_args!("user {user} of the host connected to port {port}"),
            );
            return tcp::reset(socket);
        }
        _ => return tcp::reset(socket),
    }
    match async { sandbox.link.session().await.ok()?.open(&HostRequest::Connect(port)).await.ok() }.await {
        Some((stream, _control)) => tcp::relay(socket, &stream).await,
        None => tcp::reset(socket),
    }
}

async fn listen_in_box(session: &Session, forward: Forward) -> Result<Open> {
    let (stream, mut control) = session.open(&HostRequest::Listen(forward.box_port)).await?;
    control.receive::<Reply<()>>().await??;
    Ok(Open::InBox { _stream: stream, connections: JoinSet::new() })
}

/// Serves a connection that the guest accepted. The box names only a port of its own, never one of the host's.
pub fn carry_out(sandbox: &Managed, box_port: u16, stream: Stream) {
    for (forward, open) in lock(&sandbox.forwards.stored).iter_mut() {
        if let (true, Ok(Open::InBox { connections, .. })) = (forward.box_port == box_port, open) {
            let (host_port, stream) = (forward.host_port, stream.clone());
            while connections.try_join_next().is_some() {}
            connections.spawn(async move {
                if let Ok(socket) = tcp::connect(host_port).await {
                    tcp::relay(socket, &stream).await;
                }
            });
        }
    }
}

/// Opens the host's listeners, when the daemon starts.
pub fn restore_here(sandbox: &Arc<Managed>) {
    let forwards = sandbox.record().forwards.clone();
    for mut forward in forwards.into_iter().filter(|forward| !forward.reverse) {
        let open = listen_here(sandbox, &mut forward);
        lock(&sandbox.forwards.stored).insert(forward, open);
    }
}

/// Opens the guest's listeners, when a session starts.
pub async fn restore_in_box(sandbox: Arc<Managed>, session: Session) {
    let forwards = sandbox.record().forwards.clone();
    for forward in forwards.into_iter().filter(|forward| forward.reverse) {
        let open = listen_in_box(&session, forward).await;
        if sandbox.record().forwards.contains(&forward) {
            lock(&sandbox.forwards.stored).insert(forward, open);
        }
    }
}

pub async fn add(sandbox: &Arc<Managed>, mut forward: Forward) -> Result<Forward> {
    if forward.box_port == 0 || (forward.reverse && forward.host_port == 0) {
        return Err(Error::usage("only the host's port of a plain forward can be 0, for any free one"));
    }
    let session = if forward.reverse { Some(sandbox.session().await?) } else { None };
    if lock(&sandbox.forwards.stored).get(&forward).is_some_and(Result::is_ok) {
        return Ok(forward);
    }
    let open = match session {
        Some(session) => listen_in_box(&session, forward).await?,
        None => listen_here(sandbox, &mut forward)?,
    };
    sandbox.amend(|record| _ = record.forwards.insert(forward))?;
    lock(&sandbox.forwards.stored).insert(forward, Ok(open));
    sandbox.note("forward.add", forward);
    Ok(forward)
}

pub fn remove(sandbox: &Managed, forward: Forward) -> Result<()> {
    if !sandbox.record().forwards.contains(&forward) {
        return Err(Error::failed(format_args!(
            "there is no forward {forward}; `boxlink forward {}` lists them",
            sandbox.name
        )));
    }
    sandbox.amend(|record| _ = record.forwards.remove(&forward))?;
    lock(&sandbox.forwards.stored).remove(&forward);
    sandbox.note("forward.remove", forward);
    Ok(())
}

pub fn list(sandbox: &Managed) -> Vec<ForwardStatus> {
    let (forwards, open) = (sandbox.record().forwards.clone(), lock(&sandbox.forwards.stored));
    let problem = |forward| open.get(&forward)?.as_ref().err().map(ToString::to_string);
    forwards.into_iter().map(|forward| ForwardStatus { forward, problem: problem(forward) }).collect()
}
