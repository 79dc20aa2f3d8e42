//! Reaches a box over SSH.

mod channel;
mod config;
mod host_key;
mod identities;
mod login;
mod session;
mod wire;

use std::io;

use boxlink::SshTarget;
use boxlink::rpc::Surroundings;
use boxlink_protocol::handshake::SSH_SUBSYSTEM;
use boxlink_protocol::session::Connection;
use tokio::io::BufWriter;

use self::channel::Channel;
use self::config::{Hop, Route};
pub use self::host_key::trust;
use self::session::Session;
use super::{Piped, Unreached, within_step};

/// Writes smaller than this share a packet. It is the largest packet that OpenSSH accepts.
const MERGED_WRITE: usize = 32 << 10;

/// What answers at an SSH address.
pub enum Reached {
    /// A guest's own SSH server, and this is the link.
    Guest(Connection),
    /// A stock server, and this is the stdin and stdout of a `sh` on it.
    Shell(Connection),
}

pub async fn connect(target: &SshTarget, surroundings: &Surroundings) -> Result<Reached, Unreached> {
    let asked = (target.clone(), surroundings.clone());
    let route = from_files(move || Route::find(&asked.0, &asked.1)).await?;
    let Route { jumps, destination } = route.map_err(|error| Unreached::Refused(error.to_string()))?;
    let mut previous = None;
    for jump in &jumps {
        let session = enter(jump, previous, surroundings).await;
        previous = Some(session.map_err(|why| at(&format!("jump host {}", jump.alias), why))?);
    }
    let session = enter(&destination, previous, surroundings).await?;

    let mut channel = within_step(Channel::for_program(session)).await?;
    let merged = |channel| Box::new(BufWriter::with_capacity(MERGED_WRITE, channel));
    if within_step(channel.start_subsystem(SSH_SUBSYSTEM)).await? {
        Ok(Reached::Guest(merged(channel)))
    } else if within_step(channel.start_command("sh")).await? {
        Ok(Reached::Shell(merged(channel)))
    } else {
        Err(Unreached::Refused(format!("the server does not let {} run commands", destination.user)))
    }
}

/// Connects to `hop`, by way of `previous` if there is one, and logs in.
async fn enter(
    hop: &Hop,
    previous: Option<Session>,
    surroundings: &Surroundings,
) -> Result<Session, Unreached> {
    let place = format!("{} port {}", hop.host, hop.port);
    let connection: Connection = match (previous, &hop.proxy_command) {
        (Some(jump), _) => {
            let tunnel = within_step(Channel::to_port(jump, &hop.host, hop.port)).await;
            Box::new(tunnel.map_err(|why| at(&format!("the jump host cannot reach {place}"), why))?)
        }
        (None, Some(command)) => Box::new(proxy(command, surroundings)?),
        (None, None) => Box::new(wire::dial(hop).await.map_err(|why| at(&place, why))?),
    };
    let mut session = Session::start(hop, connection).await.map_err(|why| at(&place, why))?;
    login::log_in(&mut session, hop).await?;
    Ok(session)
}

fn proxy(command: &str, surroundings: &Surroundings) -> io::Result<Piped> {
    // It would otherwise inherit whichever agent the daemon was started with.
    let no_agent = if surroundings.agent_socket().is_none() { "unset SSH_AUTH_SOCK; " } else { "" };
    Piped::start(surroundings, &["sh", "-c", &format!("{no_agent}exec {command}")])
}

/// Says where on the route it went wrong.
fn at(place: &str, why: Unreached) -> Unreached {
    match why {
        Unreached::Absent(why) => Unreached::Absent(format!("{place}: {why}")),
        Unreached::Failed(why) => Unreached::Failed(format!("{place}: {why}")),
        Unreached::Refused(why) => Unreached::Refused(format!("{place}: {why}")),
        Unreached::UnknownHost(_) => why,
    }
}

/// The user's files may be on a stalled mount, which must not stop the daemon's one thread.
async fn from_files<T: Send + 'static>(read: impl FnOnce() -> T + Send + 'static) -> Result<T, Unreached> {
    let reading = async { tokio::task::spawn_blocking(read).await.map_err(io::Error::from) };
    within_step(reading).await.map_err(|why| at("reading the files of ssh", why))
}

/// A command for the user to paste into a shell.
fn suggested(words: &[&str]) -> String {
    // Only a NUL cannot be quoted, and no path or host name holds one.
    shlex::try_join(words.iter().copied()).unwrap_or_default()
}
