//! Runs commands for the host.

mod account;
mod capture;
mod detached;
mod environment;
mod family;
mod foreground;
mod launch;
mod process;
mod screen;
mod scrollback;
mod spawn;
mod stdio;
mod table;

use boxlink_protocol::message::Failure;
use boxlink_protocol::message::exec::{Event, Exec, ProcessId, Signal};
use boxlink_protocol::session::{Control, Stream};

pub use self::account::Account;
pub use self::detached::attach;
pub use self::environment::Environment;
pub use self::family::{descendants, orphans};
pub use self::launch::shell_for;
pub use self::process::Process;
pub use self::spawn::reap;
pub use self::stdio::{Input, Output};
pub use self::table::{Processes, Started};

pub async fn serve(
    processes: &Processes,
    exec: Exec,
    stream: &Stream,
    control: &mut Control,
) -> Result<(), Failure> {
    let started = processes.start(&exec)?;
    if exec.detach {
        let id = started.process.id;
        detached::keep(started, exec.terminal.map(|terminal| terminal.size));
        Ok(control.reply(Event::Detached(id)).await?)
    } else {
        foreground::relay(started, stream, control).await
    }
}

pub async fn signal(
    processes: &Processes,
    id: ProcessId,
    signal: Signal,
    control: &mut Control,
) -> Result<(), Failure> {
    let process = processes.find(id)?;
    if let Some(exit) = process.status() {
        return Err(Failure::new(format!("process {id} has already ended ({exit})")));
    }
    process.signal(signal);
    Ok(control.reply(()).await?)
}
