//! The process that holds the link and hands each stream to its service.

mod link;
mod listen;

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use boxlink_protocol::codec::Message;
use boxlink_protocol::message::access::SealingKey;
use boxlink_protocol::message::{Failure, HostRequest};
use boxlink_protocol::os;
use boxlink_protocol::session::{Control, Session, Stream};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getppid};
use tokio::io::Interest;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

pub use self::link::admit;
pub use self::listen::{Address, Listener};
use crate::access::{self, Access};
use crate::exec::{self, Environment, Processes};
use crate::folder::Folder;
use crate::init::Machine;
use crate::{files, forward, ssh, sync, tools, workspace, written};

/// How long commands get to exit by themselves at shutdown.
pub const GRACE: Duration = Duration::from_secs(3);

/// How long the last statuses get to reach the host.
const FAREWELL: Duration = Duration::from_millis(500);

/// What the parent prepared before the fork.
pub struct Setup {
    pub parent: Pid,
    pub machine: Option<Machine>,
    pub listener: Listener,
    pub access: Access,
    pub folder: Folder,
    pub environment: Environment,
}

/// What every service shares.
pub struct Guest {
    pub folder: Folder,
    pub processes: Processes,
    /// Held while the tools layer works.
    pub tools: Mutex<()>,
    /// The servers that are reached through the host even if the box has a network.
    pub credential_hosts: watch::Sender<Vec<String>>,
    /// Kept for a daemon that restarts.
    sealing_key: OnceLock<SealingKey>,
    parent: Pid,
    machine: Option<Machine>,
    host: watch::Sender<Option<link::Host>>,
}

impl Guest {
    /// The session, even if its link is broken for the moment.
    pub fn host(&self) -> Option<Session> {
        self.host.borrow().as_ref().map(|host| host.session.clone())
    }

    /// The session, if the host is there now.
    pub fn connected_host(&self) -> Option<Session> {
        self.host().filter(Session::is_connected)
    }
}

/// Serves until the parent says to stop, or dies.
pub fn run(setup: Setup) -> io::Result<()> {
    let Setup { parent, machine, listener, access, folder, environment } = setup;
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    boxlink_protocol::sync::tidy(&folder.path().join(sync::JOURNALS));
    let processes = Processes::new(environment)?;
    let guest = Arc::new(Guest {
        folder,
        processes,
        tools: Mutex::default(),
        credential_hosts: watch::Sender::default(),
        sealing_key: OnceLock::new(),
        parent,
        machine,
        host: watch::Sender::default(),
    });
    let runtime = os::runtime()?;
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let outcome = runtime.block_on(async {
        access.open(&guest)?;
        let serve = async {
            tokio::select! {
                failed = listener.serve(guest.clone()) => failed?,
                _ = stopped => {}
            }
            shut_down(&guest, if getppid() == parent { GRACE } else { Duration::ZERO }).await;
            Ok(())
        };
        tokio::select! {
            outcome = serve => outcome,
            failed = watch_signals(&guest, stop) => failed,
        }
    });
    runtime.shutdown_timeout(FAREWELL);
    outcome
}

/// Reaps commands, and obeys a TERM from the parent only: `pkill` in the box is not meant for us.
async fn watch_signals(guest: &Guest, stop: tokio::sync::oneshot::Sender<()>) -> io::Result<()> {
    let wanted = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    let signals = SignalFd::with_flags(&wanted, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let readiness = os::register(signals.as_fd().try_clone_to_owned()?, Interest::READABLE)?;
    let mut stop = Some(stop);
    loop {
        readiness.readable().await?.clear_ready();
        while let Some(signal) = signals.read_signal()? {
            if signal.ssi_signo == Signal::SIGCHLD as u32 {
                guest.processes.reap();
            } else if signal.ssi_pid.cast_signed() == guest.parent.as_raw() || getppid() != guest.parent {
                drop(stop.take());
            }
        }
    }
}

async fn shut_down(guest: &Guest, grace: Duration) {
    guest.processes.end_all(grace).await;
    if let Some(session) = guest.connected_host() {
        let _ = timeout(FAREWELL / 2, session.idle()).await;
        session.leave();
        let _ = timeout(FAREWELL / 2, session.lost()).await;
    }
}

async fn serve_session(guest: Arc<Guest>, session: Session) {
    while let Ok(stream) = session.accept().await {
        crate::task::spawn(serve_stream(guest.clone(), stream));
    }
}

async fn serve_stream(guest: Arc<Guest>, stream: Stream) {
    let mut control = stream.control();
    let Some(request) = control.request().await else { return };
    let served = match request {
        HostRequest::Exec(exec) => exec::serve(&guest.processes, exec, &stream, &mut control).await,
        HostRequest::Attach(id, how) => exec::attach(&guest.processes, id, how, &stream, &mut control).await,
        HostRequest::Processes => control.reply(guest.processes.list()).await.map_err(Into::into),
        HostRequest::Signal(id, signal) => exec::signal(&guest.processes, id, signal, &mut control).await,
        HostRequest::ReceiveTree(destination) => files::receive(destination, &stream, &mut control).await,
        HostRequest::SendTree(sources) => files::send(sources, &stream).await,
        HostRequest::Connect(port) => forward::connect(port, &stream).await,
        HostRequest::Listen(port) => forward::listen(&guest, port, &stream, &mut control).await,
        HostRequest::Ssh(base) => ssh::serve_on_link(guest, base, &stream, &mut control).await,
        HostRequest::Shutdown => kill(guest.parent, Signal::SIGPWR).map_err(Failure::new),
        HostRequest::Workspace(name) => workspace::make(&guest, &name, &mut control).await,
        HostRequest::WatchBranches(checkout) => {
            workspace::watch(checkout.as_path(), &stream, &mut control).await
        }
        HostRequest::Sync(request) => sync::serve(guest, request, &stream, &mut control).await,
        HostRequest::Brief(briefing) => access::brief(&guest, briefing, &mut control).await,
        HostRequest::KeepKey(key) => {
            control.reply(*guest.sealing_key.get_or_init(|| key)).await.map_err(Into::into)
        }
        HostRequest::Orphans => control.reply(exec::orphans(guest.parent)).await.map_err(Into::into),
        HostRequest::Mark => reply(&mut control, written::mark(guest.folder.path())).await,
        HostRequest::WrittenSinceMark { roots, except } => {
            let search = move || written::since_mark(guest.folder.path(), &roots, &except);
            reply(&mut control, crate::task::blocking(search).await).await
        }
        HostRequest::Tools(desired) => return tools::serve(guest, desired, stream, control).await,
    };
    if let Err(failure) = served {
        control.fail(failure).await;
    }
}

async fn reply<T: Message>(control: &mut Control, outcome: Result<T, Failure>) -> Result<(), Failure> {
    Ok(control.reply(outcome?).await?)
}
