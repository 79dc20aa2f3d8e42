//! The daemon: one for each user, holding every box's link and making every decision.

mod access;
mod agent;
mod approvals;
mod boxes;
mod briefing;
mod browser;
mod calls;
mod coding_agents;
mod config;
mod control;
mod copy;
mod credentials;
mod exec;
mod exposure;
mod forward;
mod git_ssh;
mod github_app;
mod gpg;
mod health;
mod host_access;
mod known_hosts;
mod mcp;
mod peer;
mod pkt_line;
mod policy;
mod port;
mod proxy;
mod push;
mod repositories;
mod share;
#[cfg(target_os = "linux")]
mod socket_owner;
mod startup;
mod stored;
mod sync;
mod tools;
mod transport;
mod workspace;

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use boxlink::audit::Entry;
use boxlink::{Error, Home, Result, guest_binary};
use boxlink_protocol::os;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};

use self::boxes::Registry;
use self::config::Config;
pub use self::host_access::supervisor;

/// How long blocking jobs, which have lost their streams, get to remove their temporary files at exit.
const LAST_MOMENT: Duration = Duration::from_millis(500);

/// What every part of the daemon may use.
pub struct Context {
    pub home: Home,
    pub config: Config,
    pub approvals: approvals::Queue,
    pub upstream: proxy::upstream::Upstream,
    /// Held during a download, so that boxes that want the same file get it once.
    pub downloading: tokio::sync::Mutex<()>,
}

impl Context {
    /// Logs something that has happened whether or not it can be logged.
    pub fn note(&self, entry: &Entry) {
        // A warning would go to the same disk.
        if let Err(error) = entry.append_to(&self.home)
            && error.kind() != std::io::ErrorKind::StorageFull
        {
            warn(format_args!("cannot write the log: {error}"));
        }
    }
}

/// Serves until told to stop. With `detach` it returns at once, leaving a daemon that listens.
pub fn run(home: Home, detach: bool) -> Result<()> {
    let Some(claim) = startup::claim(&home, detach)? else { return Ok(()) };
    let runtime = os::runtime().map_err(Error::cannot("start the daemon"))?;
    let context = Arc::new(Context {
        config: Config::new(home.clone()),
        approvals: approvals::Queue::load(&home),
        upstream: Default::default(),
        home,
        downloading: Default::default(),
    });
    let served = runtime.block_on(serve(context, claim.listener));
    runtime.shutdown_timeout(LAST_MOMENT);
    drop(claim.lock);
    served.map_err(Error::cannot("serve"))
}

async fn serve(context: Arc<Context>, listener: std::os::unix::net::UnixListener) -> std::io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let registry = Registry::load(context.clone()).await;
    loop {
        tokio::select! {
            (socket, _) = os::until_accepted(|| listener.accept()) => drop(tokio::spawn(calls::serve(registry.clone(), socket))),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    let _ = std::fs::remove_file(context.home.socket());
    drop(listener);
    registry.shut_down().await;
    Ok(())
}

/// Unlike `eprintln!`, survives a full disk.
fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "boxlink: {message}");
}

/// A call that panicked while it held a lock must not take the other calls with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs work that blocks on a thread of its own.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?
}
